//! Turning a quantised model back into a plain one.

use std::path::Path;

use serde::Serialize;
use tensorbits_container::{Companions, Container, Destination, Output, Planner, Sharding};
use tensorbits_minifloat::FloatType;

use crate::config::Config;
use crate::convention::maker::Convention;
use crate::convention::{modelopt, record};
use crate::error::{Error, Result};
use crate::monitor::Monitor;
use crate::plain::source::{Source, Weight, open_model};
use crate::stream::workers::Stream;
use crate::write::{PlainCopy, copy_all};

/// Files that would make a loader take the output for a quantised model, or that tell how it was made.
const QUANTIZATION_FILES: [&str; 2] = [modelopt::CONFIG, "recipe.yaml"];

/// How to [`dequantize`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DequantizeOptions {
    /// The type to decode to. The default is the config's, and bf16 if it gives none. In a folder,
    /// a type given here also applies to the plain tensors that are in the model's type.
    pub dtype: Option<FloatType>,
    /// Replaces a model that is already at the destination.
    pub force: bool,
    /// Hears of progress, and may cancel.
    pub monitor: Monitor,
}

/// What [`dequantize`] did.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct DequantizeReport {
    /// The type decoded to, as `config.json` spells it.
    pub dtype: &'static str,
    /// The size of the source's safetensors files.
    pub source_bytes: u64,
    /// The size of the output's safetensors files.
    pub output_bytes: u64,
    /// The tensors that were decoded.
    pub dequantized: Vec<DequantizedTensor>,
    /// Scales of activations and caches, for which a plain model has no use.
    pub dropped: Vec<String>,
    /// Files of the source that were not copied.
    pub left_out: Vec<String>,
}

/// A tensor that was decoded.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct DequantizedTensor {
    /// Its name in the output.
    pub name: String,
    /// Its shape in the output.
    pub shape: Vec<usize>,
    /// The scheme that it was in, or its element format if it had no scales.
    pub scheme: String,
    /// The convention that it followed.
    pub convention: Convention,
}

/// Decodes a quantised `.safetensors` file or model folder into a plain one of the same kind.
///
/// It runs in the current rayon pool. The destination appears whole or not at all.
pub fn dequantize(
    source: impl AsRef<Path>,
    destination: impl AsRef<Path>,
    options: &DequantizeOptions,
) -> Result<DequantizeReport> {
    run(source.as_ref(), destination.as_ref(), options)
}

fn run(source: &Path, destination: &Path, options: &DequantizeOptions) -> Result<DequantizeReport> {
    let model = &open_model(source)?;
    let source = Source::new(model)?;
    if source.encoded().next().is_none() {
        return Err(Error::NotQuantized(model.path.clone()));
    }
    let stated = model.config.stated_type();
    let decoded_type = options.dtype.or(stated).unwrap_or(FloatType::Bf16);
    // Where a config gives no type, a loader would guess it, and might round the plain tensors.
    let floats = source.stored().filter(|weight| weight.float_type.is_some());
    let largest = floats.max_by_key(|weight| weight.len()).and_then(|weight| weight.float_type);
    let model_type = stated.or(largest).filter(|_| model.container == Container::Folder);
    let output_type = options.dtype.or(model_type).unwrap_or(decoded_type);
    // Tensors in some other type, such as a router's f32 bias, are so on purpose.
    let type_for = |weight: &Weight<'_>| match weight.encoded {
        Some(_) => Some(decoded_type),
        None => weight.float_type.filter(|&own| Some(own) == model_type).map(|_| output_type),
    };
    let mut config = source.plain_config();
    config.state_type(output_type);

    let mut companions = Companions::of(model)?;
    companions.leave_out(&QUANTIZATION_FILES);
    let destination =
        Destination::new(destination, model.container, options.force, model, &companions)?;
    let mut planner = Planner::default();
    let weights = source.weights.iter();
    let copies: Vec<_> = weights.map(|w| PlainCopy::plan(&mut planner, w, type_for(w))).collect();
    let mut sharding = Sharding::of(model);
    sharding.shards.iter_mut().for_each(|(_, metadata)| record::remove(metadata));
    let plan = planner.finish(sharding)?;
    let output_bytes = plan.file_bytes();

    let bytes: u64 = source.weights.iter().map(|weight| weight.entry.bytes()).sum();
    let stream = Stream::start(&options.monitor, bytes + companions.bytes)?;
    let output = Output::create(model, plan, &destination)?;
    copy_all(&copies, &output, &stream)?;
    output.commit(&config, &companions, |bytes| stream.advance(bytes))?;

    let dequantized = source.encoded().map(|encoded| DequantizedTensor {
        name: encoded.name.into(),
        shape: encoded.in_plain_order(encoded.shape.clone()),
        scheme: encoded.scheme_name(),
        convention: encoded.convention,
    });
    Ok(DequantizeReport {
        dtype: decoded_type.name(),
        source_bytes: model.file_bytes(),
        output_bytes,
        dequantized: dequantized.collect(),
        dropped: source.run_time.iter().map(|entry| entry.name.to_string()).collect(),
        left_out: companions.left_out(),
    })
}
