//! `quantize`.

use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use tensorbits::minifloat::{FloatType, Floats};
use tensorbits::quant::{QuantError, Quantizer, TensorScale, parallel};

use crate::arguments::{Axis, Named, Real, Unsigned, invalid, parse, rounding_of, shape_text};
use crate::array::{Input, Output};
use crate::element::Element;
use crate::quantized::{Outcome, Quantized, tensor_scale_of};
use crate::scheme::AnyScheme;
use crate::{codec, threads};

/// Quantises values to narrow elements with a scale for each block.
///
/// An MX block that holds a NaN or an infinity gets the scale NaN. Other schemes refuse them.
///
/// Args:
///     x: A NumPy array, CPU torch tensor, list or number.
///     scheme: One of SCHEMES, or a Scheme.
///     scale: The rule for the scales. MX takes "floor" (the default), "ceil", "rceil", "even" and
///         "search"; NVFP4 takes "max" (the default) and "search"; FP8 takes "max".
///     axis: The axis along which the blocks run.
///     rounding: How the elements are rounded, as in encode.
///     seed: Makes stochastic rounding repeatable. The default is a fresh one for each call.
///     tensor_scale: NVFP4's second scale. The default follows from the largest magnitude.
///     tensor_scale_divides: Whether the blocks' scales are divided by it, as in
///         compressed-tensors, and not multiplied, as in ModelOpt and torchao.
///     largest_magnitude: Stands in for x's own, so that pieces of a tensor or fused layers get
///         one scale in nvfp4 and fp8_tensor.
///     measure: Fills the result's error attribute. NaN and infinity are then always refused.
///     out: A Quantized of this scheme, shape and axis to overwrite.
///
/// Returns:
///     A Quantized, or out.
#[pyfunction]
#[pyo3(
    signature = (
        x, scheme, scale=None, *, axis=Axis::LAST, rounding=None, seed=None, tensor_scale=None,
        tensor_scale_divides=false, largest_magnitude=None, measure=false, out=None,
    ),
    text_signature = "(x, scheme, scale=None, *, axis=-1, rounding=None, seed=None, tensor_scale=None, \
        tensor_scale_divides=False, largest_magnitude=None, measure=False, out=None)"
)]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn quantize<'py>(
    x: &Bound<'py, PyAny>,
    scheme: AnyScheme,
    scale: Option<&str>,
    axis: Axis,
    rounding: Option<&str>,
    seed: Option<Unsigned<u64>>,
    tensor_scale: Option<Real>,
    tensor_scale_divides: bool,
    largest_magnitude: Option<Real>,
    measure: bool,
    out: Option<Bound<'py, Quantized>>,
) -> PyResult<Bound<'py, Quantized>> {
    let py = x.py();
    let given = Input::values(x)?;
    let widened = widened(&given)?;
    let values = widened.as_ref().unwrap_or(&given).floats()?;
    let dims = given.shape().to_vec();
    let axis = axis.of(&dims)?;

    let largest_magnitude = largest_magnitude.map(|largest| largest.0);
    let mode = rounding_of(py, scheme.0.element(), rounding, seed)?;
    let mut quantizer = Quantizer::new(scheme.0).axis(axis).rounding(mode);
    quantizer = scale.map(parse).transpose()?.map_or(quantizer, |rule| quantizer.rule(rule));
    quantizer = largest_magnitude.map_or(quantizer, |largest| quantizer.largest_magnitude(largest));
    let tensor_scale = match tensor_scale {
        Some(value) => Some(tensor_scale_of(value, tensor_scale_divides)),
        None if tensor_scale_divides => divisor_for(py, values, largest_magnitude)?,
        None => None,
    };
    quantizer = tensor_scale.map_or(quantizer, |scale| quantizer.tensor_scale(scale));

    let storage = scheme.0.storage(&dims, Some(axis)).map_err(invalid)?;
    let reused = out.as_ref().map(Bound::get);
    if let Some(reused) = reused {
        require_alike(reused, scheme, &dims, axis)?;
    }
    let old_scales = reused.map(|reused| Input::any(reused.scales.bind(py))).transpose()?;
    let apart: Vec<_> = [&given].into_iter().chain(&old_scales).collect();
    let [data, scales] = [reused.map(|q| q.data.bind(py)), reused.map(|q| q.scales.bind(py))];
    let mut data = Output::new(py, data, &[Element::Byte], &storage.data_dims, &apart)?;
    let mut scales =
        Output::new(py, scales, &[scheme.scale_element()], &storage.scale_dims, &[&given])?;
    let buffers = [data.bytes(), scales.bytes()];
    let work = || fill(&quantizer, values, &dims, buffers, measure);
    let outcome = threads::run(py, values.len(), work)?;

    if let Some(out) = out {
        *out.get().outcome.lock().unwrap_or_else(PoisonError::into_inner) = outcome;
        return Ok(out);
    }
    let (data, scales) = (data.finish().unbind(), scales.finish().unbind());
    Bound::new(py, Quantized { scheme, dims, axis, data, scales, outcome: Mutex::new(outcome) })
}

/// The values of narrow floats as f32, which holds them all.
fn widened<'py>(input: &Input<'py>) -> PyResult<Option<Input<'py>>> {
    let Element::Narrow(format) = input.element() else { return Ok(None) };
    let (format, wide) = (Named(format), Named(FloatType::F32));
    let values = codec::decode(input.array(), format, wide, None, false, None, None)?;
    Input::any(&values).map(Some)
}

/// `None` if there is a NaN or an infinity, which the quantiser will then point to.
fn divisor_for(
    py: Python<'_>,
    values: Floats<'_>,
    largest: Option<f32>,
) -> PyResult<Option<TensorScale>> {
    threads::run(py, values.len(), || {
        let largest = largest.unwrap_or_else(|| parallel::largest_magnitude(values) as f32);
        Ok::<_, QuantError>(largest.is_finite().then(|| TensorScale::divisor_for(largest)))
    })
}

fn require_alike(out: &Quantized, scheme: AnyScheme, dims: &[usize], axis: usize) -> PyResult<()> {
    let (expected, found) = ((scheme.0, dims, axis), (out.scheme.0, &out.dims[..], out.axis));
    if expected == found {
        return Ok(());
    }
    let [expected, found] = [expected, found].map(|(scheme, dims, axis)| {
        format!("{scheme} of shape {} along axis {axis}", shape_text(dims))
    });
    Err(invalid(format!("out: expected {expected}, found {found}")))
}

fn fill(
    quantizer: &Quantizer,
    values: Floats<'_>,
    dims: &[usize],
    [data, scales]: [&mut [u8]; 2],
    measure: bool,
) -> Result<Outcome, QuantError> {
    if !measure {
        let tensor_scale = quantizer.quantize_into(values, dims, data, scales)?;
        return Ok(Outcome { tensor_scale, figures: None });
    }
    let (tensor_scale, figures) = quantizer.quantize_measured_into(values, dims, data, scales)?;
    Ok(Outcome { tensor_scale, figures: Some(figures) })
}
