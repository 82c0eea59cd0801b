//! `quantize`.

use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use tensorbits::minifloat::{Floats, convert};
use tensorbits::quant::{
    self, ErrorFigures, Part, Parts, QuantError, Quantizer, ScaleRule, TensorScale, Weighted,
    parallel,
};
use tensorbits::solver::Solver;

use crate::arguments::{Axis, Real, Unsigned, invalid, parse, rounding_of, shape_text};
use crate::array::{Input, Output};
use crate::quantized::{Outcome, Quantized, tensor_scale_of};
use crate::scheme::AnyScheme;
use crate::{parts, threads};

/// Quantises values to narrow elements with a scale for each block.
///
/// An MX block that holds a NaN or an infinity gets the scale NaN. Other schemes refuse them.
///
/// Args:
///     x: An array, a list or a number.
///     scheme: One of SCHEMES or GGUF_SCHEMES, or a Scheme.
///     scale: The rule for the scales. MX takes "floor" (the default), "ceil", "rceil" and "even",
///         and the other schemes "max". Most also take "search", for the least error.
///     axis: The axis along which the blocks run.
///     rounding: How the elements are rounded, as in encode.
///     seed: Makes stochastic rounding repeatable. The default is a fresh one for each call.
///     tensor_scale: NVFP4's second scale. The default follows from the largest magnitude.
///     tensor_scale_divides: Whether the blocks' scales are divided by it, as in
///         compressed-tensors, and not multiplied, as in ModelOpt and torchao.
///     largest_magnitude: Stands in for x's own, so that pieces of a tensor or fused layers get
///         one scale in nvfp4 and fp8_tensor.
///     like: "torchao", "llmcompressor" or "modelopt", to follow that tool's arithmetic to the bit.
///     scales: Scales to round under, in place of choosing them: an array as Quantized takes it,
///         or a Quantized of this scheme and shape, whose every part but the data is used.
///     zero_points: The zero points that go with an array of scales.
///     importance: A weight for the squared error of each place on the last axis, such as the mean
///         square of a linear layer's inputs. It implies "search".
///     hessian: For a matrix of shape (N, K), the (K, K) sum or mean of the outer products of its
///         inputs. Codes and scales are then solved for the least error of the outputs, as in GPTQ.
///     measure: Fills the result's error attribute. NaN and infinity are then always refused.
///     out: A Quantized of this scheme, shape and axis to overwrite.
///
/// Returns:
///     A Quantized, or out.
#[pyfunction]
#[pyo3(
    signature = (
        x, scheme, scale=None, *, axis=Axis::LAST, rounding=None, seed=None, tensor_scale=None,
        tensor_scale_divides=false, largest_magnitude=None, like=None, scales=None,
        zero_points=None, importance=None, hessian=None, measure=false, out=None,
    ),
    text_signature = "(x, scheme, scale=None, *, axis=-1, rounding=None, seed=None, tensor_scale=None, \
        tensor_scale_divides=False, largest_magnitude=None, like=None, scales=None, \
        zero_points=None, importance=None, hessian=None, measure=False, out=None)"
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
    like: Option<&str>,
    scales: Option<&Bound<'py, PyAny>>,
    zero_points: Option<&Bound<'py, PyAny>>,
    importance: Option<&Bound<'py, PyAny>>,
    hessian: Option<&Bound<'py, PyAny>>,
    measure: bool,
    out: Option<Bound<'py, Quantized>>,
) -> PyResult<Bound<'py, Quantized>> {
    let py = x.py();
    let input = Input::wide_values(x)?;
    let values = input.floats()?;
    let target = Target { scheme, dims: input.shape(), axis: axis.of(input.shape())? };
    refuse_together(&[
        ("scales", scales.is_some()),
        ("importance", importance.is_some()),
        ("hessian", hessian.is_some()),
    ])?;
    refuse_together(&[("scales", scales.is_some()), ("scale", scale.is_some())])?;
    refuse_together(&[
        ("scales", scales.is_some()),
        ("largest_magnitude", largest_magnitude.is_some()),
    ])?;
    let has_other_rule = scale.is_some_and(|rule| rule != ScaleRule::Search.name());
    refuse_together(&[
        ("hessian", hessian.is_some()),
        ("a rule other than search", has_other_rule),
    ])?;
    refuse_together(&[("hessian", hessian.is_some()), ("like", like.is_some())])?;
    refuse_together(&[("hessian", hessian.is_some()), ("rounding", rounding.is_some())])?;

    let largest_magnitude = largest_magnitude.map(|largest| largest.0);
    let searches =
        importance.is_some() || (hessian.is_some() && scheme.0.supports(ScaleRule::Search));
    let rule = scale.map(parse).transpose()?.or(searches.then_some(ScaleRule::Search));
    let mode = rounding_of(py, scheme.0.element(), rounding, seed)?;
    let mut quantizer = Quantizer::new(scheme.0).axis(target.axis).rounding(mode);
    quantizer = rule.map_or(quantizer, |rule| quantizer.rule(rule));
    quantizer = like.map(parse).transpose()?.map_or(quantizer, |maker| quantizer.like(maker));
    quantizer = largest_magnitude.map_or(quantizer, |largest| quantizer.largest_magnitude(largest));
    let tensor_scale = match tensor_scale {
        Some(value) => Some(tensor_scale_of(value, tensor_scale_divides)),
        None if tensor_scale_divides && scales.is_none() => {
            divisor_for(py, values, largest_magnitude)?
        }
        None => None,
    };
    quantizer = tensor_scale.map_or(quantizer, |scale| quantizer.tensor_scale(scale));

    let method = match (scales, importance, hessian) {
        (None, ..) if zero_points.is_some() => {
            return Err(invalid("zero_points: expected scales beside them, found none"));
        }
        (Some(scales), ..) => {
            Method::Under(target.given_scales(scales, zero_points, tensor_scale)?)
        }
        (_, Some(importance), _) => {
            Method::Weighted(target.by_column("importance", importance, 1)?)
        }
        (.., Some(hessian)) => Method::Solved(target.by_column("hessian", hessian, 2)?),
        _ => Method::Plain,
    };
    let mut outputs = target.outputs(&input, out.as_ref().map(Bound::get))?;
    let buffers = outputs.as_mut().map_buffers(|_, output| output.bytes()).with_tensor_scale(None);
    let size = values.len().saturating_mul(if hessian.is_some() { target.columns() } else { 1 });
    let call = Call { quantizer, values, dims: target.dims, measure };
    let outcome = threads::run(py, size, || call.fill(method, buffers))?;

    if let Some(out) = out {
        *out.get().outcome.lock().unwrap_or_else(PoisonError::into_inner) = outcome;
        return Ok(out);
    }
    let arrays = outputs.map_buffers(|_, output| output.finish().unbind());
    let Target { dims, axis, .. } = target;
    Bound::new(
        py,
        Quantized { scheme, dims: dims.to_vec(), axis, arrays, outcome: Mutex::new(outcome) },
    )
}

