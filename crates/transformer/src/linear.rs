//! A linear layer, with the quantising of its inputs simulated.

use std::sync::Arc;

use tensorbits_quant::Quantizer;

use crate::matrix::{Matrix, MatrixView, copy};
use crate::product::Packed;
use crate::vector;
use crate::weights::TensorId;

/// A linear layer. Clones share their weights until one of them gets new ones.
#[derive(Clone, Debug)]
pub struct Linear {
    pub(crate) id: TensorId,
    pub(crate) weights: Arc<Packed>,
    pub(crate) bias: Option<Vec<f32>>,
    pub(crate) input_quantizer: Option<Quantizer>,
}

impl Linear {
    /// Which of the model's matrices it holds.
    pub fn id(&self) -> TensorId {
        self.id
    }

    /// Its weights, for products without the bias and without quantised inputs.
    pub fn weights(&self) -> &Packed {
        &self.weights
    }

    /// Replaces the weights. Panics unless `weights` has the same dims.
    pub fn set_weights(&mut self, weights: MatrixView<'_>) {
        let mut packed = Packed::zeros(self.weights.float_type(), self.weights.dims());
        packed.fill(weights);
        self.weights = Arc::new(packed);
    }

    /// Makes it round its inputs as this quantiser does, which is given a matrix with a row for
    /// each token. Inputs that the quantiser refuses, such as infinities, become NaN.
    pub fn set_input_quantizer(&mut self, quantizer: Option<Quantizer>) {
        self.input_quantizer = quantizer;
    }

    fn quantized(&self, x: MatrixView<'_>) -> Option<Matrix> {
        let quantizer = self.input_quantizer?.single_threaded();
        let dims = [x.rows(), x.columns()];
        let mut rounded = Matrix::zeros(self.weights.float_type(), dims);
        let quantized = quantizer.quantize_values(x.values(), dims);
        if quantized.and_then(|quantized| quantized.dequantize_into(rounded.values_mut())).is_err()
        {
            copy(&vec![f32::NAN; x.values().len()], rounded.values_mut());
        }
        Some(rounded)
    }
}

/// The outputs of linear layers that share their inputs, side by side in each token's row.
pub(crate) fn project(linears: &[Linear], x: MatrixView<'_>) -> Vec<f32> {
    let width: usize = linears.iter().map(|linear| linear.weights.dims()[0]).sum();
    let mut out = vec![0.0; x.rows() * width];
    let mut first = 0;
    for linear in linears {
        let columns = first..first + linear.weights.dims()[0];
        first = columns.end;
        let quantized = linear.quantized(x);
        let x = quantized.as_ref().map_or(x, Matrix::view);
        let rows = out.chunks_exact_mut(width).map(|row| &mut row[columns.clone()]);
        linear.weights.apply_to_rows(x, rows.collect());
        if let Some(bias) = &linear.bias {
            for row in out.chunks_exact_mut(width) {
                vector::add_scaled(&mut row[columns.clone()], bias, 1.0);
            }
        }
    }
    out
}
