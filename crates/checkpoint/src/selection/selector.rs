//! Chooses among the proposals for a model, and refuses what would not load.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::Value;
use tensorbits_container::Container;
use tensorbits_quant::Scheme;

use super::chosen::Selection;
use super::describe::describe;
use super::layers::Layers;
use super::patterns::{self, Choice};
use super::proposal::Proposal;
use super::reason::KeepReason;
use super::verdict::{EngineReport, add_doubts, judge};
use crate::architecture::family::Stacking;
use crate::architecture::model::Architecture;
use crate::architecture::table::Table;
use crate::convention::maker::Convention;
use crate::convention::record;
use crate::engine::form::{Activations, Form};
use crate::engine::name::{Engine, Verdict};
use crate::engine::rules::Rules;
use crate::error::{Error, Result};
use crate::gguf;
use crate::plain::source::Source;
use crate::target::Target;

/// A model's rules of selection, under any scheme.
#[derive(Debug)]
pub(crate) struct Selector<'a> {
    layers: Layers<'a>,
    choice: &'a Choice,
    /// Whether the layers' inputs will be known, which changes some of GGUF's mixes.
    pub(crate) has_statistics: bool,
}

/// What to write.
#[derive(Debug)]
pub(crate) struct Decision<'a> {
    pub(crate) selection: Selection<'a>,
    /// The `quantization_config`, which a bare file lacks.
    pub(crate) config: Option<Value>,
    pub(crate) engines: Vec<EngineReport>,
}

impl<'a> Selector<'a> {
    pub(crate) fn new(
        source: &'a Source<'a>,
        table: &'a Table,
        is_bare: bool,
        choice: &'a Choice,
    ) -> Result<Self> {
        choice.ensure_found_in(source)?;
        let architecture = Architecture::of(&source.model.config, table);
        Ok(Self {
            layers: Layers::new(source, architecture, is_bare, choice)?,
            choice,
            has_statistics: false,
        })
    }

    pub(crate) fn ensure_expressible(&self, scheme: Scheme) -> Result<()> {
        let has_form =
            |scheme: &Scheme| Rules::of(Engine::BASELINE).forms(*scheme).next().is_some();
        if self.is_gguf() {
            return Ok(());
        } else if self.layers.is_bare {
            return record::ensure_recordable(scheme);
        } else if has_form(&scheme) {
            return Ok(());
        }
        let alternatives = listed(Scheme::named().filter(has_form));
        Err(Error::InexpressibleScheme { scheme, alternatives })
    }

