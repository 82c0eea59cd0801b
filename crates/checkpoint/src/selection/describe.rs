//! The config that tells a loader which weights are quantised.

use std::collections::HashSet;

use indexmap::IndexSet;
use regex_lite::escape;
use serde_json::{Value, json};
use tensorbits_container::is_number;
use tensorbits_quant::Scheme;

use super::groups::{format_of, group};
use super::layers::Unit;
use super::proposal::Proposal;
use super::reason::{KeepReason, tower_of};
use super::verdict::{can_decode_early, is_unpacked};
use crate::convention::compressed_tensors::METHOD;
use crate::convention::maker::Convention;
use crate::convention::modules::Modules;
use crate::engine::form::Form;
use crate::engine::name::Engine;
use crate::engine::rules::{Quirk, Rules};
use crate::names::{ancestors, layer_of, module_of, split_leaf};

/// Heads that a loader may add to any model. A tied one has no tensor either.
const HEADS: [&str; 4] = ["lm_head", "score", "classifier", "qa_outputs"];
/// What engines call the one draft layer that they load, beside its number.
const DRAFT_LAYERS: [&str; 3] = ["mtp", "mtp_block", "decoder"];

/// The `quantization_config` of a proposal that quantises something.
pub(crate) fn describe(proposal: &Proposal<'_, '_>) -> Value {
    let plain = Plain::of(proposal);
    match proposal.forms_of(|_| true)[0].convention {
        Convention::DeepSeekFp8 => json!({
            "quant_method": "fp8",
            "fmt": "e4m3",
            "activation_scheme": "dynamic",
            "weight_block_size": [128, 128],
            "modules_to_not_convert": plain.as_names(proposal),
        }),
        Convention::GptOss => json!({
            "quant_method": "mxfp4",
            "modules_to_not_convert": plain.as_names(proposal),
        }),
        _ => compressed_tensors(proposal, &plain),
    }
}

fn compressed_tensors(proposal: &Proposal<'_, '_>, plain: &Plain<'_>) -> Value {
    let forms = proposal.forms_of(|_| true);
    let count = |form: &&Form| {
        proposal.chosen().filter(|u| u.experts.is_none() && proposal.form_of(u) == **form).count()
    };
    // The form of most linear layers is named by their class, and all others by their names.
    let usual = forms.iter().rev().max_by_key(count).expect("something is quantised");
    let mut groups = vec![group(usual, &targets(proposal, usual, true))];
    let others = forms.iter().filter(|form| *form != usual);
    groups.extend(others.map(|form| group(form, &targets(proposal, form, false))));
    let named = groups.into_iter().enumerate().map(|(at, group)| (format!("group_{at}"), group));
    let mut config = json!({
        "quant_method": METHOD,
        "quantization_status": "compressed",
        "format": if forms.len() == 1 { format_of(usual) } else { "mixed-precision".into() },
        "config_groups": Value::Object(named.collect()),
        "ignore": plain.as_expressions(proposal),
        "kv_cache_scheme": null,
    });
    // These keys do other engines no harm, so they are there whichever one is chosen.
    for engine in Engine::ALL {
        let rules = Rules::of(engine);
        let is_expert = |unit: &Unit<'_>| proposal.is_merged(engine, unit) && !unit.is_draft;
        if rules.has(Quirk::UnpacksAllExperts)
            && is_unpacked(usual)
            && proposal.kept_units().any(|(unit, _)| is_expert(unit))
            && !proposal.chosen().any(|unit| unit.experts.is_some())
        {
            let fp8 = Form::weight_only(Scheme::FP8_CHANNEL, Convention::CompressedTensors);
            let targets = [r"re:.*\.experts\.\d+\.".into()];
            config["config_groups"]["plain_experts"] = group(&fp8, &targets);
        }
        if rules.has(Quirk::DecodesLate) && can_decode_early(proposal, engine) {
            config["dequantize"] = true.into();
        }
    }
    config
}

fn targets(proposal: &Proposal<'_, '_>, form: &Form, is_usual: bool) -> Vec<String> {
    let architecture = &proposal.layers.architecture;
    let mut targets = IndexSet::<String>::from_iter(is_usual.then(|| "Linear".into()));
    for unit in proposal.chosen().filter(|unit| proposal.form_of(unit) == *form) {
        if let Some(experts) = &unit.experts {
            targets.extend((!is_usual).then(|| experts_entry(proposal, experts)));
            continue;
        }
        for member in &unit.members {
            let module = module_of(&member.weight.name);
            // To a serving engine the head is no linear layer.
            if member.vouched == Some(KeepReason::OutputHead) {
                targets.insert(format!(r"re:(.*\.)?({}|lm_head)$", escape(split_leaf(module).1)));
            } else if !is_usual {
                let names = architecture.names_of(module, member.known);
                targets.extend(names.iter().map(|name| Modules::entry_for(name)));
            }
        }
    }
    targets.into_iter().collect()
}

