//! Checkpoints that the makers' tools wrote: decoding them, and quantising their source as they did.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use serde_json::Value;
use tensorbits::checkpoint::{
    DequantizeOptions, Monitor, QuantizeOptions, check, dequantize, quantize,
};
use tensorbits::minifloat::{FloatType, Floats, largest_magnitude};
use tensorbits::quant::{Quantizer, Scheme, TensorScale};

use crate::Recorder;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/cases/checkpoints");
const SOURCE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../crates/checkpoint/samples/tiny-llama");

#[derive(Deserialize)]
struct Cases {
    decoded: Vec<Decoded>,
    quantized: Vec<Requantized>,
}

#[derive(Deserialize)]
struct Decoded {
    sample: String,
    dtype: String,
    crc32: BTreeMap<String, u32>,
}

#[derive(Deserialize)]
struct Requantized {
    sample: String,
    scheme: String,
    rule: String,
    same: Vec<Aspect>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Aspect {
    /// The tensors' names, types and shapes, and what the config says of the weights.
    Layout,
    /// The decoded values, with +0 equal to -0.
    Values,
    /// The scales, but for those of all-zero blocks, which may be anything.
    Scales,
    /// Codes and both kinds of scale, when the tensor scale is a multiplier.
    ModeloptCodes,
}

#[derive(PartialEq)]
struct Stored {
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

type Tensors = BTreeMap<String, Stored>;

pub(super) fn run(text: &str, _exhaustive: bool, recorder: &mut Recorder) -> Result<()> {
    let cases: Cases = serde_json::from_str(text)?;
    for case in &cases.decoded {
        decoded(case, recorder).with_context(|| case.sample.clone())?;
    }
    for case in &cases.quantized {
        requantized(case, recorder).with_context(|| case.sample.clone())?;
    }
    Ok(())
}

fn decoded(case: &Decoded, recorder: &mut Recorder) -> Result<()> {
    let (sample, path) = (&case.sample, Path::new(SAMPLES).join(&case.sample));
    let mut found = decode(&path, case.dtype.parse()?)?;
    for (name, &expected) in &case.crc32 {
        let Stored { dtype, mut bytes, .. } = found.remove(name).context(name.clone())?;
        for value in bytes.as_chunks_mut().0.iter_mut().filter(|_| dtype == Dtype::F32) {
            if f32::from_le_bytes(*value).is_nan() {
                *value = f32::NAN.to_le_bytes();
            }
        }
        recorder.equal(format_args!("{sample}: {name}"), crc32fast::hash(&bytes), expected);
    }
    if path.is_dir() {
        let mut kept = read(SOURCE.as_ref())?;
        kept.retain(|name, _| !case.crc32.contains_key(name));
        let values = |tensors: &Tensors| -> Vec<_> {
            tensors.iter().map(|(name, tensor)| (name.clone(), tensor.values())).collect()
        };
        recorder.check(
            values(&found) == values(&kept),
            format_args!("{sample}: the plain tensors differ"),
        );
        let findings = check(&path, &Monitor::default())?.findings;
        recorder.equal(format_args!("{sample}: findings"), findings, []);
    }
    Ok(())
}

fn requantized(case: &Requantized, recorder: &mut Recorder) -> Result<()> {
    let (sample, scratch) = (&case.sample, tempfile::tempdir()?);
    let paths = [scratch.path().join("ours"), Path::new(SAMPLES).join(sample)];
    let mut options = QuantizeOptions::new(case.scheme.parse()?);
    options.rule = Some(case.rule.parse()?);
    quantize(SOURCE, &paths[0], &options)?;
    let (ours, theirs) = (read(&paths[0])?, read(&paths[1])?);
    for aspect in &case.same {
        match aspect {
            Aspect::Layout => {
                let [found, expected] = [&ours, &theirs].map(|tensors| {
                    Vec::from_iter(tensors.iter().map(|(name, t)| (name, t.dtype, &t.shape)))
                });
                recorder.equal_slices(sample, &found, &expected);
                recorder.equal(
                    sample,
                    description(&paths[0], &[])?,
                    description(&paths[1], &ABSENT_HEADS)?,
                );
            }
            Aspect::Values => {
                let found = decode(&paths[0], FloatType::F32)?;
                for (name, expected) in decode(&paths[1], FloatType::F32)? {
                    let case = format_args!("{sample}: {name}");
                    recorder.equal_slices(case, &found[&name].values(), &expected.values());
                }
            }
            Aspect::Scales => {
                for (name, expected) in theirs.iter().filter(|(name, _)| name.ends_with("_scale")) {
                    // For an all-zero block llmcompressor writes bf16's epsilon, and tensorbits 1.
                    let as_ours = |scale| if scale == 2_f64.powi(-7) { 1.0 } else { scale };
                    let expected: Vec<_> = expected.values().into_iter().map(as_ours).collect();
                    recorder.equal_slices(
                        format_args!("{sample}: {name}"),
                        &ours[name].values(),
                        &expected,
                    );
                }
            }
            Aspect::ModeloptCodes => modelopt_codes(&theirs, recorder)?,
        }
    }
    Ok(())
}

fn modelopt_codes(theirs: &Tensors, recorder: &mut Recorder) -> Result<()> {
    const FUSED: [&[&str]; 4] =
        [&["q_proj", "k_proj", "v_proj"], &["o_proj"], &["gate_proj", "up_proj"], &["down_proj"]];
    let source = read(SOURCE.as_ref())?;
    for name in theirs.keys().filter_map(|name| name.strip_suffix("_scale_2")) {
        let (parent, layer) =
            name.trim_end_matches(".weight").rsplit_once('.').context("a module")?;
        let siblings = FUSED.iter().find(|set| set.contains(&layer)).context("a projection")?;
        let maxima = siblings
            .iter()
            .map(|layer| largest_magnitude(source[&format!("{parent}.{layer}.weight")].floats()));
        let multiplier = TensorScale::multiplier_for(maxima.fold(0.0, f64::max) as f32);
        let quantizer = Quantizer::new(Scheme::NVFP4).tensor_scale(multiplier);
        let ours = quantizer.quantize_values(source[name].floats(), &source[name].shape)?;

        let expected = |ending: &str| &theirs[&format!("{name}{ending}")].bytes[..];
        let codes = |bytes: &[u8]| -> Vec<_> {
            let codes = bytes.iter().flat_map(|byte| [byte & 15, byte >> 4]);
            codes.map(|code| if code == 8 { 0 } else { code }).collect()
        };
        let case = |part| format!("modelopt-nvfp4: {part} of {name}");
        recorder.equal(
            case("tensor scale"),
            &multiplier.value().to_le_bytes()[..],
            expected("_scale_2"),
        );
        recorder.equal_slices(case("scales"), ours.scales(), expected("_scale"));
        recorder.equal_slices(case("codes"), &codes(ours.data()), &codes(expected("")));
    }
    Ok(())
}

/// Heads that a loader may add. llmcompressor does not list them, so they load as packed layers.
const ABSENT_HEADS: [&str; 3] = ["score", "classifier", "qa_outputs"];

/// What a compressed-tensors config says of the weights, with some more layers ignored.
fn description(folder: &Path, also_ignored: &[&str]) -> Result<Vec<Value>> {
    let config: Value = serde_json::from_slice(&fs::read(folder.join("config.json"))?)?;
    let stated = &config["quantization_config"];
    let groups = stated["config_groups"].as_object().context("config_groups")?.values();
    let groups = groups.flat_map(|group| ["format", "targets", "weights"].map(|key| &group[key]));
    let top = ["quant_method", "quantization_status", "format"].map(|key| &stated[key]);
    let mut ignored: Vec<String> = serde_json::from_value(stated["ignore"].clone())?;
    ignored.extend(also_ignored.iter().map(|&name| name.into()));
    ignored.sort();
    Ok(top.into_iter().chain(groups).cloned().chain([ignored.into()]).collect())
}

fn decode(model: &Path, dtype: FloatType) -> Result<Tensors> {
    let (scratch, mut options) = (tempfile::tempdir()?, DequantizeOptions::default());
    options.dtype = Some(dtype);
    let plain = scratch.path().join(if model.is_dir() { "plain" } else { "plain.safetensors" });
    dequantize(model, &plain, &options)?;
    read(&plain)
}

fn read(model: &Path) -> Result<Tensors> {
    let files: Vec<PathBuf> = match model.is_dir() {
        true => fs::read_dir(model)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?,
        false => vec![model.into()],
    };
    let mut tensors = Tensors::new();
    for file in files.iter().filter(|file| file.extension().is_some_and(|e| e == "safetensors")) {
        for (name, view) in SafeTensors::deserialize(&fs::read(file)?)?.tensors() {
            let (shape, bytes) = (view.shape().into(), view.data().into());
            tensors.insert(name, Stored { dtype: view.dtype(), shape, bytes });
        }
    }
    Ok(tensors)
}

impl Stored {
    fn floats(&self) -> Floats<'_> {
        let float_type = self.dtype.to_string().parse().expect("the tensor has a wide type");
        Floats::from_bytes(float_type, &self.bytes).expect("safetensors checked its size")
    }

    fn values(&self) -> Vec<f64> {
        let floats = self.floats();
        (0..floats.len()).map(|index| floats.value(index)).collect()
    }
}
