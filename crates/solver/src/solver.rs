//! The statistics of a layer's inputs, made ready for any number of matrices.

use rayon::prelude::*;
use tensorbits_minifloat::first_non_finite;
use tensorbits_quant::{QuantError, Quantized, Quantizer, ScaleRule, Scheme, Weighted};
use tensorbits_simd::with_ieee_floats;

use crate::error::{SolverError, count_rows};
use crate::factor::Factor;
use crate::matrix::{Matrix, Solution};
use crate::moment::{check_diagonal, checked_diagonal};
use crate::repair::Repair;
use crate::scaling::{searched_run, searches_all};

/// Quantises matrices that share their inputs, such as a layer's queries, keys and values.
///
/// Its calls use the threads of the caller's rayon pool. They give the same bytes on any number of
/// threads and on every instruction set.
#[derive(Clone, Debug)]
pub struct Solver {
    diagonal: Vec<f32>,
    factor: Option<Factor>,
}

impl Solver {
    /// A damping that suits a moment of about ten times as many tokens as inputs.
    pub const DAMPING: f32 = 0.03;

    /// Takes the *moment* of K inputs: the row-major K×K sum, or mean, of x·xᵀ over tokens x.
    ///
    /// It is made ready for `schemes`. Another scheme may get its scales chosen beforehand, which
    /// loses more. `damping` is the share by which the diagonal is raised, so that the solver does
    /// not trust what few tokens show; if the factorisation fails, it is [raised](Self::damping).
    pub fn new(moment: Vec<f32>, schemes: &[Scheme], damping: f32) -> Result<Self, SolverError> {
        if !(damping > 0.0 && damping.is_finite()) {
            return Err(SolverError::Damping(damping));
        }
        with_ieee_floats(|| {
            let diagonal = checked_diagonal(&moment)?;
            let runs = schemes.iter().copied().filter_map(searched_run).collect();
            let was_used = diagonal.iter().any(|&value| value > 0.0);
            let factor = was_used.then(|| Factor::new(moment, &diagonal, runs, damping));
            Ok(Self { factor: factor.transpose()?, diagonal })
        })
    }

    /// Takes only the moment's diagonal, which llama.cpp calls an importance matrix. Solving is then
    /// the quantiser's search for scales, with each column's errors [weighted](Weighted).
    pub fn from_diagonal(diagonal: Vec<f32>) -> Result<Self, SolverError> {
        check_diagonal(&diagonal)?;
        Ok(Self { diagonal, factor: None })
    }

    /// The damping under which the moment was factorised, if it was.
    pub fn damping(&self) -> Option<f32> {
        Some(self.factor.as_ref()?.damping)
    }

    /// Lets a matrix make up for the errors of the layers before it.
    ///
    /// The moment must be that of the quantised model's inputs x. Let m be what the matrix's outputs
    /// on x lack of the original model's. `halves` are the K×N sums of x·mᵀ over two halves of the
    /// moment's tokens, and only what they agree on is repaired. A diagonal repairs nothing.
    pub fn repair(&self, halves: [&[f32]; 2]) -> Result<Repair, SolverError> {
        let outputs = count_rows("sums", halves[0].len(), self.diagonal.len())?;
        if halves[1].len() != halves[0].len() {
            let expected = format!("a second half of {} values", halves[0].len());
            return Err(SolverError::Length { expected, found: halves[1].len() });
        }
        let repair = |factor| with_ieee_floats(|| Repair::new(factor, halves, outputs));
        Ok(self.factor.as_ref().map(repair).unwrap_or_default())
    }

    /// Quantises `weights`, which have a row of K values for each output.
    ///
    /// `quantizer` gives the scheme, the tensor scale, and the result to beat. Scales are searched
    /// if the scheme has the rule `search`, and blocks run along the rows.
    pub fn solve(&self, weights: &[f32], quantizer: Quantizer) -> Result<Solution, SolverError> {
        self.solve_repairing(weights, quantizer, &Repair::default())
    }

    /// As [`solve`](Self::solve), with a [`repair`](Self::repair) that this solver has made.
    pub fn solve_repairing(
        &self,
        weights: &[f32],
        quantizer: Quantizer,
        Repair { aim }: &Repair,
    ) -> Result<Solution, SolverError> {
        let columns = self.diagonal.len();
        let dims = [count_rows("weights", weights.len(), columns)?, columns];
        if !aim.is_empty() && aim.len() != weights.len() {
            let expected = format!("the {} weights that the repair is for", aim.len());
            return Err(SolverError::Length { expected, found: weights.len() });
        }
        // The MX schemes would store such a value as a block of NaNs.
        if let Some(index) = first_non_finite(weights) {
            return Err(QuantError::NonFinite { index, value: weights[index].into() }.into());
        }
        let quantizer = quantizer.axis(1);
        let plain = quantizer.quantize_values(weights, dims)?;
        let scheme = plain.scheme();
        let starts_anywhere =
            self.factor.as_ref().is_some_and(|of| searches_all(scheme, &of.order));
        let start = if scheme.supports(ScaleRule::Search) && !starts_anywhere {
            let weighted = Weighted::new(weights, &self.diagonal);
            quantizer.rule(ScaleRule::Search).quantize_values(weighted, dims)?
        } else {
            plain.clone()
        };
        Ok(match self.factor.as_ref().filter(|_| !weights.is_empty()) {
            Some(factor) => Matrix { factor, weights, aim }.solve(quantizer, start, plain)?,
            None => Solution::better_of(
                self.with_loss(weights, start)?,
                self.with_loss(weights, plain)?,
            ),
        })
    }

    /// Adds the loss under the diagonal.
    fn with_loss(
        &self,
        weights: &[f32],
        quantized: Quantized<'static>,
    ) -> Result<(Quantized<'static>, f64), QuantError> {
        let values = quantized.to_vec::<f32>()?;
        let row_loss = |(values, weights): (&[f32], &[f32])| {
            let errors =
                values.iter().zip(weights).map(|(value, weight)| f64::from(value - weight));
            let terms =
                errors.zip(&self.diagonal).map(|(error, &by)| error * error * f64::from(by));
            with_ieee_floats(|| terms.sum::<f64>())
        };
        let columns = self.diagonal.len();
        let rows = values.par_chunks(columns).zip(weights.par_chunks(columns));
        let loss = rows.map(row_loss).collect::<Vec<_>>().iter().sum();
        Ok((quantized, loss))
    }
}
