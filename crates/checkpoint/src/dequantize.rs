//! Turning a quantised model back into a plain one.

use std::path::Path;

use serde::Serialize;
use tensorbits_container::{Container, Destination, Output, Overwrite, Planner, Sharding};
use tensorbits_minifloat::FloatType;

use crate::architecture::model::Architecture;
use crate::architecture::table::Table;
use crate::config::Config;
use crate::convention::maker::Convention;
use crate::convention::marks;
use crate::error::{Error, Result};
use crate::files::{FileReport, companions, copy_rules};
use crate::gguf;
use crate::monitor::Monitor;
use crate::plain::source::{Source, Weight, open_model};
use crate::stream::workers::Stream;
use crate::write::{PlainCopy, copy_all};

/// How to [`dequantize`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DequantizeOptions {
    /// The type to decode to. The default is the config's, or that which a bare file records, and
    /// else bf16; for GGUF it is f32. In a folder, a type given here also applies to the plain
    /// tensors that are in the model's type.
    pub dtype: Option<FloatType>,
    /// Shell patterns of files or folders to copy besides the model's own.
    pub copy: Vec<String>,
    /// Follows links that lead out of the source folder and its entry in the hub cache.
    pub follow_links: bool,
    /// Replaces a model that is already at the destination. Other files there stay.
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
    /// Marks, and scales of activations and caches, for which a plain model has no use.
    pub dropped: Vec<String>,
    /// Files of the source that were not copied.
    pub left_out: Vec<String>,
    /// The other files.
    #[serde(flatten)]
    pub files: FileReport,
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

/// Decodes a quantised `.safetensors` file, model folder or GGUF file into a plain one of the same kind.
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
    let copy_rules = copy_rules(&options.copy, options.follow_links)?;
    let model = &open_model(source)?;
    let source = Source::new(model)?;
    if source.encoded().next().is_none() && source.dropped.is_empty() {
        return Err(Error::NotQuantized(model.path.clone()));
    }
    let stated = model.config.stated_type();
    let first_decoded = source.weights.iter().find(|weight| weight.encoded.is_some());
    let own_type = first_decoded.map_or(stated, |weight| weight.float_type);
    let decoded_type = options.dtype.or(own_type).unwrap_or(FloatType::Bf16);
    // Where a config gives no type, a loader would guess it, and might round the plain tensors.
    let floats = source.stored().filter(|weight| weight.float_type.is_some());
    let largest = floats.max_by_key(|weight| weight.len()).and_then(|weight| weight.float_type);
    let model_type = stated.or(largest).filter(|_| model.container == Container::Folder);
    let output_type = options.dtype.or(model_type).unwrap_or(decoded_type);
    // Tensors in some other type, such as a router's f32 bias, are so on purpose.
    let type_for = |weight: &Weight<'_>| match weight.encoded {
        Some(_) => options.dtype,
        None => weight.float_type.filter(|&own| Some(own) == model_type).map(|_| output_type),
    };
    let mut config = source.plain_config();
    config.state_type(output_type);

    let mut planner = Planner::default();
    let architecture = Architecture::of(&model.config, Table::built_in());
    let mut copies = Vec::new();
    let mut experts = Vec::new();
    for weight in &source.weights {
        match architecture.place_in_stack(&weight.name).filter(|_| weight.float_type.is_some()) {
            Some(place) => experts.push((weight, place)),
            None => copies.push(PlainCopy::plan(&mut planner, weight, type_for(weight))),
        }
    }
    copies.extend(PlainCopy::plan_stacks(&mut planner, experts, decoded_type)?);
    let mut sharding = Sharding::of(model);
    sharding.shards.iter_mut().for_each(|(_, metadata)| marks::remove_from(metadata));
    sharding.keys = sharding.keys.map(|keys| gguf::keys::of_plain(&keys, decoded_type));
    let plan = planner.finish(sharding)?.named(destination)?;
    let output_bytes = plan.file_bytes();
    let companions = companions(model, &copy_rules)?;
    let overwrite = Overwrite { force: options.force, dry_run: false };
    let destination =
        Destination::new(destination, model.container, overwrite, model, &plan, companions)?;

    let bytes: u64 = source.weights.iter().map(|weight| weight.entry.bytes()).sum();
    let stream = Stream::start(&options.monitor, bytes + destination.companions.bytes())?;
    let output = Output::create(plan, &destination)?;
    copy_all(&copies, &output, &stream)?;
    output.commit(&config, |bytes| stream.advance(bytes))?;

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
        dropped: source.dropped.iter().map(|entry| entry.name.to_string()).collect(),
        left_out: destination.companions.left_out(),
        files: FileReport::of(&destination),
    })
}
