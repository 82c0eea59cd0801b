//! `tensorbits evaluate`

use std::io::{self, Write};
use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};
use tensorbits::checkpoint::{EvaluateOptions, EvaluateReport, EvaluatedModel, evaluate};

use crate::listing::{self, count, size, table};
use crate::output::{Output, printable};
use crate::plot;
use crate::work::Work;

/// Run models beside their original, and measure how far their predictions are from its
#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The unquantised model
    #[arg(value_name = "ORIGINAL")]
    original: PathBuf,
    /// Quantised versions of it, by any tool
    #[arg(value_name = "MODEL", required = true)]
    models: Vec<PathBuf>,
    /// Plain text, or a .jsonl file of texts or chats [default: text that ORIGINAL samples]
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    /// The tokenizer.json that reads the text [default: ORIGINAL's]
    #[arg(long, value_name = "FILE")]
    tokenizer: Option<PathBuf>,
    /// How many tokens to score at most
    #[arg(long, value_name = "N", default_value_t = EvaluateOptions::default().tokens)]
    tokens: usize,
    /// How many tokens a model sees at once
    #[arg(long, value_name = "N", default_value_t = EvaluateOptions::default().window)]
    window: usize,
    /// Always multiply in float32 [default: in bfloat16 where that is faster and changes little]
    #[arg(long)]
    exact: bool,
    /// Draw KL against size
    #[arg(long, value_name = "FILE.svg", value_parser = PathBufValueParser::new().try_map(plot::svg_path))]
    plot: Option<PathBuf>,
    #[command(flatten)]
    work: Work,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub(crate) fn run(self, out: &mut Output) -> anyhow::Result<()> {
        let sources = self.models.iter().chain([&self.original]).chain(&self.text);
        plot::refuse_sources(self.plot.as_deref(), sources.chain(&self.tokenizer))?;
        let mut options = EvaluateOptions::default();
        options.text = self.text;
        options.tokenizer = self.tokenizer;
        options.tokens = self.tokens;
        options.window = self.window;
        options.exact = self.exact;
        let report = self.work.run(|monitor| {
            options.monitor = monitor;
            evaluate(&self.original, &self.models, &options)
        })?;
        if self.json {
            listing::json(out, &report)?;
        } else {
            print(out, &report)?;
        }
        self.plot.map_or(Ok(()), |path| plot::save(&path, &plot::draw_sizes(&report)))
    }
}

fn print(out: &mut Output, report: &EvaluateReport) -> io::Result<()> {
    let origin = match &report.text {
        Some(file) => format!("of {}", printable(file)),
        None => "that the original sampled".into(),
    };
    writeln!(
        out,
        "On {} {origin}, in windows of {}:",
        count(report.tokens, "token"),
        report.window
    )?;
    let row = |model: &EvaluatedModel, kl: String, agreement: String| {
        let note = if model.quantized_activations { "with quantised activations" } else { "" };
        let perplexity = format!("{:.3}", model.perplexity);
        vec![model.path.clone(), size(model.bytes), kl, perplexity, agreement, note.into()]
    };
    let header = ["model", "size", "KL", "perplexity", "same top token"].map(String::from);
    let mut rows = vec![header.to_vec(), row(&report.original, "-".into(), "-".into())];
    rows.extend(report.models.iter().map(|model| {
        let kl = format!("{:.5} ± {:.5}", model.kl, model.kl_standard_error);
        row(model, kl, format!("{:.1}%", model.top_token_agreement * 100.0))
    }));
    table(out, &rows, &[1, 2, 3, 4])
}
