//! What every conversion does with the weights that it leaves plain.

use tensorbits_container::{Output, OutputId, Planner};
use tensorbits_minifloat::FloatType;

use crate::convention::spelling::data_type_named;
use crate::error::Result;
use crate::plain::matrix::Matrix;
use crate::plain::source::Weight;
use crate::stream::cut::{Cut, Piece};
use crate::stream::workers::{Scratch, Stream};

/// A weight on its way to the output, decoded if the source holds it quantised.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PlainCopy<'a> {
    weight: &'a Weight<'a>,
    /// `None` copies the bytes of what holds no floats.
    float_type: Option<FloatType>,
    id: OutputId,
    /// Whether a NaN or an infinity is an error.
    pub(crate) must_be_finite: bool,
}

impl<'a> PlainCopy<'a> {
    /// Plans `weight` as `float_type`, or else in its own type.
    pub(crate) fn plan(
        planner: &mut Planner,
        weight: &'a Weight<'a>,
        float_type: Option<FloatType>,
    ) -> Self {
        let float_type = float_type.or(weight.float_type);
        let data_type = float_type.map_or(weight.entry.data_type, |of| data_type_named(of.name()));
        let id = planner.add(weight.entry.shard, &weight.name, data_type, &weight.shape);
        Self { weight, float_type, id, must_be_finite: false }
    }

    fn matrix(&self) -> Option<Matrix<'a>> {
        Some(Matrix { float_type: self.float_type?, ..Matrix::whole(self.weight)? })
    }

    fn cut(&self) -> Cut {
        let bytes = || Cut::new([1, self.weight.entry.bytes() as usize], [1, 1], 8);
        self.matrix().map_or_else(bytes, |matrix| matrix.cut(matrix.stored_unit()))
    }

    fn run(&self, output: &Output<'_>, piece: &Piece, scratch: &mut Scratch) -> Result<()> {
        let Some(matrix) = self.matrix() else {
            let bytes = scratch.reading.values.get(piece.len());
            self.weight.model.data(self.weight.entry).skip(piece.columns.start).read(bytes)?;
            return Ok(output.data(self.id).skip(piece.columns.start).write(bytes)?);
        };
        let values = matrix.read(piece, &mut scratch.reading)?;
        if self.must_be_finite {
            matrix.ensure_finite(piece, values)?;
        }
        let window = piece.elements(matrix.float_type.size() * 8);
        Ok(output.data(self.id).write_window(&window, values.bytes())?)
    }
}

pub(crate) fn copy_all(
    copies: &[PlainCopy<'_>],
    to: &Output<'_>,
    stream: &Stream<'_>,
) -> Result<()> {
    let pieces = copies.iter().flat_map(|copy| copy.cut().pieces(copy));
    stream.run(pieces, |copy, piece, scratch| copy.run(to, piece, scratch), |_, _, ()| ())
}
