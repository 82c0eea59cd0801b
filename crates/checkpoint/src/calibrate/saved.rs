//! What a run saves so that it can be resumed, as lists of byte strings.

use serde::{Deserialize, Serialize};
use tensorbits_minifloat::{FloatType, Floats, convert};
use tensorbits_quant::{Quantized, TensorScale};
use tensorbits_transformer::Stream;

use super::layer::{SolvedMatrix, Streams};
use super::report::CalibrationNotes;
use super::state::State;
use super::subject::{Member, Subject};
use crate::error::{Error, Result};

pub(super) const POSITION: &str = "position";

/// How far a run has come. It is saved with the streams at that point.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Position {
    /// All the tokens, with those that are held back.
    pub(super) windows: Vec<Vec<u32>>,
    pub(super) solved_layers: usize,
    pub(super) notes: CalibrationNotes,
}

impl Position {
    pub(super) fn save(&self, state: &State, streams: &Streams) -> Result<()> {
        let header = serde_json::to_vec(self).expect("it is plain data");
        let residuals = [&streams.original, &streams.quantized].map(Stream::residual);
        state.write(
            POSITION,
            &[&header, residuals[0].values().bytes(), residuals[1].values().bytes()],
        )
    }

    /// With the residuals of the original and of the quantised model. It is `None` unless that and
    /// all the layers before it are whole.
    pub(super) fn load(state: &State) -> Option<(Self, [Vec<f32>; 2])> {
        let [header, original, quantized] = state.read(POSITION).ok()?.try_into().ok()?;
        let position: Self = serde_json::from_slice(&header).ok()?;
        (0..position.solved_layers)
            .try_for_each(|layer| state.read(&file_of(layer)).ok().map(drop))?;
        Some((position, [floats(&original)?, floats(&quantized)?]))
    }
}

fn file_of(layer: usize) -> String {
    format!("layer-{layer}")
}

fn floats(bytes: &[u8]) -> Option<Vec<f32>> {
    let stored = Floats::from_bytes(FloatType::F32, bytes).ok()?;
    let mut values = vec![0.0; stored.len()];
    convert(stored, &mut values).ok().map(|()| values)
}

/// Saves each matrix as its two numbers and then its buffers.
pub(super) fn save_layer(state: &State, index: usize, matrices: &[SolvedMatrix]) -> Result<()> {
    let numbers = matrices.iter().map(|matrix| {
        [matrix.quantized.tensor_scale().map_or(0.0, TensorScale::value), matrix.largest_input]
    });
    let numbers: Vec<_> = numbers.collect();
    let mut strings = Vec::new();
    for (matrix, numbers) in matrices.iter().zip(&numbers) {
        strings.push(Floats::from(numbers).bytes());
        matrix.quantized.parts().map_buffers(|_, buffer| strings.push(buffer));
    }
    state.write(&file_of(index), &strings)
}

pub(super) fn load_layer(
    state: &State,
    subject: &Subject<'_>,
    index: usize,
) -> Result<Vec<SolvedMatrix>> {
    let file = file_of(index);
    let mut strings = state.read(&file)?.into_iter();
    let parse = |Member { id, request, .. }| {
        let [divisor, largest_input] = floats(&strings.next()?)?.try_into().ok()?;
        let parts =
            request.scheme.parts().try_map_buffers(|_, ()| strings.next().ok_or(())).ok()?;
        let parts = parts.map_tensor_scale(|()| TensorScale::Divisor(divisor));
        let quantized = Quantized::new(request.scheme, request.matrix.sides(), None, parts).ok()?;
        Some(SolvedMatrix { id, quantized, largest_input })
    };
    let stages = subject.config().stages(index).into_iter();
    let matrices = stages.flat_map(|stage| subject.members(index, stage)).map(parse);
    matrices.collect::<Option<_>>().ok_or_else(|| Error::InvalidFile {
        path: state.folder.join(file),
        problem: "does not hold this layer's matrices".into(),
    })
}
