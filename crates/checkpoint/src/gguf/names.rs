//! GGUF's names for tensors, such as `blk.3.attn_q.weight`.

use tensorbits_container::is_number;

/// What comes before the number of a language model's layer in a Hugging Face name.
const ROOTS: &[&str] =
    &["model.layers.", "model.language_model.layers.", "language_model.model.layers.", "layers."];

/// Modules of a layer whose inputs are in the same order in both containers.
const MODULES: &[(&str, &str)] = &[
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.qkv_proj", "attn_qkv"),
    ("self_attn.q_a_proj", "attn_q_a"),
    ("self_attn.q_b_proj", "attn_q_b"),
    ("self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"),
    ("self_attn.kv_b_proj", "attn_kv_b"),
    ("mlp.gate", "ffn_gate_inp"),
    ("block_sparse_moe.gate", "ffn_gate_inp"),
];

/// The matrices of a feed-forward block, be it dense, a routed expert or a shared one.
const PROJECTIONS: &[(&str, &str)] = &[
    ("gate_proj", "ffn_gate"),
    ("up_proj", "ffn_up"),
    ("gate_up_proj", "ffn_up"),
    ("down_proj", "ffn_down"),
    ("w1", "ffn_gate"),
    ("w3", "ffn_up"),
    ("w2", "ffn_down"),
];

/// The GGUF tensor that holds the matrix which Hugging Face calls `name`, and its place in that
/// tensor if it is an expert's.
pub(crate) fn from_hugging_face(name: &str) -> Option<(String, Option<usize>)> {
    let module = name.strip_suffix(".weight")?;
    if module.ends_with("lm_head") {
        return Some(("output.weight".into(), None));
    } else if module.ends_with("embed_tokens") {
        return Some(("token_embd.weight".into(), None));
    }
    let (layer, module) =
        ROOTS.iter().find_map(|root| module.strip_prefix(root))?.split_once('.')?;
    let find =
        |table: &[(&str, &'static str)], name| Some(table.iter().find(|row| row.0 == name)?.1);
    if let Some(role) = find(MODULES, module) {
        return Some((format!("blk.{layer}.{role}.weight"), None));
    }
    let (ending, expert, leaf) = match *Vec::from_iter(module.split('.')) {
        ["mlp", leaf] => ("", None, leaf),
        ["mlp", "shared_expert" | "shared_experts", leaf] => ("_shexp", None, leaf),
        [_, "experts", expert, leaf] => ("_exps", Some(expert.parse().ok()?), leaf),
        _ => return None,
    };
    Some((format!("blk.{layer}.{}{ending}.weight", find(PROJECTIONS, leaf)?), expert))
}

/// The same for a matrix of a GGUF file, whose name ends in its number if it is an expert's.
pub(crate) fn stack_of(matrix: &str) -> (String, Option<usize>) {
    let expert = matrix.rsplit_once('.').and_then(|(stack, at)| Some((stack, at.parse().ok()?)));
    expert.map_or((matrix.into(), None), |(stack, at)| (stack.into(), Some(at)))
}

/// The layer's number and the role, such as `(3, "attn_q")`, of a weight in a layer.
pub(crate) fn layer_and_role(name: &str) -> Option<(usize, &str)> {
    let (layer, rest) = name.strip_prefix("blk.")?.split_once('.')?;
    let layer = layer.parse().ok().filter(|_| is_number(layer))?;
    Some((layer, rest.strip_suffix(".weight").unwrap_or(rest)))
}

/// The name of the tensor `leaf`, such as `scale` or `bias`, that goes with `weight`.
pub(crate) fn beside(weight: &str, leaf: &str) -> String {
    format!("{}.{leaf}", weight.strip_suffix(".weight").unwrap_or(weight))
}
