//! Accounting for every tensor of a model. Whatever lies beside a quantised weight is either
//! explained by its convention or is a finding, since it may change what the weight means.

use std::collections::{HashMap, HashSet};

use tensorbits_container::{Entry, Model};
use tensorbits_quant::{float_format_of, float_type_of};

use super::declared::Declared;
use super::encoded::{Coding, Encoded};
use super::maker::Convention;
use super::marks::Marks;
use super::method;
use super::recognize::Recognizer;
use super::run_time::{describes_activations, describes_cache};
use super::signature::{
    foreign_method, may_hold_codes, named_as_codes, named_as_scales, weight_of,
};
use super::spelling::{COLUMN_GROUPS, SHAPE, ZERO_POINTS};
use crate::error::Result;
use crate::finding::{Finding, FindingKind};
use crate::monitor::Monitor;
use crate::names::{module_of, split_leaf};

/// What a plain layer has beside its weight.
const PLAIN_LEAVES: [&str; 3] = ["bias", "e_score_correction_bias", "expert_bias"];

#[derive(Debug, Default)]
pub(crate) struct Contents<'a> {
    pub(crate) declared: Option<Declared>,
    #[allow(clippy::vec_box, reason = "each moves on to its weight without a copy")]
    pub(crate) encoded: Vec<Box<Encoded<'a>>>,
    pub(crate) plain: Vec<&'a Entry>,
    /// Marks, and scales of activations and caches, for which a plain model has no use.
    pub(crate) dropped: Vec<&'a Entry>,
    /// What stands in the way of decoding the rest.
    pub(crate) findings: Vec<Finding>,
}

impl<'a> Contents<'a> {
    pub(crate) fn of(model: &'a Model, monitor: &Monitor) -> Result<Self> {
        let mut contents = Self::default();
        let said = method::read(model)?.transpose().and_then(|declared| {
            contents.declared = declared;
            foreign_method(model).map_or(Ok(()), Err)
        });
        let marks = match said.and(Marks::read(model)?) {
            Ok(marks) => marks,
            Err(finding) => {
                contents.findings.push(finding);
                let floats = model.entries.iter().filter(|e| float_type_of(e.data_type).is_some());
                contents.plain.extend(floats);
                return Ok(contents);
            }
        };
        let rest = Recognizer::new(model, contents.declared.as_ref(), &marks).run(|found| {
            match found {
                Ok(encoded) => contents.encoded.push(encoded.into()),
                Err(finding) => contents.findings.push(finding),
            }
            monitor.poll(contents.encoded.len() + contents.findings.len())
        })?;
        contents.sort_the_rest(model, &marks, &rest);
        contents.explain_neighbours(model)?;
        Ok(contents)
    }

