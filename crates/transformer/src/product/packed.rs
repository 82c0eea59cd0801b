//! The right operand of a product, in the order in which the kernel reads it.

use std::ops::Range;

use fearless_simd::dispatch;
use rayon::prelude::*;
use tensorbits_minifloat::{FloatType, Floats, FloatsMut};
use tensorbits_simd::level;

use super::{Precision, Words, values_per_word};
use crate::matrix::{Matrix, MatrixView, copy};

/// The outputs in a panel: four AVX-512 vectors.
pub(crate) const PANEL: usize = 64;

/// One word for each output of a panel.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
pub(crate) struct Step(pub(super) [u32; PANEL]);

/// A matrix of outputs by inputs, such as a linear layer's weights, laid out for fast products.
///
/// ```
/// use tensorbits_transformer::{MatrixView, Packed, Precision};
///
/// let weights = Packed::new(MatrixView::new(&[1.0_f32, 2.0, 3.0, 4.0], 2), Precision::Exact);
/// let mut out = [0.0; 2];
/// weights.apply(MatrixView::new(&[10.0_f32, 1.0], 2), &mut out);
/// assert_eq!(out, [12.0, 34.0]);
/// ```
#[derive(Clone, Debug)]
pub struct Packed {
    /// Panel after panel, each with one step for each word of the inputs. Padding is zero.
    steps: Vec<Step>,
    panel_steps: usize,
    float_type: FloatType,
    dims: [usize; 2],
}

impl Packed {
    /// Packs `matrix`, which has a row for each output.
    pub fn new(matrix: MatrixView<'_>, precision: Precision) -> Self {
        let mut packed = Self::zeros(precision.float_type(), [matrix.rows(), matrix.columns()]);
        packed.fill(matrix);
        packed
    }

    /// The numbers of outputs and of inputs.
    pub fn dims(&self) -> [usize; 2] {
        self.dims
    }

    pub(crate) fn zeros(float_type: FloatType, dims @ [outputs, inputs]: [usize; 2]) -> Self {
        let panel_steps = inputs.div_ceil(values_per_word(float_type));
        let steps = vec![Step([0; PANEL]); outputs.div_ceil(PANEL) * panel_steps];
        Self { steps, panel_steps, float_type, dims }
    }

    pub(crate) fn float_type(&self) -> FloatType {
        self.float_type
    }

    /// The steps of the panel that holds `output`.
    pub(super) fn panel(&self, output: usize) -> &[Step] {
        &self.steps[output / PANEL * self.panel_steps..][..self.panel_steps]
    }

    /// Replaces all the values by those of `matrix`, which has a row for each output.
    pub(crate) fn fill(&mut self, matrix: MatrixView<'_>) {
        assert_eq!([matrix.rows(), matrix.columns()], self.dims, "the dims of the matrix");
        let float_type = self.float_type;
        self.steps.par_chunks_mut(self.panel_steps).enumerate().for_each(|(index, panel)| {
            let rows = index * PANEL..matrix.rows().min((index + 1) * PANEL);
            transpose(&Words::of(matrix.slice(rows), float_type).words, panel, 0);
        });
    }

    /// Packs a matrix whose rows `read` supplies a few at a time, so that it is never held twice.
    pub(crate) fn read<E: Send>(
        float_type: FloatType,
        dims @ [outputs, inputs]: [usize; 2],
        read: impl Fn(Range<usize>, FloatsMut<'_>) -> Result<(), E> + Sync,
    ) -> Result<Self, E> {
        /// FP8 checkpoints have a row of scales for this many rows.
        const ROWS: usize = 128;
        let mut packed = Self::zeros(float_type, dims);
        let panel_steps = packed.panel_steps;
        let pieces = packed.steps.par_chunks_mut(ROWS / PANEL * panel_steps).enumerate();
        pieces.try_for_each_init(Matrix::default, |piece, (index, panels)| {
            let rows = index * ROWS..outputs.min((index + 1) * ROWS);
            piece.reshape(float_type, [rows.len(), inputs]);
            read(rows, piece.values_mut())?;
            let words = Words::of(piece.view(), float_type);
            let rows = words.words.chunks(PANEL * panel_steps);
            for (rows, panel) in rows.zip(panels.chunks_mut(panel_steps)) {
                transpose(rows, panel, 0);
            }
            Ok(())
        })?;
        Ok(packed)
    }

    /// Sets the values of one output from words of this matrix's type.
    pub(crate) fn set_output(&mut self, output: usize, values: Floats<'_>) {
        let words = Words::of(MatrixView::new(values, self.dims[1]), self.float_type);
        let panel = &mut self.steps[output / PANEL * self.panel_steps..][..self.panel_steps];
        transpose(&words.words, panel, output % PANEL);
    }

    /// Sets the values of the inputs from `first` on. `matrix` has a row for each of them. If they
    /// end in the middle of a word, the rest of the word becomes zero.
    pub(crate) fn set_inputs(&mut self, first: usize, matrix: MatrixView<'_>) {
        let float_type = self.float_type;
        for (index, panel) in self.steps.chunks_mut(self.panel_steps).enumerate() {
            set_panel_inputs(panel, float_type, first, matrix, index * PANEL);
        }
    }

    /// As [`set_inputs`](Self::set_inputs) from the first input on, in parallel.
    pub(super) fn fill_transposed(&mut self, matrix: MatrixView<'_>) {
        let float_type = self.float_type;
        self.steps.par_chunks_mut(self.panel_steps).enumerate().for_each(|(index, panel)| {
            set_panel_inputs(panel, float_type, 0, matrix, index * PANEL);
        });
    }
}

/// Puts rows of `panel.len()` words into the lanes from `first` on.
fn transpose(rows: &[u32], panel: &mut [Step], first: usize) {
    /// So many steps stay in the L1 cache while every row visits them.
    const STEPS: usize = 64;
    let row_words = panel.len();
    for (index, steps) in panel.chunks_mut(STEPS).enumerate() {
        for (lane, row) in (first..PANEL).zip(rows.chunks_exact(row_words)) {
            for (step, &word) in steps.iter_mut().zip(&row[index * STEPS..]) {
                step.0[lane] = word;
            }
        }
    }
}

fn set_panel_inputs(
    panel: &mut [Step],
    float_type: FloatType,
    first: usize,
    matrix: MatrixView<'_>,
    first_output: usize,
) {
    let outputs = first_output..matrix.columns().min(first_output + PANEL);
    let mut halves = [0_u16; PANEL];
    dispatch!(level(), _simd => for row in 0..matrix.rows() {
        let values = matrix.row(row).slice(outputs.clone());
        let input = first + row;
        if float_type == FloatType::F32 {
            let words = &mut panel[input].0[..outputs.len()];
            copy(values, bytemuck::cast_slice_mut::<_, f32>(words));
            continue;
        }
        let bytes = bytemuck::cast_slice_mut(&mut halves[..outputs.len()]);
        match values.float_type() {
            FloatType::Bf16 => bytes.copy_from_slice(values.bytes()),
            _ => copy(values, crate::matrix::floats_mut(float_type, bytes)),
        }
        let words = panel[input / 2].0.iter_mut().zip(&halves);
        match input % 2 {
            0 => words.for_each(|(word, &half)| *word = half.into()),
            _ => words.for_each(|(word, &half)| *word |= u32::from(half) << 16),
        }
    });
}