/// Fails if more than one of these keywords was given, since one would have to be ignored.
fn refuse_together(keywords: &[(&str, bool)]) -> PyResult<()> {
    let mut given = keywords.iter().filter(|(_, is_given)| *is_given);
    match (given.next(), given.next()) {
        (Some((one, _)), Some((other, _))) => {
            Err(invalid(format!("expected {one} or {other}, found both")))
        }
        _ => Ok(()),
    }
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

/// What the result is to be.
#[derive(Clone, Copy)]
struct Target<'a> {
    scheme: AnyScheme,
    dims: &'a [usize],
    axis: usize,
}

impl Target<'_> {
    fn columns(self) -> usize {
        self.dims.last().copied().unwrap_or(1)
    }

    fn require_alike(self, name: &str, other: &Quantized) -> PyResult<()> {
        let expected = (self.scheme.0, self.dims, self.axis);
        let found = (other.scheme.0, &other.dims[..], other.axis);
        if expected == found {
            return Ok(());
        }
        let [expected, found] = [expected, found].map(|(scheme, dims, axis)| {
            format!("{scheme} of shape {} along axis {axis}", shape_text(dims))
        });
        Err(invalid(format!("{name}: expected {expected}, found {found}")))
    }

    /// A copy of every part but the codes, so that `out` may be where they came from.
    fn given_scales<'py>(
        self,
        scales: &Bound<'py, PyAny>,
        zero_points: Option<&Bound<'py, PyAny>>,
        tensor_scale: Option<TensorScale>,
    ) -> PyResult<Parts<Vec<u8>, TensorScale>> {
        let py = scales.py();
        let copy = |quantized: &Quantized| {
            let held = quantized.hold(py)?;
            let kept =
                |part, bytes: &[u8]| if part == Part::Codes { Vec::new() } else { bytes.to_vec() };
            Ok(held.load()?.parts().map_buffers(kept))
        };
        if let Ok(quantized) = scales.cast::<Quantized>() {
            refuse_together(&[("a Quantized", true), ("zero_points", zero_points.is_some())])?;
            refuse_together(&[("a Quantized", true), ("tensor_scale", tensor_scale.is_some())])?;
            self.require_alike("scales", quantized.get())?;
            return copy(quantized.get());
        }
        let codes = parts::forms(self.scheme.0, self.dims, self.axis)?.codes;
        let codes = Output::new(py, None, &[codes.element()], &codes.dims, &[])?.finish();
        let given = Parts { zero_points, ..Parts::new(&codes, scales) };
        copy(&Quantized::wrap(self.scheme, self.dims.to_vec(), self.axis, given, tensor_scale)?)
    }

    /// Statistics of the inputs as f32. They have `rank` dims, each as long as the last axis.
    fn by_column(self, name: &str, object: &Bound<'_, PyAny>, rank: usize) -> PyResult<Vec<f32>> {
        let input = Input::wide_values(object)?;
        let expected = vec![self.columns(); rank];
        if input.shape() != expected {
            let (expected, found) = (shape_text(&expected), shape_text(input.shape()));
            return Err(invalid(format!("{name}: expected shape {expected}, found {found}")));
        }
        if rank == 2 && (self.dims.len(), self.axis) != (2, 1) {
            let found = format!("shape {} and axis {}", shape_text(self.dims), self.axis);
            return Err(invalid(format!(
                "{name}: expected a matrix in blocks along axis 1, found {found}"
            )));
        }
        singles(input.floats()?).map_err(invalid)
    }

    /// New arrays, or those of `out`, which must overlap neither the input nor each other.
    fn outputs<'py>(
        self,
        input: &Input<'py>,
        out: Option<&Quantized>,
    ) -> PyResult<Parts<Output<'py>, ()>> {
        let py = input.array().py();
        out.map(|out| self.require_alike("out", out)).transpose()?;
        let arrays = out.map(|out| out.arrays.as_ref().with_tensor_scale(None));
        let mut taken = Vec::new();
        parts::forms(self.scheme.0, self.dims, self.axis)?.try_map_buffers(|part, form| {
            let array = arrays.and_then(|arrays| Some(arrays.get(part)?.bind(py)));
            let apart: Vec<_> = taken.iter().chain([input]).collect();
            let output = Output::new(py, array, &[form.element()], &form.dims, &apart)?;
            taken.extend(array.map(Input::any).transpose()?);
            Ok(output)
        })
    }
}

