//! Which tensors to quantise: in a bare file every matrix, in a model folder only what will load.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tensorbits_minifloat::FloatType;
use tensorbits_quant::{Block, Scheme};

use super::patterns::{self, Patterns};
use super::reason::KeepReason;
use crate::architecture::family::{Experts, Family};
use crate::config::Config;
use crate::convention::spelling::is_packed;
use crate::engine::rules::Engine;
use crate::error::{Error, Result};
use crate::names::{experts_of, fused_group, module_of, split_leaf};
use crate::plain::matrix::{Matrix, View};
use crate::plain::source::{Source, Weight};
use crate::stream::cut::as_matrix;
use crate::target::Target;

/// A matrix to quantise.
#[derive(Debug, Clone)]
pub(crate) struct Chosen<'a> {
    pub(crate) matrix: Matrix<'a>,
    /// Whether the engine loads it right only under a tensor scale of 1.
    pub(crate) unit_tensor_scale: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Selection<'a> {
    pub(crate) chosen: Vec<Chosen<'a>>,
    /// Every other weight, with the reason if it holds floats and has two or more axes.
    pub(crate) copied: Vec<(&'a Weight<'a>, Option<KeepReason>)>,
}

impl<'a> Selection<'a> {
    pub(crate) fn matrices(&self) -> impl Iterator<Item = &Matrix<'a>> + Clone {
        self.chosen.iter().map(|chosen| &chosen.matrix)
    }

    pub(crate) fn kept(&self) -> impl Iterator<Item = (&'a Weight<'a>, KeepReason)> {
        self.copied.iter().filter_map(|&(tensor, reason)| Some((tensor, reason?)))
    }
}

/// A model's rules of selection, under any scheme.
#[derive(Debug)]
pub(crate) struct Selector<'a> {
    source: &'a Source<'a>,
    pub(crate) target: Target,
    model_type: String,
    pub(crate) family: Option<&'static Family>,
    tied_head: bool,
    hidden_size: Option<usize>,
    pub(crate) skip: Patterns,
    include: Patterns,
}

impl<'a> Selector<'a> {
    pub(crate) fn new(
        source: &'a Source<'a>,
        target: Target,
        skip: Patterns,
        include: Patterns,
    ) -> Result<Self> {
        skip.ensure_found_in(source)?;
        include.ensure_found_in(source)?;
        let config = &source.model.config;
        let model_type = config.model_type().unwrap_or_default();
        Ok(Self {
            source,
            target,
            family: Family::of(&model_type),
            model_type,
            tied_head: config.setting("tie_word_embeddings").unwrap_or(false),
            hidden_size: config.setting("hidden_size"),
            skip,
            include,
        })
    }

    fn engine_has(&self, fault: impl FnOnce(&Engine) -> bool) -> bool {
        self.target.engine.is_some_and(fault)
    }

    /// Whether the engine must be told to decode the weights as it loads them.
    pub(crate) fn must_decode_on_load(&self) -> bool {
        self.engine_has(|engine| engine.decodes_late)
            && (self.source.model.config.stated_type() != Some(FloatType::Bf16)
                || self.family.is_none_or(|family| family.decode_on_load))
    }

    pub(crate) fn is_embedding(&self, module: &str) -> bool {
        KeepReason::by_name(module, &self.model_type, false) == Some(KeepReason::Embedding)
    }

