//! Where everything goes in a quantised output.

use tensorbits_container::{Model, Plan, Planner, Sharding};
use tensorbits_minifloat::FloatType;

use crate::convention::maker::Convention;
use crate::convention::marks;
use crate::convention::record::{self, Recorded};
use crate::error::Result;
use crate::retarget::stored_scheme;
use crate::selection::chosen::Selection;
use crate::selection::reason::KeepReason;
use crate::sink::Placed;
use crate::write::PlainCopy;

#[derive(Debug)]
pub(crate) struct Placement<'a> {
    pub(crate) plan: Plan,
    /// In the order of the selection's chosen matrices.
    pub(crate) placed: Vec<Placed>,
    /// In the order of its copied weights.
    pub(crate) copies: Vec<PlainCopy<'a>>,
    /// The bytes of all codes and scales.
    pub(crate) payload: u64,
}

impl<'a> Placement<'a> {
    pub(crate) fn new(model: &Model, selection: &Selection<'a>) -> Result<Self> {
        let mut planner = Planner::default();
        let chosen = selection.chosen.iter();
        let placed: Vec<_> = chosen.clone().map(|one| Placed::plan(&mut planner, one)).collect();
        let copies = selection.copied.iter().map(|&(weight, reason)| {
            // llama-quantize falls back to F16 where no block fits.
            let is_fallback = selection.keys.is_some() && reason == Some(KeepReason::Width);
            PlainCopy::plan(&mut planner, weight, is_fallback.then_some(FloatType::F16))
        });
        let copies = copies.collect();

        let mut sharding = Sharding::of(model);
        sharding.keys.clone_from(&selection.keys);
        let copied = selection.copied.iter().map(|(weight, _)| *weight);
        let mut weights = selection.matrices().map(|matrix| matrix.weight).chain(copied);
        if weights.any(|weight| weight.encoded.is_some()) {
            sharding.shards.iter_mut().for_each(|(_, metadata)| marks::remove_from(metadata));
        }
        let recorded = chosen.filter(|one| one.form.convention == Convention::Tensorbits);
        let recorded = recorded.map(|one| Recorded {
            name: &one.matrix.name,
            shape: &one.matrix.shape,
            scheme: stored_scheme(one),
            float_type: one.matrix.float_type,
        });
        record::write(&mut sharding.shards[0].1, recorded);
        let payload = placed.iter().map(|one| one.bytes).sum();
        Ok(Self { plan: planner.finish(sharding)?, placed, copies, payload })
    }
}
