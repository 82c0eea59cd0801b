//! The record of a bare file that this crate quantised, which has no config to hold one.

use std::collections::HashMap;

use serde::{Serialize, Serializer};
use tensorbits_container::{Metadata, each_entry, element_count};
use tensorbits_minifloat::FloatType;
use tensorbits_quant::Scheme;

use super::declared::with_block;
use crate::error::{Error, Result};

const SCHEME: &str = "tensorbits.scheme";
/// JSON that maps each quantised tensor to its shape, which packed rows no longer show.
const SHAPES: &str = "tensorbits.shapes";
/// JSON that maps tensors to their schemes, where those are not the file's.
const SCHEMES: &str = "tensorbits.schemes";
/// JSON that maps tensors to the types that they had, where that was not bf16.
const TYPES: &str = "tensorbits.dtypes";

/// What the record says of one tensor.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Recorded<'a> {
    pub(crate) name: &'a str,
    pub(crate) shape: &'a [usize],
    pub(crate) scheme: Scheme,
    pub(crate) float_type: FloatType,
}

pub(crate) fn has_key(key: &str) -> bool {
    [SCHEME, SHAPES, SCHEMES, TYPES].contains(&key)
}

/// An element format of the caller's own making could not be read back.
pub(crate) fn ensure_recordable(scheme: Scheme) -> Result<()> {
    if scheme.to_string().parse().ok() == Some(scheme) {
        return Ok(());
    }
    Err(Error::invalid_option("scheme", scheme, "a file can hold only the named element formats"))
}

pub(crate) fn write<'a>(
    metadata: &mut Metadata,
    tensors: impl Iterator<Item = Recorded<'a>> + Clone,
) {
    fn add<'a>(to: &mut Metadata, key: &str, map: impl Iterator<Item = (&'a str, impl Serialize)>) {
        let mut text = Vec::new();
        serde_json::Serializer::new(&mut text).collect_map(map).expect("keys are strings");
        if text != b"{}" {
            to.insert(key.into(), String::from_utf8(text).expect("JSON is UTF-8"));
        }
    }
    let Some(Recorded { scheme, .. }) = tensors.clone().next() else { return };
    metadata.insert(SCHEME.into(), scheme.to_string());
    add(metadata, SHAPES, tensors.clone().map(|one| (one.name, one.shape)));
    let others = tensors.clone().filter(|one| one.scheme != scheme);
    add(metadata, SCHEMES, others.map(|one| (one.name, one.scheme.to_string())));
    let others = tensors.filter(|one| one.float_type != FloatType::Bf16);
    add(metadata, TYPES, others.map(|one| (one.name, one.float_type.name())));
}

/// Gives `take` each tensor in the record, if there is one.
pub(crate) fn read(metadata: &Metadata, mut take: impl FnMut(Recorded<'_>)) -> Result<(), String> {
    let Some(usual) = metadata.get(SCHEME) else { return Ok(()) };
    let map = |key: &str| {
        let text = metadata.get(key).map_or("{}", String::as_str);
        serde_json::from_str::<HashMap<String, String>>(text).map_err(|e| format!("`{key}`: {e}"))
    };
    let parse_scheme = |key: &str, text: &str| {
        let scheme: Scheme = text.parse().map_err(|_| format!("`{key}` has `{text}`"))?;
        with_block(scheme, scheme.block())
    };
    let usual = parse_scheme(SCHEME, usual)?;
    let (schemes, types) = (map(SCHEMES)?, map(TYPES)?);
    let mut one = |name: &str, shape: &[usize]| {
        if element_count(shape).is_none() || shape.len() < 2 {
            return Err(format!("`{SHAPES}` gives `{name}` the shape {shape:?}"));
        }
        let scheme = schemes.get(name).map_or(Ok(usual), |text| parse_scheme(SCHEMES, text))?;
        scheme.part_bytes(shape, None).map_err(|error| format!("`{name}`: {error}"))?;
        let float_type = types.get(name).map_or(Ok(FloatType::Bf16), |text| text.parse());
        let float_type = float_type.map_err(|error| format!("`{TYPES}`: {error}"))?;
        take(Recorded { name, shape, scheme, float_type });
        Ok(())
    };
    let mut result = Ok(());
    each_entry(metadata.get(SHAPES).map_or("", String::as_str), |name, shape: Vec<usize>| {
        if result.is_ok() {
            result = one(&name, &shape);
        }
    })
    .map_err(|error| format!("`{SHAPES}`: {error}"))?;
    result
}
