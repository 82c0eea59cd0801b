//! Placing a quantised matrix in a GGUF output, and writing it as blocks.

use tensorbits_container::{Output, OutputId, Planner};
use tensorbits_quant::{DataType, Parts, Quantized, TensorScale};

use super::names::beside;
use super::read::{type_of, window};
use super::scales::SCALE;
use crate::error::{Error, Result};
use crate::selection::chosen::Chosen;
use crate::stream::cut::Piece;

/// The tensors that hold a matrix, and the bytes that it takes of them. The experts of a stack
/// share their tensors, which the first of them adds.
pub(crate) fn place(planner: &mut Planner, chosen: &Chosen<'_>) -> (Parts<OutputId>, u64) {
    let Chosen { matrix, form, .. } = chosen;
    let weight = matrix.weight;
    let of = type_of(form.scheme);
    let is_first = matrix.view.first_row == 0;
    let earlier =
        |planner: &Planner, name: &str| planner.find(name).expect("the first expert added it");
    let blocks = match is_first {
        true => planner.add_blocks(&weight.name, of.id(), &weight.shape),
        false => earlier(planner, &weight.name),
    };
    let scale = (form.scheme.has_tensor_scale() && !chosen.unit_tensor_scale).then(|| {
        let name = beside(&weight.name, SCALE);
        match is_first {
            true => planner.add(0, &name, DataType::Float32, &[weight.len() / matrix.len()]),
            false => earlier(planner, &name),
        }
    });
    let bytes =
        matrix.len() / of.block_len() * of.block_bytes() + scale.map_or(0, |_| size_of::<f32>());
    (Parts { tensor_scale: scale, ..Parts::new(blocks, blocks) }, bytes as u64)
}

/// Writes a piece that splits no block.
pub(crate) fn write(
    output: &Output<'_>,
    ids: &Parts<OutputId>,
    chosen: &Chosen<'_>,
    piece: &Piece,
    parts: Parts<&[u8], TensorScale>,
) -> Result<()> {
    let Chosen { matrix, form, .. } = chosen;
    let of = type_of(form.scheme);
    let multiplier = match parts.tensor_scale {
        Some(TensorScale::Divisor(divisor)) => divisor.recip(),
        Some(TensorScale::Multiplier(multiplier)) => multiplier,
        None => 1.0,
    };
    let blocks = Quantized::new(form.scheme, piece.shape(), None, parts)
        .and_then(|quantized| of.write(&quantized))
        .map_err(|source| Error::Quant { tensor: matrix.name.to_string(), source })?;
    output.data(ids.codes).write_window(&window(of, matrix.view.first_row, piece), &blocks)?;
    match ids.tensor_scale {
        Some(id) if piece.index_in_matrix(0) == 0 => {
            let expert = matrix.view.first_row / matrix.sides()[0];
            output.data(id).skip(expert * size_of::<f32>()).write(&multiplier.to_le_bytes())?;
        }
        Some(_) => {}
        None => assert_eq!(multiplier, 1.0, "`{}` has no place for a tensor scale", matrix.name),
    }
    Ok(())
}
