//! Arrays to read.

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTypeInfo, intern};
use tensorbits::minifloat::{FloatFormat, FloatType, Floats};

use super::{helpers, memory};
use crate::arguments::{Named, invalid};
use crate::codec;
use crate::element::Element;

/// An argument as a C-contiguous array in the machine's byte order.
pub(crate) struct Input<'py> {
    array: Bound<'py, PyUntypedArray>,
    element: Element,
    /// The caller's memory, if `array` is a copy of it.
    original: Option<Bound<'py, PyUntypedArray>>,
}

/// `object` as a NumPy array, not copied if it has memory of its own. The array has integers in
/// place of a torch type that NumPy lacks.
pub(super) fn view<'py>(
    object: &Bound<'py, PyAny>,
    helper: &Bound<'py, PyString>,
) -> PyResult<(Bound<'py, PyUntypedArray>, Element)> {
    let (array, name): (Bound<'py, PyUntypedArray>, Option<String>) =
        match PyUntypedArray::is_exact_type_of(object) {
            true => (object.cast()?.clone(), None),
            false => helpers(object.py())?.call_method1(helper, (object,))?.extract()?,
        };
    let element = match name {
        Some(name) => Element::named(&name),
        None => Element::of(&array.dtype())?,
    };
    Ok((array, element))
}

impl<'py> Input<'py> {
    /// Elements of any type.
    pub(crate) fn any(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        let (array, element) = view(object, intern!(object.py(), "view"))?;
        let is_plain =
            array.is_c_contiguous() && array.dtype().is_native_byteorder() != Some(false);
        if is_plain {
            return Ok(Self { array, element, original: None });
        }
        let copy = helpers(object.py())?.call_method1("contiguous", (&array,))?.cast_into()?;
        Ok(Self { array: copy, element, original: Some(array) })
    }

    /// Wide or narrow floats. Integers become f64.
    pub(crate) fn values(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        Self::any(object)?.into_values()
    }

    pub(crate) fn into_values(self) -> PyResult<Self> {
        match self.element {
            Element::Wide(_) | Element::Narrow(_) => Ok(self),
            Element::PackedFp4 => Err(self.wrong_type("values", "one in each element")),
            _ => self.converted(Element::Wide(FloatType::F64)),
        }
    }

    /// As [`values`](Self::values), with narrow floats as f32, which holds them all.
    pub(crate) fn wide_values(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        let input = Self::values(object)?;
        let Element::Narrow(format) = input.element else { return Ok(input) };
        let wide = codec::decode(&input.array, Named(format), Named::F32, None, false, None, None)?;
        Ok(Self { original: input.original.or(Some(input.array)), ..Self::any(&wide)? })
    }

    /// Bytes, which may have a narrow type if `accept` says so. Other integers become bytes.
    pub(crate) fn codes(
        object: &Bound<'py, PyAny>,
        name: &str,
        expected: impl FnOnce() -> String,
        accept: impl FnOnce(Element) -> bool,
    ) -> PyResult<Self> {
        let input = Self::any(object)?;
        match input.element {
            Element::Byte => Ok(input),
            element if accept(element) => Ok(input),
            Element::Other | Element::SignedByte => input.converted(Element::Byte),
            // An empty list has NumPy's default type.
            Element::Wide(FloatType::F64) if input.len() == 0 => input.converted(Element::Byte),
            _ => Err(input.wrong_type(name, &expected())),
        }
    }

    /// Codes of `format`, in a bit stream or one to a byte.
    pub(crate) fn codes_of(
        object: &Bound<'py, PyAny>,
        name: &str,
        format: FloatFormat,
        packed: bool,
    ) -> PyResult<Self> {
        let typed = Element::holding(format, packed);
        let expected = || match typed.and_then(Element::name) {
            Some(typed) => format!("uint8 or {typed}"),
            None => "uint8".into(),
        };
        Self::codes(object, name, expected, |element| Some(element) == typed)
    }

    /// Fails for an array of integers wider than a byte. In a bit stream, each could be a word of
    /// packed codes, as in a register dump, or a single byte, and nothing says which.
    pub(crate) fn refuse_words(object: &Bound<'py, PyAny>, name: &str) -> PyResult<()> {
        if !object.hasattr(intern!(object.py(), "dtype"))? {
            return Ok(());
        }
        let (array, element) = view(object, intern!(object.py(), "view"))?;
        let dtype = array.dtype();
        if element != Element::Other || dtype.itemsize() == 1 || !b"iu".contains(&dtype.kind()) {
            return Ok(());
        }
        Err(PyTypeError::new_err(format!(
            "{name}: expected a bit stream of uint8, found {dtype}; view it as uint8 if each \
             element is a word of packed codes, or convert it to uint8 if each is one byte"
        )))
    }

    /// Packed codes of `bits` bits and any format.
    pub(crate) fn bit_stream(object: &Bound<'py, PyAny>, name: &str, bits: u32) -> PyResult<Self> {
        Self::refuse_words(object, name)?;
        let is_packed = |element| element == Element::PackedFp4 && bits == 4;
        Self::codes(object, name, || "uint8".into(), is_packed)
    }

    /// The same numbers as `element`s. Fails if that would change any.
    pub(crate) fn converted(self, element: Element) -> PyResult<Self> {
        let py = self.array.py();
        let typed = self.array.call_method1(intern!(py, "view"), (self.dtype()?,))?;
        let copy = helpers(py)?.call_method1("converted", (typed, element.dtype(py)?))?;
        Ok(Self { array: copy.cast_into()?, element, original: self.original.or(Some(self.array)) })
    }

    pub(crate) fn wrong_type(&self, name: &str, expected: &str) -> PyErr {
        let found = self.type_name();
        PyTypeError::new_err(format!("{name}: expected {expected}, found {found}"))
    }

    pub(super) fn type_name(&self) -> String {
        self.element.name().map_or_else(|| self.array.dtype().to_string(), Into::into)
    }

    /// The dtype of a new array of such elements.
    pub(crate) fn dtype(&self) -> PyResult<Bound<'py, PyArrayDescr>> {
        match self.element {
            Element::Other => Ok(self.array.dtype()),
            element => element.dtype(self.array.py()),
        }
    }

    pub(crate) fn array(&self) -> &Bound<'py, PyUntypedArray> {
        &self.array
    }

    pub(crate) fn element(&self) -> Element {
        self.element
    }

    pub(crate) fn shape(&self) -> &[usize] {
        self.array.shape()
    }

    pub(crate) fn len(&self) -> usize {
        self.array.len()
    }

    #[allow(unsafe_code, reason = "the memory is NumPy's")]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the array is contiguous and our reference keeps it alive and unresized. No
        // `Output` of this call overlaps it. As with NumPy's own functions, keeping other threads
        // from writing to it meanwhile is up to the caller.
        unsafe { memory::region(&self.array).as_ref() }
    }

    /// The elements, if they are wide floats.
    pub(crate) fn floats(&self) -> PyResult<Floats<'_>> {
        match self.element {
            Element::Wide(float_type) => {
                Floats::from_bytes(float_type, self.bytes()).map_err(invalid)
            }
            _ => Err(self.wrong_type("values", "floats")),
        }
    }

    /// Whether the caller's memory overlaps that of `other`, which is contiguous.
    pub(super) fn overlaps(&self, other: &Bound<'py, PyUntypedArray>) -> PyResult<bool> {
        if let Some(original) = &self.original {
            let numpy = other.py().import("numpy")?;
            return numpy.call_method1("shares_memory", (original, other))?.extract();
        }
        let [ours, theirs] = [&self.array, other].map(|array| {
            let region = memory::region(array);
            region.addr().get()..region.addr().get() + region.len()
        });
        Ok(ours.start.max(theirs.start) < ours.end.min(theirs.end))
    }
}
