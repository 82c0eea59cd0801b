//! Accounting for every tensor of a GGUF file.

use std::collections::HashSet;

use tensorbits_container::{Entry, Model};
use tensorbits_minifloat::FloatType;
use tensorbits_quant::{DataType, GgufType, Parts};

use super::names::beside;
use super::scales::{INPUT_SCALE, SCALE, is_parameter};
use crate::convention::contents::Contents;
use crate::convention::encoded::{Coding, Encoded, Scaling};
use crate::convention::maker::Convention;
use crate::convention::spelling::GGUF;
use crate::finding::{Finding, FindingKind};

pub(crate) fn contents(model: &Model) -> Contents<'_> {
    let mut contents = Contents::default();
    for entry in &model.entries {
        let Some(blocks) = &entry.blocks else {
            contents.plain.push(entry);
            continue;
        };
        let Some(of) = GgufType::from_id(blocks.type_id) else {
            let message = format!("is in {}, which tensorbits cannot decode", entry.type_name());
            contents.findings.push(FindingKind::UnknownConvention.about(&entry.name, message));
            continue;
        };
        if of.scheme().has_tensor_scale() {
            let unused = model.entry(&beside(&entry.name, INPUT_SCALE));
            contents.dropped.extend(unused.filter(|scale| scale.blocks.is_none()));
        }
        match encoded(model, entry, of) {
            Ok(encoded) => contents.encoded.push(encoded.into()),
            Err(finding) => contents.findings.push(finding),
        }
    }
    let parts = contents.encoded.iter().flat_map(|encoded| encoded.entries());
    let taken: HashSet<_> =
        parts.chain(contents.dropped.clone()).map(|entry| &*entry.name).collect();
    contents.plain.retain(|entry| !taken.contains(&*entry.name));
    contents
}

fn encoded<'a>(model: &'a Model, entry: &'a Entry, of: GgufType) -> Result<Encoded<'a>, Finding> {
    let has_scale = of.scheme().has_tensor_scale() && !is_parameter(model, &entry.name);
    let tensor_scale = has_scale.then(|| model.entry(&beside(&entry.name, SCALE))).flatten();
    let matrices = tensor_scale.map_or(1, Entry::count);
    let fits = matrices == 1
        || matches!(*entry.shape, [experts, _, _] if experts == matrices && experts > 0);
    if let Some(scale) = tensor_scale.filter(|scale| !fits || scale.data_type != DataType::Float32)
    {
        let message = format!("is {scale}, and not an F32 for each matrix of `{}`", entry.name);
        return Err(FindingKind::InvalidScale.about(&scale.name, message));
    }
    Ok(Encoded {
        name: &entry.name,
        convention: Convention::Gguf,
        shape: entry.shape.to_vec(),
        // No narrower type holds the product of an f16 scale and a code.
        float_type: Some(FloatType::F32),
        coding: Coding::Scaled(Scaling {
            scheme: of.scheme(),
            spelling: &GGUF,
            matrices,
            parts: Parts { tensor_scale, ..Parts::new(entry, entry) },
            column_groups: None,
        }),
    })
}
