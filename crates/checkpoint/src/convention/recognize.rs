//! Finding the complete sets of parts among a model's tensors.

use std::mem;

use tensorbits_container::{Entry, Model};
use tensorbits_quant::{Block, DataType, Parts, Scheme};

use super::declared::Declared;
use super::encoded::{Coding, Encoded, Scaling};
use super::fit::Found;
use super::maker::Convention;
use super::marks::Marks;
use super::record::{self, Recorded};
use super::signature::{may_hold_codes, named_as_scales};
use super::spelling::{Arrangement, COLUMN_GROUPS, SHAPE, SPELLINGS, Slot, Spelling, ZERO_POINTS};
use crate::error::Result;
use crate::finding::{Finding, FindingKind};
use crate::names::module_of;
use crate::stream::cut::{as_matrix, block_extent};

#[derive(Debug)]
pub(crate) struct Recognizer<'a, 'd> {
    model: &'a Model,
    declared: Option<&'d Declared>,
    marks: &'d Marks,
    /// For each of the model's entries, whether it is accounted for.
    claimed: Vec<bool>,
}

impl<'a, 'd> Recognizer<'a, 'd> {
    pub(crate) fn new(model: &'a Model, declared: Option<&'d Declared>, marks: &'d Marks) -> Self {
        Self { model, declared, marks, claimed: vec![false; model.entries.len()] }
    }

    /// Gives `take` each set of parts, or its fault, and returns the tensors that are in none.
    pub(crate) fn run(
        mut self,
        mut take: impl FnMut(Result<Encoded<'a>, Finding>) -> Result<()>,
    ) -> Result<Vec<&'a Entry>> {
        let model = self.model;
        for shard in &model.shards {
            let mut taken = Ok(());
            let read = record::read(&shard.metadata, |recorded| {
                if taken.is_ok() {
                    taken = take(self.claim_recorded(recorded));
                }
            });
            taken?;
            if let Err(problem) = read {
                let message = format!("has metadata that cannot be decoded: {problem}");
                take(Err(FindingKind::UnknownConvention.about(&shard.name, message)))?;
            }
        }
        for (at, entry) in model.entries.iter().enumerate() {
            // A scale that has scales of its own is no weight.
            if self.claimed[at] || !may_hold_codes(entry) || named_as_scales(entry) {
                continue;
            }
            let Some(mut found) = SPELLINGS.iter().find_map(|one| self.find(entry, one)) else {
                continue;
            };
            if found.spelling.arrangement == Arrangement::Words {
                found.columns = self.claim_columns(found.name)?;
            }
            let resolved = self.resolve(found);
            let all = found.parts.iter().map(|(_, entry)| *entry).chain(found.column_groups);
            let used = resolved.as_ref().map_or(all.collect(), Encoded::entries);
            used.iter().for_each(|part| _ = self.claim(&part.name));
            take(resolved)?;
        }
        let rest = model.entries.iter().zip(self.claimed).filter(|(_, claimed)| !claimed);
        Ok(rest.map(|(entry, _)| entry).collect())
    }

