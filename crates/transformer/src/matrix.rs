//! Row-major matrices of any wide type.

use std::ops::Range;

use rayon::prelude::*;
use tensorbits_minifloat::{FloatType, Floats, FloatsMut};

/// A borrowed row-major matrix of f64, f32, f16 or bf16.
#[derive(Clone, Copy, Debug)]
pub struct MatrixView<'a> {
    values: Floats<'a>,
    columns: usize,
}

impl<'a> MatrixView<'a> {
    /// Panics unless `values` are whole rows of at least one column.
    pub fn new(values: impl Into<Floats<'a>>, columns: usize) -> Self {
        let values = values.into();
        let count = values.len();
        assert!(columns > 0 && count % columns == 0, "{count} values in rows of {columns}");
        Self { values, columns }
    }

    /// All the values.
    pub fn values(self) -> Floats<'a> {
        self.values
    }

    /// The number of rows.
    pub fn rows(self) -> usize {
        self.values.len() / self.columns
    }

    /// The number of columns.
    pub fn columns(self) -> usize {
        self.columns
    }

    /// Some of the rows. Panics if they are out of bounds.
    #[must_use]
    pub fn slice(self, rows: Range<usize>) -> Self {
        let values = self.values.slice(rows.start * self.columns..rows.end * self.columns);
        Self { values, ..self }
    }

    /// One row. Panics if it is out of bounds.
    pub fn row(self, row: usize) -> Floats<'a> {
        self.slice(row..row + 1).values
    }

    /// The values as f32.
    pub fn to_vec(self) -> Vec<f32> {
        let mut values = vec![0.0; self.values.len()];
        copy(self.values, &mut values);
        values
    }
}

/// Converts between buffers of one length.
pub(crate) fn copy<'a, 'b>(values: impl Into<Floats<'a>>, out: impl Into<FloatsMut<'b>>) {
    tensorbits_minifloat::convert(values, out).expect("buffers of one length");
}

pub(crate) fn floats_mut(float_type: FloatType, bytes: &mut [u8]) -> FloatsMut<'_> {
    FloatsMut::from_bytes(float_type, bytes).expect("whole values").streamed(false)
}

/// An owned matrix that keeps its memory when it changes shape.
#[derive(Clone, Debug)]
pub(crate) struct Matrix {
    /// Whole words, so that products can read the matrix in place.
    words: Vec<u32>,
    float_type: FloatType,
    rows: usize,
    columns: usize,
}

impl Default for Matrix {
    fn default() -> Self {
        Self { words: Vec::new(), float_type: FloatType::F32, rows: 0, columns: 1 }
    }
}

impl Matrix {
    pub(crate) fn zeros(float_type: FloatType, dims: [usize; 2]) -> Self {
        let mut matrix = Self::default();
        matrix.reshape(float_type, dims);
        matrix
    }

    /// Leaves the values unspecified.
    pub(crate) fn reshape(&mut self, float_type: FloatType, [rows, columns]: [usize; 2]) {
        self.float_type = float_type;
        self.rows = rows;
        self.columns = columns;
        let words = self.byte_len().div_ceil(size_of::<u32>());
        if self.words.len() < words {
            self.words = vec![0; words];
        }
    }

    fn row_bytes(&self) -> usize {
        self.columns * self.float_type.size()
    }

    fn byte_len(&self) -> usize {
        self.rows * self.row_bytes()
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        let len = self.byte_len();
        &mut bytemuck::cast_slice_mut(&mut self.words)[..len]
    }

    pub(crate) fn view(&self) -> MatrixView<'_> {
        let bytes = &bytemuck::cast_slice(&self.words)[..self.byte_len()];
        let values = Floats::from_bytes(self.float_type, bytes).expect("whole values");
        MatrixView { values, columns: self.columns }
    }

    pub(crate) fn values_mut(&mut self) -> FloatsMut<'_> {
        floats_mut(self.float_type, self.bytes_mut())
    }

    pub(crate) fn row_mut(&mut self, row: usize) -> FloatsMut<'_> {
        let len = self.row_bytes();
        floats_mut(self.float_type, &mut self.bytes_mut()[row * len..][..len])
    }

    /// Blocks of `rows` rows, to fill in parallel.
    pub(crate) fn blocks_mut(
        &mut self,
        rows: usize,
    ) -> impl IndexedParallelIterator<Item = FloatsMut<'_>> {
        let float_type = self.float_type;
        let len = rows * self.row_bytes();
        self.bytes_mut().par_chunks_mut(len).map(move |bytes| floats_mut(float_type, bytes))
    }
}

/// Cuts `values` into consecutive parts of the given lengths.
pub(crate) fn split<'a>(
    mut values: FloatsMut<'a>,
    lengths: impl Iterator<Item = usize>,
) -> Vec<FloatsMut<'a>> {
    let mut parts = Vec::new();
    for length in lengths {
        let (part, rest) = values.split_at(length);
        parts.push(part);
        values = rest;
    }
    parts
}
