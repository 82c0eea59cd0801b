//! `Quantized`: NumPy arrays and what is needed to read them.

use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use tensorbits::minifloat::FloatType;
use tensorbits::quant::{self, ErrorFigures, Parts, TensorScale};
use tensorbits::verify::{Rearrange, Target, VerifyError};

use crate::arguments::{Axis, Dims, Named, Real, invalid, parse, shape_text};
use crate::array::{Input, Output};
use crate::element::Element;
use crate::indexing::Selections;
use crate::operand::array_over;
use crate::scheme::AnyScheme;
use crate::{parts, product, threads};

/// Packed elements and their scales, from quantize or made elsewhere.
///
/// Contiguous arrays are shared, not copied. Each may be flat, or have the shape that the attribute
/// of its name has, give or take dims of 1. Flat data is refused where it could also be one bit
/// stream whose rows do not start on bytes.
///
/// Args:
///     scheme: A scheme's name, or a Scheme.
///     shape: The shape of the values.
///     data: The elements, low bits first, with each row starting on a byte.
///     scales: The blocks' scales in row-major order, not swizzled.
///     tensor_scale: NVFP4's second scale.
///     tensor_scale_divides: Whether the blocks' scales are divided by it, as in
///         compressed-tensors, and not multiplied, as in ModelOpt and torchao.
///     axis: The axis along which the blocks run.
///     zero_points, minimums, sub_scales, sub_minimums: The further parts of an integer scheme.
#[pyclass(module = "tensorbits", frozen)]
pub(crate) struct Quantized {
    /// The scheme's name, or the Scheme if it has none.
    #[pyo3(get)]
    pub(crate) scheme: AnyScheme,
    pub(crate) dims: Vec<usize>,
    /// The axis along which the blocks run, counted from the first.
    #[pyo3(get)]
    pub(crate) axis: usize,
    pub(crate) arrays: Parts<Py<PyAny>, ()>,
    pub(crate) outcome: Mutex<Outcome>,
}

