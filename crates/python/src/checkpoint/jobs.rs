//! The operations on models. Each returns what the program prints with `--json`, as a dict.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use tensorbits::checkpoint::{
    self, Calibration, CalibrationText, CompareOptions, DequantizeOptions, EvaluateOptions,
    QuantizeOptions, Target,
};
use tensorbits::minifloat::FloatType;

use super::watch::watch;
use crate::arguments::{Named, invalid, parse};
use crate::scheme::AnyScheme;

/// Quantises a .safetensors file, a GGUF file or a model folder, which may be quantised already.
///
/// A failure or Ctrl-C leaves dst as it was.
///
/// Args:
///     src: The file or the Hugging Face model folder.
///     dst: Where to write one of the same kind.
///     scheme: One of SCHEMES. For GGUF, one of GGUF_SCHEMES or a mix such as "q4_k_m".
///     scale: The rule for the scales. The default is "search" where the scheme has it.
///     engine: "transformers", "vllm" or "sglang", to write the best folder for that engine.
///     activations: "none", "dynamic" or "static". The default is what the engine runs fastest.
///     skip: Shell patterns of tensors, or of modules above them, to keep as they are.
///     include: Shell patterns of layers to quantise though they are not known to load.
///     use: A dict from shell patterns of layers to other schemes. The last match counts.
///     calibrate: Runs the model on text, to learn which errors matter to it.
///     text: A file of text or JSON lines for that. By default the model samples its own.
///     tokens: How many tokens to calibrate on.
///     tokenizer: A tokenizer.json to use in place of the model's.
///     statistics: A file of statistics to use in place of calibrating.
///     base_model: The source's name on the hub, for the card, as in "OWNER/NAME".
///     copy: Shell patterns of files to copy besides the model's own.
///     follow_links: Follows links that lead out of src and its entry in the hub cache.
///     bare: Takes a model folder's own file as src, though the model cannot load the result.
///     dry_run: Plans from the headers alone, and writes nothing.
///     force: Replaces a model that is already at dst. Other files there stay.
///     progress: Called on this thread with the bytes done and the total. Raising stops the work.
///
/// Returns:
///     A dict with the sizes, the error, the fate of each matrix and what each engine makes of it.
///
/// Raises:
///     OSError: If a file cannot be read or written, or dst holds a model.
///     ValueError: If the model is damaged, or the options do not suit it.
#[pyfunction]
#[pyo3(signature = (
    src, dst, scheme, scale=None,
    *, engine=None, activations=None, skip=None, include=None, r#use=None,
    calibrate=false, text=None, tokens=None, tokenizer=None, statistics=None, base_model=None,
    copy=None, follow_links=false, bare=false, dry_run=false, force=false, progress=None,
))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn quantize_checkpoint<'py>(
    py: Python<'py>,
    src: PathBuf,
    dst: PathBuf,
    scheme: AnyTarget,
    scale: Option<&str>,
    engine: Option<&str>,
    activations: Option<&str>,
    skip: Option<OneOrMany<String>>,
    include: Option<OneOrMany<String>>,
    r#use: Option<&Bound<'py, PyDict>>,
    calibrate: bool,
    text: Option<PathBuf>,
    tokens: Option<usize>,
    tokenizer: Option<PathBuf>,
    statistics: Option<PathBuf>,
    base_model: Option<String>,
    copy: Option<OneOrMany<String>>,
    follow_links: bool,
    bare: bool,
    dry_run: bool,
    force: bool,
    progress: Option<Py<PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let mut options = QuantizeOptions::new(scheme.0.scheme);
    options.mix = scheme.0.mix;
    options.rule = scale.map(parse).transpose()?;
    options.engine = engine.map(parse).transpose()?;
    options.activations = activations.map(parse).transpose()?;
    options.skip = skip.unwrap_or_default().0;
    options.include = include.unwrap_or_default().0;
    for (pattern, scheme) in r#use.into_iter().flatten() {
        options.uses.push((pattern.extract()?, scheme.extract::<AnyScheme>()?.0));
    }
    options.calibration = match (calibrate, statistics) {
        (true, Some(_)) => {
            return Err(invalid("expected calibrate=True or statistics, found both"));
        }
        (true, None) => {
            let mut source = CalibrationText::default();
            source.file = text;
            source.tokens = tokens;
            source.tokenizer = tokenizer;
            Some(Calibration::Text(source))
        }
        _ if text.is_some() || tokens.is_some() || tokenizer.is_some() => {
            return Err(invalid("text, tokens and tokenizer need calibrate=True"));
        }
        (false, statistics) => statistics.map(Calibration::Statistics),
    };
    options.copy = copy.unwrap_or_default().0;
    options.follow_links = follow_links;
    options.base_model = base_model;
    options.bare = bare;
    options.dry_run = dry_run;
    options.force = force;
    watch(py, progress, |monitor| {
        options.monitor = monitor;
        checkpoint::quantize(src, dst, &options)
    })
}

