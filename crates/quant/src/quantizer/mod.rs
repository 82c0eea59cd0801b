//! The options of quantising, and the calls that use them.

mod call;

use tensorbits_minifloat::{FloatType, Floats, Rounding};
use tensorbits_tensor::Tensor;

use self::call::Call;
use crate::engine::Steps;
use crate::{
    ErrorFigures, Maker, Parts, QuantError, Quantized, ScaleRule, Scheme, TensorScale, Weighted,
    floats_of,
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
    finite_in: Option<FloatType>,
    maker: Option<Maker>,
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
            finite_in: None,
            maker: None,
            threads: true,
        }
    }

    /// Chooses scales by this rule, which the scheme must [support](Scheme::supports). `search`
    /// also takes [`Weighted`] values.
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

    /// Caps the scales so that every decoded value is finite in `float_type`, also for a loader that
    /// rounds the scale to that type and multiplies in it. Larger values saturate.
    ///
    /// `floor`, `max` and `search` do this for the type of the values without being asked. The
    /// other rules, and makers' recipes, follow their definitions even if a value overflows.
    pub fn finite_in(self, float_type: FloatType) -> Self {
        Self { finite_in: Some(float_type), ..self }
    }

    /// Follows the arithmetic of `maker` to the bit. It must [make](Maker::makes) the scheme.
    pub fn like(self, maker: Maker) -> Self {
        Self { maker: Some(maker), ..self }
    }

    /// The scheme that it quantises to.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// Stays on the calling thread.
    pub fn single_threaded(self) -> Self {
        Self { threads: false, ..self }
    }

    /// Quantises a tensor of f64, f32, f16 or bf16.
    pub fn quantize(&self, tensor: &Tensor<'_>) -> Result<Quantized<'static>, QuantError> {
        self.quantize_values(floats_of(tensor)?, tensor.sizes())
            .map_err(|error| error.in_tensor(tensor))
    }

    /// Quantises the row-major `values` of a tensor of `dims`.
    pub fn quantize_values<'a>(
        &self,
        values: impl Into<Weighted<'a>>,
        dims: impl AsRef<[usize]>,
    ) -> Result<Quantized<'static>, QuantError> {
        Ok(Call::new(self, values.into(), dims.as_ref()).allocate()?.0)
    }

    /// As [`quantize_values`](Self::quantize_values), and measures the error in the same pass.
    /// A NaN or an infinity is refused in every scheme.
    pub fn quantize_values_measured<'a>(
        &self,
        values: impl Into<Weighted<'a>>,
        dims: impl AsRef<[usize]>,
    ) -> Result<(Quantized<'static>, ErrorFigures), QuantError> {
        Call::new(self, values.into(), dims.as_ref()).measured().allocate()
    }

    /// Quantises into buffers of the sizes that [`Scheme::storage`] gives, and returns the tensor
    /// scale if the scheme has one. Fails if it has further parts.
    pub fn quantize_into<'a>(
        &self,
        values: impl Into<Weighted<'a>>,
        dims: impl AsRef<[usize]>,
        data: &mut [u8],
        scales: &mut [u8],
    ) -> Result<Option<TensorScale>, QuantError> {
        self.quantize_parts_into(values, dims, Parts::<_, ()>::new(data, scales))
    }

    /// As [`quantize_into`](Self::quantize_into), and measures the error in the same pass. A NaN
    /// or an infinity is refused in every scheme.
    pub fn quantize_measured_into<'a>(
        &self,
        values: impl Into<Weighted<'a>>,
        dims: impl AsRef<[usize]>,
        data: &mut [u8],
        scales: &mut [u8],
    ) -> Result<(Option<TensorScale>, ErrorFigures), QuantError> {
        self.quantize_parts_measured_into(values, dims, Parts::<_, ()>::new(data, scales))
    }

    /// Quantises into buffers of the sizes that [`Scheme::part_bytes`] gives, and returns the tensor
    /// scale if the scheme has one. That of `parts` is not looked at.
    pub fn quantize_parts_into<'a, S>(
        &self,
        values: impl Into<Weighted<'a>>,
        dims: impl AsRef<[usize]>,
        parts: Parts<&mut [u8], S>,
    ) -> Result<Option<TensorScale>, QuantError> {
        Ok(Call::new(self, values.into(), dims.as_ref()).run(parts.with_tensor_scale(None))?.0)
    }

    /// As [`quantize_parts_into`](Self::quantize_parts_into), and measures the error in the same
    /// pass. A NaN or an infinity is refused in every scheme.
    pub fn quantize_parts_measured_into<'a, S>(
        &self,
        values: impl Into<Weighted<'a>>,
        dims: impl AsRef<[usize]>,
        parts: Parts<&mut [u8], S>,
    ) -> Result<(Option<TensorScale>, ErrorFigures), QuantError> {
        Call::new(self, values.into(), dims.as_ref()).measured().run(parts.with_tensor_scale(None))
    }

    /// The first step of quantising: every part but the codes, which are left empty.
    ///
    /// ```
    /// use tensorbits_quant::{Quantizer, Scheme};
    ///
    /// let quantizer = Quantizer::new(Scheme::MXFP4);
    /// let mut scales = quantizer.choose_scales(&[1.0_f32, 6.0], [2])?;
    /// scales.scales[0] += 1;
    /// let quantized = quantizer.quantize_under(&[1.0_f32, 6.0], [2], &scales)?;
    /// assert_eq!((quantized.scales(), quantized.data()), (&[128][..], &[0x51][..]));
    /// # Ok::<(), tensorbits_quant::QuantError>(())
    /// ```
    pub fn choose_scales<'a>(
        &self,
        values: impl Into<Weighted<'a>>,
        dims: impl AsRef<[usize]>,
    ) -> Result<Parts<Vec<u8>, TensorScale>, QuantError> {
        let call =
            Call { steps: Steps::ChooseScales, ..Call::new(self, values.into(), dims.as_ref()) };
        Ok(Parts { codes: Vec::new(), ..call.allocate()?.0.into_parts() })
    }

    /// The second step: rounds `values` to elements under the given scales, offsets and tensor
    /// scale. The codes of `scales` are not looked at, and no option that chooses scales counts.
    ///
    /// A block whose scale is zero or not finite gets the elements of zero. A value that is not
    /// finite is refused, unless its block has the E8M0 scale 255.
    pub fn quantize_under<'a>(
        &self,
        values: impl Into<Floats<'a>>,
        dims: impl AsRef<[usize]>,
        scales: &Parts<impl AsRef<[u8]>, TensorScale>,
    ) -> Result<Quantized<'static>, QuantError> {
        Ok(Call::new(self, values.into().into(), dims.as_ref()).allocate_under(scales.slices())?.0)
    }

    /// As [`quantize_under`](Self::quantize_under), and measures the error in the same pass.
    pub fn quantize_measured_under<'a>(
        &self,
        values: impl Into<Floats<'a>>,
        dims: impl AsRef<[usize]>,
        scales: &Parts<impl AsRef<[u8]>, TensorScale>,
    ) -> Result<(Quantized<'static>, ErrorFigures), QuantError> {
        Call::new(self, values.into().into(), dims.as_ref())
            .measured()
            .allocate_under(scales.slices())
    }
}
