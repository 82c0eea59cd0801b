//! Whether to fold rotations into a model before it is quantised.

use std::collections::{HashMap, HashSet};

use tensorbits_quant::{Block, Scheme};
use tensorbits_transformer::{Projection, Rotated, Rotations, TensorId};

use super::request::Request;
use crate::evaluate::decoder::Decoder;

pub(super) const NONE: Rotations = Rotations { residual: 1, values: 1 };
/// The most values that a rotation mixes.
const RUN: usize = 64;

/// Rotating spreads outliers. That helps narrow elements in blocks of 32 or more, and does nothing
/// for NVFP4, whose short blocks confine them already.
fn gains_from_rotation(scheme: Scheme) -> bool {
    scheme.element().bits() <= 4 && !matches!(scheme.block(), Block::Run(..32))
}

/// `indexes` are the requests that calibration covers. The result is what will really be applied.
pub(super) fn choose_rotations(
    decoder: &Decoder<'_>,
    requests: &[Request<'_>],
    indexes: &HashMap<TensorId, usize>,
) -> Rotations {
    let Decoder { config, source, .. } = decoder;
    // A matrix that the user keeps must stay as it is, and an adapter must still fit its model.
    let is_kept = |id| {
        let is_staged = matches!(id, TensorId::Matrix(_, of) if of != Projection::Router);
        is_staged && !indexes.contains_key(&id)
    };
    if config.tensors().any(is_kept)
        || source.model.path.join("adapter_config.json").exists()
        || !indexes.values().any(|&index| gains_from_rotation(requests[index].scheme))
    {
        return NONE;
    }
    // All that touches the residual stream must turn with it, which a vision tower or a matrix that
    // is quantised without calibration would not.
    let known: HashSet<_> = config.tensors().map(|id| &decoder.matrix(id).weight.name).collect();
    let all_can_turn = indexes.len() == requests.len()
        && source.weights.iter().all(|weight| known.contains(&weight.name));
    let residual = if all_can_turn { RUN } else { 1 };
    Rotated::new(config, decoder, Rotations { residual, values: RUN }).rotations()
}