/// Decodes a quantised file or model folder into a plain one.
///
/// A failure or Ctrl-C leaves dst as it was.
///
/// Args:
///     src: The file or the Hugging Face model folder.
///     dst: Where to write one of the same kind.
///     dtype: The type to decode to. The default is the model's own, and else bfloat16.
///     copy, follow_links, force, progress: As in quantize_checkpoint.
///
/// Returns:
///     A dict with the sizes and the tensors that were decoded.
///
/// Raises:
///     OSError: If a file cannot be read or written, or dst holds a model.
///     ValueError: If the model is damaged or not quantised.
#[pyfunction]
#[pyo3(signature = (src, dst, dtype=None, *, copy=None, follow_links=false, force=false, progress=None))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn dequantize_checkpoint(
    py: Python<'_>,
    src: PathBuf,
    dst: PathBuf,
    dtype: Option<Named<FloatType>>,
    copy: Option<OneOrMany<String>>,
    follow_links: bool,
    force: bool,
    progress: Option<Py<PyAny>>,
) -> PyResult<Bound<'_, PyAny>> {
    let mut options = DequantizeOptions::default();
    options.dtype = dtype.map(|dtype| dtype.0);
    options.copy = copy.unwrap_or_default().0;
    options.follow_links = follow_links;
    options.force = force;
    watch(py, progress, |monitor| {
        options.monitor = monitor;
        checkpoint::dequantize(src, dst, &options)
    })
}

/// Lists the tensors of a file or model folder, and says how it is quantised.
#[pyfunction]
pub(crate) fn inspect_checkpoint(py: Python<'_>, src: PathBuf) -> PyResult<Bound<'_, PyAny>> {
    watch(py, None, |_| checkpoint::inspect(src))
}

/// Reads all of a file or model folder, and lists its faults.
///
/// Returns:
///     A dict whose "findings" and "not_checked" are both empty if the model is sound.
#[pyfunction]
#[pyo3(signature = (src, *, progress=None))]
pub(crate) fn check_checkpoint(
    py: Python<'_>,
    src: PathBuf,
    progress: Option<Py<PyAny>>,
) -> PyResult<Bound<'_, PyAny>> {
    watch(py, progress, |monitor| checkpoint::check(src, &monitor))
}

/// Measures the size and error of a model in each scheme, without writing any.
///
/// Args:
///     src: The file or the Hugging Face model folder.
///     schemes: The schemes to try. The default is all that suit it.
///     against: A quantised model to measure against src instead.
///     skip, include, progress: As in quantize_checkpoint.
#[pyfunction]
#[pyo3(signature = (src, schemes=None, *, against=None, skip=None, include=None, progress=None))]
pub(crate) fn compare_checkpoint(
    py: Python<'_>,
    src: PathBuf,
    schemes: Option<OneOrMany<AnyTarget>>,
    against: Option<PathBuf>,
    skip: Option<OneOrMany<String>>,
    include: Option<OneOrMany<String>>,
    progress: Option<Py<PyAny>>,
) -> PyResult<Bound<'_, PyAny>> {
    if let Some(quantized) = against {
        if schemes.is_some() || skip.is_some() || include.is_some() {
            return Err(invalid("against takes no schemes, skip or include"));
        }
        return watch(py, progress, |monitor| {
            checkpoint::compare_against(src, quantized, &monitor)
        });
    }
    let mut options = CompareOptions::default();
    options.targets = schemes.unwrap_or_default().0.into_iter().map(|scheme| scheme.0).collect();
    options.skip = skip.unwrap_or_default().0;
    options.include = include.unwrap_or_default().0;
    watch(py, progress, |monitor| {
        options.monitor = monitor;
        checkpoint::compare(src, &options)
    })
}

/// Measures how far the predictions of quantised models lie from their original's.
///
/// Args:
///     original: The plain model.
///     model: A quantised model, or several.
///     text: A file of text or JSON lines to score. By default the original samples its own.
///     tokens: How many tokens to score.
///     window: How many of them the models see at a time.
///     tokenizer: A tokenizer.json to use in place of the original's.
///     exact: Multiplies in float32 even where bfloat16 is faster.
///     progress: As in quantize_checkpoint.
///
/// Returns:
///     A dict whose "models" has each one's "kl", perplexity and agreement of the top token.
#[pyfunction]
#[pyo3(signature = (
    original, model, *, text=None, tokens=None, window=None, tokenizer=None, exact=false, progress=None,
))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn evaluate_checkpoint(
    py: Python<'_>,
    original: PathBuf,
    model: OneOrMany<PathBuf>,
    text: Option<PathBuf>,
    tokens: Option<usize>,
    window: Option<usize>,
    tokenizer: Option<PathBuf>,
    exact: bool,
    progress: Option<Py<PyAny>>,
) -> PyResult<Bound<'_, PyAny>> {
    let mut options = EvaluateOptions::default();
    options.text = text;
    options.tokens = tokens.unwrap_or(options.tokens);
    options.window = window.unwrap_or(options.window);
    options.tokenizer = tokenizer;
    options.exact = exact;
    watch(py, progress, |monitor| {
        options.monitor = monitor;
        checkpoint::evaluate(original, &model.0, &options)
    })
}

/// A scheme, or the name of a mix for GGUF.
pub(crate) struct AnyTarget(Target);

impl<'py> FromPyObject<'_, 'py> for AnyTarget {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match given.cast::<PyString>() {
            Ok(name) => parse(name.to_str()?).map(Self),
            Err(_) => Ok(Self(given.extract::<AnyScheme>()?.0.into())),
        }
    }
}

/// One item, or an iterable of them. A string is one item, and not one for each of its letters.
pub(crate) struct OneOrMany<T>(Vec<T>);

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'py, T: FromPyObjectOwned<'py>> FromPyObject<'_, 'py> for OneOrMany<T> {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let one = |item: &Bound<'py, PyAny>| item.extract::<T>().map_err(Into::into);
        match given.try_iter() {
            Ok(items) if !given.is_instance_of::<PyString>() => {
                items.map(|item| one(&item?)).collect::<PyResult<_>>().map(Self)
            }
            _ => Ok(Self(vec![one(&given)?])),
        }
    }
}
