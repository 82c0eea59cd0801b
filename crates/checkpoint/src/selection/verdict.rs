//! What each engine will make of a proposal.

use std::fmt;

use serde::Serialize;
use tensorbits_minifloat::FloatType;
use tensorbits_quant::Block;

use super::layers::Unit;
use super::proposal::Proposal;
use super::reason::KeepReason;
use crate::convention::maker::Convention;
use crate::engine::form::{Activations, Form};
use crate::engine::name::{Engine, Verdict};
use crate::engine::rules::{Inputs, Quirk, Rules};
use crate::names::{fold_numbers, layer_of, module_of};

/// What one engine makes of a model folder. `Display` gives it as a line of a report.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct EngineReport {
    /// The engine.
    pub engine: Engine,
    /// The version whose behaviour is known.
    pub version: &'static str,
    /// Whether it loads the folder.
    pub verdict: Verdict,
    /// Why, unless it loads.
    pub reason: Option<String>,
    /// Whether it quantises the inputs of quantised layers on any GPU.
    pub quantizes_activations: bool,
    /// The GPUs on which it does so, if not on all.
    pub gpus: Option<&'static str>,
}

impl fmt::Display for EngineReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: ", self.engine, self.version)?;
        let reason = self.reason.as_deref().unwrap_or_default();
        match self.verdict {
            Verdict::Fails => return write!(f, "does not load: {reason}"),
            Verdict::Wrong => return write!(f, "do not use, the weights come out wrong: {reason}"),
            Verdict::Untried => write!(f, "not tried: {reason}; ")?,
            Verdict::Loads => write!(f, "loads, and ")?,
        }
        match (self.quantizes_activations, self.gpus) {
            (false, _) => write!(f, "does not quantise activations"),
            (true, None) => write!(f, "quantises activations"),
            (true, Some(gpus)) => write!(f, "quantises activations on {gpus}"),
        }
    }
}

impl EngineReport {
    /// Takes a verdict that is worse than the one so far.
    fn add(&mut self, verdict: Verdict, reason: impl FnOnce() -> String) {
        if verdict > self.verdict {
            self.verdict = verdict;
            self.reason = Some(reason());
        }
    }
}

pub(crate) fn judge(proposal: &Proposal<'_, '_>, engine: Engine) -> EngineReport {
    let rules = Rules::of(engine);
    let mut report = EngineReport {
        engine,
        version: rules.version(),
        verdict: Verdict::Loads,
        reason: None,
        quantizes_activations: false,
        gpus: None,
    };
    let architecture = &proposal.layers.architecture;
    let mut inputs = Vec::new();
    for form in proposal.forms_of(|_| true) {
        match rules.takes(&form) {
            Some(takes) => inputs.push(takes.inputs),
            // A loader that misreads the commonest form never looks at the config of some layers.
            None if architecture.verdict(engine, "fp8_channel") == Verdict::Wrong => {
                report.add(Verdict::Wrong, || format!("it takes {form} for plain weights"));
            }
            None => report.add(Verdict::Fails, || format!("it cannot run {form}")),
        }
        // Left to decode in the first call, it imitates what the config asks for.
        let is_late = rules.has(Quirk::DecodesLate) && !can_decode_early(proposal, engine);
        inputs.extend(
            (is_late && form.activations != Activations::None).then_some(Inputs::Quantized),
        );
    }
    report.quantizes_activations = inputs.iter().any(|inputs| *inputs != Inputs::Plain);
    report.gpus = inputs.iter().find_map(|one| match one {
        Inputs::QuantizedOn(gpus) if !inputs.contains(&Inputs::Quantized) => Some(*gpus),
        _ => None,
    });

    for unit in proposal.chosen().filter(|unit| !unit.is_draft) {
        judge_unit(proposal, unit, &mut report);
    }
    for quirk in rules.quirks() {
        // That error comes from a kernel, so it is not relied on to stop wrong weights.
        if matches!(quirk, Quirk::NeedsBf16For(_)) && report.verdict == Verdict::Wrong {
            continue;
        }
        if let Some((verdict, reason)) = harm_of(quirk, proposal, engine) {
            report.add(verdict, || reason);
        }
    }
    for (trial, subject) in trials_for(proposal, engine) {
        report.add(architecture.verdict(engine, trial), || {
            format!("a model of type `{}` {subject}", architecture.model_type)
        });
    }
    report
}