    fn unclaimed(&self, name: &str) -> Option<&'a Entry> {
        let at = self.model.position(name).filter(|&at| !self.claimed[at])?;
        Some(&self.model.entries[at])
    }

    fn claim(&mut self, name: &str) -> Option<&'a Entry> {
        let at = self.model.position(name)?;
        (!mem::replace(&mut self.claimed[at], true)).then_some(&self.model.entries[at])
    }

    /// The last dim in the tensor that holds the shape of the weight `name`.
    fn claim_columns(&mut self, name: &str) -> Result<Option<usize>> {
        let is_shape = |entry: &&Entry| {
            matches!(entry.data_type, DataType::Int32 | DataType::Int64) && entry.count() >= 2
        };
        let Some(entry) = self.unclaimed(&[name, SHAPE].concat()).filter(is_shape) else {
            return Ok(None);
        };
        self.claim(&entry.name);
        let size = entry.bytes() as usize / entry.count();
        let mut bytes = [0; 8];
        self.model.data(entry).skip((entry.count() - 1) * size).read(&mut bytes[..size])?;
        Ok(Some(u64::from_le_bytes(bytes).try_into().unwrap_or(usize::MAX)))
    }

    /// The parts that `spelling` would give `codes`, if they are all there.
    fn find(&self, codes: &'a Entry, spelling: &'static Spelling) -> Option<Found<'a>> {
        let name = codes.name.strip_suffix(spelling.codes)?;
        let is_vouched_for = || match spelling.arrangement {
            Arrangement::Tiled => self.marks.has_blocks(module_of(name)),
            Arrangement::Words if codes.data_type != DataType::Int32 => false,
            _ => self.declared.is_some_and(|declared| declared.convention == spelling.convention),
        };
        if spelling.needs_word && !is_vouched_for() {
            return None;
        }
        let part = |ending: &str| self.unclaimed(&[name, ending].concat());
        let tensor_scale = spelling.tensor_scale.map_or(Some(None), |end| part(end).map(Some))?;
        let scales = self.unclaimed(&spelling.scales.of(name)?)?;
        let parts =
            Parts { zero_points: part(ZERO_POINTS), tensor_scale, ..Parts::new(codes, scales) };
        Some(Found { name, spelling, parts, column_groups: part(COLUMN_GROUPS), columns: None })
    }

    /// Finds the one scheme that a mark or the config allows, and that the parts fit.
    fn resolve(&self, found: Found<'a>) -> Result<Encoded<'a>, Finding> {
        let Found { name, spelling, parts: Parts { codes, scales, tensor_scale, .. }, .. } = found;
        let marked = self.marks.of(module_of(name));
        let candidates = match (marked, self.declared) {
            (Some(marked), _) => marked.into(),
            (None, Some(declared)) => {
                declared.treatments_for(module_of(name)).map(|how| how.weights).collect()
            }
            (None, None) => found.self_evident(),
        };
        let fault = |kind: FindingKind, what: &str| {
            Err(kind.about(
                &codes.name,
                format!("is {codes} beside `{}`, {scales}, {what}", scales.name),
            ))
        };
        let mut fits = candidates.iter().filter_map(|&scheme| found.fit(scheme));
        let Some((shape, scaling)) = fits.next() else {
            let names: Vec<_> = candidates.iter().map(Scheme::to_string).collect();
            let given = if names.is_empty() { "no scheme".into() } else { names.join(" or ") };
            return if scales.data_type == DataType::Float8E4M3Fn && tensor_scale.is_none() {
                fault(FindingKind::MissingScale, "but has no tensor scale")
            } else if marked.is_some() {
                fault(FindingKind::ConfigMismatch, &format!("but its mark gives it {given}"))
            } else if self.declared.is_some() {
                fault(FindingKind::ConfigMismatch, &format!("but the config gives it {given}"))
            } else {
                let what = "which is ambiguous: only the model's config can give the scheme and \
                            its block size";
                fault(FindingKind::UnknownConvention, what)
            };
        };
        let sides = as_matrix(&shape);
        let meaning = |scheme: Scheme| {
            (scheme.element(), [0, 1].map(|axis| block_extent(scheme)[axis].min(sides[axis])))
        };
        if let Some((_, other)) = fits.find(|fit| meaning(fit.1.scheme) != meaning(scaling.scheme))
        {
            let (one, other) = (scaling.scheme, other.scheme);
            let what =
                format!("which is ambiguous: it may be {one} or {other}, and no config says which");
            return fault(FindingKind::UnknownConvention, &what);
        }
        let is_in_blocks = matches!(scaling.scheme.block(), Block::Run(_));
        if is_in_blocks && marked.is_none() && (self.marks.hides_scale_order || self.marks.is_comfy)
        {
            let what = "and nothing says whether those scales are in rows or in the 128×4 layout";
            return fault(FindingKind::UnknownConvention, what);
        }
        // ComfyUI pads a weight to 16 rows, and only its bias can show that.
        let bias = marked.and_then(|_| self.model.entry(&format!("{}.bias", module_of(name))));
        if bias.is_some_and(|bias| bias.count() != sides[0]) {
            return fault(
                FindingKind::UnknownConvention,
                "and is padded to more rows than its bias has",
            );
        }
        let is_quark =
            *name == *codes.name && codes.data_type == DataType::UInt8 && tensor_scale.is_none();
        let convention = match self.declared {
            _ if marked.is_some() => Convention::ComfyUi,
            Some(declared) => declared.convention,
            None if is_quark => Convention::Quark,
            None => spelling.convention,
        };
        Ok(Encoded { name, convention, shape, float_type: None, coding: Coding::Scaled(scaling) })
    }

    /// Takes the parts of a tensor that a file's own metadata lists.
    fn claim_recorded(&mut self, recorded: Recorded<'_>) -> Result<Encoded<'a>, Finding> {
        let Recorded { name, shape, scheme, float_type } = recorded;
        let claim = |_, (part, data_type, dims): Slot| match self.claim(&part) {
            Some(entry) if entry.data_type == data_type && *entry.shape == dims => Ok(entry),
            Some(entry) => {
                let needed = data_type.safetensors_name().unwrap_or_default();
                let message =
                    format!("is {entry}, but {scheme} of {shape:?} needs {needed} {dims:?}");
                Err(FindingKind::ConfigMismatch.about(&part, message))
            }
            None => Err(FindingKind::MissingScale.about(name, format!("lacks its `{part}`"))),
        };
        let convention = Convention::Tensorbits;
        let spelling = Spelling::to_write(convention, scheme, false);
        // All are claimed before any fails, so that one fault is one finding.
        let parts = spelling.slots(scheme, name, shape).map(claim).try_map(|_, claimed| claimed)?;
        let scaling = Scaling { scheme, spelling, matrices: 1, parts, column_groups: None };
        Ok(Encoded {
            name: &parts.codes.name[..name.len()],
            convention,
            shape: shape.into(),
            float_type: Some(float_type),
            coding: Coding::Scaled(scaling),
        })
    }
}