/// What quantising gives beside the arrays. It changes with them under `out=`.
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
            axis=Axis::LAST, zero_points=None, minimums=None, sub_scales=None, sub_minimums=None,
        ),
        text_signature = "(scheme, shape, data, scales, tensor_scale=None, tensor_scale_divides=False, \
            axis=-1, zero_points=None, minimums=None, sub_scales=None, sub_minimums=None)"
    )]
    #[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new<'py>(
        scheme: AnyScheme,
        shape: Dims,
        data: &Bound<'py, PyAny>,
        scales: &Bound<'py, PyAny>,
        tensor_scale: Option<Real>,
        tensor_scale_divides: bool,
        axis: Axis,
        zero_points: Option<&Bound<'py, PyAny>>,
        minimums: Option<&Bound<'py, PyAny>>,
        sub_scales: Option<&Bound<'py, PyAny>>,
        sub_minimums: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Self> {
        let axis = axis.of(&shape.0)?;
        let given =
            Parts { zero_points, minimums, sub_scales, sub_minimums, ..Parts::new(data, scales) };
        let tensor_scale = tensor_scale.map(|value| tensor_scale_of(value, tensor_scale_divides));
        Self::wrap(scheme, shape.0, axis, given, tensor_scale)
    }

    /// The packed elements: uint8, in the values' shape with the last dim counted in bytes.
    #[getter]
    fn data(&self) -> &Py<PyAny> {
        &self.arrays.codes
    }

    /// The blocks' scales, in the values' shape counted in blocks: uint8 codes of E8M0 for MX and
    /// of E4M3 for NVFP4, and floats for the other schemes.
    #[getter]
    fn scales(&self) -> &Py<PyAny> {
        &self.arrays.scales
    }

    /// An int8 for each block, which is subtracted from its elements, or None.
    #[getter]
    fn zero_points(&self) -> Option<&Py<PyAny>> {
        self.arrays.zero_points.as_ref()
    }

    /// A float for each block, which is added to its values, or None.
    #[getter]
    fn minimums(&self) -> Option<&Py<PyAny>> {
        self.arrays.minimums.as_ref()
    }

    /// An integer for each sub-block of a K-quant, which multiplies its block's scale, or None.
    #[getter]
    fn sub_scales(&self) -> Option<&Py<PyAny>> {
        self.arrays.sub_scales.as_ref()
    }

    /// An integer for each sub-block of a K-quant, which multiplies its block's minimum, or None.
    #[getter]
    fn sub_minimums(&self) -> Option<&Py<PyAny>> {
        self.arrays.sub_minimums.as_ref()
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

    /// The size of all its arrays in bytes.
    #[getter]
    fn nbytes(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(self.hold(py)?.inputs().iter().map(|input| input.bytes().len()).sum())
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
        let held = self.hold(py)?;
        let quantized = held.load()?;
        let mut output =
            Output::new(py, out, &[Element::Wide(dtype.0)], &self.dims, &held.inputs())?;
        let values = output.floats(dtype.0)?;
        threads::run(py, values.len(), || quantized.dequantize_into(values))?;
        Ok(output.finish())
    }

    /// Gives the elements' codes: uint8 of this shape, with one code in each byte.
    fn codes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let codes = self.rearrange(py, |quantized| Ok(quantized.codes()))?;
        array_over(codes, Element::Byte.dtype(py)?, &self.dims)
    }

    /// Gives a copy with the last two axes swapped. The blocks turn with them. Also q.T.
    fn transposed(&self, py: Python<'_>) -> PyResult<Self> {
        Self::owning(py, self.rearrange(py, |quantized| quantized.transposed())?)
    }

    /// The same as transposed().
    #[getter(T)]
    fn transposed_attribute(&self, py: Python<'_>) -> PyResult<Self> {
        self.transposed(py)
    }

    /// Gives the data and the scales, both as uint8, as kernels for a GPU take them.
    ///
    /// The blocks' axis, which is the product's K, is moved to the end first.
    ///
    /// Args:
    ///     target: "blackwell", "gfx950", or "gfx950_preshuffled" for aiter's shuffled weights.
    fn arranged_for<'py>(&self, py: Python<'py>, target: &str) -> PyResult<Bound<'py, PyTuple>> {
        let target: Target = parse(target)?;
        let [data, scales] =
            self.rearrange(py, |quantized| quantized.arranged_for(target))?.map(|tensor| {
                let dims = tensor.sizes();
                array_over(tensor.into_bytes(), Element::Byte.dtype(py)?, &dims)
            });
        PyTuple::new(py, [data?, scales?])
    }

    /// Gives a copy of a part, such as q[:, 64:] or q[expert]. A slice must start on a block's edge.
    fn __getitem__(&self, key: &Bound<'_, PyAny>) -> PyResult<Self> {
        let selections = Selections::new(key, self)?;
        Self::owning(key.py(), self.rearrange(key.py(), |whole| selections.apply(whole))?)
    }

    /// Makes `array @ q` come here, where NumPy would take q for an array of no dims.
    #[classattr]
    fn __array_ufunc__() -> Option<()> {
        None
    }

    fn __matmul__<'py>(
        this: &Bound<'py, Self>,
        other: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        product::matmul(this, other, false)
    }

    fn __rmatmul__<'py>(
        this: &Bound<'py, Self>,
        other: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        product::matmul(other, this, false)
    }

    fn __eq__(&self, py: Python<'_>, other: &Self) -> PyResult<bool> {
        Ok(self.hold(py)?.load()? == other.hold(py)?.load()?)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let Parts { codes, scales, zero_points, minimums, sub_scales, sub_minimums, .. } =
            &self.arrays;
        let arguments = (
            self.scheme,
            self.shape(py)?,
            codes,
            scales,
            self.tensor_scale(),
            self.tensor_scale_divides(),
            self.axis,
            zero_points,
            minimums,
            sub_scales,
            sub_minimums,
        );
        (py.get_type::<Self>(), arguments).into_pyobject(py)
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

    /// Takes the caller's arrays, and checks them.
    pub(crate) fn wrap(
        scheme: AnyScheme,
        dims: Vec<usize>,
        axis: usize,
        given: Parts<&Bound<'_, PyAny>>,
        tensor_scale: Option<TensorScale>,
    ) -> PyResult<Self> {
        parts::refuse_ambiguous_rows(scheme.0, &dims, given.codes)?;
        let arrays = parts::take_all(scheme.0, parts::forms(scheme.0, &dims, axis)?, given)?;
        let outcome = Mutex::new(Outcome { tensor_scale, figures: None });
        let quantized = Self { scheme, dims, axis, arrays, outcome };
        quantized.hold(given.codes.py())?.load()?;
        Ok(quantized)
    }

    /// Takes over the library's buffers.
    fn owning(py: Python<'_>, quantized: quant::Quantized<'_>) -> PyResult<Self> {
        let scheme = AnyScheme(quantized.scheme());
        let dims = quantized.dims().to_vec();
        let axis = quantized.axis();
        let outcome = Mutex::new(Outcome { tensor_scale: quantized.tensor_scale(), figures: None });
        let forms = parts::forms(scheme.0, &dims, axis)?.with_tensor_scale(None);
        let arrays =
            quantized.into_parts().with_tensor_scale(None).try_map_buffers(|part, bytes| {
                let form = forms.get(part).expect("the scheme has this part");
                array_over(bytes, form.element().dtype(py)?, &form.dims).map(Bound::unbind)
            })?;
        Ok(Self { scheme, dims, axis, arrays, outcome })
    }

    /// The arrays as they are now. Python code can change one in place between calls.
    pub(crate) fn hold<'py>(&self, py: Python<'py>) -> PyResult<Held<'_, 'py>> {
        let arrays = self.arrays.as_ref().with_tensor_scale(None);
        Ok(Held { owner: self, inputs: arrays.try_map(|_, array| Input::any(array.bind(py)))? })
    }

    fn rearrange<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&quant::Quantized<'_>) -> Result<T, VerifyError> + Send,
    ) -> PyResult<T> {
        let held = self.hold(py)?;
        let quantized = held.load()?;
        threads::run_unlocked(py, quantized.num_elements(), || work(&quantized))
    }
}

/// A `Quantized` with its arrays kept alive for a call.
pub(crate) struct Held<'a, 'py> {
    owner: &'a Quantized,
    inputs: Parts<Input<'py>>,
}

impl<'py> Held<'_, 'py> {
    /// The tensor as the library sees it.
    pub(crate) fn load(&self) -> PyResult<quant::Quantized<'_>> {
        let Quantized { scheme, dims, axis, .. } = self.owner;
        let parts = self.inputs.as_ref().map_buffers(|_, input| input.bytes());
        let parts = parts.with_tensor_scale(self.owner.outcome().tensor_scale);
        quant::Quantized::new(scheme.0, dims, Some(*axis), parts).map_err(invalid)
    }

    pub(crate) fn inputs(&self) -> Vec<&Input<'py>> {
        self.inputs.iter().map(|(_, input)| input).collect()
    }
}
