//! Whether the model has all its layers. A loader fills a missing one with random weights.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;
use tensorbits_container::{CONFIG, JsonObject};

use crate::architecture::model::Architecture;
use crate::config::{Config, TEXT_CONFIG};
use crate::error::Result;
use crate::finding::{Finding, FindingKind};
use crate::monitor::Monitor;
use crate::names::{experts_of, layer_of, module_of, split_leaf};
use crate::plain::source::{Source, Weight};

/// A module that has all the layers of the first list needs one of the second.
const NEEDS: [(&[&str], &[&str]); 9] = [
    (&["up_proj"], &["down_proj"]),
    (&["gate_up_proj"], &["down_proj"]),
    (&["gate_proj", "down_proj"], &["up_proj"]),
    (&["w1", "w3"], &["w2"]),
    (&["fc1"], &["fc2", "fc0"]),
    (&["fc2"], &["fc1"]),
    (&["q_proj", "k_proj", "v_proj"], ATTENTION_OUTPUTS),
    (&["k_proj", "v_proj", "o_proj"], &["q_proj", "q_a_proj"]),
    (&["q_proj", "v_proj"], &["k_proj"]),
];
const ATTENTION_OUTPUTS: &[&str] =
    &["o_proj", "out_proj", "dense", "o_a_proj", "post", "proj", "projection_layer", "Wo"];
/// With these settings, layers of one kind take their keys or values from elsewhere.
const SHARING_KEYS: [&str; 4] =
    ["num_kv_shared_layers", "attention_k_eq_v", "use_cla", "num_mem_blocks"];
const EXPERT_COUNT_KEYS: [&str; 3] = ["n_routed_experts", "num_local_experts", "num_experts"];

fn missing(name: &str, why: &str) -> Finding {
    FindingKind::MissingLayer.about(name, format!("is missing, though {why}"))
}

pub(super) fn faults(
    source: &Source<'_>,
    architecture: &Architecture<'_>,
    monitor: &Monitor,
) -> Result<Vec<Finding>> {
    let config = &source.model.config;
    let numbered = || {
        let weights = source.weights.iter().filter(|weight| !architecture.is_draft(&weight.name));
        weights.filter_map(|weight| {
            let (list, number) = split_leaf(layer_of(&weight.name));
            Some((weight, list, number.parse::<usize>().ok()?))
        })
    };
    // Each module, with the names of the matrices directly below it.
    let mut modules = BTreeMap::<&str, Vec<&str>>::new();
    for (at, (weight, ..)) in numbered().enumerate() {
        monitor.poll(at)?;
        if weight.shape.len() == 3 || weight.shape.len() == 2 && weight.name.ends_with(".weight") {
            let (parent, leaf) = split_leaf(module_of(&weight.name));
            modules.entry(parent).or_insert_with(|| Vec::with_capacity(1)).push(leaf);
        }
    }
    let in_modules = incomplete_modules(config, modules);

    // Each numbered layer of the language model, with what follows its number in each name.
    let mut layers = BTreeMap::<(&str, usize), BTreeSet<&str>>::new();
    for (at, (weight, list, number)) in numbered().enumerate() {
        monitor.poll(at)?;
        if architecture.rooted(list).rest == "layers" {
            let names = layers.entry((list, number)).or_default();
            if is_usual(weight, architecture) {
                names.insert(&weight.name[layer_of(&weight.name).len()..]);
            }
        }
    }
    let mut findings = ends(source, architecture);
    findings.extend(too_few_layers(config, &layers));
    findings.extend(in_modules);
    findings.extend(incomplete_layers(config, &layers));
    let mut named = BTreeSet::new();
    findings.retain(|finding| named.insert(finding.subject.clone()));
    Ok(findings)
}

/// Whether loaders look for this tensor, so that it is no stray which only one layer has.
fn is_usual(weight: &Weight<'_>, architecture: &Architecture<'_>) -> bool {
    let (module, leaf) = split_leaf(&weight.name);
    let is_known = || {
        architecture.linear(module).is_some()
            || architecture.experts_with(&weight.name).is_some()
            || architecture.is_router(module)
            || split_leaf(module).1 == "gate"
            || module.contains("norm")
    };
    matches!(leaf, "weight" | "bias") && is_known() || architecture.stack(&weight.name).is_some()
}

