//! Turning a quantised model back into a plain one.

use std::path::Path;

use serde::Serialize;
use tensorbits_minifloat::FloatType;

use crate::convention::declared::Declared;
use crate::convention::{Contents, Convention, Encoded, modelopt, native};
use crate::decode::Decoding;
use crate::error::{Error, Result};
use crate::model::dtype::{wide_dtype, wide_type};
use crate::model::folder::OtherFiles;
use crate::model::json::JsonObject;
use crate::model::{DTYPE_KEYS, Model, TEXT_CONFIG};
use crate::monitor::Monitor;
use crate::output::{Destination, Output, Planner};
use crate::stream::{Stream, Transfer};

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
    let model = &Model::open(source)?;
    let Contents { encoded, plain, run_time, findings, .. } = Contents::of(model)?;
    if let Some(finding) = findings.into_iter().next() {
        return Err(finding.into());
    } else if encoded.is_empty() {
        return Err(Error::NotQuantized(source.into()));
    }
    let stated = model.stated_type();
    let float_type = options.dtype.or(stated).unwrap_or(FloatType::Bf16);
    let dtype = wide_dtype(float_type);
    // Where a config gives no type, a loader would guess it, and might round the plain tensors.
    let floats = plain.iter().filter_map(|tensor| Some((tensor.len(), wide_type(tensor.dtype)?)));
    let largest = floats.max_by_key(|&(len, _)| len).filter(|_| model.config.is_some());
    let source_type = stated.or(largest.map(|(_, float_type)| float_type));
    let output_type = options.dtype.or(source_type).unwrap_or(float_type);
    // Tensors in some other type, such as a router's f32 bias, are so on purpose.
    let convert_to = |dtype| {
        source_type.filter(|&from| from != output_type && wide_type(dtype) == Some(from))?;
        Some(output_type)
    };

    let mut other_files = OtherFiles::of(model)?;
    other_files.leave_out(&QUANTIZATION_FILES);
    let destination = Destination::new(destination, options.force, model, &other_files)?;
    let mut planner = Planner::default();
    let add = |e: &Encoded<'_>| planner.add(e.codes, e.name, dtype, &e.plain_shape());
    let decoded: Vec<_> = encoded.iter().map(add).collect();
    let copies = plain.iter().map(|tensor| {
        let dtype = convert_to(tensor.dtype).map_or(tensor.dtype, |_| dtype);
        planner.add(tensor, &tensor.name, dtype, &tensor.shape)
    });
    let copies: Vec<_> = copies.collect();
    let plan = planner.finish(model, native::remove)?;
    let output_bytes = plan.file_bytes();

    let read = encoded.iter().map(|tensor| tensor.codes).chain(plain.iter().copied());
    let total = read.map(|tensor| tensor.bytes()).sum::<u64>() + other_files.bytes;
    let stream = Stream::start(&options.monitor, total)?;
    let output = Output::create(model, plan, &destination)?;
    let decodings = encoded.iter().zip(decoded).flat_map(|(encoded, id)| {
        Decoding { model, encoded, float_type, sink: Some(output.data(id)) }.pieces()
    });
    stream.run(decodings, |(job, matrix), piece, s| job.run(*matrix, piece, s), |_, _, ()| ())?;
    let transfers = plain.iter().zip(copies).flat_map(|(tensor, id)| {
        let transfer = Transfer::tensor(model, tensor, Some(output.data(id)));
        transfer.converted(convert_to(tensor.dtype)).pieces()
    });
    stream.run(transfers, Transfer::run, |_, _, ()| ())?;
    let config = model.config.clone().map(|config| plain_config(config, output_type.name()));
    output.commit(config, &other_files.copied, &stream)?;

    let dequantized = encoded.iter().map(|tensor| DequantizedTensor {
        name: tensor.name.into(),
        shape: tensor.plain_shape(),
        scheme: tensor.scheme_name(),
        convention: tensor.convention,
    });
    Ok(DequantizeReport {
        dtype: float_type.name(),
        source_bytes: model.file_bytes(),
        output_bytes,
        dequantized: dequantized.collect(),
        dropped: run_time.iter().map(|tensor| tensor.name.to_string()).collect(),
        left_out: other_files.left_out_names(),
    })
}

fn plain_config(mut config: JsonObject, dtype: &str) -> JsonObject {
    let restate = |config: &mut JsonObject| {
        for key in DTYPE_KEYS {
            if config.contains(key) {
                config.set(key, &dtype);
            }
        }
    };
    Declared::remove_from(&mut config);
    if !DTYPE_KEYS.iter().any(|key| config.contains(key)) {
        config.set(DTYPE_KEYS[0], &dtype);
    }
    restate(&mut config);
    for part in [TEXT_CONFIG, "vision_config", "audio_config"] {
        config.edit(part, restate);
    }
    config
}