/// Names a layer's experts under any root and parent, since engines have their own for both.
fn experts_entry(proposal: &Proposal<'_, '_>, experts: &str) -> String {
    let rest = proposal.layers.architecture.rooted(experts).rest;
    format!(r"re:(.*\.)?{}\.(.*\.)?experts\..*", escape(layer_of(rest)))
}

/// All that a loader might take for a quantised layer and that is not one.
#[derive(Debug, Default)]
struct Plain<'p> {
    modules: IndexSet<String>,
    /// Each stands for all the modules that have it in their name.
    parts: IndexSet<&'p str>,
    /// Modules that hold routed experts, each with its name in the table.
    experts: IndexSet<(&'p str, Option<&'p str>)>,
}

impl<'p> Plain<'p> {
    fn of(proposal: &Proposal<'p, 'p>) -> Self {
        let architecture = &proposal.layers.architecture;
        let in_use = proposal.chosen().flat_map(|unit| &unit.members);
        let in_use: HashSet<_> = in_use
            .flat_map(|member| {
                experts_above(&member.weight.name).or(Some(module_of(&member.weight.name)))
            })
            .collect();
        let words: HashSet<_> = in_use.iter().flat_map(|name| name.split('.')).collect();
        let heads = HEADS.into_iter().filter(|head| !words.contains(head));
        let mut plain = Self { modules: heads.map(String::from).collect(), ..Self::default() };
        plain.parts.extend(&architecture.ignore);
        // A model may have towers that the one which was tried lacks.
        let towers = proposal.kept_units().filter(|(_, reason)| *reason == KeepReason::Tower);
        plain.parts.extend(towers.filter_map(|(unit, _)| tower_of(&unit.members[0].weight.name)));
        if proposal.kept_units().any(|(unit, _)| unit.is_draft)
            && !proposal.chosen().any(|unit| unit.is_draft)
        {
            plain.parts.extend(DRAFT_LAYERS);
        }
        // One loader also takes an entry for the end of a longer word.
        plain.parts.retain(|part| !words.iter().any(|word| word.ends_with(part)));

        for (unit, _) in proposal.kept_units() {
            if let Some(experts) = &unit.experts {
                plain.experts.insert((experts, unit.members[0].known));
                continue;
            }
            for member in &unit.members {
                let name = &*member.weight.name;
                let module = module_of(name);
                if let Some(experts) = experts_above(name).filter(|one| !in_use.contains(one)) {
                    plain.experts.insert((experts, None));
                } else if member.weight.shape.len() == 2 && module != name {
                    plain.modules.insert(module.into());
                    let is_covered = module.split('.').any(|part| plain.parts.contains(part));
                    if module.split('.').any(is_number) && (!is_covered || member.known.is_some()) {
                        let names = architecture.names_of(module, member.known).into_iter();
                        plain.modules.extend(names.filter(|name| !in_use.contains(name.as_str())));
                    }
                }
            }
        }
        plain
    }

    /// For compressed-tensors' `ignore`.
    fn as_expressions(&self, proposal: &Proposal<'_, '_>) -> IndexSet<String> {
        let modules = self.modules.iter().map(|module| Modules::entry_for(module));
        let parts = self.parts.iter().map(|part| format!(r"re:(.*\.)?{}(\..*)?$", escape(part)));
        let experts = self.experts.iter().map(|(module, _)| experts_entry(proposal, module));
        modules.chain(parts).chain(experts).collect()
    }

    /// For `modules_to_not_convert`, which takes no expressions.
    fn as_names(&self, proposal: &Proposal<'_, '_>) -> IndexSet<String> {
        let architecture = &proposal.layers.architecture;
        let parts = self.parts.iter().map(|&part| part.into());
        let experts = self.experts.iter().flat_map(|&(of, known)| architecture.names_of(of, known));
        self.modules.iter().cloned().chain(parts).chain(experts).collect()
    }
}

fn experts_above(name: &str) -> Option<&str> {
    ancestors(name).find(|name| name.ends_with(".experts"))
}
