//! A proposal as lists: the matrices to quantise, and the weights to copy.

use std::sync::Arc;

use tensorbits_container::Keys;

use super::layers::Member;
use super::proposal::Proposal;
use super::reason::KeepReason;
use crate::architecture::family::Stacking;
use crate::engine::form::Form;
use crate::names::{fused_group, module_of, split_leaf};
use crate::plain::matrix::{Matrix, View};
use crate::plain::source::Weight;

/// A matrix to quantise.
#[derive(Debug, Clone)]
pub(crate) struct Chosen<'a> {
    pub(crate) matrix: Matrix<'a>,
    pub(crate) form: Arc<Form>,
    /// Equal for matrices that an engine fuses, and that so share their tensor scale.
    pub(crate) fused: Option<[u32; 2]>,
    /// Whether the engine loads it right only under a tensor scale of 1.
    pub(crate) unit_tensor_scale: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Selection<'a> {
    /// In the order of the source's weights.
    pub(crate) chosen: Vec<Chosen<'a>>,
    /// Every other weight, with the reason if it holds floats and has two or more axes.
    pub(crate) copied: Vec<(&'a Weight<'a>, Option<KeepReason>)>,
    /// The keys of the output, if that is GGUF.
    pub(crate) keys: Option<Keys>,
}

impl<'a> Selection<'a> {
    pub(crate) fn of(proposal: &Proposal<'_, 'a>) -> Self {
        let layers = proposal.layers;
        let weights = &layers.source.weights;
        let mut places = vec![None; weights.len()];
        for (at, unit) in layers.units.iter().enumerate() {
            for (index, member) in unit.members.iter().enumerate() {
                let weight = weights.element_offset(member.weight).expect("it is one of them");
                places[weight] = Some((at, index));
            }
        }
        let forms: Vec<_> = proposal.forms_of(|_| true).into_iter().map(Arc::new).collect();
        let mut selection = Self::default();
        for (weight, place) in weights.iter().zip(places) {
            let Some((at, index)) = place else {
                selection.copied.push((weight, None));
                continue;
            };
            let unit = &layers.units[at];
            let member = &unit.members[index];
            if let Some((reason, cause)) = proposal.kept[at] {
                let inherited = if cause == index { reason } else { KeepReason::Sibling };
                let reason = proposal.reason_for(unit, member).unwrap_or(inherited);
                selection.copied.push((weight, Some(reason)));
                continue;
            }
            let form = proposal.form_of(unit);
            let form = forms.iter().find(|shared| ***shared == form).expect("it is in use");
            let unit_tensor_scale = proposal.has_unit_scale(unit);
            selection.chosen.extend(matrices(member).into_iter().map(|matrix| {
                // Of a layer's experts, only the gate and up of each are fused.
                let expert = || {
                    fused_group(&matrix.name)?;
                    split_leaf(split_leaf(module_of(&matrix.name)).0).1.parse().ok()
                };
                let within = if unit.experts.is_some() { expert() } else { Some(0) };
                let fused = within.map(|within| [at as u32, within]);
                Chosen { matrix, form: form.clone(), fused, unit_tensor_scale }
            }));
        }
        selection
    }

    pub(crate) fn matrices(&self) -> impl Iterator<Item = &Matrix<'a>> + Clone {
        self.chosen.iter().map(|chosen| &chosen.matrix)
    }

    pub(crate) fn kept(&self) -> impl Iterator<Item = (&'a Weight<'a>, KeepReason)> {
        self.copied.iter().filter_map(|&(tensor, reason)| Some((tensor, reason?)))
    }
}

/// The member as one matrix, or a stack as one for each layer of each expert.
fn matrices<'a>(member: &Member<'a>) -> Vec<Matrix<'a>> {
    let whole = Matrix::whole(member.weight).expect("members hold floats");
    let Some((stack, stacking)) = member.stack.as_deref() else { return vec![whole] };
    let view = View { transposed: *stacking != Stacking::Rows, ..View::WHOLE };
    let experts = member.weight.shape[0];
    let [rows, columns] = member.sides;
    let parts = stack.layers.len();
    if *stacking == Stacking::AlternateColumns {
        return vec![Matrix { shape: [experts, rows * parts, columns].into(), view, ..whole }];
    }
    Matrix { view, ..whole }.split(&stack.module, stack.layers, experts, member.sides)
}
