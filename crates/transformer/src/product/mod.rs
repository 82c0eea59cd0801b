//! Matrix products with f32 sums.
//!
//! Both operands are read as 32-bit *words* along the summed axis: one f32, or two bf16. The left
//! operand is read where it lies, so activations are never rearranged. The right one is [`Packed`]
//! once. Each result is summed by one thread in one fixed order, whatever the number of threads.

mod kernel;
mod moments;
mod packed;

use std::borrow::Cow;

use rayon::prelude::*;
use tensorbits_minifloat::FloatType;
use tensorbits_simd::pieces;

pub(crate) use kernel::{Left, Product};
pub use moments::{add_cross_moment, add_moment};
pub(crate) use packed::PANEL;
pub use packed::Packed;

use crate::matrix::{MatrixView, copy, floats_mut};

/// The rows that are multiplied at a time. They share one reading of the weights from memory.
pub(crate) const ROW_BLOCK: usize = 256;

/// What the operands of products are rounded to. Sums and all other steps are in f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    /// bf16 on a CPU with AVX-512 BF16, where it is twice as fast, and f32 elsewhere.
    #[default]
    Fast,
    /// f32.
    Exact,
}

impl Precision {
    /// The type of the operands on this CPU.
    pub fn float_type(self) -> FloatType {
        if self == Self::Fast && kernel::has_bf16() { FloatType::Bf16 } else { FloatType::F32 }
    }
}

fn values_per_word(float_type: FloatType) -> usize {
    size_of::<u32>() / float_type.size()
}

/// The rows of a matrix as whole words, copied only if they are not that already.
#[derive(Debug)]
pub(crate) struct Words<'a> {
    words: Cow<'a, [u32]>,
    row_words: usize,
}

impl<'a> Words<'a> {
    pub(crate) fn of(matrix: MatrixView<'a>, float_type: FloatType) -> Self {
        let per_word = values_per_word(float_type);
        let row_words = matrix.columns().div_ceil(per_word);
        let values = matrix.values();
        if values.float_type() == float_type
            && matrix.columns().is_multiple_of(per_word)
            && let Ok(words) = bytemuck::try_cast_slice(values.bytes())
        {
            return Self { words: Cow::Borrowed(words), row_words };
        }
        let mut words = vec![0; matrix.rows() * row_words];
        for (row, out) in words.chunks_exact_mut(row_words).enumerate() {
            let mut out = floats_mut(float_type, bytemuck::cast_slice_mut(out));
            copy(matrix.row(row), out.slice(0..matrix.columns()));
        }
        Self { words: Cow::Owned(words), row_words }
    }

    pub(crate) fn left(&self) -> Left<'_> {
        Left::Rows { words: &self.words, row_words: self.row_words }
    }
}

impl Packed {
    /// Sets `out`, of `x.rows()` rows, to `x` times the transpose of this matrix, on the threads
    /// of the caller's rayon pool. Panics if the sizes do not fit.
    pub fn apply(&self, x: MatrixView<'_>, out: &mut [f32]) {
        let [outputs, _] = self.dims();
        assert_eq!(out.len(), x.rows() * outputs, "the size of the product");
        out.par_chunks_mut(ROW_BLOCK * outputs).enumerate().for_each(|(block, out)| {
            let first = block * ROW_BLOCK;
            let x = x.slice(first..first + out.len() / outputs);
            self.apply_to_rows(x, out.chunks_exact_mut(outputs).collect());
        });
    }

    /// As [`apply`](Self::apply), for a block of rows that need not be adjacent in memory. Threads
    /// share the columns, since sampling has only one block.
    pub(crate) fn apply_to_rows(&self, x: MatrixView<'_>, mut out: Vec<&mut [f32]>) {
        let [outputs, inputs] = self.dims();
        assert_eq!(x.columns(), inputs, "the width of the inputs");
        let words = Words::of(x, self.float_type());
        let share = outputs.div_ceil(rayon::current_num_threads()).next_multiple_of(PANEL);
        let shares = pieces(0..outputs, share).map(|columns| {
            let parts = out.iter_mut().filter_map(|row| row.split_off_mut(..columns.len()));
            (parts.collect::<Vec<_>>(), columns)
        });
        shares.collect::<Vec<_>>().into_par_iter().for_each(|(mut out, columns)| {
            Product::new(words.left(), self, columns, 0..inputs).run(&mut out);
        });
    }
}
