//! The arrays that hold the parts of a quantised tensor.

use pyo3::prelude::*;
use tensorbits::minifloat::{FloatType, packed_len};
use tensorbits::quant::{self, Part, Parts, Scheme};
use tensorbits::tensor::DataType;

use crate::arguments::{invalid, shape_text};
use crate::array::Input;
use crate::element::Element;

/// What one part's array must be.
pub(crate) struct Form {
    data_type: DataType,
    pub(crate) dims: Vec<usize>,
}

pub(crate) fn forms(scheme: Scheme, dims: &[usize], axis: usize) -> PyResult<Parts<Form, ()>> {
    let forms = scheme.part_forms(dims, Some(axis)).map_err(invalid)?;
    Ok(forms.map_buffers(|_, (data_type, dims)| Form { data_type, dims }))
}

/// The attribute and the keyword of a part.
pub(crate) fn keyword(part: Part) -> &'static str {
    match part {
        Part::Codes => "data",
        Part::ZeroPoints => "zero_points",
        Part::SubScales => "sub_scales",
        Part::SubMinimums => "sub_minimums",
        part => part.name(),
    }
}

impl Form {
    /// Scales of one byte are kept as codes, since NumPy has no type for them.
    pub(crate) fn element(&self) -> Element {
        match (quant::float_type_of(self.data_type), self.data_type) {
            (Some(float_type), _) => Element::Wide(float_type),
            (None, DataType::Int8) => Element::SignedByte,
            (None, _) => Element::Byte,
        }
    }

    /// `object` in this form, sharing its memory if it can.
    fn take<'py>(
        &self,
        scheme: Scheme,
        part: Part,
        object: &Bound<'py, PyAny>,
    ) -> PyResult<Py<PyAny>> {
        let name = keyword(part);
        let input = match (part, quant::float_format_of(self.data_type), self.element()) {
            (Part::Codes, ..) => Input::codes_of(object, name, scheme.element(), true)?,
            (_, Some(format), _) => Input::codes_of(object, name, format, false)?,
            (.., Element::Wide(float_type)) => floats(object, name, float_type)?,
            (.., element) => match Input::any(object)? {
                input if input.element() == element => input,
                input => input.converted(element)?,
            },
        };
        // Another shape of the same size is refused, since it is most likely transposed.
        let is_flat = input.shape() == [self.dims.iter().product::<usize>()];
        let [ours, theirs] =
            [&self.dims, input.shape()].map(|dims| dims.iter().filter(|&&dim| dim != 1));
        if !is_flat && !ours.eq(theirs) {
            let (expected, found) = (shape_text(&self.dims), shape_text(input.shape()));
            return Err(invalid(format!("{name}: expected shape {expected}, found {found}")));
        }
        let typed = input.array().call_method1("view", (self.element().dtype(object.py())?,))?;
        Ok(typed.call_method1("reshape", (&self.dims,))?.unbind())
    }
}

/// Floats of another width are converted. Bytes are refused, since they are most likely codes.
fn floats<'py>(
    object: &Bound<'py, PyAny>,
    name: &str,
    float_type: FloatType,
) -> PyResult<Input<'py>> {
    let input = Input::any(object)?;
    match input.element() {
        Element::Wide(found) if found == float_type => Ok(input),
        Element::Byte | Element::PackedFp4 => Err(input.wrong_type(name, "floats")),
        _ => input.converted(Element::Wide(float_type)),
    }
}

/// Fails for flat data whose length does not show whether each row starts on a byte, as it must,
/// or runs on from the last, as `pack` gives it.
pub(crate) fn refuse_ambiguous_rows(
    scheme: Scheme,
    dims: &[usize],
    data: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let Some((&columns, leading)) = dims.split_last() else { return Ok(()) };
    let bits = scheme.element().bits();
    let rows = leading.iter().fold(1_usize, |rows, &dim| rows.saturating_mul(dim));
    let row_bytes = scheme.row_bytes(columns);
    let is_ambiguous = rows > 1
        && !(columns % 8 * bits as usize).is_multiple_of(8)
        && packed_len(rows.saturating_mul(columns), bits) == rows.saturating_mul(row_bytes);
    if !is_ambiguous || Input::any(data)?.shape().len() != 1 {
        return Ok(());
    }
    let expected = shape_text(&[leading, &[row_bytes]].concat());
    Err(invalid(format!(
        "data: expected shape {expected}, with each row starting on a byte, found a flat array"
    )))
}

/// Checks the caller's arrays against the scheme's parts, and gives them in their forms.
pub(crate) fn take_all(
    scheme: Scheme,
    forms: Parts<Form, ()>,
    given: Parts<&Bound<'_, PyAny>>,
) -> PyResult<Parts<Py<PyAny>, ()>> {
    if let Some((part, _)) = given.iter().find(|&(part, _)| scheme.parts().get(part).is_none()) {
        return Err(invalid(format!("{}: {scheme} has none, found an array", keyword(part))));
    }
    forms.try_map_buffers(|part, form| match given.get(part) {
        Some(object) => form.take(scheme, part, object),
        None => Err(invalid(format!("{}: {scheme} expected an array, found none", keyword(part)))),
    })
}
