//! How far the predictions of some models are from their original's.

use std::path::{Path, PathBuf};

use serde::Serialize;
use tensorbits_transformer::{Comparison, Precision, Scores, TensorId, Weights};

use super::decoder::Decoder;
use super::text::Text;
use crate::config::Config as _;
use crate::error::{Error, Result};
use crate::monitor::{Monitor, Progress};
use crate::plain::source::{Source, open_model};

/// The seed of sampled text. Calibration takes another, so no model is scored on its own tokens.
const SEED: u64 = 0xE7A1;
/// Fewer tokens than this give figures that mean nothing.
const LEAST_TOKENS: usize = 32;
/// About how many forward passes take as long as sampling the same tokens.
const SAMPLING_COST: f64 = 2.0;

/// What to [`evaluate`] on.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct EvaluateOptions {
    /// A file of UTF-8 text, or a `.jsonl` file of texts or chats. Without one, the original
    /// samples the text.
    pub text: Option<PathBuf>,
    /// A `tokenizer.json` to use in place of the original's.
    pub tokenizer: Option<PathBuf>,
    /// The most tokens to score. The default is 8,192.
    pub tokens: usize,
    /// The most tokens that a model sees at once. The default is 512.
    pub window: usize,
    /// Whether products are in f32 even on a CPU that has faster bf16 ones.
    pub exact: bool,
    /// Hears of progress, as a share of all the models' bytes, and may cancel.
    pub monitor: Monitor,
}

impl Default for EvaluateOptions {
    fn default() -> Self {
        Self {
            text: None,
            tokenizer: None,
            tokens: 8192,
            window: 512,
            exact: false,
            monitor: Monitor::default(),
        }
    }
}

/// What [`evaluate`] measured.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct EvaluateReport {
    /// The file of text, or `None` if the original sampled the text.
    pub text: Option<String>,
    /// The positions that were scored.
    pub tokens: usize,
    /// The tokens in the longest window.
    pub window: usize,
    /// The type of the products' operands: `bfloat16` or `float32`.
    pub precision: &'static str,
    /// The original, which has a KL of 0.
    pub original: EvaluatedModel,
    /// The other models, in the order given.
    pub models: Vec<EvaluatedModel>,
}

/// The size of a model, and how well it predicts.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct EvaluatedModel {
    /// Its file or folder, as it was named.
    pub path: String,
    /// The size of the files that hold its tensors.
    pub bytes: u64,
    /// The mean KL divergence of its predictions from the original's, in nats a token. It is NaN
    /// if the activations of either model overflow.
    pub kl: f64,
    /// The standard error of that mean.
    pub kl_standard_error: f64,
    /// Its perplexity on all tokens but the first of each window.
    pub perplexity: f64,
    /// The share of positions at which its likeliest token is the original's.
    pub top_token_agreement: f64,
    /// Whether it declares quantised activations, which were then simulated.
    pub quantized_activations: bool,
}

impl EvaluatedModel {
    fn new(decoder: &Decoder<'_>, scores: Scores) -> Self {
        let Scores { kl, kl_standard_error, perplexity, top_token_agreement } = scores;
        let model = decoder.source.model;
        let mut tensors = decoder.config.tensors();
        Self {
            path: model.path.display().to_string(),
            bytes: model.file_bytes(),
            kl,
            kl_standard_error,
            perplexity,
            top_token_agreement,
            quantized_activations: tensors.any(|id| decoder.input_quantizer(id).is_some()),
        }
    }
}

/// Runs the model folder `original` and each of `models` on the same tokens, one layer at a time,
/// and measures how far their predictions are from the original's. A model is a folder in any
/// convention, or a bare file with the original's tensors.
///
/// ```no_run
/// use tensorbits_checkpoint::{EvaluateOptions, evaluate};
///
/// let report = evaluate("SmolLM2", &["SmolLM2-nvfp4"], &EvaluateOptions::default())?;
/// println!("{:.3} nats a token", report.models[0].kl);
/// # Ok::<(), tensorbits_checkpoint::Error>(())
/// ```
pub fn evaluate(
    original: impl AsRef<Path>,
    models: &[impl AsRef<Path>],
    options: &EvaluateOptions,
) -> Result<EvaluateReport> {
    let paths: Vec<_> =
        [original.as_ref()].into_iter().chain(models.iter().map(AsRef::as_ref)).collect();
    run(&paths, options)
}

