//! What `q[key]` selects.

use std::ops::Range;

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyEllipsis, PySlice, PyTuple};
use tensorbits::quant::{self, Block};
use tensorbits::verify::{Rearrange, VerifyError};

use crate::arguments::shape_text;
use crate::quantized::Quantized;

pub(crate) struct Selections {
    /// A range for each axis.
    ranges: Vec<Range<usize>>,
    /// The axes that an integer has picked from, which the result lacks.
    dropped: Vec<usize>,
}

impl Selections {
    /// Takes integers, slices with a step of 1, and one `...`.
    pub(crate) fn new(key: &Bound<'_, PyAny>, of: &Quantized) -> PyResult<Self> {
        let dims = &of.dims;
        let refuse = |expected: &str| {
            let shape = shape_text(dims);
            PyIndexError::new_err(format!("expected {expected} for shape {shape}, found {key}"))
        };
        let items =
            key.cast::<PyTuple>().map_or_else(|_| vec![key.clone()], |all| all.iter().collect());
        let ellipsis = items.iter().position(|item| item.is_instance_of::<PyEllipsis>());
        let (leading, trailing) =
            ellipsis.map_or((&items[..], &[][..]), |at| (&items[..at], &items[at + 1..]));
        if dims.is_empty() || leading.len() + trailing.len() > dims.len() {
            return Err(refuse("at most an index for each dim"));
        }
        // An axis that blocks or bytes run along cannot go.
        let last_kept = if matches!(of.scheme.0.block(), Block::Tile { .. }) { 2 } else { 1 };
        let can_drop = |axis| axis != of.axis && axis + last_kept < dims.len();

        let ranges = dims.iter().map(|&dim| 0..dim).collect();
        let mut selections = Self { ranges, dropped: Vec::new() };
        for (axis, item) in (0..).zip(leading).chain((dims.len() - trailing.len()..).zip(trailing))
        {
            let dim = dims[axis] as isize;
            selections.ranges[axis] = if let Ok(slice) = item.cast::<PySlice>() {
                let found = Some(slice.indices(dim)?).filter(|found| found.step == 1);
                let found = found.ok_or_else(|| refuse("slices with a step of 1"))?;
                found.start as usize..found.start as usize + found.slicelength
            } else if !can_drop(axis) {
                return Err(refuse(&format!("a slice along axis {axis}")));
            } else {
                let index =
                    item.extract::<isize>().ok().filter(|index| (-dim..dim).contains(index));
                let index = index.ok_or_else(|| refuse("slices, or integers in range"))?;
                selections.dropped.push(axis);
                index.rem_euclid(dim) as usize..index.rem_euclid(dim) as usize + 1
            };
        }
        Ok(selections)
    }

    pub(crate) fn apply(
        &self,
        whole: &quant::Quantized<'_>,
    ) -> Result<quant::Quantized<'static>, VerifyError> {
        let mut selected = whole.sliced(0, self.ranges[0].clone())?;
        for (axis, range) in self.ranges.iter().enumerate().skip(1) {
            if range.len() < whole.dims()[axis] {
                selected = selected.sliced(axis, range.clone())?;
            }
        }
        let is_kept = |axis: &usize| !self.dropped.contains(axis);
        let kept = (0..self.ranges.len()).filter(is_kept);
        let dims: Vec<_> = kept.map(|axis| self.ranges[axis].len()).collect();
        let axis = (0..whole.axis()).filter(is_kept).count();
        Ok(quant::Quantized::new(whole.scheme(), dims, Some(axis), selected.into_parts())?)
    }
}
