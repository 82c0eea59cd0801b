//! Sorting a model's tensors into quantised ones, plain ones and faults.

use std::collections::{HashMap, HashSet};
use std::{iter, mem};

use tensorbits_container::{Entry, Model};
use tensorbits_quant::{DataType, Scheme, float_format_of, float_type_of};

use super::declared::Declared;
use super::encoded::{Coding, Encoded};
use super::maker::Convention;
use super::signature::{
    foreign_method, may_hold_codes, named_as_codes, named_as_scales, scales_plain_weight,
};
use super::spelling::{Parts, SPELLINGS, Scaling, Slot, slots};
use super::{method, record};
use crate::error::Result;
use crate::finding::{Finding, FindingKind};
use crate::names::{module_of, split_leaf};
use crate::stream::cut::{as_matrix, block_extent};

/// Beside a quantised weight, these describe activations, which a plain model leaves alone.
const ACTIVATION_LEAVES: &[&str] = &[
    "activation_scale",
    "input_global_scale",
    "input_scale",
    "input_zero_point",
    "output_scale",
    "output_zero_point",
    "weight_shape",
];
/// On attention or its projections, these describe the key and value cache.
const CACHE_LEAVES: &[&str] = &[
    "k_scale",
    "k_zero_point",
    "kv_scale",
    "prob_output_scale",
    "prob_scale",
    "q_scale",
    "q_zero_point",
    "v_scale",
    "v_zero_point",
];

/// What a model holds, from its headers and config alone.
#[derive(Debug, Default)]
pub(crate) struct Contents<'a> {
    pub(crate) declared: Option<Declared>,
    pub(crate) encoded: Vec<Encoded<'a>>,
    pub(crate) plain: Vec<&'a Entry>,
    /// Scales of activations and caches.
    pub(crate) run_time: Vec<&'a Entry>,
    /// What stands in the way of decoding the rest.
    pub(crate) findings: Vec<Finding>,
}

/// The tensors that are not yet accounted for.
#[derive(Debug)]
struct Unclaimed<'a> {
    model: &'a Model,
    claimed: Vec<bool>,
}

impl<'a> Unclaimed<'a> {
    fn get(&self, name: &str) -> Option<&'a Entry> {
        let at = self.model.position(name).filter(|&at| !self.claimed[at])?;
        Some(&self.model.entries[at])
    }

    fn claim(&mut self, name: &str) -> Option<&'a Entry> {
        let at = self.model.position(name)?;
        (!mem::replace(&mut self.claimed[at], true)).then_some(&self.model.entries[at])
    }
}

impl<'a> Contents<'a> {
    pub(crate) fn of(model: &'a Model) -> Result<Self> {
        let (declared, foreign) = match method::read(model)?.transpose() {
            Ok(declared) => (declared, foreign_method(model)),
            Err(finding) => (None, Some(finding)),
        };
        let mut contents = Self { declared, ..Self::default() };
        if let Some(finding) = foreign {
            contents.findings.push(finding);
            contents
                .plain
                .extend(model.entries.iter().filter(|t| float_type_of(t.data_type).is_some()));
            return Ok(contents);
        }

        let mut unclaimed = Unclaimed { model, claimed: vec![false; model.entries.len()] };
        for shard in &model.shards {
            let claim = |name: &str, shape, scheme| {
                contents.add(claim_recorded(name, shape, scheme, &mut unclaimed));
            };
            if let Err(problem) = record::read(&shard.metadata, claim) {
                let message = format!("has metadata that cannot be decoded: {problem}");
                contents.findings.push(FindingKind::UnknownConvention.about(&shard.name, message));
            }
        }
        // A scale that has scales of its own is no weight.
        let is_codes = |tensor| may_hold_codes(tensor) && !named_as_scales(tensor);
        for (at, tensor) in model.entries.iter().enumerate() {
            if !unclaimed.claimed[at]
                && is_codes(tensor)
                && let Some(parts) = find_parts(tensor, &unclaimed)
            {
                parts.tensors().for_each(|part| _ = unclaimed.claim(&part.name));
                contents.add(contents.resolve(parts));
            }
        }
        let rest = iter::zip(&model.entries, unclaimed.claimed).filter(|(_, claimed)| !claimed);
        contents.sort_the_rest(model, &rest.map(|(tensor, _)| tensor).collect::<Vec<_>>());
        Ok(contents)
    }

    fn add(&mut self, found: Result<Encoded<'a>, Finding>) {
        match found {
            Ok(encoded) => self.encoded.push(encoded),
            Err(finding) => self.findings.push(finding),
        }
    }

