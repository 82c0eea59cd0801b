//! `Quantized`: two NumPy arrays and what is needed to read them.

use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use tensorbits::minifloat::{FloatFormat, FloatType};
use tensorbits::quant::{self, ErrorFigures, ScaleType, TensorScale};

use crate::arguments::{Axis, Dims, Named, Real, invalid, shape_text};
use crate::array::{Input, Output};
use crate::element::Element;
use crate::scheme::AnyScheme;
use crate::{product, threads};

/// Packed elements and their scales, from quantize or made elsewhere.
///
/// Contiguous data and scales are shared, not copied. Each may be flat, or have the shape that the
/// attribute of its name has, give or take dims of 1.
///
/// Args:
///     scheme: One of SCHEMES, or a Scheme.
///     shape: The shape of the values.
///     data: The elements, low bits first, with each row starting on a byte.
///     scales: The blocks' scales in row-major order, not swizzled.
///     tensor_scale: NVFP4's second scale.
///     tensor_scale_divides: Whether the blocks' scales are divided by it, as in
///         compressed-tensors, and not multiplied, as in ModelOpt and torchao.
///     axis: The axis along which the blocks run.
#[pyclass(module = "tensorbits", frozen)]
pub(crate) struct Quantized {
    /// The scheme's name, or the Scheme if it has none.
    #[pyo3(get)]
    pub(crate) scheme: AnyScheme,
    pub(crate) dims: Vec<usize>,
    /// The axis along which the blocks run, counted from the first.
    #[pyo3(get)]
    pub(crate) axis: usize,
    /// The packed elements: uint8, in the values' shape with the last dim counted in bytes.
    #[pyo3(get)]
    pub(crate) data: Py<PyAny>,
    /// The blocks' scales, in the values' shape counted in blocks: uint8 codes of E8M0 for MX and
    /// of E4M3 for NVFP4, and float32 for FP8.
    #[pyo3(get)]
    pub(crate) scales: Py<PyAny>,
    pub(crate) outcome: Mutex<Outcome>,
}

/// What quantising gives beside the two arrays. It changes with them under `out=`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Outcome {
    pub(crate) tensor_scale: Option<TensorScale>,
    pub(crate) figures: Option<ErrorFigures>,
}

pub(crate) fn tensor_scale_of(Real(value): Real, divides: bool) -> TensorScale {
    if divides { TensorScale::Divisor(value) } else { TensorScale::Multiplier(value) }
}

