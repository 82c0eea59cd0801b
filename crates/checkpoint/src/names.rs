//! What the dotted name of a tensor says: its module, its numbers, and its fused siblings.

use std::cmp::Ordering;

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

fn is_number(part: &str) -> bool {
    !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())
}

/// The name up to its first number, such as `model.layers.3`, or all of it if it has none.
pub(crate) fn layer_of(name: &str) -> &str {
    ancestors(name).find(|prefix| is_number(split_leaf(prefix).1)).unwrap_or(name)
}

/// Orders by dotted parts, with layer 2 before layer 10.
pub(crate) fn natural_order(a: &str, b: &str) -> Ordering {
    fn key(part: &str) -> (usize, &str) {
        (if is_number(part) { part.len() } else { usize::MAX }, part)
    }
    // Names in a model share long prefixes, which need no splitting.
    let common = a.bytes().zip(b.bytes()).take_while(|(x, y)| x == y).count();
    let start = a.as_bytes()[..common].iter().rposition(|&byte| byte == b'.').map_or(0, |i| i + 1);
    a[start..].split('.').map(key).cmp(b[start..].split('.').map(key))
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
    FUSED.iter().find(|set| set.contains(&leaf)).map(|&set| (parent, set))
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
    fn numbers_sort_by_value() {
        let mut names = ["l.10.a", "l.2.b", "é", "l.2", "l.x", "è", "l.2.a", "l.1.a"];
        names.sort_by(|a, b| natural_order(a, b));
        assert_eq!(names, ["l.1.a", "l.2", "l.2.a", "l.2.b", "l.10.a", "l.x", "è", "é"]);
    }

    #[test]
    fn siblings_are_fused_per_parent() {
        let group = fused_group;
        assert_eq!(group("experts.0.gate_proj.weight"), group("experts.0.up_proj.weight"));
        assert_ne!(group("experts.0.gate_proj.weight"), group("experts.1.up_proj.weight"));
        assert_eq!(group("mlp.gate.weight"), None);
    }
}
