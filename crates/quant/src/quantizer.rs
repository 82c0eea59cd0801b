//! The options of quantising, checked once before the engine runs.

use tensorbits_minifloat::{FloatType, Floats, Rounding, first_non_finite, largest_magnitude};
use tensorbits_tensor::Tensor;

use crate::engine::{self, Refused, Scaler};
use crate::error::{require_length, zeros};
use crate::geometry::Geometry;
use crate::{
    Block, ErrorFigures, FloatFormat, QuantError, Quantized, ScaleRule, Scheme, TensorScale,
    floats_of, parallel,
};

/// Quantises f64, f32, f16 or bf16 values in one pass from source to packed bytes. A scheme with a
/// scale for the whole tensor reads the values once more, unless that scale is given.
///
/// An MX block that holds a NaN or an infinity gets scale 255 and zero codes. The other schemes
/// refuse such values. Large tensors use all threads of the caller's rayon pool, with the same
/// bytes as a result.
///
/// ```
/// use tensorbits_quant::{Quantizer, ScaleRule, Scheme};
///
/// let values = [6.0_f32, 4.5, 0.0, -3.0];
/// let quantizer = Quantizer::new(Scheme::NVFP4).rule(ScaleRule::Search);
/// let (quantized, figures) = quantizer.quantize_values_measured(&values, [1, 4])?;
/// assert_eq!(quantized.data().len(), 2);
/// assert!(figures.sqnr_db() > 20.0);
/// # Ok::<(), tensorbits_quant::QuantError>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Quantizer {
    scheme: Scheme,
    rule: ScaleRule,
    rounding: Rounding,
    axis: Option<usize>,
    tensor_scale: Option<TensorScale>,
    largest_magnitude: Option<f32>,
    threads: bool,
}

impl Quantizer {
    /// Uses the scheme's standard rule and rounding, with blocks along the last axis.
    pub fn new(scheme: Scheme) -> Self {
        Self {
            scheme,
            rule: scheme.standard_rule(),
            rounding: scheme.element().standard_rounding(),
            axis: None,
            tensor_scale: None,
            largest_magnitude: None,
            threads: true,
        }
    }

    /// Chooses scales by this rule, which the scheme must [support](Scheme::supports).
    pub fn rule(self, rule: ScaleRule) -> Self {
        Self { rule, ..self }
    }

    /// Rounds the elements in this mode. The scales stay the same. A stochastic seed counts
    /// elements in row-major order.
    pub fn rounding(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    /// Runs the blocks along this axis. The elements keep their order; see
    /// [`Storage`](crate::Storage).
    pub fn axis(self, axis: usize) -> Self {
        Self { axis: Some(axis), ..self }
    }

    /// Uses this tensor scale for NVFP4, which otherwise gets [`TensorScale::multiplier_for`].
    pub fn tensor_scale(self, tensor_scale: TensorScale) -> Self {
        Self { tensor_scale: Some(tensor_scale), ..self }
    }

    /// Takes this for the tensor's largest magnitude, so that pieces of a tensor, or layers that
    /// are fused, get one scale. It matters to NVFP4 and `fp8_tensor`.
    pub fn largest_magnitude(self, largest_magnitude: f32) -> Self {
        Self { largest_magnitude: Some(largest_magnitude), ..self }
    }

    /// Stays on the calling thread.
    pub fn single_threaded(self) -> Self {
        Self { threads: false, ..self }
    }

    /// Quantises a tensor of f64, f32, f16 or bf16.
    pub fn quantize(&self, tensor: &Tensor<'_>) -> Result<Quantized<'static>, QuantError> {
        let dims: Vec<_> = tensor.dims().iter().map(|&dim| dim as usize).collect();
        self.quantize_values(floats_of(tensor)?, dims).map_err(|error| error.in_tensor(tensor))
    }

    /// Quantises the row-major `values` of a tensor of `dims`.
    pub fn quantize_values<'a>(
        &self,
        values: impl Into<Floats<'a>>,
        dims: impl AsRef<[usize]>,
    ) -> Result<Quantized<'static>, QuantError> {
        Ok(self.allocate(values.into(), dims.as_ref(), false)?.0)
    }