#[pymethods]
impl Quantized {
    #[new]
    #[pyo3(
        signature = (
            scheme, shape, data, scales, tensor_scale=None, tensor_scale_divides=false,
            axis=Axis::LAST,
        ),
        text_signature = "(scheme, shape, data, scales, tensor_scale=None, tensor_scale_divides=False, axis=-1)"
    )]
    fn new(
        scheme: AnyScheme,
        shape: Dims,
        data: &Bound<'_, PyAny>,
        scales: &Bound<'_, PyAny>,
        tensor_scale: Option<Real>,
        tensor_scale_divides: bool,
        axis: Axis,
    ) -> PyResult<Self> {
        let (Dims(dims), py) = (shape, data.py());
        let axis = axis.of(&dims)?;
        let storage = scheme.0.storage(&dims, Some(axis)).map_err(invalid)?;
        let data = Input::codes_of(data, "data", scheme.0.element(), true)?;
        let scales = match scheme.0.scale_type() {
            ScaleType::E8M0 => Input::codes_of(scales, "scales", FloatFormat::E8M0, false)?,
            ScaleType::E4M3 => Input::codes_of(scales, "scales", FloatFormat::E4M3FN, false)?,
            ScaleType::Float(float_type) => float_scales(scales, float_type)?,
        };
        let data = shaped("data", &data, Element::Byte, &storage.data_dims)?;
        let scales = shaped("scales", &scales, scheme.scale_element(), &storage.scale_dims)?;
        let tensor_scale = tensor_scale.map(|value| tensor_scale_of(value, tensor_scale_divides));
        let outcome = Mutex::new(Outcome { tensor_scale, figures: None });
        let quantized = Self { scheme, dims, axis, data, scales, outcome };
        quantized.with_parts(py, |_, _| Ok(()))?;
        Ok(quantized)
    }

    /// The shape of the values.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.dims)
    }

    /// NVFP4's second scale, and None for the other schemes.
    #[getter]
    fn tensor_scale(&self) -> Option<f32> {
        self.outcome().tensor_scale.map(TensorScale::value)
    }

    /// Whether the blocks' scales are divided by the tensor scale, and not multiplied.
    #[getter]
    fn tensor_scale_divides(&self) -> bool {
        matches!(self.outcome().tensor_scale, Some(TensorScale::Divisor(_)))
    }

    /// The size of the elements and the blocks' scales in bytes.
    #[getter]
    fn nbytes(&self, py: Python<'_>) -> PyResult<usize> {
        self.with_parts(py, |parts, _| Ok(parts.data().len() + parts.scales().len()))
    }

    /// What quantize(measure=True) found, and else None: a dict of sqnr_db, largest_error,
    /// saturated_share, flushed_share, and the sums of squares signal and noise.
    #[getter]
    fn error<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let Some(figures) = self.outcome().figures else { return Ok(None) };
        let error = PyDict::new(py);
        error.set_item("sqnr_db", figures.sqnr_db())?;
        error.set_item("largest_error", figures.largest_error())?;
        error.set_item("saturated_share", figures.saturated_share())?;
        error.set_item("flushed_share", figures.flushed_share())?;
        error.set_item("signal", figures.signal())?;
        error.set_item("noise", figures.noise())?;
        Ok(Some(error))
    }

    /// Gives each element times its scale.
    ///
    /// Args:
    ///     dtype: float64, which is exact, float32, float16 or bfloat16, by name or as a type.
    ///     out: An array or tensor of dtype to write to.
    ///
    /// Returns:
    ///     An array of this shape, or out.
    #[pyo3(
        signature = (dtype=Named::F32, out=None),
        text_signature = "($self, dtype='float32', out=None)"
    )]
    fn dequantize<'py>(
        &self,
        py: Python<'py>,
        dtype: Named<FloatType>,
        out: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.with_parts(py, |parts, inputs| {
            let mut output = Output::new(py, out, &[Element::Wide(dtype.0)], &self.dims, inputs)?;
            let values = output.floats(dtype.0)?;
            threads::run(py, values.len(), || parts.dequantize_into(values))?;
            Ok(output.finish())
        })
    }

    /// Makes `q @ array` a plain TypeError, where NumPy would take q for an array of no dims.
    #[classattr]
    fn __array_ufunc__() -> Option<()> {
        None
    }

    fn __matmul__<'py>(&self, py: Python<'py>, other: &Self) -> PyResult<Bound<'py, PyAny>> {
        product::matmul(py, self, other, false)
    }

    fn __eq__(&self, py: Python<'_>, other: &Self) -> PyResult<bool> {
        self.with_parts(py, |ours, _| other.with_parts(py, |theirs, _| Ok(ours == theirs)))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let (scale, divides) = (self.tensor_scale(), self.tensor_scale_divides());
        let parts =
            (self.scheme, self.shape(py)?, &self.data, &self.scales, scale, divides, self.axis);
        (py.get_type::<Self>(), parts).into_pyobject(py)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let (scheme, shape, axis) = (self.scheme.0, shape_text(&self.dims), self.axis);
        let tensor_scale = match self.outcome().tensor_scale {
            Some(TensorScale::Multiplier(value)) => format!(", tensor scale {value:?}"),
            Some(TensorScale::Divisor(value)) => format!(", tensor scale 1/{value:?}"),
            None => String::new(),
        };
        let bytes = self.nbytes(py)?;
        Ok(format!(
            "<tensorbits.Quantized {scheme}, shape {shape}, axis {axis}{tensor_scale}, {bytes} bytes>"
        ))
    }
}

impl Quantized {
    fn outcome(&self) -> Outcome {
        *self.outcome.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls `work` with this as the library sees it, and with the two arrays. They are checked
    /// each time, since Python code can change an array in place.
    pub(crate) fn with_parts<'py, T>(
        &self,
        py: Python<'py>,
        work: impl FnOnce(&quant::Quantized<'_>, &[&Input<'py>]) -> PyResult<T>,
    ) -> PyResult<T> {
        let (data, scales) = (Input::any(self.data.bind(py))?, Input::any(self.scales.bind(py))?);
        let parts = quant::Quantized::from_parts_along(
            self.scheme.0,
            &self.dims,
            Some(self.axis),
            data.bytes(),
            scales.bytes(),
            self.outcome().tensor_scale,
        );
        work(&parts.map_err(invalid)?, &[&data, &scales])
    }
}

/// Scales of another width are converted. Bytes are refused, since they are most likely codes.
fn float_scales<'py>(scales: &Bound<'py, PyAny>, float_type: FloatType) -> PyResult<Input<'py>> {
    let input = Input::any(scales)?;
    match input.element() {
        Element::Wide(found) if found == float_type => Ok(input),
        Element::Byte | Element::PackedFp4 => Err(input.wrong_type("scales", "floats")),
        _ => input.converted(Element::Wide(float_type)),
    }
}

/// A view of `input` as `element`s of `dims`. Another shape of the same size is refused, since it
/// is most likely transposed.
fn shaped(name: &str, input: &Input<'_>, element: Element, dims: &[usize]) -> PyResult<Py<PyAny>> {
    let is_flat = input.shape() == [dims.iter().product::<usize>()];
    let [ours, theirs] = [dims, input.shape()].map(|dims| dims.iter().filter(|&&dim| dim != 1));
    if !is_flat && !ours.eq(theirs) {
        let (expected, found) = (shape_text(dims), shape_text(input.shape()));
        return Err(invalid(format!("{name}: expected shape {expected}, found {found}")));
    }
    let array = input.array();
    let typed = array.call_method1("view", (element.dtype(array.py())?,))?;
    Ok(typed.call_method1("reshape", (dims,))?.unbind())
}
