//! What every conversion does with the weights that it leaves plain.

use std::collections::BTreeMap;

use tensorbits_container::{Output, OutputId, Planner, Window};
use tensorbits_minifloat::{FloatType, Floats};

use crate::architecture::family::Stacking;
use crate::architecture::model::StackPlace;
use crate::convention::spelling::data_type_named;
use crate::error::Result;
use crate::finding::FindingKind;
use crate::plain::matrix::{Matrix, View};
use crate::plain::source::Weight;
use crate::stream::cut::{Cut, Piece};
use crate::stream::workers::{Scratch, Stream};

/// A weight on its way to the output, decoded if the source holds it quantised.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PlainCopy<'a> {
    pub(crate) weight: &'a Weight<'a>,
    /// `None` copies the bytes of what holds no floats.
    float_type: Option<FloatType>,
    id: OutputId,
    /// The index of its first value in the output's tensor.
    start: usize,
    /// Set if it is transposed on the way, to the length of the rows that it becomes a part of.
    transposed_into: Option<usize>,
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
        Self { weight, float_type, id, start: 0, transposed_into: None, must_be_finite: false }
    }

    /// Plans the matrices of experts as parts of the stacks that a plain model has.
    pub(crate) fn plan_stacks(
        planner: &mut Planner,
        experts: Vec<(&'a Weight<'a>, StackPlace)>,
        float_type: FloatType,
    ) -> Result<Vec<Self>> {
        let mut stacks = BTreeMap::<_, Vec<_>>::new();
        for (weight, place) in experts {
            stacks.entry(place.name.clone()).or_default().push((weight, place));
        }
        let mut copies = Vec::new();
        for (name, members) in stacks {
            let (first, StackPlace { parts, stacking, .. }) = members[0].clone();
            let count = members.len() / parts;
            let fits = |(weight, place): &(&Weight<'_>, StackPlace)| {
                weight.shape == first.shape && place.expert < count
            };
            let (&[rows, columns], true) = (&*first.shape, members.iter().all(fits)) else {
                let message = "cannot be stacked: some expert lacks a matrix, or has another shape";
                return Err(FindingKind::MissingLayer.about(&name, message).into());
            };
            let (shape, transposed_into) = match stacking {
                Stacking::Rows => ([count, parts * rows, columns], None),
                Stacking::Columns => ([count, columns, parts * rows], Some(parts * rows)),
                Stacking::AlternateColumns => {
                    let message = "is split by expert, and tensorbits cannot interleave the parts";
                    return Err(FindingKind::UnknownConvention.about(&name, message).into());
                }
            };
            let id =
                planner.add(first.entry.shard, &name, data_type_named(float_type.name()), &shape);
            let part_step = if transposed_into.is_some() { rows } else { rows * columns };
            copies.extend(members.into_iter().map(|(weight, place)| Self {
                weight,
                float_type: Some(float_type),
                id,
                start: place.expert * parts * rows * columns + place.part * part_step,
                transposed_into,
                must_be_finite: false,
            }));
        }
        Ok(copies)
    }

    pub(crate) fn matrix(&self) -> Option<Matrix<'a>> {
        let mut matrix = Matrix { float_type: self.float_type?, ..Matrix::whole(self.weight)? };
        if self.transposed_into.is_some() {
            matrix.shape = matrix.shape.iter().rev().copied().collect();
            matrix.view = View { transposed: true, ..View::WHOLE };
        }
        Some(matrix)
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
        self.write(output, piece, values)
    }

    /// Writes a piece of its [`matrix`](Self::matrix), whose `values` have that matrix's type.
    pub(crate) fn write(
        &self,
        output: &Output<'_>,
        piece: &Piece,
        values: Floats<'_>,
    ) -> Result<()> {
        let size = values.float_type().size();
        let stride = self.transposed_into.unwrap_or(piece.width) * size;
        let window = Window { stride, ..piece.elements(size * 8) };
        Ok(output.data(self.id).skip(self.start * size).write_window(&window, values.bytes())?)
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