    /// As [`quantize_values`](Self::quantize_values), and measures the error in the same pass.
    /// A NaN or an infinity is refused in every scheme.
    pub fn quantize_values_measured<'a>(
        &self,
        values: impl Into<Floats<'a>>,
        dims: impl AsRef<[usize]>,
    ) -> Result<(Quantized<'static>, ErrorFigures), QuantError> {
        self.allocate(values.into(), dims.as_ref(), true)
    }

    /// Quantises into buffers of the sizes that [`Scheme::storage`] gives, and returns the tensor
    /// scale if the scheme has one.
    pub fn quantize_into<'a>(
        &self,
        values: impl Into<Floats<'a>>,
        dims: impl AsRef<[usize]>,
        data: &mut [u8],
        scales: &mut [u8],
    ) -> Result<Option<TensorScale>, QuantError> {
        Ok(self.run(values.into(), dims.as_ref(), data, scales, false)?.0)
    }

    /// As [`quantize_into`](Self::quantize_into), and measures the error in the same pass. A NaN
    /// or an infinity is refused in every scheme.
    pub fn quantize_measured_into<'a>(
        &self,
        values: impl Into<Floats<'a>>,
        dims: impl AsRef<[usize]>,
        data: &mut [u8],
        scales: &mut [u8],
    ) -> Result<(Option<TensorScale>, ErrorFigures), QuantError> {
        self.run(values.into(), dims.as_ref(), data, scales, true)
    }

    fn allocate(
        &self,
        values: Floats<'_>,
        dims: &[usize],
        measure: bool,
    ) -> Result<(Quantized<'static>, ErrorFigures), QuantError> {
        let geometry = Geometry::new(self.scheme, dims, self.axis)?;
        require_length("values", dims, geometry.values, values.len())?;
        let mut data = zeros(geometry.data_bytes, dims)?;
        let mut scales = zeros(geometry.scale_bytes, dims)?;
        let (tensor_scale, figures) = self.run(values, dims, &mut data, &mut scales, measure)?;
        let quantized =
            Quantized::from_parts_along(self.scheme, dims, self.axis, data, scales, tensor_scale)?;
        Ok((if self.threads { quantized } else { quantized.single_threaded() }, figures))
    }

    fn run(
        &self,
        values: Floats<'_>,
        dims: &[usize],
        data: &mut [u8],
        scales: &mut [u8],
        measure: bool,
    ) -> Result<(Option<TensorScale>, ErrorFigures), QuantError> {
        let Self { scheme, rule, rounding, .. } = *self;
        let geometry = Geometry::new(scheme, dims, self.axis)?;
        geometry.require_buffers(dims, data.len(), scales.len())?;
        require_length("values", dims, geometry.values, values.len())?;
        self.check_options()?;

        let needs_largest = scheme.block() == Block::Tensor
            || (scheme.has_tensor_scale() && self.tensor_scale.is_none());
        let largest = if needs_largest { self.largest_of(values) } else { 0.0 };
        let range = scheme.element().largest() * FloatFormat::E4M3FN.largest();
        let computed = scheme.has_tensor_scale().then(|| TensorScale::spanning(largest, range));
        let tensor_scale = self.tensor_scale.or(computed);
        let task = engine::Quantize {
            geometry,
            scaler: Scaler::new(scheme, tensor_scale),
            rule,
            rounding,
            largest,
            measure,
            threads: self.threads,
        };
        let figures = task.run(values, data, scales).map_err(|Refused| explain(values))?;
        Ok((tensor_scale, figures))
    }

    fn check_options(&self) -> Result<(), QuantError> {
        let Self { scheme, rule, .. } = *self;
        let refuse =
            |expected, found: f32| Err(QuantError::Scale { expected, found: found.into() });
        match (self.tensor_scale.map(TensorScale::value), self.largest_magnitude) {
            _ if !scheme.supports(rule) => Err(QuantError::Rule { scheme, rule }),
            (Some(_), _) if !scheme.has_tensor_scale() => Err(QuantError::TensorScale { scheme }),
            (Some(scale), _) if !(scale.is_normal() && scale > 0.0) => {
                refuse("a tensor scale that is a positive normal f32", scale)
            }
            (_, Some(largest)) if !(0.0..=f32::MAX).contains(&largest) => {
                refuse("a largest magnitude that is finite and not negative", largest)
            }
            _ => Ok(()),
        }
    }

    fn largest_of(&self, values: Floats<'_>) -> f32 {
        let measured = || match self.threads {
            true => parallel::largest_magnitude(values) as f32,
            false => largest_magnitude(values) as f32,
        };
        self.largest_magnitude.unwrap_or_else(measured).abs()
    }
}

/// Finds the value that the engine stopped at.
fn explain(values: Floats<'_>) -> QuantError {
    let beyond_f32 = |&index: &usize| {
        let magnitude = values.value(index).abs();
        magnitude.is_finite() && magnitude > f32::MAX.into()
    };
    let too_large =
        (0..values.len()).filter(|_| values.float_type() == FloatType::F64).find(beyond_f32);
    match too_large {
        Some(index) => QuantError::BeyondF32 { index, value: values.value(index) },
        None => {
            let index = first_non_finite(values).unwrap_or(0);
            QuantError::NonFinite { index, value: values.value(index) }
        }
    }
}