/// The embedding and the head, which nearly every decoder names alike.
fn ends(source: &Source<'_>, architecture: &Architecture<'_>) -> Vec<Finding> {
    let config = &source.model.config;
    let mut findings = Vec::new();
    let embedding = source.weight("model.embed_tokens.weight");
    let stated = ["vocab_size", "hidden_size"].map(|key| config.setting::<usize>(key));
    if let (Some(embedding), [Some(words), Some(width)]) = (embedding, stated)
        && *embedding.shape != [words, width]
    {
        let message = format!(
            "has shape {:?}, but the config's vocab_size and hidden_size give [{words}, {width}]",
            embedding.shape
        );
        findings.push(FindingKind::ConfigMismatch.about(&embedding.name, message));
    }
    let classes = config.get::<Vec<String>>("architectures").unwrap_or_default();
    let outside_layers = source.weights.iter().filter(|w| layer_of(&w.name) == &*w.name);
    let matrices = outside_layers.filter(|weight| weight.shape.len() >= 2).count();
    if classes.iter().any(|class| class.ends_with("ForCausalLM")) {
        if matrices == 0 || matrices == 1 && embedding.is_none() && !architecture.tied_head {
            findings.push(missing(
                "model.embed_tokens.weight",
                "the config describes a language model",
            ));
        } else if matrices == 1 && !architecture.tied_head {
            findings.push(missing("lm_head.weight", "the config does not tie it to the embedding"));
        }
    }
    findings
}

fn too_few_layers(
    config: &JsonObject,
    layers: &BTreeMap<(&str, usize), BTreeSet<&str>>,
) -> Option<Finding> {
    let stated: usize = config.setting("num_hidden_layers")?;
    let numbers: BTreeSet<_> = layers.keys().map(|(_, number)| number).collect();
    (1..stated).contains(&numbers.len()).then(|| {
        let message = format!("gives {stated} layers, but the tensors make up {}", numbers.len());
        FindingKind::ConfigMismatch.about(CONFIG, message)
    })
}

/// Modules that lack a layer which their others need, and layers that lack experts.
fn incomplete_modules(config: &JsonObject, modules: BTreeMap<&str, Vec<&str>>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut experts = BTreeMap::<_, usize>::new();
    for (module, leaves) in modules {
        let has = |leaf: &&str| leaves.contains(leaf);
        for (present, needed) in NEEDS.iter().filter(|(present, _)| present.iter().all(has)) {
            if !needed.iter().any(has) {
                let why = format!("its module has {}", present.join(" and "));
                findings.push(missing(&format!("{module}.{}.weight", needed[0]), &why));
            }
        }
        if experts_of(&format!("{module}.any.weight")).is_some() {
            *experts.entry(split_leaf(module).0).or_default() += 1;
        }
    }
    let stated = EXPERT_COUNT_KEYS.iter().find_map(|key| config.setting::<usize>(key));
    for (module, count) in experts.into_iter().filter(|&(_, count)| Some(count) < stated) {
        let message = format!("has {count} experts, but the config gives {}", stated.unwrap_or(0));
        findings.push(FindingKind::MissingLayer.about(module, message));
    }
    findings
}

/// Layers that have only a part of what another has which the config describes alike.
fn incomplete_layers(
    config: &JsonObject,
    layers: &BTreeMap<(&str, usize), BTreeSet<&str>>,
) -> Vec<Finding> {
    let text = config.get::<JsonObject>(TEXT_CONFIG).unwrap_or_else(|| config.clone());
    let count = text.get::<usize>("num_hidden_layers").unwrap_or(usize::MAX);
    let lists = text.keys().filter_map(|key| text.get::<Vec<Value>>(key));
    let by_layer: Vec<_> = lists.filter(|list| list.len() >= count).collect();
    let is_on =
        |key: &&str| text.get::<Value>(key).is_some_and(|value| value != 0 && value != false);
    let shares = SHARING_KEYS.iter().any(is_on);
    // Some kinds of attention are there in only some layers, by rules of the model's own.
    let is_optional = |name: &str| {
        ["index", "compress", "engram", "ple."].iter().any(|word| name.contains(word))
            || shares && (name.contains("attn") || name.contains("shared"))
    };

    // A model has few kinds of layer, so each layer is compared with one of each kind.
    const MOST_KINDS: usize = 16;
    let mut kinds = HashMap::<_, Vec<(usize, &BTreeSet<&str>)>>::new();
    let key = |list: &'_ str, number: usize| {
        let settings = by_layer.iter().map(|list| list.get(number).map(Value::to_string));
        (list.to_owned(), Vec::from_iter(settings))
    };
    for (&(list, number), names) in layers {
        let seen = kinds.entry(key(list, number)).or_default();
        if seen.len() < MOST_KINDS && seen.iter().all(|(_, other)| *other != names) {
            seen.push((number, names));
        }
    }
    let mut findings = Vec::new();
    for (&(list, number), names) in layers {
        let mut fuller =
            kinds[&key(list, number)].iter().filter(|(_, other)| other.len() > names.len());
        let Some((peer, all)) = fuller.find(|(_, other)| other.is_superset(names)) else {
            continue;
        };
        // The first layer may leave a norm to the embedding.
        let is_expected =
            |name: &str| is_optional(name) || number == 0 && name.contains("attn_norm");
        for name in all.difference(names).filter(|name| !is_expected(name)) {
            findings
                .push(missing(&format!("{list}.{number}{name}"), &format!("layer {peer} has it")));
        }
    }
    findings
}