fn judge_unit(proposal: &Proposal<'_, '_>, unit: &Unit<'_>, report: &mut EngineReport) {
    let form = proposal.form_of(unit);
    for member in &unit.members {
        let name =
            || fold_numbers(unit.experts.as_deref().unwrap_or(module_of(&member.weight.name)));
        match proposal.objection(report.engine, unit, member) {
            Some((KeepReason::Width, verdict)) => report.add(verdict, || {
                format!("the {} rows of `{}` are not whole tiles", member.sides[0], name())
            }),
            Some((_, verdict)) => {
                report.add(verdict, || format!("it cannot take `{}` in {form}", name()));
            }
            None => {}
        }
    }
}

/// Adds what makes a file unlike those that were tried, and is no reason to refuse it.
pub(crate) fn add_doubts(proposal: &Proposal<'_, '_>, report: &mut EngineReport) {
    let mut members = proposal.chosen().flat_map(|unit| &unit.members);
    if let Some(member) = members.find(|member| member.vouched.is_some()) {
        let name = fold_numbers(module_of(&member.weight.name));
        report.add(Verdict::Untried, || format!("a quantised `{name}`"));
    }
    let mut members = proposal.chosen().flat_map(|unit| &unit.members);
    let has_head = members.any(|member| member.vouched == Some(KeepReason::OutputHead));
    if has_head && Rules::of(report.engine).has(Quirk::MayMisreadHead) {
        report.add(Verdict::Wrong, || {
            "in some models, such as Mixtral, it takes a quantised head for a plain one".into()
        });
    }
    if proposal.layers.is_renamed && report.engine != Engine::BASELINE {
        report.add(Verdict::Untried, || "a file with these names for its layers".into());
    }
}

/// Whether all that `engine` takes for linear layers has one form.
pub(crate) fn can_decode_early(proposal: &Proposal<'_, '_>, engine: Engine) -> bool {
    proposal.forms_of(|unit| !proposal.is_merged(engine, unit)).len() < 2
}

/// Whether experts in this form take the path that [`Quirk::UnpacksAllExperts`] describes.
pub(crate) fn is_unpacked(form: &Form) -> bool {
    form.convention == Convention::CompressedTensors && (form.is_packed() || form.is_integer())
}