    pub(crate) fn select(&self, scheme: Scheme) -> Selection<'a> {
        let tensors = self.source.weights.iter();
        let mut verdicts: Vec<_> = tensors.map(|t| (t, self.judge(t, scheme))).collect();
        self.keep_siblings_together(&mut verdicts, scheme);
        let mut selection = Selection::default();
        for (tensor, verdict) in verdicts {
            match verdict {
                Ok(float_type) => {
                    let unit_tensor_scale = scheme.has_tensor_scale()
                        && self.engine_has(|engine| engine.drops_expert_tensor_scale)
                        && self.routed_experts(tensor).is_some()
                        && !self.include.matches(&tensor.name);
                    let matrices = self.matrices(tensor, float_type).into_iter();
                    selection
                        .chosen
                        .extend(matrices.map(|matrix| Chosen { matrix, unit_tensor_scale }));
                }
                Err(reason) => selection.copied.push((tensor, reason)),
            }
        }
        selection
    }

    /// The selection, unless it is empty or an `include` pattern has had no effect.
    pub(crate) fn select_something(&self, scheme: Scheme) -> Result<Selection<'a>> {
        let selection = self.select(scheme);
        self.ensure_included(&selection)?;
        if selection.chosen.is_empty() {
            return Err(Error::NothingToQuantize {
                path: self.source.model.path.clone(),
                why: self.why_empty(&selection),
                includable: selection.kept().any(|(_, reason)| reason.yields_to_include()),
            });
        }
        Ok(selection)
    }

    fn ensure_included(&self, selection: &Selection<'_>) -> Result<()> {
        let chosen = selection.matrices().map(|matrix| matrix.weight.name.as_ref());
        self.include.ensure_each_matches(chosen, |pattern| {
            let mut kept = selection.kept();
            match kept.find(|(tensor, _)| patterns::matches(pattern, &tensor.name)) {
                Some((tensor, reason)) => {
                    format!("matches nothing that can be quantised (`{}`: {reason})", tensor.name)
                }
                None => "matches no float matrix".into(),
            }
        })
    }

    /// Why `selection` is empty.
    fn why_empty(&self, selection: &Selection<'_>) -> String {
        let mut counts = BTreeMap::new();
        for (tensor, reason) in selection.kept() {
            counts.entry(reason).or_insert((0, &tensor.name)).0 += 1;
        }
        if counts.is_empty() {
            return "it holds no float matrix".into();
        }
        let parts = counts.iter().map(|(reason, (count, example))| match reason {
            KeepReason::UnknownArchitecture => {
                format!("{count} like `{example}`: {reason} (model_type `{}`)", self.model_type)
            }
            _ => format!("{count} like `{example}`: {reason}"),
        });
        format!("every matrix is kept ({})", parts.collect::<Vec<_>>().join("; "))
    }

    /// The type of a tensor to quantise, or else the reason, if it needs one.
    fn judge(&self, tensor: &Weight<'_>, scheme: Scheme) -> Result<FloatType, Option<KeepReason>> {
        let float_type = tensor.float_type.filter(|_| tensor.shape.len() >= 2).ok_or(None)?;
        let included = self.include.matches(&tensor.name);
        let objection = if self.skip.matches(&tensor.name) {
            Some(KeepReason::Skipped)
        } else if tensor.len() == 0 {
            Some(KeepReason::NotAMatrix)
        } else if self.target.engine.is_none() {
            (tensor.shape.len() > 2 && !included).then_some(KeepReason::NotAMatrix)
        } else {
            let by_kind = self.objection(tensor, scheme);
            by_kind.filter(|reason| !(included && reason.yields_to_include())).or_else(|| {
                (!fits_blocks(self.matrix_sides(tensor), scheme)).then_some(KeepReason::Width)
            })
        };
        objection.map_or(Ok(float_type), |reason| Err(Some(reason)))
    }

    /// What speaks against quantising this kind of layer in a model folder.
    fn objection(&self, tensor: &Weight<'_>, scheme: Scheme) -> Option<KeepReason> {
        if self.routed_experts(tensor).is_some() {
            let loads = is_packed(scheme)
                || matches!(scheme.block(), Block::Tensor | Block::Row)
                || !self.engine_has(|engine| engine.ignores_8_bit_expert_blocks);
            return (!loads).then_some(KeepReason::Loader);
        }
        let module = module_of(&tensor.name);
        if tensor.shape.len() != 2 || *module == *tensor.name {
            return Some(KeepReason::NotAMatrix);
        }
        match self.family {
            Some(family) if family.is_linear(module) => None,
            family => KeepReason::by_name(module, &self.model_type, self.tied_head).or(Some(
                family.map_or(KeepReason::UnknownArchitecture, |_| KeepReason::UnknownLayer),
            )),
        }
    }

    /// The module that holds the tensor, if that is one routed expert's weight or a stack of them.
    pub(crate) fn routed_experts<'t>(&self, tensor: &'t Weight<'_>) -> Option<(&'t str, &Experts)> {
        let (module, leaf) = match tensor.shape[..] {
            [_, _] => (experts_of(&tensor.name)?, split_leaf(module_of(&tensor.name)).1),
            _ => split_leaf(&tensor.name),
        };
        let experts = self.family?.experts_in(module)?;
        let known = match (leaf, &tensor.shape[..]) {
            (_, [_, _]) => {
                tensor.name.ends_with(".weight")
                    && [&experts.gate, &experts.up, &experts.down].iter().any(|name| *name == leaf)
            }
            // The hidden size tells these from the transposed stacks of other families.
            ("gate_up_proj", &[_, rows, columns]) => {
                rows % 2 == 0 && Some(columns) == self.hidden_size
            }
            ("down_proj", &[_, rows, _]) => Some(rows) == self.hidden_size,
            _ => false,
        };
        known.then_some((module, experts))
    }

    /// The layers that each expert has in a stack, or `None` for any other tensor.
    fn stacked_layers(&self, tensor: &Weight<'_>) -> Option<Vec<&str>> {
        let (_, experts) = self.routed_experts(tensor).filter(|_| tensor.shape.len() == 3)?;
        let fused = tensor.name.ends_with("gate_up_proj");
        Some(if fused { vec![&experts.gate, &experts.up] } else { vec![&experts.down] })
    }

    fn matrix_sides(&self, tensor: &Weight<'_>) -> [usize; 2] {
        match self.stacked_layers(tensor) {
            Some(layers) => [tensor.shape[1] / layers.len(), tensor.shape[2]],
            None => as_matrix(&tensor.shape),
        }
    }

    fn matrices(&self, tensor: &'a Weight<'a>, float_type: FloatType) -> Vec<Matrix<'a>> {
        let matrix = |name, shape, first_row| {
            let view = View { first_row, ..View::WHOLE };
            Matrix { weight: tensor, name, shape, view, float_type }
        };
        let Some(layers) = self.stacked_layers(tensor) else {
            return vec![matrix(tensor.name.clone(), tensor.shape.clone(), 0)];
        };
        let (module, [rows, columns]) = (split_leaf(&tensor.name).0, self.matrix_sides(tensor));
        let shape = Arc::from([rows, columns]);
        let parts = (0..tensor.shape[0] * layers.len()).map(|part| {
            let (expert, layer) = (part / layers.len(), layers[part % layers.len()]);
            let name = format!("{module}.{expert}.{layer}.weight");
            matrix(name.into(), Arc::clone(&shape), part * rows)
        });
        parts.collect()
    }

    fn keep_siblings_together(
        &self,
        verdicts: &mut [(&Weight<'_>, Result<FloatType, Option<KeepReason>>)],
        scheme: Scheme,
    ) {
        let kept = || verdicts.iter().filter(|v| matches!(v.1, Err(Some(_)))).map(|v| v.0);
        let groups: HashSet<_> = kept().filter_map(|tensor| fused_group(&tensor.name)).collect();
        let stacks: HashSet<_> = kept().filter_map(|t| Some(self.routed_experts(t)?.0)).collect();
        for (tensor, verdict) in verdicts.iter_mut().filter(|(_, verdict)| verdict.is_ok()) {
            let stack = self.routed_experts(tensor).map(|(module, _)| module);
            if fused_group(&tensor.name).is_some_and(|group| groups.contains(&group))
                || stack.is_some_and(|module| stacks.contains(module))
            {
                *verdict = Err(Some(KeepReason::Sibling));
            } else if stack.is_some()
                && !stacks.is_empty()
                && is_packed(scheme)
                && self.engine_has(|engine| engine.unpacks_all_experts)
                && !self.include.matches(&tensor.name)
            {
                *verdict = Err(Some(KeepReason::Loader));
            }
        }
    }
}

/// Loaders work out the block size by dividing a weight's sides by those of its scales.
fn fits_blocks([rows, columns]: [usize; 2], scheme: Scheme) -> bool {
    match scheme.block() {
        Block::Tensor | Block::Row => true,
        Block::Run(run) => columns % run == 0,
        Block::Tile { rows: high, columns: wide } => {
            (rows < high || rows % high == 0) && columns % wide == 0
        }
    }
}
