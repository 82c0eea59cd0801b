//! How much quantising lost.

use tensorbits_minifloat::Floats;
use tensorbits_simd::with_ieee_floats;

use crate::error::require_length;
use crate::{QuantError, engine};

/// The error of quantised values against the originals.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ErrorFigures {
    pub(crate) count: u64,
    pub(crate) signal: f64,
    pub(crate) noise: f64,
    pub(crate) largest_error: f64,
    pub(crate) saturated: u64,
    pub(crate) flushed: u64,
}

impl ErrorFigures {
    /// The figures of values that were decoded from anywhere, compared in f32. No value counts as
    /// saturated, since the scales are unknown. Fails if the lengths differ.
    pub fn between<'a, 'b>(
        originals: impl Into<Floats<'a>>,
        decoded: impl Into<Floats<'b>>,
    ) -> Result<Self, QuantError> {
        let (originals, decoded) = (originals.into(), decoded.into());
        require_length("decoded values", &[originals.len()], originals.len(), decoded.len())?;
        Ok(with_ieee_floats(|| engine::compare(originals, decoded)))
    }

    /// Adds the figures of other values.
    pub fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.signal += other.signal;
        self.noise += other.noise;
        self.largest_error = self.largest_error.max(other.largest_error);
        self.saturated += other.saturated;
        self.flushed += other.flushed;
    }

    /// The number of values.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The sum of the squares of the originals.
    pub fn signal(&self) -> f64 {
        self.signal
    }

    /// The sum of the squares of the errors.
    pub fn noise(&self) -> f64 {
        self.noise
    }

    /// The ratio of signal to noise in decibels; infinite if nothing was lost.
    pub fn sqnr_db(&self) -> f64 {
        if self.noise == 0.0 { f64::INFINITY } else { 10.0 * (self.signal / self.noise).log10() }
    }

    /// The largest absolute error.
    pub fn largest_error(&self) -> f64 {
        self.largest_error
    }

    /// The share, from 0 to 1, of values beyond the largest that their block can hold.
    pub fn saturated_share(&self) -> f64 {
        self.saturated as f64 / self.count.max(1) as f64
    }

    /// The share, from 0 to 1, of values that were not zero and became zero.
    pub fn flushed_share(&self) -> f64 {
        self.flushed as f64 / self.count.max(1) as f64
    }
}
