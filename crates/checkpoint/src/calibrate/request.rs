//! What calibration is asked for, and what it gives back.

use std::ops::Range;

use tensorbits_minifloat::{FloatType, convert, largest_magnitude};
use tensorbits_quant::{FloatFormat, Quantized, Quantizer, ScaleRule, Scheme, TensorScale};
use tensorbits_simd::pieces;
use tensorbits_solver::{Solver, SolverError};

use super::report::CalibrationNotes;
use crate::error::{Error, Result};
use crate::names::experts_of;
use crate::plain::matrix::Matrix;
use crate::plain::source::Weight;
use crate::stream::cut::Piece;
use crate::stream::workers::ReadBuffers;

/// The damping is the first, plus the second times the inputs for each token.
const LEAST_DAMPING: f32 = 0.02;
const DAMPING_PER_INPUT: f32 = 0.3;
/// A moment of few tokens gets so many more, whose inputs are equal in size and independent.
/// Plain rounding is best for those, so a handful of real tokens cannot lead far from it.
const PRIOR_TOKENS: f32 = 64.0;

/// A matrix to quantise.
#[derive(Debug, Clone)]
pub(crate) struct Request<'a> {
    pub(crate) matrix: Matrix<'a>,
    pub(crate) scheme: Scheme,
    pub(crate) rule: ScaleRule,
    /// Equal for matrices that share their tensor scale.
    pub(crate) fused: Option<[u32; 2]>,
    pub(crate) unit_tensor_scale: bool,
    /// How an engine quantises its inputs, if it does.
    pub(crate) input_scheme: Option<Scheme>,
    /// Whether their scale is stored with the matrix.
    pub(crate) has_input_scale: bool,
}

/// Takes the results.
pub(crate) trait Receiver {
    /// The matrix of the request at `index`, with the multiplier of its inputs if it has one.
    fn matrix(&self, index: usize, quantized: Quantized<'_>, input: Option<f32>) -> Result<()>;

    /// New values for some rows of a tensor that stays plain.
    fn plain(&self, weight: &Weight<'_>, first_row: usize, values: &[f32]) -> Result<()>;
}

/// Hears the share of the work that is done, from 0 to 1, and may stop it.
pub(crate) type Progress<'a> = &'a dyn Fn(f64) -> Result<()>;

impl Request<'_> {
    pub(super) fn read(&self) -> Result<Vec<f32>> {
        /// So many values are held twice.
        const PIECE: usize = 1 << 18;
        let matrix = Matrix { float_type: FloatType::F32, ..self.matrix.clone() };
        let [rows, columns] = matrix.sides();
        let mut values = vec![0.0; rows * columns];
        let mut buffers = ReadBuffers::default();
        for Range { start, end } in pieces(0..rows, PIECE.div_ceil(columns)) {
            let piece = Piece::new(start..end, 0..columns, columns);
            let read = matrix.read(&piece, &mut buffers)?;
            matrix.ensure_finite(&piece, read).map_err(Error::suggesting_skip)?;
            convert(read, &mut values[start * columns..end * columns]).expect("a piece of rows");
        }
        Ok(values)
    }

    /// The multiplier under which `largest` is the largest input that can be held.
    pub(super) fn input_scale(&self, largest: f32) -> Option<f32> {
        let scheme = self.input_scheme.filter(|_| self.has_input_scale)?;
        let blocks = if scheme.has_tensor_scale() { FloatFormat::E4M3FN.largest() } else { 1.0 };
        let scale = largest / (scheme.element().largest() * blocks);
        Some(if scale.is_normal() { scale } else { 1.0 })
    }

    pub(super) fn failure(&self, source: impl Into<SolverError>) -> Error {
        Error::Solver { tensor: self.matrix.name.to_string(), source: Box::new(source.into()) }
    }
}

/// The quantiser of each of some matrices, which come with their values and with all their siblings.
pub(super) fn quantizers(matrices: &[(&Request<'_>, Vec<f32>)]) -> Vec<Quantizer> {
    let largest: Vec<_> = matrices.iter().map(|(_, values)| largest_magnitude(values)).collect();
    let quantizer = |(index, (request, _)): (usize, &(&Request<'_>, _))| {
        let quantizer =
            Quantizer::new(request.scheme).rule(request.rule).finite_in(request.matrix.float_type);
        if !request.scheme.has_tensor_scale() {
            return quantizer;
        }
        let is_sibling =
            |at: &usize| request.fused.is_some() && matrices[*at].0.fused == request.fused;
        let siblings = (0..matrices.len()).filter(is_sibling);
        let shared = siblings.map(|at| largest[at]).fold(largest[index], f64::max);
        quantizer.tensor_scale(match request.unit_tensor_scale {
            true => TensorScale::Divisor(1.0),
            false => TensorScale::divisor_for(shared as f32),
        })
    };
    matrices.iter().enumerate().map(quantizer).collect()
}

/// The solver for matrices that share the `moment` of so many `tokens`. The fewer they are for the
/// number of inputs, the more it is damped.
pub(super) fn solver_for(
    requests: &[&Request<'_>],
    mut moment: Vec<f32>,
    tokens: u64,
    notes: &mut CalibrationNotes,
) -> Result<Solver> {
    let [_, inputs] = requests[0].matrix.sides();
    let schemes: Vec<_> = requests.iter().map(|request| request.scheme).collect();
    let damping = LEAST_DAMPING + DAMPING_PER_INPUT * inputs as f32 / tokens.max(1) as f32;
    let is_diagonal = moment.len() == inputs;
    let has_few_tokens = tokens < inputs as u64;
    // An expert's tokens may be many and yet all alike.
    if has_few_tokens || experts_of(&requests[0].matrix.name).is_some() {
        let step = if is_diagonal { 1 } else { inputs + 1 };
        let mean = moment.iter().step_by(step).sum::<f32>() / inputs as f32;
        let prior = mean * PRIOR_TOKENS / tokens.max(1) as f32;
        moment.iter_mut().step_by(step).for_each(|value| *value += prior);
    }
    let solver = match is_diagonal {
        true => Solver::from_diagonal(moment),
        false => Solver::new(moment, &schemes, damping),
    };
    let solver = solver.map_err(|error| requests[0].failure(error))?;
    let names = requests.iter().map(|request| request.matrix.name.to_string());
    if let Some(raised) = solver.damping().filter(|&used| used > damping) {
        notes.raised_damping.extend(names.clone().map(|name| (name, raised)));
    }
    if has_few_tokens {
        notes.few_tokens.extend(names);
    }
    Ok(solver)
}
