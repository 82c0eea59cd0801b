//! Choosing the tensors of a GGUF file to quantise, as llama-quantize does.

use std::sync::Arc;

use tensorbits_quant::{GgufType, Scheme};

use super::keys::of_quantized;
use super::mix::{Mixer, fitted, targets};
use super::names::beside;
use super::scales::{INPUT_SCALE, SCALE, is_applied, is_parameter};
use crate::convention::maker::Convention;
use crate::engine::form::{Activations, Form};
use crate::engine::name::Engine;
use crate::error::{Error, Result};
use crate::names::module_of;
use crate::plain::matrix::{Matrix, View};
use crate::plain::source::{Source, Weight};
use crate::selection::chosen::{Chosen, Selection};
use crate::selection::patterns::Choice;
use crate::selection::reason::KeepReason;
use crate::target::{Mix, Target};

/// The most matrices in a model, with each expert's counted. DeepSeek-V3 has 45,000.
const MATRIX_LIMIT: usize = 1 << 17;

/// Parts of the names of weights that llama.cpp needs plain, or that are too small to matter.
#[rustfmt::skip]
const PLAIN: &[&str] = &[
    "_norm.weight", "attn_rel_b.weight", "ffn_gate_tid2eid.weight",
    // Gemma 3n, state-space models and sparse attention.
    "altup", "laurel", "per_layer_model_proj", "ssm_conv1d", "shortconv.conv.weight",
    "indexer.k_proj.weight", "indexer.q_proj.weight",
    // Vision and audio.
    ".position_embd", ".rel_pos", ".patch_embd", ".patch_merger",
    "sam.pos_embd", "sam.neck.", "sam.net_", "a.rvq.codebook", "mm.a.code_embd",
];
/// The same for RWKV, each between `time_mix_` and `.weight`.
#[rustfmt::skip]
const PLAIN_TIME_MIXES: &[&str] = &[
    "first", "w0", "w1", "w2", "v0", "v1", "v2", "a0", "a1", "a2", "g1", "g2",
    "decay_w1", "decay_w2", "lerp_fused",
];
/// The same for the architecture `glm5-next`.
#[rustfmt::skip]
const PLAIN_IN_GLM5: &[&str] = &[
    "hc_", "indexer.attn_q_b", "indexer.attn_k", "indexer.proj",
    "indexer_compressor_gate", "indexer_compressor_ape",
    "ssm_f_a.weight", "ssm_f_b.weight", "ssm_g_a.weight", "ssm_g_b.weight", "ssm_beta.weight",
    "attn_kv_a_mqa.weight", "attn_k_b.weight", "attn_v_b.weight",
];

/// The target that `asked` stands for in a GGUF file, with its file type.
fn resolve(asked: Target) -> Result<(Target, u32)> {
    let is_meant = |target: Target| {
        target == asked
            || asked.mix.is_none() && target == Target { mix: Some(Mix::Medium), ..asked }
    };
    targets().find(|&(target, _)| is_meant(target)).ok_or_else(|| {
        let names: Vec<_> = targets().map(|(target, _)| target.to_string()).collect();
        Error::invalid_option("scheme", asked, format!("a GGUF file takes {}", names.join(", ")))
    })
}

/// Refuses the options that describe a model folder.
pub(crate) fn ensure_no_engine(
    engine: Option<Engine>,
    activations: Option<Activations>,
) -> Result<()> {
    let problem = "a GGUF file is written for llama.cpp, which chooses its own activations";
    match (engine, activations.filter(|asked| *asked != Activations::None)) {
        (Some(engine), _) => Err(Error::invalid_option("engine", engine, problem)),
        (_, Some(asked)) => Err(Error::invalid_option("activations", asked, problem)),
        _ => Ok(()),
    }
}

