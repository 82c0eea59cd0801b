//! One call of a [`Quantizer`]: its options are checked once, and then the engine runs.

use tensorbits_minifloat::{FloatType, Floats, first_non_finite, largest_magnitude};
use tensorbits_simd::with_ieee_floats;

use super::Quantizer;
use crate::engine::{self, Buffers, Ceiling, Chooser, Recipe, Refused, Scaler, Steps};
use crate::error::{require_length, zeros};
use crate::geometry::Geometry;
use crate::{
    Block, ErrorFigures, FloatFormat, Part, QuantError, Quantized, ScaleRule, TensorScale,
    Weighted, parallel,
};

pub(super) struct Call<'a> {
    pub(super) quantizer: &'a Quantizer,
    pub(super) input: Weighted<'a>,
    pub(super) dims: &'a [usize],
    pub(super) steps: Steps,
    pub(super) measure: bool,
}

type Measured<T> = Result<(T, ErrorFigures), QuantError>;

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn new(quantizer: &'a Quantizer, input: Weighted<'a>, dims: &'a [usize]) -> Self {
        Self { quantizer, input, dims, steps: Steps::Both, measure: false }
    }

    #[inline]
    pub(super) fn measured(self) -> Self {
        Self { measure: true, ..self }
    }

    pub(super) fn allocate(&self) -> Measured<Quantized<'static>> {
        let geometry = self.geometry()?;
        let parts = self.quantizer.scheme.parts().with_tensor_scale(None);
        self.fill(parts.try_map_buffers(|part, ()| zeros(geometry.len_of(part), self.dims))?)
    }

    pub(super) fn allocate_under(self, scales: Buffers<&[u8]>) -> Measured<Quantized<'static>> {
        let geometry = self.geometry()?;
        let parts = scales.try_map_buffers(|part, bytes| match part {
            Part::Codes => zeros(geometry.data_bytes, self.dims),
            _ => Ok(bytes.to_vec()),
        })?;
        Self { steps: Steps::Encode, ..self }.fill(parts)
    }

    fn fill(&self, mut parts: Buffers<Vec<u8>>) -> Measured<Quantized<'static>> {
        let Quantizer { scheme, axis, threads, .. } = *self.quantizer;
        let (tensor_scale, figures) = self.run(parts.slices_mut())?;
        let quantized =
            Quantized::new(scheme, self.dims, axis, parts.with_tensor_scale(tensor_scale))?;
        Ok((if threads { quantized } else { quantized.single_threaded() }, figures))
    }

    fn geometry(&self) -> Result<Geometry, QuantError> {
        let geometry = Geometry::new(self.quantizer.scheme, self.dims, self.quantizer.axis)?;
        require_length("values", self.dims, geometry.values, self.input.values.len())?;
        Ok(geometry)
    }

    /// Returns the tensor scale. That of `parts` only counts if the scales are given.
    pub(super) fn run(&self, parts: Buffers<&mut [u8]>) -> Measured<Option<TensorScale>> {
        with_ieee_floats(|| {
            let mut quantizer = *self.quantizer;
            let Quantizer { scheme, rounding, threads, .. } = quantizer;
            let values = self.input.values;
            let geometry = self.geometry()?;
            geometry.require_parts(scheme, self.dims, &parts)?;
            if self.steps == Steps::Encode {
                if parts.tensor_scale.is_some() != scheme.has_tensor_scale() {
                    return Err(QuantError::TensorScale { scheme });
                }
                quantizer.tensor_scale = parts.tensor_scale;
                quantizer.largest_magnitude = Some(0.0);
            } else {
                self.check_rule()?;
            }
            quantizer.check_options()?;
            let importance = self.input.shares(self.dims)?;

            let needs_largest = scheme.block() == Block::Tensor
                || (scheme.has_tensor_scale() && quantizer.tensor_scale.is_none());
            let largest = if needs_largest { quantizer.largest_of(values) } else { 0.0 };
            let (chooser, tensor_scale) = quantizer.chooser(values.float_type(), largest);
            let task = engine::Quantize {
                geometry,
                chooser,
                rounding,
                steps: self.steps,
                importance: importance.as_deref(),
                largest,
                measure: self.measure,
                threads,
            };
            let figures = task.run(values, parts).map_err(|Refused| explain(values))?;
            Ok((tensor_scale, figures))
        })
    }

    fn check_rule(&self) -> Result<(), QuantError> {
        let Quantizer { scheme, rule, axis, .. } = *self.quantizer;
        let rank = self.dims.len();
        if !scheme.supports(rule) {
            return Err(QuantError::Rule { scheme, rule });
        }
        match (self.input.importance, axis) {
            (Some(_), _) if rule != ScaleRule::Search => {
                let expected = "the scale rule search for values with importances".into();
                Err(QuantError::Unknown { expected, found: rule.to_string() })
            }
            (Some(_), Some(axis)) if axis + 1 < rank => Err(QuantError::Axis {
                scheme,
                expected: "the last axis, which has the importances,",
                rank,
                axis,
            }),
            _ => Ok(()),
        }
    }
}

impl Quantizer {
    fn check_options(&self) -> Result<(), QuantError> {
        let Self { scheme, rule, rounding, .. } = *self;
        if let Some(maker) = self.maker.filter(|maker| !maker.makes(scheme, rule)) {
            return Err(QuantError::Recipe { maker, scheme, rule });
        } else if scheme.extras().codebook.is_some()
            && rounding != scheme.element().standard_rounding()
        {
            let expected = format!("the rounding nearest_even for the codebook of {scheme}");
            return Err(QuantError::Unknown { expected, found: rounding.to_string() });
        }
        let refuse =
            |expected, found: f32| Err(QuantError::Scale { expected, found: found.into() });
        match (self.tensor_scale.map(TensorScale::value), self.largest_magnitude) {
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

    /// How scales are chosen for values of this type and largest magnitude, and the tensor scale.
    pub(crate) fn chooser(
        &self,
        source: FloatType,
        largest: f32,
    ) -> (Chooser, Option<TensorScale>) {
        let Self { scheme, rule, maker, .. } = *self;
        let is_capped = maker.is_none()
            && matches!(rule, ScaleRule::Floor | ScaleRule::Max | ScaleRule::Search);
        let finite_in = match self.finite_in {
            None | Some(FloatType::F64) => is_capped.then_some(source),
            asked => asked,
        };
        let ceiling = Ceiling::new(scheme, finite_in);
        let recipe = maker.map(|maker| Recipe { maker, source });
        let compute = || match recipe {
            Some(recipe) => recipe.tensor_scale(largest),
            None => {
                // The top block scale should stay just under the cap, and not lose a whole step.
                let element = scheme.element();
                let top = ceiling.cap(0.0, -element.lowest()) * (1.0 - 4.0 * f32::EPSILON);
                let range = element.largest() * FloatFormat::E4M3FN.largest();
                TensorScale::spanning(largest.min(top * element.largest()), range)
            }
        };
        let tensor_scale = self.tensor_scale.or_else(|| scheme.has_tensor_scale().then(compute));
        (Chooser::new(Scaler::new(scheme, tensor_scale), rule, recipe, ceiling), tensor_scale)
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
