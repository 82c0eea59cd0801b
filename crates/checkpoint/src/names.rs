//! What the dotted name of a tensor says: its module, its numbers, and its fused siblings.

use tensorbits_container::is_number;

/// Layers under one parent that inference engines concatenate into a single matrix.
const FUSED: &[&[&str]] = &[
    &["q_proj", "k_proj", "v_proj"],
    &["gate_proj", "up_proj"],
    &["w1", "w3"],
    &["q_a_proj", "kv_a_proj_with_mqa", "kv_proj"],
    &["wq_a", "wkv_a_with_mqa", "wkv"],
    &["query", "key", "value"],
    &["in_proj_qkv", "in_proj_z"],
];

/// The names that engines give the first two of those sets.
const FUSED_AS: [&str; 2] = ["qkv_proj", "gate_up_proj"];

/// A parent module and one of the sets of layers that are fused under it.
pub(crate) type FusedGroup<'a> = (&'a str, &'static [&'static str]);

/// `name` with each dotted part that is a number replaced by `*`, so that the same tensor of every
/// layer and expert gets one name.
///
/// ```
/// use tensorbits_checkpoint::fold_numbers;
/// assert_eq!(fold_numbers("layers.12.experts.3.w1.weight"), "layers.*.experts.*.w1.weight");
/// ```
pub fn fold_numbers(name: &str) -> String {
    let parts = name.split('.').map(|part| if is_number(part) { "*" } else { part });
    parts.collect::<Vec<_>>().join(".")
}

/// Undoes [`fold_numbers`]: `folded` with the numbers of `name`, in their order.
pub(crate) fn number_like(folded: &str, name: &str) -> String {
    let mut numbers = name.split('.').filter(|part| is_number(part));
    let number = |part| if part == "*" { numbers.next().unwrap_or(part) } else { part };
    folded.split('.').map(number).collect::<Vec<_>>().join(".")
}

/// The name up to its first number, such as `model.layers.3`, or all of it if it has none.
pub(crate) fn layer_of(name: &str) -> &str {
    ancestors(name).find(|prefix| is_number(split_leaf(prefix).1)).unwrap_or(name)
}

/// What comes before the last dot, and what comes after.
pub(crate) fn split_leaf(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}

/// The module that owns a weight. A parameter with another name stands for itself.
pub(crate) fn module_of(name: &str) -> &str {
    name.strip_suffix(".weight").unwrap_or(name)
}

/// Every prefix of `name` that ends before a dot, then `name` itself.
pub(crate) fn ancestors(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('.').map(|(dot, _)| &name[..dot]).chain([name])
}

pub(crate) fn fused_group(weight: &str) -> Option<FusedGroup<'_>> {
    let (parent, leaf) = split_leaf(weight.strip_suffix(".weight")?);
    Some((parent, fused_set(leaf))).filter(|(_, set)| !set.is_empty())
}

/// The layers that engines fuse with `leaf` in any model, itself among them, or none.
pub(crate) fn fused_set(leaf: &str) -> &'static [&'static str] {
    FUSED.iter().copied().find(|set| set.contains(&leaf)).unwrap_or_default()
}

/// The layer that engines make of `module` and its siblings, if they all have one name for it.
pub(crate) fn usual_fusion(module: &str) -> Option<String> {
    let (parent, leaf) = split_leaf(module);
    let (_, fused) = FUSED.iter().zip(FUSED_AS).find(|(set, _)| set.contains(&leaf))?;
    Some(format!("{parent}.{fused}"))
}

/// The `….experts` module that holds a weight of one routed expert.
pub(crate) fn experts_of(weight: &str) -> Option<&str> {
    let (experts, number) = split_leaf(split_leaf(module_of(weight)).0);
    (is_number(number) && split_leaf(experts).1 == "experts").then_some(experts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn siblings_are_fused_per_parent() {
        let group = fused_group;
        assert_eq!(group("experts.0.gate_proj.weight"), group("experts.0.up_proj.weight"));
        assert_ne!(group("experts.0.gate_proj.weight"), group("experts.1.up_proj.weight"));
        assert_eq!(group("mlp.gate.weight"), None);
    }
}
