//! Judges a kernel's product when its schedule is unknown.

mod bound;

use std::fmt;

use tensorbits_minifloat::{FloatType, Floats, FloatsMut, convert};
use tensorbits_simd::with_ieee_floats;
use tensorbits_tensor::Tensor;

use self::bound::{F32_ERROR, Interval};
use crate::error::zeros;
use crate::mma::OUTPUT_TYPES;
use crate::mma::arithmetic::{Precision, power_of_two};
use crate::operand::{floats_in, unravel};
use crate::{Mma, Operand, Pattern, VerifyError};

/// The wrong results that a [`Check`] lists.
const LISTED: usize = 5;

/// What one result of a kernel is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Verdict {
    /// It has the bits of [`Mma::run`], or both are NaN.
    Exact = 0,
    /// It is no further from the f64 product than some other schedule could be.
    WithinBound = 1,
    /// No schedule gives it.
    Wrong = 2,
}

/// The verdicts of [`Mma::check`]. It prints as a short report.
#[derive(Clone, Debug)]
#[must_use]
pub struct Check {
    dims: Vec<usize>,
    verdicts: Vec<Verdict>,
    counts: [usize; 3],
    reference: Vec<f64>,
    bounds: Vec<f64>,
    worst_ratio: f64,
    pattern: Pattern,
    /// The index and the value of the first few wrong results.
    first_wrong: Vec<(usize, f32)>,
}

impl Mma {
    /// Judges `got`, a kernel's f32, f16 or bf16 result, against a bound that is derived for each
    /// of its values.
    ///
    /// The bound holds for any kernel that uses this unit's instruction and goes through K in
    /// ascending order: under any split, any promotion and any rounding of the output. If a
    /// promotion is stated, the kernel must promote at least there, and the bound is tighter.
    ///
    /// ```
    /// use tensorbits_minifloat::bf16;
    /// use tensorbits_tensor::{DataType, Tensor};
    /// use tensorbits_verify::{Mma, Unit};
    ///
    /// let values = (0..4 * 256).map(|at| bf16::from_f32((at as f32).sin())).collect();
    /// let a = Tensor::from_vec("a", [4, 256], values)?;
    /// let mma = Mma::new(Unit::Sm90Wgmma);
    ///
    /// let from_the_kernel = mma.split_k(4).run(&a, &a, None)?;
    /// mma.check(&from_the_kernel, &a, &a, None)?.assert_ok();
    ///
    /// let zeros = Tensor::zeroed("d", DataType::Float32, [4, 4])?;
    /// assert_eq!(mma.check(&zeros, &a, &a, None)?.pattern().to_string(), "everywhere");
    /// # Ok::<(), tensorbits_verify::VerifyError>(())
    /// ```
    pub fn check<'a>(
        &self,
        got: &Tensor<'_>,
        a: impl Into<Operand<'a>>,
        b: impl Into<Operand<'a>>,
        c: Option<&'a Tensor<'_>>,
    ) -> Result<Check, VerifyError> {
        self.judge(got, a.into(), b.into(), c)
    }

    fn judge<'a>(
        &self,
        got: &Tensor<'_>,
        a: Operand<'a>,
        b: Operand<'a>,
        c: Option<&'a Tensor<'_>>,
    ) -> Result<Check, VerifyError> {
        let plan = self.plan(a, b, c)?;
        let dims = plan.product.dims.clone();
        let values = floats_in("got", got, &OUTPUT_TYPES)?;
        if got.sizes() != dims {
            return Err(VerifyError::of_dims("got", format!("dims {dims:?}"), &got.sizes()));
        }
        let output_type = values.float_type();
        let mut stated = zeros(&[values.bytes().len()])?;
        self.fill(&plan, FloatsMut::from_bytes(output_type, &mut stated)?)?;
        let mut intervals = zeros(&dims)?;
        bound::fill(&plan, self.any_order, &mut intervals);
        let stated = Floats::from_bytes(output_type, &stated)?;
        with_ieee_floats(|| Check::new(dims, values, stated, &intervals))
    }
}

/// The output's rounding, which may go either way.
#[derive(Clone, Copy)]
struct Output(Precision);

impl Output {
    fn of(output_type: FloatType) -> Self {
        Self(match output_type {
            FloatType::F16 => Precision::F16,
            FloatType::Bf16 => Precision::BF16,
            FloatType::F32 | FloatType::F64 => Precision::F32,
        })
    }

    /// Adds a last addition in f32, and a whole step of the output's type.
    fn bound(self, Interval { exact, radius, .. }: Interval) -> f64 {
        let reach = (exact.abs() + radius).max(power_of_two(self.0.least_exponent));
        let unit = f64::from_bits(reach.to_bits() & f64::INFINITY.to_bits());
        let bound = radius + unit * (F32_ERROR + power_of_two(-self.0.fraction_bits));
        if exact.is_finite() { bound } else { 0.0 }
    }

