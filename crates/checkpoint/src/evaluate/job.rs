//! How far the predictions of some models are from their original's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use tensorbits_container::Container;
use tensorbits_transformer::{Comparison, Model, Precision, Scores, TensorId, Weights};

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
/// Products in bf16 add about 0.0005 to a KL. Below this KL that is over 2%, so f32 is used.
const LEAST_BF16_KL: f64 = 0.025;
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
    /// Whether products are always in f32. Otherwise they are in bf16, which is twice as fast, where
    /// the CPU has it and the KL is so large that it does not matter.
    pub exact: bool,
    /// Hears of progress, and may cancel. The total grows if a model has to be run again in f32.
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
    /// The type of the products' operands: `bfloat16` or `float32`.
    pub precision: &'static str,
}

impl EvaluatedModel {
    fn new(decoder: &Decoder<'_>, scores: Scores, precision: Precision) -> Self {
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
            precision: precision.float_type().name(),
        }
    }
}

/// Runs `original` and each of `models` on the same tokens, one layer at a time,
/// and measures how far their predictions are from the original's. A model is a folder in any
/// convention, a GGUF, or a bare file with the original's tensors.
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
    if paths.len() < 2 {
        return Err(Error::invalid_option("models", "[]", "there must be a model to score"));
    }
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

    let has_bf16 = Precision::Fast.float_type() != Precision::Exact.float_type();
    let is_rough = |at: &usize| has_bf16 && !options.exact && has_narrow_weights(&others[*at]);
    let (rough, mut fine): (Vec<_>, Vec<_>) = (0..others.len()).partition(is_rough);
    let sampling_cost = if options.text.is_none() { SAMPLING_COST } else { 0.0 };
    let mut meter = Meter {
        monitor: &options.monitor,
        bytes: files[0].file_bytes(),
        total: sampling_cost + cost(&rough, Precision::Fast) + cost(&fine, Precision::Exact),
        done: 0.0,
    };
    meter.part(0.0)(0.0)?;
    let windows = windows.get(&original, &mut meter.part(sampling_cost))?;

    let mut scoring = Scoring {
        original: &original,
        others: &others,
        windows: &windows,
        meter,
        results: BTreeMap::new(),
    };
    scoring.measure(&rough, Precision::Fast)?;
    scoring.meter.total -= cost(&fine, Precision::Exact);
    fine.extend(rough.into_iter().filter(|&at| scoring.results[&Some(at)].kl < LEAST_BF16_KL));
    scoring.meter.total += cost(&fine, Precision::Exact);
    scoring.measure(&fine, Precision::Exact)?;

    let mut results = scoring.results.into_values();
    Ok(EvaluateReport {
        text: options.text.as_ref().map(|path| path.display().to_string()),
        tokens: windows.iter().map(Vec::len).sum(),
        window: windows[0].len(),
        original: results.next().expect("a model was scored against it"),
        models: results.collect(),
    })
}

fn comparable<'a>(source: &'a Source<'a>, original: &Decoder<'_>) -> Result<Decoder<'a>> {
    let is_gguf = |source: &Source<'_>| source.model.container == Container::Gguf;
    let has_settings = is_gguf(source) || source.model.config.model_type().is_some();
    // The settings of a GGUF would not suit tensors in transformers' form.
    let decoder = match has_settings || is_gguf(original.source) {
        true => Decoder::new(source)?,
        false => Decoder::with_config(source, original.config.clone())?,
    };
    let [found, expected] = [&decoder.config, &original.config].map(|config| config.vocabulary);
    if found != expected {
        let problem = format!("has a vocabulary of {found}, but the original's has {expected}");
        return Err(Error::InvalidFile { path: source.model.path.clone(), problem });
    }
    Ok(decoder)
}

/// Whether some of a model's weights take less than a byte. Others are not worth a try in bf16.
fn has_narrow_weights(decoder: &Decoder<'_>) -> bool {
    let mut matrices = decoder.config.tensors().map(|id| decoder.matrix(id));
    matrices.any(|matrix| matrix.stored_bytes() < matrix.len() as u64)
}

/// About how many fast forward passes take as long as one in `precision`.
fn pass_cost(precision: Precision) -> f64 {
    precision.float_type().size() as f64 / Precision::Fast.float_type().size() as f64
}

/// The same for scoring some models.
fn cost(models: &[usize], precision: Precision) -> f64 {
    if models.is_empty() { 0.0 } else { (1 + models.len()) as f64 * pass_cost(precision) }
}

struct Scoring<'a> {
    original: &'a Decoder<'a>,
    others: &'a [Decoder<'a>],
    windows: &'a [Vec<u32>],
    meter: Meter<'a>,
    /// By the model's place in `others`, and the original's under `None`.
    results: BTreeMap<Option<usize>, EvaluatedModel>,
}

impl Scoring<'_> {
    /// Scores the models at `places`, in place of any earlier results.
    fn measure(&mut self, places: &[usize], precision: Precision) -> Result<()> {
        if places.is_empty() {
            return Ok(());
        }
        let head = head_share(self.original);
        let original = self.original.model(precision);
        let models: Vec<_> = places.iter().map(|&at| self.others[at].model(precision)).collect();
        let mut forward = |model: &Model<'_, Error>| {
            model.forward(self.windows, &mut self.meter.part((1.0 - head) * pass_cost(precision)))
        };
        let stream = forward(&original)?;
        let streams = models.iter().map(forward).collect::<Result<Vec<_>>>()?;
        let models: Vec<_> = models.into_iter().zip(&streams).collect();
        let mut progress = self.meter.part(head * cost(places, precision));
        let Comparison { perplexity, models } =
            original.compare(&stream, &models, self.windows, &mut progress)?;

        let own = Scores { kl: 0.0, kl_standard_error: 0.0, perplexity, top_token_agreement: 1.0 };
        self.results.insert(None, EvaluatedModel::new(self.original, own, precision));
        for (&at, scores) in places.iter().zip(models) {
            self.results.insert(Some(at), EvaluatedModel::new(&self.others[at], scores, precision));
        }
        Ok(())
    }
}

/// About the share of a forward pass that the head takes.
fn head_share(decoder: &Decoder<'_>) -> f64 {
    let size = |id| decoder.config.dims(id).iter().product::<usize>() as f64;
    let multiplied = decoder.config.tensors().filter(|&id| id != TensorId::Embedding);
    size(TensorId::Head) / multiplied.map(size).sum::<f64>()
}

/// Turns the progress of each part of the job into that of the whole. It counts in fast forward
/// passes, and reports each as the `bytes` of the original.
struct Meter<'a> {
    monitor: &'a Monitor,
    bytes: u64,
    total: f64,
    done: f64,
}

impl Meter<'_> {
    fn part(&mut self, passes: f64) -> impl FnMut(f64) -> Result<()> {
        let before = self.done;
        self.done += passes;
        move |share| {
            let [done, total] = [before + share * passes, self.total]
                .map(|passes| (passes * self.bytes as f64).round() as u64);
            self.monitor.report(Progress { done, total })
        }
    }
}