/// The original comes first.
fn run(paths: &[&Path], options: &EvaluateOptions) -> Result<EvaluateReport> {
    let files = paths.iter().map(|path| open_model(path)).collect::<Result<Vec<_>>>()?;
    let sources = files.iter().map(Source::new).collect::<Result<Vec<_>>>()?;
    let original = Decoder::new(&sources[0])?;
    let others = sources[1..].iter().map(|source| comparable(source, &original));
    let others = others.collect::<Result<Vec<_>>>()?;
    let text = Text {
        file: options.text.as_deref(),
        tokenizer: options.tokenizer.as_deref(),
        tokens: options.tokens,
        least_tokens: LEAST_TOKENS,
        window: options.window,
        prefixed: false,
        seed: SEED,
    };
    let windows = text.prepare(&original)?;

    let sampling_cost = if options.text.is_none() { SAMPLING_COST } else { 0.0 };
    let mut meter = Meter {
        monitor: &options.monitor,
        bytes: files.iter().map(|model| model.file_bytes()).sum(),
        passes: sampling_cost + paths.len() as f64,
        done: 0.0,
    };
    meter.part(0.0)(0.0)?;
    let windows = windows.get(&original, &mut meter.part(sampling_cost))?;
    let precision = if options.exact { Precision::Exact } else { Precision::Fast };
    let comparison = measure(&original, &others, &windows, precision, &mut meter)?;

    let own_scores = Scores {
        kl: 0.0,
        kl_standard_error: 0.0,
        perplexity: comparison.perplexity,
        top_token_agreement: 1.0,
    };
    let scored = others.iter().zip(comparison.models);
    Ok(EvaluateReport {
        text: options.text.as_ref().map(|path| path.display().to_string()),
        tokens: windows.iter().map(Vec::len).sum(),
        window: windows[0].len(),
        precision: precision.float_type().name(),
        original: EvaluatedModel::new(&original, own_scores),
        models: scored.map(|(decoder, scores)| EvaluatedModel::new(decoder, scores)).collect(),
    })
}

fn comparable<'a>(source: &'a Source<'a>, original: &Decoder<'_>) -> Result<Decoder<'a>> {
    let decoder = match source.model.config.model_type() {
        Some(_) => Decoder::new(source)?,
        None => Decoder::with_config(source, original.config.clone())?,
    };
    let [found, expected] = [&decoder.config, &original.config].map(|config| config.vocabulary);
    if found != expected {
        let problem = format!("has a vocabulary of {found}, but the original's has {expected}");
        return Err(Error::InvalidFile { path: source.model.path.clone(), problem });
    }
    Ok(decoder)
}

fn measure(
    original: &Decoder<'_>,
    others: &[Decoder<'_>],
    windows: &[Vec<u32>],
    precision: Precision,
    meter: &mut Meter<'_>,
) -> Result<Comparison> {
    let head = head_share(original);
    let mut forward = |decoder: &Decoder<'_>| {
        decoder.model(precision).forward(windows, &mut meter.part(1.0 - head))
    };
    let stream = forward(original)?;
    let streams = others.iter().map(forward).collect::<Result<Vec<_>>>()?;
    let models: Vec<_> = others.iter().map(|other| other.model(precision)).zip(&streams).collect();
    let mut progress = meter.part(head * (1 + others.len()) as f64);
    original.model(precision).compare(&stream, &models, windows, &mut progress)
}

/// About the share of a forward pass that the head takes.
fn head_share(decoder: &Decoder<'_>) -> f64 {
    let size = |id| decoder.config.dims(id).iter().product::<usize>() as f64;
    let multiplied = decoder.config.tensors().filter(|&id| id != TensorId::Embedding);
    size(TensorId::Head) / multiplied.map(size).sum::<f64>()
}

/// Turns the progress of each part of the job into that of the whole, counted in forward passes.
struct Meter<'a> {
    monitor: &'a Monitor,
    bytes: u64,
    passes: f64,
    done: f64,
}

impl Meter<'_> {
    fn part(&mut self, passes: f64) -> impl FnMut(f64) -> Result<()> {
        let before = self.done;
        self.done += passes;
        move |share| {
            let done = (before + share * passes) / self.passes * self.bytes as f64;
            self.monitor.report(Progress { done: done.round() as u64, total: self.bytes })
        }
    }
}
