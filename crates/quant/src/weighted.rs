//! Values whose columns differ in how much their errors matter.

use tensorbits_minifloat::Floats;

use crate::QuantError;
use crate::error::require_length;

/// Values to quantise, perhaps with an importance for each column. Whatever converts into
/// [`Floats`] converts into this, without importances.
///
/// ```
/// use tensorbits_quant::{Quantizer, ScaleRule, Scheme, Weighted};
///
/// let values = [7.0_f32, 0.4, 0.4, 0.4];
/// let search = Quantizer::new(Scheme::INT4_G32).rule(ScaleRule::Search);
/// let quantized = search.quantize_values(Weighted::new(&values, &[1.0; 4]), [1, 4])?;
/// assert_eq!(quantized, search.quantize_values(&values, [1, 4])?);
/// # Ok::<(), tensorbits_quant::QuantError>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Weighted<'a> {
    pub(crate) values: Floats<'a>,
    pub(crate) importance: Option<&'a [f32]>,
}

/// A column counts at least this share of the most important one, so that a block whose columns
/// were never seen in use is still fitted.
const LEAST_SHARE: f32 = 1e-10;

impl<'a> Weighted<'a> {
    /// `search` will multiply each squared error by the `importance` of its place on the last axis.
    /// For a linear layer that is the mean square of the column's inputs. Only the ratios count.
    pub fn new(values: impl Into<Floats<'a>>, importance: &'a [f32]) -> Self {
        Self { values: values.into(), importance: Some(importance) }
    }

    /// The checked importances, as shares of the largest.
    pub(crate) fn shares(&self, dims: &[usize]) -> Result<Option<Vec<f32>>, QuantError> {
        let Some(importance) = self.importance else { return Ok(None) };
        require_length("importances", dims, *dims.last().unwrap_or(&1), importance.len())?;
        if let Some(&found) = importance.iter().find(|value| !(0.0..=f32::MAX).contains(value)) {
            let expected = "importances that are finite and not negative";
            return Err(QuantError::Scale { expected, found: found.into() });
        }
        let largest = importance.iter().copied().fold(0.0, f32::max);
        Ok(Some(importance.iter().map(|value| (value / largest).max(LEAST_SHARE)).collect()))
    }
}

impl<'a, T: Into<Floats<'a>>> From<T> for Weighted<'a> {
    fn from(values: T) -> Self {
        Self { values: values.into(), importance: None }
    }
}