    /// What is quantised if no engine is chosen, whether or not they would all load it.
    pub(crate) fn select(&self, target: Target) -> Result<Selection<'a>> {
        if self.is_gguf() {
            return gguf::select::select(
                self.layers.source,
                self.choice,
                target,
                self.has_statistics,
            );
        }
        Ok(Selection::of(&self.for_all_engines(unmixed(target)?, None)))
    }

    fn is_gguf(&self) -> bool {
        self.layers.source.model.container == Container::Gguf
    }

    pub(crate) fn decide(
        &self,
        target: Target,
        engine: Option<Engine>,
        activations: Option<Activations>,
    ) -> Result<Decision<'a>> {
        if self.is_gguf() {
            gguf::select::ensure_no_engine(engine, activations)?;
            let selection = self.select(target)?;
            self.ensure_something(&selection)?;
            return Ok(Decision { selection, config: None, engines: Vec::new() });
        }
        let scheme = unmixed(target)?;
        self.schemes(scheme).into_iter().try_for_each(|one| self.ensure_expressible(one))?;
        self.ensure_options_apply(scheme, engine, activations)?;
        let proposal = match engine {
            Some(engine) => self.for_one_engine(scheme, engine, activations)?,
            None => self.for_all_engines(scheme, activations),
        };
        let selection = Selection::of(&proposal);
        self.ensure_something(&selection)?;
        if self.layers.is_bare {
            return Ok(Decision { selection, config: None, engines: Vec::new() });
        }
        let mut engines = Engine::ALL.map(|engine| judge(&proposal, engine)).to_vec();
        for report in &mut engines {
            if report.verdict == Verdict::Wrong && engine.is_none() {
                let reason = report.reason.take().unwrap_or_default();
                return Err(Error::EngineNeeded { engine: report.engine.name(), reason });
            }
            add_doubts(&proposal, report);
        }
        Ok(Decision { selection, config: Some(describe(&proposal)), engines })
    }

    fn ensure_options_apply(
        &self,
        scheme: Scheme,
        engine: Option<Engine>,
        activations: Option<Activations>,
    ) -> Result<()> {
        let activations = activations.filter(|asked| *asked != Activations::None);
        let no_config = "a bare file has no config for an engine to read; give the model's folder";
        let forms = |scheme| Rules::of(Engine::BASELINE).forms(scheme);
        let takes =
            |scheme: &Scheme| forms(*scheme).any(|form| Some(form.activations) == activations);
        match (engine, activations) {
            (Some(engine), _) if self.layers.is_bare => {
                Err(Error::invalid_option("engine", engine, no_config))
            }
            (_, Some(asked)) if self.layers.is_bare => {
                Err(Error::invalid_option("activations", asked, no_config))
            }
            (_, Some(asked)) if !self.schemes(scheme).iter().any(takes) => {
                let others = listed(Scheme::named().filter(takes));
                let problem = format!("{scheme} has no such form; these have: {others}");
                Err(Error::invalid_option("activations", asked, problem))
            }
            _ => Ok(()),
        }
    }

    /// `scheme`, and those of the `use` patterns.
    fn schemes(&self, scheme: Scheme) -> Vec<Scheme> {
        let mut schemes = vec![scheme];
        for &other in self.layers.units.iter().filter_map(|unit| unit.scheme) {
            if !schemes.contains(&other) {
                schemes.push(other);
            }
        }
        schemes
    }

    /// The first has the engine's best form for each scheme, the next its second best, and so on.
    fn proposals(
        &self,
        scheme: Scheme,
        engine: Engine,
        activations: Option<Activations>,
    ) -> impl Iterator<Item = Proposal<'_, 'a>> {
        let schemes = self.schemes(scheme);
        let stacking = self.layers.architecture.family.experts.as_ref().and_then(|of| of.stacked);
        let suits = |form: &Form| match form.convention {
            Convention::CompressedTensors => true,
            Convention::GptOss => {
                schemes.len() == 1 && stacking == Some(Stacking::AlternateColumns)
            }
            _ => schemes.len() == 1,
        };
        let candidates = |&scheme: &Scheme| {
            if self.layers.is_bare {
                return vec![Form::weight_only(scheme, Convention::Tensorbits)];
            }
            let mut forms: Vec<_> = Rules::of(engine).forms(scheme).filter(suits).collect();
            if forms.iter().any(|form| Some(form.activations) == activations) {
                forms.retain(|form| Some(form.activations) == activations);
                return forms;
            }
            // Static scales take data, so they are never a default.
            forms.retain(|form| form.activations != Activations::Static);
            if forms.is_empty() || activations.is_some() {
                // The engine lacks this form, or the scheme does and is one of several.
                let has_it = |form: &Form| Some(form.activations) == activations;
                let asked = Rules::of(Engine::BASELINE).forms(scheme).find(has_it);
                return vec![
                    asked.unwrap_or(Form::weight_only(scheme, Convention::CompressedTensors)),
                ];
            }
            forms
        };
        let candidates: Vec<_> = schemes.iter().map(candidates).collect();
        (0..candidates.iter().map(Vec::len).max().unwrap_or_default()).map(move |rank| {
            let forms = candidates.iter().map(|forms| forms[rank.min(forms.len() - 1)]);
            Proposal::new(&self.layers, engine, scheme, forms.collect())
        })
    }

    /// A dense model takes the plainest form. One with experts takes the form that most engines load.
    fn for_all_engines(
        &self,
        scheme: Scheme,
        activations: Option<Activations>,
    ) -> Proposal<'_, 'a> {
        let has_experts = self.layers.units.iter().any(|u| u.experts.is_some() && !u.is_kept());
        let proposals = self.proposals(scheme, Engine::BASELINE, activations);
        let proposals = proposals.take(if has_experts { usize::MAX } else { 1 }).map(|mut one| {
            Engine::ALL.into_iter().for_each(|engine| one.make_room_for(engine));
            one
        });
        let faults = |proposal: &Proposal<'_, '_>| {
            let verdicts = Engine::ALL.map(|engine| judge(proposal, engine).verdict);
            let failures = verdicts.iter().filter(|verdict| **verdict == Verdict::Fails).count();
            (verdicts.contains(&Verdict::Wrong), proposal.loses_experts(), failures)
        };
        proposals.min_by_key(faults).expect("every scheme has a form")
    }

    /// The engine's best proposal. Its experts stay plain only if no scheme would do for them.
    fn for_one_engine(
        &self,
        scheme: Scheme,
        engine: Engine,
        activations: Option<Activations>,
    ) -> Result<Proposal<'_, 'a>> {
        let is_vouched = |proposal: &Proposal<'_, '_>| {
            let mut members = proposal.chosen().flat_map(|unit| &unit.members);
            members.all(|member| self.choice.include.matches(&member.weight.name))
        };
        let best = |scheme| {
            let judged = self.proposals(scheme, engine, activations).map(|proposal| {
                let report = judge(&proposal, engine);
                let loads = report.verdict == Verdict::Loads
                    || (report.verdict == Verdict::Untried && is_vouched(&proposal));
                let merit = (loads, !proposal.loses_experts(), proposal.chosen().next().is_some());
                (merit, proposal, report)
            });
            judged.min_by_key(|(merit, ..)| Reverse(*merit)).expect("every scheme has a form")
        };
        let ((loads, takes_experts, _), proposal, report) = best(scheme);
        if loads && takes_experts {
            return Ok(proposal);
        }
        let others = Scheme::named().filter(|one| self.ensure_expressible(*one).is_ok());
        let others: Vec<_> = others.map(|other| (other, best(other).0)).collect();
        let with_merit = |wanted| listed(others.iter().filter(|o| o.1 == wanted).map(|o| o.0));
        let mut alternatives = with_merit((true, true, true));
        if alternatives.is_empty() && loads {
            return Ok(proposal);
        } else if alternatives.is_empty() {
            alternatives = with_merit((true, false, true));
        }
        let experts = proposal.kept_units().find(|(unit, _)| unit.experts.is_some());
        let form = experts.map(|(unit, _)| proposal.form_of(unit).to_string()).unwrap_or_default();
        let reason = report.reason.unwrap_or_default();
        Err(Error::EngineCannotLoad {
            engine: engine.name(),
            reason: match report.verdict {
                _ if loads => format!("it cannot take this model's experts in {form}"),
                Verdict::Untried => format!("{reason} was never tried in it"),
                Verdict::Wrong => format!("the weights would come out wrong: {reason}"),
                _ => format!("it would stop with an error: {reason}"),
            },
            alternatives,
            untried: !loads && report.verdict == Verdict::Untried,
        })
    }

    /// Fails if the selection is empty, or a pattern has had no effect.
    pub(crate) fn ensure_something(&self, selection: &Selection<'_>) -> Result<()> {
        let chosen = selection.matrices().map(|matrix| matrix.weight.name.as_ref());
        for patterns in [&self.choice.include, &self.choice.uses] {
            patterns.ensure_each_matches(chosen.clone(), |pattern| {
                let mut kept = selection.kept();
                match kept.find(|(tensor, _)| patterns::matches(pattern, &tensor.name)) {
                    Some((tensor, reason)) => {
                        let name = &tensor.name;
                        format!("matches nothing that can be quantised (`{name}`: {reason})")
                    }
                    None => "matches no float matrix".into(),
                }
            })?;
        }
        if selection.chosen.is_empty() {
            return Err(Error::NothingToQuantize {
                path: self.layers.source.model.path.clone(),
                why: self.why_empty(selection),
                includable: selection.kept().any(|(_, reason)| reason.yields_to_include()),
            });
        }
        Ok(())
    }

    fn why_empty(&self, selection: &Selection<'_>) -> String {
        let mut counts = BTreeMap::new();
        for (tensor, reason) in selection.kept() {
            counts.entry(reason).or_insert((0, &tensor.name)).0 += 1;
        }
        if counts.is_empty() {
            return "it holds no float matrix".into();
        }
        let model_type = &self.layers.architecture.model_type;
        let parts = counts.iter().map(|(reason, (count, example))| match reason {
            KeepReason::UnknownArchitecture => {
                format!("{count} like `{example}`: {reason} (model_type `{model_type}`)")
            }
            _ => format!("{count} like `{example}`: {reason}"),
        });
        format!("every matrix is kept ({})", parts.collect::<Vec<_>>().join("; "))
    }
}

fn listed(schemes: impl Iterator<Item = Scheme>) -> String {
    schemes.map(|scheme| scheme.to_string()).collect::<Vec<_>>().join(", ")
}

fn unmixed(target: Target) -> Result<Scheme> {
    match target.mix {
        None => Ok(target.scheme),
        Some(_) => {
            Err(Error::invalid_option("scheme", target, "a mix needs a GGUF file as its source"))
        }
    }
}
