//! What files without a config say of their quantisation: ComfyUI's marks, and keys in headers.

use std::collections::HashMap;

use serde_json::{Value, json};
use tensorbits_container::{Entry, Metadata, Model};
use tensorbits_quant::{Block, DataType, Scheme};

use super::declared::{Unsupported, only_keys};
use super::record;
use crate::error::Result;
use crate::finding::{Finding, FindingKind};
use crate::names::split_leaf;

/// ComfyUI's list of layers in a header, and the tensor that has the same for one layer.
const LAYERS_KEY: &str = "_quantization_metadata";
const LAYER_MARK: &str = "comfy_quant";
/// The tensor that marks a file in ComfyUI's older FP8.
const FILE_MARK: &str = "scaled_fp8";
/// What ModelOpt puts in the header of a diffusion model, whether or not it has tiled the scales.
const MODELOPT_KEY: &str = "quantization_config";
/// ComfyUI's files may have this before the names that the header lists.
const PREFIX: &str = "model.diffusion_model.";
const MARK_KEYS: &str = "format params full_precision_matrix_mult group_size convrot_groupsize \
    orig_dtype per_row";
const MARK_LIMIT: u64 = 64 << 10;

#[derive(Debug, Default)]
pub(crate) struct Marks {
    /// For each marked module, the schemes that its mark allows.
    layers: HashMap<String, Vec<Scheme>>,
    /// Whether the file is ComfyUI's, which takes FP8 without a scale to have a scale of 1.
    pub(crate) is_comfy: bool,
    /// Whether nothing tells in which order the scales of unmarked blocks are.
    pub(crate) hides_scale_order: bool,
}

impl Marks {
    pub(crate) fn read(model: &Model) -> Result<Result<Self, Finding>> {
        let refuse = |subject: &str, what: Unsupported| {
            let message = format!("describes {what}, which tensorbits cannot decode");
            Ok(Err(FindingKind::UnknownConvention.about(subject, message)))
        };
        let mut marks = Self::default();
        for shard in &model.shards {
            if let Err(what) = marks.add_header(&shard.metadata) {
                return refuse(&shard.name, what);
            }
        }
        for entry in model.entries.iter().filter(|entry| Self::is_mark(entry)) {
            marks.is_comfy = true;
            let (module, LAYER_MARK) = split_leaf(&entry.name) else { continue };
            let mut text = vec![0; entry.bytes().min(MARK_LIMIT) as usize];
            model.data(entry).read(&mut text)?;
            let mark = serde_json::from_slice(&text).map_err(|error| format!("no JSON ({error})"));
            match mark.and_then(|mark| schemes(&mark)) {
                Ok(schemes) => marks.layers.insert(module.into(), schemes),
                Err(what) => return refuse(&entry.name, what),
            };
        }
        Ok(Ok(marks))
    }

    fn add_header(&mut self, metadata: &Metadata) -> Result<(), Unsupported> {
        let is_known =
            |key: &str| [LAYERS_KEY, MODELOPT_KEY].contains(&key) || record::has_key(key);
        let mut others =
            metadata.iter().filter(|(key, _)| is_about_quantization(key) && !is_known(key));
        // Plain words, such as a maker's name, change nothing.
        if let Some((key, _)) = others.find(|(_, text)| text.starts_with(['{', '['])) {
            return Err(format!("a quantisation in its header's `{key}`"));
        }
        if let Some(text) = metadata.get(MODELOPT_KEY) {
            let stated: Value = serde_json::from_str(text).unwrap_or_default();
            super::modelopt::read(&stated)?;
            self.hides_scale_order = true;
        } else if let Some(text) = metadata.get(LAYERS_KEY) {
            let stated: Value = serde_json::from_str(text).unwrap_or_default();
            let layers =
                stated["layers"].as_object().ok_or(format!("a `{LAYERS_KEY}` with no layers"))?;
            for (module, mark) in layers {
                let mark = if mark.is_string() { &json!({"format": mark}) } else { mark };
                self.layers.insert(module.clone(), schemes(mark)?);
            }
            self.is_comfy = true;
        }
        Ok(())
    }

    pub(crate) fn is_mark(entry: &Entry) -> bool {
        match split_leaf(&entry.name).1 {
            LAYER_MARK => entry.data_type == DataType::UInt8,
            leaf => leaf == FILE_MARK && entry.count() <= 2,
        }
    }

    pub(crate) fn of(&self, module: &str) -> Option<&[Scheme]> {
        let without_prefix = || self.layers.get(module.strip_prefix(PREFIX)?);
        self.layers.get(module).or_else(without_prefix).map(Vec::as_slice)
    }

    /// Whether a mark says that `module` has a scale for each block.
    pub(crate) fn has_blocks(&self, module: &str) -> bool {
        self.of(module).is_some_and(|allowed| matches!(allowed[0].block(), Block::Run(_)))
    }
}

fn schemes(mark: &Value) -> Result<Vec<Scheme>, Unsupported> {
    only_keys(mark, MARK_KEYS)?;
    only_keys(&mark["params"], MARK_KEYS)?;
    let int8_tensor = Scheme::INT8.with_block(Block::Tensor).expect("any block suits integers");
    let schemes = match mark["format"].as_str() {
        Some("float8_e4m3fn" | "float8_e5m2") => vec![Scheme::FP8_TENSOR],
        Some("int8_tensorwise") => vec![int8_tensor, Scheme::INT8],
        Some("nvfp4") => vec![Scheme::NVFP4],
        Some("mxfp8") => vec![Scheme::MXFP8_E4M3],
        _ => return Err(format!("ComfyUI's format {}", mark["format"])),
    };
    Ok(schemes)
}

fn is_about_quantization(key: &str) -> bool {
    let key = key.to_lowercase();
    key.split(|c: char| !c.is_ascii_alphabetic())
        .any(|word| word == "quant" || word.starts_with("quantiz") || word.starts_with("quantis"))
}

/// Makes `metadata` that of a plain file.
pub(crate) fn remove_from(metadata: &mut Metadata) {
    metadata.retain(|key, _| !is_about_quantization(key) && !record::has_key(key));
}
