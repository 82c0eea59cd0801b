//! Carrying over what is not quantised: tensors, perhaps in another type, and whole files.

use tensorbits_minifloat::{FloatType, Floats, convert, first_non_finite};

use super::{Cut, Piece, Scratch};
use crate::error::{Error, FindingKind, Result};
use crate::file::Region;
use crate::model::dtype::{floats, floats_mut, wide_type};
use crate::model::{Model, Tensor, position_in};
use crate::names::split_leaf;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Transfer<'a> {
    from: Region<'a>,
    /// `None` only reads.
    to: Option<Region<'a>>,
    bytes: usize,
    floats: Option<(&'a Tensor, FloatType)>,
    must_be_finite: bool,
    convert_to: Option<FloatType>,
}

impl<'a> Transfer<'a> {
    pub(crate) fn bytes(from: Region<'a>, to: Option<Region<'a>>, bytes: u64) -> Self {
        let bytes = bytes as usize;
        Self { from, to, bytes, floats: None, must_be_finite: false, convert_to: None }
    }

    pub(crate) fn tensor(model: &'a Model, tensor: &'a Tensor, to: Option<Region<'a>>) -> Self {
        let floats = wide_type(tensor.dtype).map(|float_type| (tensor, float_type));
        Self { floats, ..Self::bytes(model.data(tensor), to, tensor.bytes()) }
    }

    /// Refuses NaN and infinity.
    pub(crate) fn finite(self, must_be_finite: bool) -> Self {
        Self { must_be_finite, ..self }
    }

    /// Rounds to another type, and refuses to overflow it.
    pub(crate) fn converted(self, convert_to: Option<FloatType>) -> Self {
        Self { convert_to, ..self }
    }

    fn element_size(&self) -> usize {
        self.floats.map_or(1, |(_, float_type)| float_type.size())
    }

    pub(crate) fn pieces(self) -> impl Iterator<Item = (Self, Piece)> {
        let size = self.element_size();
        Cut::new([1, self.bytes / size], [1, 1], size * 8).pieces(self)
    }

    pub(crate) fn run(&self, piece: &Piece, scratch: &mut Scratch) -> Result<()> {
        let window = piece.elements(self.element_size() * 8);
        let mut bytes = self.from.read_window(&window, &mut scratch.values)?;
        if let Some((tensor, float_type)) = self.floats {
            let values = floats(float_type, bytes);
            let position = |index| position_in(&tensor.shape, piece.index_in_matrix(index));
            if let Some(index) = self.must_be_finite.then(|| first_non_finite(values)).flatten() {
                return Err(non_finite(&tensor.name, &position(index), values.value(index)));
            }
            if let Some(target) = self.convert_to {
                let output = scratch.spare[0].get(values.len() * target.size());
                convert(values, floats_mut(target, output)).expect("the lengths are equal");
                bytes = output;
                let rounded = floats(target, bytes);
                if let Some((index, value)) = first_overflow(values, rounded) {
                    return Err(overflow(&tensor.name, position(index), value, target));
                }
            }
        }
        let bits = bytes.len() / piece.columns.len() * 8;
        self.to.map_or(Ok(()), |to| to.write_window(&piece.elements(bits), bytes))
    }
}

/// The first finite value of `exact` that is not finite in `rounded`, with its index.
pub(crate) fn first_overflow(exact: Floats<'_>, rounded: Floats<'_>) -> Option<(usize, f64)> {
    let mut start = 0;
    while let Some(offset) = first_non_finite(rounded.slice(start..rounded.len())) {
        let value = exact.value(start + offset);
        if value.is_finite() {
            return Some((start + offset, value));
        }
        start += offset + 1;
    }
    None
}

pub(crate) fn non_finite(tensor: &str, position: &[usize], value: f64) -> Error {
    let is_scale = split_leaf(tensor).1.contains("_scale");
    let kind = if is_scale { FindingKind::InvalidScale } else { FindingKind::NonFiniteWeight };
    let remark = if value.is_finite() { ", beyond the range of float32" } else { "" };
    kind.about(tensor, format!("holds {value:e} at {position:?}{remark}")).into()
}

pub(crate) fn overflow(tensor: &str, position: Vec<usize>, value: f64, of: FloatType) -> Error {
    Error::Overflow { tensor: tensor.into(), position, value, dtype: of }
}