/// `has_statistics` tells whether the inputs are known, which changes a few of the mixes.
pub(crate) fn select<'a>(
    source: &'a Source<'a>,
    choice: &Choice,
    target: Target,
    has_statistics: bool,
) -> Result<Selection<'a>> {
    let model = source.model;
    let (target, file_type) = resolve(target)?;
    for &scheme in &choice.schemes {
        GgufType::of(scheme)
            .map_err(|error| Error::invalid_option("use", scheme, error.to_string()))?;
    }
    let mut mixer = Mixer::new(model, target, has_statistics);
    let mut selection = Selection::default();
    let mut fp4_weights = Vec::new();
    for weight in &source.weights {
        let (Some(whole), [_, .., width]) = (Matrix::whole(weight), &*weight.shape) else {
            selection.copied.push((weight, None));
            continue;
        };
        let scheme = reason_to_keep(weight).map_or(Ok(()), Err).and_then(|()| {
            let usual = mixer.scheme_for(&weight.name);
            if choice.skip.matches(&weight.name) {
                return Err(KeepReason::Skipped);
            }
            let wanted = choice.scheme_for(&weight.name).map_or(usual, |(_, scheme)| *scheme);
            let is_misread = wanted.has_tensor_scale() && has_own_scales(source, weight);
            fitted(if is_misread { Scheme::IQ4_NL } else { wanted }, *width)
                .ok_or(KeepReason::Width)
        });
        let scheme = match scheme {
            Ok(scheme) => scheme,
            Err(reason) => {
                let is_skipped = choice.skip.matches(&weight.name);
                selection
                    .copied
                    .push((weight, Some(if is_skipped { KeepReason::Skipped } else { reason })));
                continue;
            }
        };
        if [Scheme::MXFP4, Scheme::NVFP4].contains(&scheme) {
            fp4_weights.push(&*weight.name);
        }
        let form = Arc::new(Form::weight_only(scheme, Convention::Gguf));
        let unit_tensor_scale = scheme.has_tensor_scale() && !is_applied(model, &weight.name);
        for matrix in matrices(whole) {
            if selection.chosen.len() == MATRIX_LIMIT {
                let problem = format!("has more matrices than the limit of {MATRIX_LIMIT}");
                return Err(Error::InvalidFile { path: model.path.clone(), problem });
            }
            selection.chosen.push(Chosen {
                matrix,
                form: form.clone(),
                fused: None,
                unit_tensor_scale,
            });
        }
    }
    selection.keys = Some(of_quantized(&model.keys, file_type, &fp4_weights));
    Ok(selection)
}

/// Why no target quantises `weight`, which holds floats and has two or more axes.
fn reason_to_keep(weight: &Weight<'_>) -> Option<KeepReason> {
    let name = &*weight.name;
    let has = |part: &&str| name.contains(part);
    let time_mix = module_of(name).rsplit_once("time_mix_").map(|(_, kind)| kind);
    if !name.ends_with("weight") || weight.len() == 0 || weight.shape.last() == Some(&weight.len())
    {
        Some(KeepReason::NotAMatrix)
    } else if name.contains("ffn_gate_inp.weight") {
        Some(KeepReason::Router)
    } else if matches!(name, "position_embd.weight" | "token_types.weight") {
        Some(KeepReason::Embedding)
    } else {
        let is_plain = PLAIN.iter().any(has)
            || time_mix.is_some_and(|kind| PLAIN_TIME_MIXES.contains(&kind))
            || weight.model.keys.architecture() == Some("glm5-next")
                && PLAIN_IN_GLM5.iter().any(has);
        is_plain.then_some(KeepReason::Delicate)
    }
}

/// Whether tensors of the plain model have the names of the scales of an NVFP4 `weight`.
fn has_own_scales(source: &Source<'_>, weight: &Weight<'_>) -> bool {
    let has = |leaf| source.weight(&beside(&weight.name, leaf)).is_some();
    has(INPUT_SCALE) || has(SCALE) && !is_parameter(source.model, &weight.name)
}

/// The weight as one matrix, or a stack as one for each expert, which has inputs of its own.
/// Expert 3 of `NAME` is called `NAME.3`.
fn matrices(whole: Matrix<'_>) -> impl Iterator<Item = Matrix<'_>> {
    let stack = <[usize; 3]>::try_from(&*whole.shape).ok();
    let sides = stack.map(|[_, rows, columns]| Arc::<[usize]>::from([rows, columns]));
    (0..stack.map_or(1, |[experts, ..]| experts)).map(move |expert| match &sides {
        None => whole.clone(),
        Some(sides) => Matrix {
            name: format!("{}.{expert}", whole.name).into(),
            shape: sides.clone(),
            view: View { first_row: expert * sides[0], ..View::WHOLE },
            ..whole
        },
    })
}