    fn allows(self, got: f64, interval: Interval, bound: f64) -> bool {
        let Interval { exact, may_overflow, .. } = interval;
        if !exact.is_finite() {
            // An overflow of the other sign would turn an infinity into a NaN.
            return got.is_nan() || got == exact;
        }
        let limit = power_of_two(self.0.overflow_exponent);
        let largest = limit - limit * power_of_two(-self.0.fraction_bits - 1);
        let is_clipped = got.abs() >= largest && exact * got.signum() + bound >= largest;
        (got - exact).abs() <= bound || is_clipped || (may_overflow && !got.is_finite())
    }
}

impl Check {
    fn new(
        dims: Vec<usize>,
        got: Floats<'_>,
        stated: Floats<'_>,
        intervals: &[Interval],
    ) -> Result<Self, VerifyError> {
        let output = Output::of(got.float_type());
        let [mut got_values, mut stated_values]: [Vec<f32>; 2] = [zeros(&dims)?, zeros(&dims)?];
        convert(got, &mut got_values)?;
        convert(stated, &mut stated_values)?;

        let bounds: Vec<_> = intervals.iter().map(|&interval| output.bound(interval)).collect();
        let mut verdicts = Vec::with_capacity(bounds.len());
        let mut counts = [0; 3];
        let mut worst_ratio = 0.0_f64;
        for (index, (&got, stated)) in got_values.iter().zip(stated_values).enumerate() {
            let verdict = if got.to_bits() == stated.to_bits() || (got.is_nan() && stated.is_nan())
            {
                Verdict::Exact
            } else if output.allows(got.into(), intervals[index], bounds[index]) {
                Verdict::WithinBound
            } else {
                Verdict::Wrong
            };
            let ratio = (f64::from(got) - intervals[index].exact).abs() / bounds[index];
            worst_ratio = worst_ratio.max(match verdict {
                Verdict::Wrong if ratio.is_nan() => f64::INFINITY,
                // The result overflowed, as it may.
                Verdict::Exact | Verdict::WithinBound if !got.is_finite() => 0.0,
                _ => ratio,
            });
            counts[verdict as usize] += 1;
            verdicts.push(verdict);
        }

        let wrong: Vec<_> = verdicts.iter().map(|&verdict| verdict == Verdict::Wrong).collect();
        let first_wrong = (0..wrong.len()).filter(|&index| wrong[index]).take(LISTED);
        Ok(Self {
            first_wrong: first_wrong.map(|index| (index, got_values[index])).collect(),
            pattern: Pattern::of(&wrong, &dims),
            reference: intervals.iter().map(|interval| interval.exact).collect(),
            dims,
            verdicts,
            counts,
            bounds,
            worst_ratio,
        })
    }

    /// Whether no result is wrong.
    pub fn is_ok(&self) -> bool {
        self.count(Verdict::Wrong) == 0
    }

    /// Panics with the report if any result is wrong.
    #[track_caller]
    pub fn assert_ok(&self) {
        assert!(self.is_ok(), "{self}");
    }

    /// The number of results with this verdict.
    pub fn count(&self, verdict: Verdict) -> usize {
        self.counts[verdict as usize]
    }

    /// The dims of the product.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The verdict on each result, in row-major order.
    pub fn verdicts(&self) -> &[Verdict] {
        &self.verdicts
    }

    /// The f64 product of the operands as the unit reads them, which the bounds lie around.
    pub fn reference(&self) -> &[f64] {
        &self.reference
    }

    /// How far each result may be from the [`reference`](Self::reference).
    pub fn bounds(&self) -> &[f64] {
        &self.bounds
    }

    /// The greatest error of a result, as a multiple of its bound.
    pub fn worst_ratio(&self) -> f64 {
        self.worst_ratio
    }

    /// Where the wrong results lie.
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }
}

impl fmt::Display for Check {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [exact, within, wrong] = self.counts;
        let total = self.verdicts.len();
        write!(formatter, "{wrong} of {total} results are wrong; ")?;
        writeln!(formatter, "{exact} are exact and {within} within the bound")?;
        let decimals = if self.worst_ratio < 10.0 { 2 } else { 0 };
        write!(formatter, "  the worst error is {:.decimals$} times its bound", self.worst_ratio)?;
        if wrong > 0 {
            write!(formatter, "\n  where: {}", self.pattern)?;
        }
        for &(index, got) in &self.first_wrong {
            let place = unravel(index, &self.dims);
            let exact = self.reference[index] as f32;
            let bound = self.bounds[index];
            write!(formatter, "\n  {place:?}: got {got:?}, want {exact:?} within {bound:.1e}")?;
        }
        Ok(())
    }
}
