//! One way to quantise a model: a form for each unit that the engines concerned can load in it.

use tensorbits_quant::{Block, Scheme};

use super::layers::{Layers, Member, Unit};
use super::reason::KeepReason;
use crate::architecture::family::Stacking;
use crate::convention::maker::Convention;
use crate::engine::form::Form;
use crate::engine::name::{Engine, Verdict};
use crate::engine::rules::{Experts, Quirk, Rules};

/// The one layer that engines fuse after another and whose rows are seldom whole tiles.
const RAGGED_LAST_PART: &str = ".kv_a_proj_with_mqa.weight";

#[derive(Debug)]
pub(crate) struct Proposal<'l, 'a> {
    pub(crate) layers: &'l Layers<'a>,
    /// The engine that it is made for.
    engine: Engine,
    scheme: Scheme,
    /// A form for each scheme.
    forms: Vec<Form>,
    /// For each unit, why it is kept and which member is the cause.
    pub(crate) kept: Vec<Option<(KeepReason, usize)>>,
}

impl<'l, 'a> Proposal<'l, 'a> {
    pub(crate) fn new(
        layers: &'l Layers<'a>,
        engine: Engine,
        scheme: Scheme,
        forms: Vec<Form>,
    ) -> Self {
        let mut proposal = Self { layers, engine, scheme, forms, kept: Vec::new() };
        let first_cause = |unit: &Unit<'a>| {
            let mut members = unit.members.iter().enumerate();
            members.find_map(|(at, member)| Some((proposal.reason_for(unit, member)?, at)))
        };
        proposal.kept = layers.units.iter().map(first_cause).collect();
        proposal
    }

    pub(crate) fn form_of(&self, unit: &Unit<'_>) -> Form {
        let scheme = unit.scheme.copied().unwrap_or(self.scheme);
        *self.forms.iter().find(|form| form.scheme == scheme).expect("each scheme has a form")
    }

    /// What speaks against quantising this member, whatever becomes of the rest of its unit.
    pub(crate) fn reason_for(&self, unit: &Unit<'_>, member: &Member<'_>) -> Option<KeepReason> {
        if member.kept.is_some() || self.layers.is_bare {
            return member.kept;
        }
        let form = self.form_of(unit);
        let block_width = match form.scheme.block() {
            Block::Run(columns) | Block::Tile { columns, .. } => columns,
            // Codes are packed into 32-bit words.
            Block::Tensor | Block::Row => 1 + 3 * usize::from(form.is_packed()),
        };
        // gpt-oss has a convention of its own, which holds its experts and nothing else.
        let is_alternate = member.stack.as_ref().is_some_and(|s| s.1 == Stacking::AlternateColumns);
        if is_alternate != (form.convention == Convention::GptOss) {
            Some(KeepReason::Loader)
        } else if !member.sides[1].is_multiple_of(block_width) {
            Some(KeepReason::Width)
        } else {
            self.objection(self.engine, unit, member).map(|(reason, _)| reason)
        }
    }

    /// Why `engine` needs this member plain, and what it does if it is not.
    pub(crate) fn objection(
        &self,
        engine: Engine,
        unit: &Unit<'_>,
        member: &Member<'_>,
    ) -> Option<(KeepReason, Verdict)> {
        let architecture = &self.layers.architecture;
        let rules = Rules::of(engine);
        let form = self.form_of(unit);
        if let Block::Tile { rows: height, .. } = form.scheme.block() {
            let rows = member.sides[0];
            let is_fused =
                unit.members.len() > 1 && !member.weight.name.ends_with(RAGGED_LAST_PART);
            if !rows.is_multiple_of(height) {
                if rows > height && rules.has(Quirk::DividesRowsByScales) {
                    let divides = rows.is_multiple_of(rows.div_ceil(height));
                    let verdict = if divides { Verdict::Wrong } else { Verdict::Fails };
                    return Some((KeepReason::Width, verdict));
                } else if is_fused && rules.has(Quirk::FusesWholeTiles) {
                    return Some((KeepReason::Width, Verdict::Fails));
                }
            }
            if member.vouched == Some(KeepReason::OutputHead) && rules.has(Quirk::SplitsHeadByWords)
            {
                return Some((KeepReason::Loader, Verdict::Wrong));
            }
        }
        let is_head = member.vouched == Some(KeepReason::OutputHead);
        if is_head && engine == self.engine && rules.has(Quirk::MayMisreadHead) {
            return Some((KeepReason::Loader, Verdict::Wrong));
        }
        let is_tower = member.vouched == Some(KeepReason::Tower);
        let by_rule = match rules.takes(&form).filter(|_| self.is_merged(engine, unit)) {
            Some(takes) => match takes.experts {
                Experts::Right => None,
                Experts::Error => Some(Verdict::Fails),
                Experts::Wrong => Some(Verdict::Wrong),
                Experts::WrongUnlessTried => {
                    let tried = architecture.verdict(engine, form.trial());
                    (tried == Verdict::Untried).then_some(Verdict::Wrong)
                }
            },
            None => (is_tower && rules.has(Quirk::RenamesTowers)).then_some(Verdict::Wrong),
        };
        let by_trial = || architecture.objection(engine, form.trial(), member.known?);
        by_rule.or_else(by_trial).map(|verdict| (KeepReason::Loader, verdict))
    }

    /// Whether the unit is routed experts that `engine` merges into stacks, as is usual.
    pub(crate) fn is_merged(&self, engine: Engine, unit: &Unit<'_>) -> bool {
        let experts = self.layers.architecture.family.experts.as_ref();
        let is_separate = experts.is_some_and(|experts| experts.separate)
            && Rules::of(engine).has(Quirk::UnpacksAllExperts);
        unit.experts.is_some() && !is_separate
    }

    /// Whether the unit gets a tensor scale of 1.
    pub(crate) fn has_unit_scale(&self, unit: &Unit<'_>) -> bool {
        self.is_merged(self.engine, unit)
            && Rules::of(self.engine).has(Quirk::DropsExpertTensorScale)
            && self.form_of(unit).scheme.has_tensor_scale()
    }

    /// Also keeps the linear layers that `engine` needed plain in its trials, if they are less than
    /// half of the weights. A dense model gives them up only to avoid wrong weights.
    pub(crate) fn make_room_for(&mut self, engine: Engine) {
        let is_dense = self.layers.units.iter().all(|unit| unit.experts.is_none());
        let need = |unit: &Unit<'_>| {
            let rules = Rules::of(engine).takes(&self.form_of(unit));
            rules.filter(|_| unit.experts.is_none())?;
            unit.members.iter().position(|member| match self.objection(engine, unit, member) {
                Some((KeepReason::Loader, verdict)) if member.vouched.is_none() => {
                    verdict == Verdict::Wrong || !is_dense
                }
                _ => false,
            })
        };
        let units = self.layers.units.iter().enumerate().filter(|(at, _)| self.kept[*at].is_none());
        let needs: Vec<_> = units.filter_map(|(at, unit)| Some((at, need(unit)?))).collect();
        let given_up: usize = needs.iter().map(|&(at, _)| self.layers.units[at].values()).sum();
        if 2 * given_up < self.chosen().map(Unit::values).sum() {
            for (unit, member) in needs {
                self.kept[unit] = Some((KeepReason::Loader, member));
            }
        }
    }

    pub(crate) fn chosen(&self) -> impl Iterator<Item = &'l Unit<'a>> + Clone {
        let units = self.layers.units.iter().zip(&self.kept);
        units.filter(|(_, kept)| kept.is_none()).map(|(unit, _)| unit)
    }

    pub(crate) fn kept_units(&self) -> impl Iterator<Item = (&'l Unit<'a>, KeepReason)> + Clone {
        let units = self.layers.units.iter().zip(&self.kept);
        units.filter_map(|(unit, kept)| Some((unit, kept.as_ref()?.0)))
    }

    /// The distinct forms of the chosen units that `wanted` picks.
    pub(crate) fn forms_of(&self, wanted: impl Fn(&Unit<'_>) -> bool) -> Vec<Form> {
        let is_used = |form: &&Form| self.chosen().any(|u| wanted(u) && self.form_of(u) == **form);
        self.forms.iter().filter(is_used).copied().collect()
    }

    /// Whether routed experts stay plain only because the engine cannot load them in their form.
    pub(crate) fn loses_experts(&self) -> bool {
        self.kept_units().any(|(unit, reason)| {
            unit.experts.is_some() && reason == KeepReason::Loader && !unit.is_kept()
        })
    }
}
