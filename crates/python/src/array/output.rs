//! Arrays to write.

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use tensorbits::minifloat::{FloatType, FloatsMut};

use super::input::view;
use super::{Input, memory};
use crate::arguments::{invalid, shape_text};
use crate::element::Element;

/// A new array or the caller's `out`: writable, C-contiguous and apart from the call's inputs.
pub(crate) struct Output<'py> {
    array: Bound<'py, PyUntypedArray>,
    /// The caller's object, which may be a torch tensor.
    given: Option<Bound<'py, PyAny>>,
}

type Out<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

impl<'py> Output<'py> {
    /// Takes `out`, whose elements must be one of `elements`, or makes an array of the first.
    pub(crate) fn new(
        py: Python<'py>,
        out: Out<'_, 'py>,
        elements: &[Element],
        dims: &[usize],
        inputs: &[&Input<'py>],
    ) -> PyResult<Self> {
        let Some(out) = out else { return Self::allocate(elements[0].dtype(py)?, dims) };
        let expected = || {
            let mut names: Vec<_> = elements.iter().filter_map(|element| element.name()).collect();
            names.dedup();
            names.join(" or ")
        };
        Self::given(out, expected, |element, _| elements.contains(&element), dims, inputs)
    }

    /// Takes `out`, or makes an array, with the type of `input`.
    pub(crate) fn like(out: Out<'_, 'py>, input: &Input<'py>, dims: &[usize]) -> PyResult<Self> {
        let Some(out) = out else { return Self::allocate(input.dtype()?, dims) };
        let is_alike = |element, dtype: &Bound<'py, PyArrayDescr>| {
            element == input.element()
                && (element != Element::Other || dtype.is_equiv_to(&input.array().dtype()))
        };
        Self::given(out, || input.type_name(), is_alike, dims, &[input])
    }

    fn allocate(dtype: Bound<'py, PyArrayDescr>, dims: &[usize]) -> PyResult<Self> {
        Ok(Self { array: memory::initialised(dtype, dims)?, given: None })
    }

    fn given(
        out: &Bound<'py, PyAny>,
        expected: impl FnOnce() -> String,
        accept: impl FnOnce(Element, &Bound<'py, PyArrayDescr>) -> bool,
        dims: &[usize],
        inputs: &[&Input<'py>],
    ) -> PyResult<Self> {
        let (array, element) = view(out, intern!(out.py(), "view_to_write"))?;
        let dtype = array.dtype();
        let is_native = dtype.is_native_byteorder() != Some(false);
        if !is_native || !accept(element, &dtype) {
            let name = element.name().filter(|_| is_native);
            let (expected, found) =
                (expected(), name.map_or_else(|| dtype.to_string(), Into::into));
            return Err(PyTypeError::new_err(format!("out: expected {expected}, found {found}")));
        } else if array.shape() != dims {
            let (expected, found) = (shape_text(dims), shape_text(array.shape()));
            return Err(invalid(format!("out: expected shape {expected}, found {found}")));
        } else if !memory::is_writable(&array) {
            return Err(invalid("out: expected a writable array, found a read-only one"));
        } else if !array.is_c_contiguous() {
            return Err(invalid("out: expected a C-contiguous array, found a strided one"));
        }
        for input in inputs {
            if input.overlaps(&array)? {
                return Err(invalid(
                    "out: expected memory of its own, found that it overlaps an input",
                ));
            }
        }
        Ok(Self { array, given: Some(out.clone()) })
    }

    #[allow(unsafe_code, reason = "the memory is NumPy's")]
    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the array is contiguous, writable and free of object pointers, and our reference
        // keeps it alive and unresized. Its bytes are initialised: a new one by `memory`, and a given
        // one by its owner. It overlaps no other array of this call. As with NumPy's own
        // functions, keeping other threads off it meanwhile is up to the caller.
        unsafe { memory::region(&self.array).as_mut() }
    }

    pub(crate) fn floats(&mut self, float_type: FloatType) -> PyResult<FloatsMut<'_>> {
        let is_new = self.given.is_none();
        let floats = FloatsMut::from_bytes(float_type, self.bytes()).map_err(invalid)?;
        Ok(if is_new { floats.streamed(false) } else { floats })
    }

    /// What the call returns.
    pub(crate) fn finish(self) -> Bound<'py, PyAny> {
        self.given.unwrap_or_else(|| self.array.into_any())
    }
}