fn singles(values: Floats<'_>) -> Result<Vec<f32>, QuantError> {
    let mut singles = vec![0.0; values.len()];
    convert(values, &mut singles)?;
    Ok(singles)
}

/// How the scales and codes are found.
enum Method {
    Plain,
    Weighted(Vec<f32>),
    Under(Parts<Vec<u8>, TensorScale>),
    Solved(Vec<f32>),
}

struct Call<'a> {
    quantizer: Quantizer,
    values: Floats<'a>,
    dims: &'a [usize],
    measure: bool,
}

type Buffers<'a> = Parts<&'a mut [u8]>;
type Failure = Box<dyn std::error::Error + Send + Sync>;

impl Call<'_> {
    fn fill(&self, method: Method, buffers: Buffers<'_>) -> Result<Outcome, Failure> {
        let Self { quantizer, values, dims, measure } = *self;
        Ok(match method {
            Method::Plain => self.choose(values.into(), buffers)?,
            Method::Weighted(importance) => {
                self.choose(Weighted::new(values, &importance), buffers)?
            }
            Method::Under(scales) if measure => {
                let (quantized, figures) =
                    quantizer.quantize_measured_under(values, dims, &scales)?;
                copy_into(buffers, &quantized, Some(figures))
            }
            Method::Under(scales) => {
                copy_into(buffers, &quantizer.quantize_under(values, dims, &scales)?, None)
            }
            Method::Solved(moment) => {
                let weights = singles(values)?;
                let solver = Solver::new(moment, &[quantizer.scheme()], Solver::DAMPING)?;
                let solved =
                    solver.solve(&weights, quantizer.finite_in(values.float_type()))?.quantized;
                let decoded = measure.then(|| solved.to_vec::<f32>()).transpose()?;
                let figures = decoded.map(|decoded| ErrorFigures::between(values, &decoded));
                copy_into(buffers, &solved, figures.transpose()?)
            }
        })
    }

    fn choose(&self, values: Weighted<'_>, buffers: Buffers<'_>) -> Result<Outcome, QuantError> {
        let Self { quantizer, dims, .. } = *self;
        if !self.measure {
            let tensor_scale = quantizer.quantize_parts_into(values, dims, buffers)?;
            return Ok(Outcome { tensor_scale, figures: None });
        }
        let (tensor_scale, figures) =
            quantizer.quantize_parts_measured_into(values, dims, buffers)?;
        Ok(Outcome { tensor_scale, figures: Some(figures) })
    }
}

fn copy_into(
    buffers: Buffers<'_>,
    from: &quant::Quantized<'_>,
    figures: Option<ErrorFigures>,
) -> Outcome {
    let parts = from.parts().with_tensor_scale(None);
    buffers.map(|part, buffer| {
        buffer.copy_from_slice(parts.get(part).expect("the schemes are equal"))
    });
    Outcome { tensor_scale: from.tensor_scale(), figures }
}
