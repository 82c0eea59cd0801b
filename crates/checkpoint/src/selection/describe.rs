//! The config that tells a loader which weights are quantised.

use std::collections::HashSet;

use indexmap::IndexSet;
use serde_json::{Value, json};
use tensorbits_quant::Scheme;

use super::reason::KeepReason;
use super::selector::{Selection, Selector};
use crate::convention::compressed_tensors::{METHOD, form_of, group};
use crate::convention::modules::Modules;
use crate::convention::spelling::is_packed;
use crate::error::Result;
use crate::names::{ancestors, experts_of, module_of, split_leaf};
use crate::plain::source::Weight;

/// The `quantization_config` of a model whose chosen weights are in `scheme`.
pub(crate) fn describe(
    scheme: Scheme,
    selector: &Selector<'_>,
    selection: &Selection<'_>,
) -> Result<Value> {
    let mut groups = json!({ "group_0": group(scheme, "Linear")? });
    let is_expert = |tensor: &Weight<'_>| {
        experts_of(&tensor.name).is_some() || selector.routed_experts(tensor).is_some()
    };
    if is_packed(scheme)
        && selector.target.engine.is_some_and(|engine| engine.unpacks_all_experts)
        && selection.kept().any(|(tensor, _)| is_expert(tensor))
        && !selection.matrices().any(|matrix| is_expert(matrix.weight))
    {
        groups["plain_experts"] = group(Scheme::FP8_CHANNEL, r"re:.*\.experts\.\d+\.")?;
    }
    let mut config = json!({
        "quant_method": METHOD,
        "quantization_status": "compressed",
        "format": form_of(scheme)?.0,
        "config_groups": groups,
        "ignore": ignore(selector, selection),
        "kv_cache_scheme": null,
    });
    if selector.must_decode_on_load() {
        config["dequantize"] = true.into();
    }
    Ok(config)
}

/// Every module that a loader might take for a quantised linear layer and that is not one.
fn ignore(selector: &Selector<'_>, selection: &Selection<'_>) -> IndexSet<String> {
    // A tied head has no tensor, and so is never among those kept.
    let absent = selector.family.iter().flat_map(|family| &family.ignore).map(String::as_str);
    let absent = ["lm_head"].into_iter().chain(absent).map(String::from).filter(|entry| {
        let modules = Modules::from_expressions([entry.clone()]);
        !selection.matrices().any(|matrix| modules.contains(module_of(&matrix.name)))
    });
    let mut entries: IndexSet<_> = absent.collect();
    let covered = Modules::from_expressions(entries.iter().cloned());
    let chosen = selection.matrices().map(|matrix| module_of(&matrix.name));
    let in_use: HashSet<_> =
        chosen.flat_map(|name| experts_above(name).into_iter().chain([name])).collect();
    for (tensor, reason) in selection.kept() {
        let (module, leaf) = split_leaf(&tensor.name);
        if let Some(experts) = experts_above(module).filter(|experts| !in_use.contains(experts)) {
            entries.insert(format!(r"re:{}\..*", regex_lite::escape(experts)));
        } else if tensor.shape.len() == 2 && leaf == "weight" {
            entries.insert(Modules::entry_for(module));
            if reason != KeepReason::Embedding && !covered.contains(module) {
                let aliases = selector.family.into_iter().flat_map(|family| family.aliases(module));
                let unused = aliases.filter(|alias| !in_use.contains(alias.as_str()));
                entries.extend(unused.map(|alias| Modules::entry_for(&alias)));
            }
        }
    }
    entries
}

fn experts_above(module: &str) -> Option<&str> {
    ancestors(module).find(|name| name.ends_with(".experts"))
}