    /// What is in no complete set of parts. Nothing that looks like such a part passes as plain.
    fn sort_the_rest(&mut self, model: &Model, marks: &Marks, rest: &[&'a Entry]) {
        let has_makers = self.encoded.iter().any(|one| one.convention != Convention::Tensorbits);
        let is_scaled = self.declared.is_some() || has_makers;
        let is_decoded = self.declared.as_ref().is_some_and(|declared| declared.is_decoded);
        // Tensors that may be the scales of something, under the name of what they would scale.
        let strays: HashMap<&str, &str> = rest
            .iter()
            .filter(|entry| !(marks.is_comfy && describes_activations(split_leaf(&entry.name).1)))
            .filter_map(|entry| {
                let stem = &entry.name[..entry.name.rfind("scale")?];
                Some((module_of(stem.strip_suffix(['.', '_']).unwrap_or(stem)), &*entry.name))
            })
            .collect();

        for &entry in rest {
            let name = &*entry.name;
            let (parent, leaf) = split_leaf(name);
            let format = float_format_of(entry.data_type).filter(|format| !format.is_integer());
            let like_codes = may_hold_codes(entry)
                && (format.is_some() || named_as_codes(entry) || strays.contains_key(name));
            let stray = strays.get(module_of(name)).or(strays.get(parent)).filter(|s| **s != name);
            let fault =
                |kind: FindingKind, what: &str| kind.about(name, format!("is {entry} {what}"));
            let float_weight =
                || weight_of(model, entry).filter(|w| float_type_of(w.data_type).is_some());
            let is_run_time = match &self.declared {
                Some(declared) => {
                    !declared.weights_only && (describes_cache(name) || describes_activations(leaf))
                }
                None => is_scaled && describes_cache(name) && entry.count() == 1,
            };
            let is_spent = || {
                let is_part =
                    [SHAPE, ZERO_POINTS, COLUMN_GROUPS].iter().any(|end| leaf.ends_with(end));
                (is_part || named_as_scales(entry)) && float_weight().is_some()
            };
            if is_run_time || Marks::is_mark(entry) || is_decoded && is_spent() {
                self.dropped.push(entry);
            } else if named_as_scales(entry) && float_weight().is_none_or(|w| w.shape.len() == 2) {
                // A float matrix with a scale may be codes that were widened. A norm is no matrix.
                let what = "and belongs to no quantised weight that is here";
                self.findings.push(fault(FindingKind::MissingScale, what));
            } else if !like_codes {
                self.plain.push(entry);
            } else if let Some(stray) = stray {
                let what =
                    format!("beside `{stray}`, in a convention that tensorbits does not know");
                self.findings.push(fault(FindingKind::UnknownConvention, &what));
            } else if let Some(format) = format
                && (marks.is_comfy || !is_scaled || entry.shape.len() < 2)
                && !marks.has_blocks(parent)
            {
                self.encoded.push(Box::new(Encoded {
                    name,
                    convention: if marks.is_comfy {
                        Convention::ComfyUi
                    } else {
                        Convention::Safetensors
                    },
                    shape: entry.shape.to_vec(),
                    float_type: None,
                    coding: Coding::Unscaled(format, entry),
                }));
            } else {
                self.findings.push(fault(FindingKind::MissingScale, "and has no scale"));
            }
        }
    }

    /// Judges each tensor that passed as plain and that is named after a quantised weight.
    fn explain_neighbours(&mut self, model: &Model) -> Result<()> {
        // A bare file's record lists all its parts, so whatever else is there is the source's own.
        let makers = self.encoded.iter().filter(|one| one.convention != Convention::Tensorbits);
        let matrices = makers.filter(|one| one.shape.len() >= 2);
        let owners: HashMap<_, _> = matrices.map(|one| (module_of(one.name), &**one)).collect();
        if owners.is_empty() {
            return Ok(());
        }
        let mut others = HashSet::new();
        let cast = self.encoded.iter().filter(|one| one.scaling().is_none()).map(|one| one.codes());
        for entry in self.plain.iter().copied().chain(cast) {
            let name = &*entry.name;
            // The nearest owner is a module before a dot, or a stack before a dot or an underscore.
            let owner = name.rmatch_indices(['.', '_']).find_map(|(at, mark)| {
                let owner = owners.get(&name[..at])?;
                let is_module = owner.name.len() > at;
                (mark == "." || !is_module).then_some((owner, is_module, &name[at + 1..]))
            });
            let Some((owner, is_module, ending)) = owner.filter(|found| found.0.name != name)
            else {
                continue;
            };
            let of_weight = ending.strip_prefix("weight").unwrap_or_default();
            // A module of its own below a layer, such as an adapter, keeps its meaning.
            let is_submodule = self.declared.is_some()
                && !ending.starts_with("weight")
                && matches!(split_leaf(ending), (inner, "weight" | "bias") if !inner.is_empty());
            let is_unrelated = !is_module && owner.scaling().is_none() && !ending.contains("scale");
            if PLAIN_LEAVES.contains(&ending) || is_submodule || is_unrelated {
                continue;
            }
            others.insert(name);
            if describes_activations(ending)
                || of_weight == SHAPE
                || of_weight == ZERO_POINTS && is_all_zero(model, entry)?
            {
                self.dropped.push(entry);
            } else {
                let message = format!(
                    "is {entry} beside the quantised `{}`, and its convention does not explain it",
                    owner.name
                );
                self.findings.push(FindingKind::UnknownConvention.about(name, message));
            }
        }
        self.plain.retain(|entry| !others.contains(&*entry.name));
        self.encoded.retain(|one| !others.contains(one.name));
        Ok(())
    }
}

/// Some makers store zero points even for a scheme that has none.
fn is_all_zero(model: &Model, entry: &Entry) -> Result<bool> {
    let mut buffer = [0; 4096];
    for span in tensorbits_simd::pieces(0..entry.bytes() as usize, buffer.len()) {
        let bytes = &mut buffer[..span.len()];
        model.data(entry).skip(span.start).read(bytes)?;
        if bytes.iter().any(|&byte| byte != 0) {
            return Ok(false);
        }
    }
    Ok(true)
}