/// The quirks that concern the whole file, and not one layer.
fn harm_of(quirk: Quirk, proposal: &Proposal<'_, '_>, engine: Engine) -> Option<(Verdict, String)> {
    let float_type = proposal.layers.float_type;
    let is_expert = |unit: &Unit<'_>| proposal.is_merged(engine, unit) && !unit.is_draft;
    let mut experts = proposal.chosen().filter(|unit| is_expert(unit));
    let forms = proposal.forms_of(|_| true);
    let (is_harmed, verdict, reason) = match quirk {
        Quirk::DropsExpertTensorScale => (
            experts.any(|u| {
                proposal.form_of(u).scheme.has_tensor_scale() && !proposal.has_unit_scale(u)
            }),
            Verdict::Wrong,
            "it drops the tensor scales of NVFP4 experts".into(),
        ),
        Quirk::ZeroesSubnormalScalesUnless(safe) => (
            float_type != safe && experts.any(|unit| proposal.has_unit_scale(unit)),
            Verdict::Wrong,
            format!("in {float_type} it zeroes NVFP4 experts that have a tensor scale of 1"),
        ),
        Quirk::UnpacksAllExperts => {
            let forms = proposal.forms_of(is_expert);
            let has_plain = proposal.kept_units().any(|(unit, _)| is_expert(unit));
            // Packed draft experts rule out the group that lets plain experts through.
            let with_drafts = proposal.forms_of(|unit| proposal.is_merged(engine, unit));
            (
                forms.len() > 1 || (has_plain && with_drafts.iter().any(is_unpacked)),
                Verdict::Wrong,
                "it reads the experts of all layers in one scheme".into(),
            )
        }
        Quirk::ExpectsMoreStacks => (
            proposal.layers.architecture.family.experts.as_ref().is_some_and(|of| of.separate)
                && experts.next().is_some()
                && proposal.kept_units().any(|(unit, _)| is_expert(unit)),
            Verdict::Fails,
            "it cannot take this model's experts quantised in only some layers".into(),
        ),
        Quirk::ReadsTilesFromLinearGroup => {
            let has_tiles = |form: &Form| matches!(form.scheme.block(), Block::Tile { .. });
            let linear = proposal.forms_of(|unit| unit.experts.is_none());
            (
                forms.iter().any(has_tiles) && !linear.iter().all(has_tiles),
                Verdict::Fails,
                "it takes fp8_block in a mix only as the scheme of all linear layers".into(),
            )
        }
        Quirk::DecodesLate => (
            float_type != FloatType::Bf16 && !can_decode_early(proposal, engine),
            Verdict::Fails,
            "it takes linear layers in several schemes only in a bfloat16 model".into(),
        ),
        Quirk::NeedsBf16For(scheme) => (
            float_type != FloatType::Bf16 && forms.iter().any(|form| form.name() == scheme),
            Verdict::Fails,
            format!("it runs {scheme} only in a bfloat16 model"),
        ),
        _ => return None,
    };
    is_harmed.then_some((verdict, reason))
}

/// The trials that the proposal rests on, each with what it tried.
fn trials_for(proposal: &Proposal<'_, '_>, engine: Engine) -> Vec<(&'static str, String)> {
    let forms = proposal.forms_of(|_| true);
    let mut trials: Vec<_> =
        forms.iter().map(|form| (form.trial(), format!("in {form}"))).collect();
    // The trial of a form has already kept the layers that the engine needs plain.
    let is_news = |unit: &Unit<'_>| {
        let is_expected = unit.members.iter().any(|member| {
            let needed = proposal.objection(engine, unit, member);
            matches!(needed, Some((KeepReason::Loader, _)))
        });
        !is_expected && !unit.is_draft && unit.members.iter().any(|member| member.known.is_some())
    };
    let keeps = |wanted: fn(&Unit<'_>) -> bool| {
        proposal.kept_units().any(|(unit, _)| wanted(unit) && is_news(unit))
    };
    let skip = match forms.first().map(|form| form.convention) {
        Some(Convention::DeepSeekFp8) => keeps(|_| true).then_some("skip_deepseek"),
        Some(Convention::GptOss) => keeps(|unit| unit.experts.is_some()).then_some("skip_gpt_oss"),
        _ => keeps(|_| true).then_some("skip"),
    };
    trials.extend(skip.map(|trial| (trial, "with some layers kept".into())));
    let splits_shared = |(kept, _): (&Unit<'_>, KeepReason)| {
        let is_counterpart = |unit: &Unit<'_>| match kept.experts {
            Some(_) => unit.is_shared_expert(),
            None => unit.experts.is_some() && kept.is_shared_expert(),
        };
        let layer = layer_of(&kept.members[0].weight.name);
        let mut counterparts = proposal.chosen().filter(|unit| is_counterpart(unit));
        (kept.experts.is_some() || kept.is_shared_expert())
            && is_news(kept)
            && counterparts.any(|unit| layer_of(&unit.members[0].weight.name) == layer)
    };
    if Rules::of(engine).has(Quirk::FusesSharedExpert) && proposal.kept_units().any(splits_shared) {
        trials
            .push(("split_shared", "with only its shared or its routed experts quantised".into()));
    }
    if forms.len() > 1 {
        let mixes_linear = proposal.forms_of(|unit| unit.experts.is_none()).len() > 1;
        let trial = if mixes_linear { "use_linear" } else { "use_experts" };
        trials.push((trial, "in several schemes".into()));
    }
    trials
}