    /// Finds the one scheme that the config allows and the parts fit.
    fn resolve(&self, parts: Parts<'a>) -> Result<Encoded<'a>, Finding> {
        let Parts { name, codes, scales, spelling, .. } = parts;
        let candidates = match &self.declared {
            Some(declared) => declared.schemes_for(module_of(name)),
            None => parts.self_evident_schemes(),
        };
        let mut fits = candidates.iter().filter_map(|&scheme| parts.fit(scheme));
        let found = || format!("is {codes} with {scales} scales");
        let Some((shape, scaling)) = fits.next() else {
            return Err(
                if scales.data_type == DataType::Float8E4M3Fn && parts.tensor_scale.is_none() {
                    FindingKind::MissingScale
                        .about(&codes.name, found() + ", but has no tensor scale")
                } else if self.declared.is_some() {
                    let names: Vec<_> = candidates.iter().map(Scheme::to_string).collect();
                    let given =
                        if names.is_empty() { "no scheme".into() } else { names.join(" or ") };
                    let message = format!("{}, but the config gives it {given}", found());
                    FindingKind::ConfigMismatch.about(&codes.name, message)
                } else {
                    let message = found()
                        + ", which is ambiguous: only the model's config can give the scheme and \
                       its block size";
                    FindingKind::UnknownConvention.about(&codes.name, message)
                },
            );
        };
        let meaning = |scheme: Scheme| {
            let (extent, sides) = (block_extent(scheme), as_matrix(&shape));
            (scheme.element(), [0, 1].map(|axis| extent[axis].min(sides[axis])))
        };
        if let Some((_, other)) = fits.find(|fit| meaning(fit.1.scheme) != meaning(scaling.scheme))
        {
            let (one, other) = (scaling.scheme, other.scheme);
            let message =
                format!("is ambiguous: it may be {one} or {other}, and no config says which");
            return Err(FindingKind::UnknownConvention.about(&codes.name, message));
        }
        let convention = match &self.declared {
            Some(declared) => declared.convention,
            None if *name == *codes.name
                && codes.data_type == DataType::UInt8
                && parts.tensor_scale.is_none() =>
            {
                Convention::Quark
            }
            None => spelling.convention,
        };
        Ok(Encoded { name, convention, shape, codes, coding: Coding::Scaled(scaling) })
    }

    /// What is in no complete set of parts. Nothing that looks like such a part passes as plain.
    fn sort_the_rest(&mut self, model: &Model, rest: &[&'a Entry]) {
        let makers = self.encoded.iter().filter(|e| e.convention != Convention::Tensorbits);
        let modules: HashSet<_> = makers.map(|e| module_of(e.name)).collect();
        let scaled_model = self.declared.is_some() || !modules.is_empty();
        // Tensors that may be the scales of something, under the name of what they would scale.
        let strays: HashMap<&str, &str> = rest
            .iter()
            .filter_map(|tensor| {
                let at = tensor.name.rfind("scale")?;
                let stem = &tensor.name[..at];
                Some((module_of(stem.strip_suffix(['.', '_']).unwrap_or(stem)), &*tensor.name))
            })
            .collect();

        for &tensor in rest {
            let (name, (parent, leaf)) = (&*tensor.name, split_leaf(&tensor.name));
            let format = float_format_of(tensor.data_type);
            let like_codes = may_hold_codes(tensor)
                && (format.is_some() || named_as_codes(tensor) || strays.contains_key(name));
            let stray = strays.get(module_of(name)).or(strays.get(parent));
            let fault =
                |kind: FindingKind, what: &str| kind.about(name, format!("is {tensor} {what}"));
            if ACTIVATION_LEAVES.contains(&leaf) && modules.contains(parent)
                || CACHE_LEAVES.contains(&leaf)
                    && match &self.declared {
                        Some(declared) => !declared.weights_only,
                        None => scaled_model && tensor.count() == 1,
                    }
            {
                self.run_time.push(tensor);
            } else if named_as_scales(tensor) && !scales_plain_weight(model, tensor) {
                self.findings.push(fault(
                    FindingKind::MissingScale,
                    "and belongs to no quantised weight that is here",
                ));
            } else if !like_codes {
                self.plain.push(tensor);
            } else if let Some(stray) = stray.filter(|stray| **stray != name) {
                let what =
                    format!("beside `{stray}`, in a convention that tensorbits does not know");
                self.findings.push(fault(FindingKind::UnknownConvention, &what));
            } else if let Some(format) =
                format.filter(|_| !(scaled_model && tensor.shape.len() >= 2))
            {
                self.encoded.push(Encoded {
                    name,
                    convention: Convention::Safetensors,
                    shape: tensor.shape.to_vec(),
                    codes: tensor,
                    coding: Coding::Unscaled(format),
                });
            } else {
                self.findings.push(fault(FindingKind::MissingScale, "and has no scale"));
            }
        }
    }
}

/// Takes the parts of a tensor that a file's own metadata lists.
fn claim_recorded<'a>(
    name: &str,
    shape: Vec<usize>,
    scheme: Scheme,
    unclaimed: &mut Unclaimed<'a>,
) -> Result<Encoded<'a>, Finding> {
    let mut claim = |(part, dtype, dims): Slot| match unclaimed.claim(&part) {
        Some(tensor) if tensor.data_type == dtype && *tensor.shape == dims => Ok(tensor),
        Some(tensor) => {
            let dtype = dtype.safetensors_name().unwrap_or_default();
            let message = format!("is {tensor}, but {scheme} of {shape:?} needs {dtype} {dims:?}");
            Err(FindingKind::ConfigMismatch.about(&part, message))
        }
        None => Err(FindingKind::MissingScale.about(name, format!("lacks its `{part}`"))),
    };
    // All are claimed before any fails, so that one fault is one finding.
    let (spelling, (codes, scales, tensor_scale)) =
        slots(Convention::Tensorbits, scheme, name, &shape);
    let (codes, scales, tensor_scale) = (claim(codes), claim(scales), tensor_scale.map(claim));
    let (codes, scales, tensor_scale) = (codes?, scales?, tensor_scale.transpose()?);
    let scaling = Scaling { scheme, spelling, matrices: 1, scales, tensor_scale };
    let (name, coding) = (&codes.name[..name.len()], Coding::Scaled(scaling));
    Ok(Encoded { name, convention: Convention::Tensorbits, shape, codes, coding })
}

fn find_parts<'a>(codes: &'a Entry, unclaimed: &Unclaimed<'a>) -> Option<Parts<'a>> {
    SPELLINGS.iter().find_map(|spelling| {
        let name = codes.name.strip_suffix(spelling.codes)?;
        let part = |ending: &str| unclaimed.get(&[name, ending].concat());
        let tensor_scale = match spelling.tensor_scale {
            Some(ending) => Some(part(ending)?),
            None => None,
        };
        Some(Parts { name, spelling, codes, scales: part(spelling.scales)?, tensor_scale })
    })
}
