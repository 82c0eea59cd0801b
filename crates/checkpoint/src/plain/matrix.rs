//! A weight, or one expert's part of a stack, as a matrix that is read piece by piece.

use std::sync::Arc;

use tensorbits_container::Window;
use tensorbits_minifloat::{FloatType, Floats, first_non_finite};

use super::blocks::{stored_unit, transpose};
use super::read::{floats, non_finite, read_stored};
use super::source::Weight;
use crate::error::{Error, Result};
use crate::stream::cut::{Cut, Piece, as_matrix, position_in};
use crate::stream::workers::ReadBuffers;

/// Picks rows of a weight whose axes but the last are taken as one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct View {
    /// Whether the weight's last two axes are swapped first. The rows then lie in one matrix.
    pub(crate) transposed: bool,
    pub(crate) first_row: usize,
    /// 2 where the rows of two layers alternate.
    pub(crate) row_step: usize,
}

impl View {
    pub(crate) const WHOLE: Self = Self { transposed: false, first_row: 0, row_step: 1 };
}

#[derive(Debug, Clone)]
pub(crate) struct Matrix<'a> {
    pub(crate) weight: &'a Weight<'a>,
    pub(crate) name: Arc<str>,
    pub(crate) shape: Arc<[usize]>,
    pub(crate) view: View,
    /// The type that its values are read in.
    pub(crate) float_type: FloatType,
}

impl<'a> Matrix<'a> {
    /// `None` unless the weight holds floats.
    pub(crate) fn whole(weight: &'a Weight<'a>) -> Option<Self> {
        let float_type = weight.float_type?;
        let Weight { name, shape, .. } = weight;
        Some(Self {
            weight,
            name: name.clone(),
            shape: shape.clone(),
            view: View::WHOLE,
            float_type,
        })
    }

    pub(crate) fn sides(&self) -> [usize; 2] {
        as_matrix(&self.shape)
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bits of its file that a value takes, which is the measure of progress.
    fn stored_bits(&self) -> usize {
        (self.weight.entry.bytes() as usize * 8).checked_div(self.weight.len()).unwrap_or(0)
    }

    pub(crate) fn stored_bytes(&self) -> u64 {
        (self.len() * self.stored_bits() / 8) as u64
    }

    /// Whether its rows are columns in the file.
    pub(crate) fn is_stored_across(&self) -> bool {
        self.view.transposed != self.weight.encoded.as_ref().is_some_and(|e| e.is_transposed())
    }

    /// The least piece that splits none of the source's blocks.
    pub(crate) fn stored_unit(&self) -> [usize; 2] {
        let scaling = self.weight.encoded.as_ref().and_then(|encoded| encoded.scaling());
        let [rows, columns] = scaling.map_or([1, 1], stored_unit);
        if self.is_stored_across() { [columns, rows] } else { [rows, columns] }
    }

    /// The height from which pieces are read at full speed.
    pub(crate) fn least_rows(&self) -> usize {
        // Tall pieces make long runs in a file that holds the transpose.
        if self.is_stored_across() { 256 } else { self.stored_unit()[0] }
    }

    /// Each expert's `layers`, if this is a stack of them whose matrices have these `sides`.
    pub(crate) fn split(
        &self,
        module: &str,
        layers: &[String],
        experts: usize,
        sides: [usize; 2],
    ) -> Vec<Self> {
        let shape = Arc::from(sides);
        let matrix = |at: usize| Self {
            name: format!("{module}.{}.{}.weight", at / layers.len(), layers[at % layers.len()])
                .into(),
            shape: Arc::clone(&shape),
            view: View { first_row: at * sides[0], ..self.view },
            ..*self
        };
        (0..experts * layers.len()).map(matrix).collect()
    }

    /// Pieces whose sides are multiples of `unit`.
    pub(crate) fn cut(&self, unit: [usize; 2]) -> Cut {
        let rows = unit[0] * (self.least_rows() / unit[0]).max(1);
        Cut::new(self.sides(), [rows, unit[1]], self.stored_bits())
    }

    /// The values of a piece. Codes that decode to no number, or overflow, are an error.
    pub(crate) fn read<'b>(
        &self,
        piece: &Piece,
        buffers: &'b mut ReadBuffers,
    ) -> Result<Floats<'b>> {
        let ReadBuffers { values, parts, decoded, turning: [stored, spanned] } = buffers;
        let View { first_row, row_step, .. } = self.view;
        let size = self.float_type.size();
        let [rows, columns] = piece.shape();
        let start = first_row + piece.rows.start * row_step;
        let span = Piece { rows: start..start + (rows - 1) * row_step + 1, ..piece.clone() };
        let values = values.get(rows * columns * size);
        let into = match row_step {
            1 => &mut *values,
            _ => spanned.get(span.len() * size),
        };
        if self.is_stored_across() {
            let height = self.stack_sides()[0];
            for (matrix, part, bytes) in span.by_matrix(height, size, into) {
                let above = matrix * part.width;
                let rows = above + part.columns.start..above + part.columns.end;
                let across = Piece::new(rows, part.rows, height);
                let stored = stored.get(bytes.len());
                read_stored(self.weight, &across, self.float_type, (parts, decoded), stored)?;
                transpose(stored, across.shape(), size, bytes);
            }
        } else {
            read_stored(self.weight, &span, self.float_type, (parts, decoded), into)?;
        }
        if row_step > 1 {
            let bytes = columns * size;
            let wanted = Window { rows: 0..rows, bytes: 0..bytes, stride: bytes * row_step };
            wanted.gather(spanned.get(span.len() * size), values);
        }
        Ok(floats(self.float_type, values))
    }

    /// The last two axes of the weight, as the view orders them.
    fn stack_sides(&self) -> [usize; 2] {
        let [rows, columns] = *self.weight.shape.last_chunk().expect("only matrices are turned");
        if self.view.transposed { [columns, rows] } else { [rows, columns] }
    }

    /// Fails at the first of a piece's values that is NaN or infinite.
    pub(crate) fn ensure_finite(&self, piece: &Piece, values: Floats<'_>) -> Result<()> {
        first_non_finite(values).map_or(Ok(()), |index| Err(self.bad_value(piece, values, index)))
    }

    pub(crate) fn bad_value(&self, piece: &Piece, values: Floats<'_>, index: usize) -> Error {
        let in_matrix = piece.index_in_matrix(index);
        let row = self.view.first_row + in_matrix / piece.width * self.view.row_step;
        let column = in_matrix % piece.width;
        let in_weight = if self.view.transposed {
            let [height, width] = self.stack_sides();
            (row / height * width + column) * height + row % height
        } else {
            row * piece.width + column
        };
        let position = position_in(&self.weight.shape, in_weight);
        non_finite(&self.weight.name, &position, values.value(index))
    }
}
