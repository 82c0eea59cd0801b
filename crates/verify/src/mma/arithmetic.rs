//! How a tensor core adds, as constants. `reference.rs` says what each one means.

/// 2^`exponent`, for an exponent in the normal range of f64.
#[inline(always)]
pub(crate) const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The products in one group of [`Method::Grouped`], and the fewest values that share a scale.
pub(crate) const GROUP: usize = 16;
/// The bits below the greatest exponent at which [`Method::Floored`] rounds its total down.
pub(crate) const FLOORED_TOTAL_BITS: i32 = 31;

/// The way in which one step adds its products to the accumulator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// NVIDIA: the products and the accumulator are aligned, cut toward zero and added.
    Truncated,
    /// FP8 through `mma.sync` on Hopper and Blackwell: two truncated steps in f16, from zero, and
    /// then a plain addition.
    ThroughF16,
    /// Block-scaled FP4: groups of products are added exactly, and their sums are then truncated.
    Grouped,
    /// CDNA 1: an exact sum, rounded once.
    Exact,
    /// CDNA 2: f32 additions in a tree, with subnormals flushed to zero.
    Pairwise,
    /// CDNA 3: the products are truncated, and their sum and the accumulator are rounded down.
    Floored,
    /// CDNA 3 for FP8: the same, with the even and the odd products summed apart.
    FlooredHalves,
}

/// How an accumulator is rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Precision {
    pub(crate) fraction_bits: i32,
    /// The exponent of the least normal value.
    pub(crate) least_exponent: i32,
    /// A rounded value of at least this power of two becomes infinity.
    pub(crate) overflow_exponent: i32,
    /// Whether it is rounded toward zero, and not to nearest even.
    pub(crate) toward_zero: bool,
}

impl Precision {
    pub(crate) const F32: Self = Self {
        fraction_bits: 23,
        least_exponent: -126,
        overflow_exponent: 128,
        toward_zero: false,
    };
    pub(crate) const F16: Self =
        Self { fraction_bits: 10, least_exponent: -14, overflow_exponent: 16, toward_zero: false };
    pub(crate) const BF16: Self = Self { fraction_bits: 7, ..Self::F32 };

    pub(crate) const fn to_nearest(self) -> Self {
        Self { toward_zero: false, ..self }
    }
}

/// The constants of one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Arithmetic {
    pub(crate) method: Method,
    /// The products in a step.
    pub(crate) products: usize,
    /// The bits below the greatest exponent that aligned terms keep.
    pub(crate) kept_bits: i32,
    /// The exponent that a term of zero has.
    pub(crate) zero_exponent: i32,
    pub(crate) result: Precision,
}

impl Arithmetic {
    /// A method of NVIDIA's. An f32 result is rounded toward zero, and has no more bits than the
    /// terms keep.
    pub(crate) const fn nvidia(
        method: Method,
        products: usize,
        kept_bits: i32,
        zero_exponent: i32,
    ) -> Self {
        let fraction_bits = if kept_bits < 23 { kept_bits } else { 23 };
        let result = Precision { fraction_bits, toward_zero: true, ..Precision::F32 };
        Self { method, products, kept_bits, zero_exponent, result }
    }

    /// A method of AMD's, where a zero never sets the alignment.
    pub(crate) const fn amd(method: Method, products: usize) -> Self {
        Self { method, products, kept_bits: 24, zero_exponent: -500, result: Precision::F32 }
    }

    /// The same step with an f16 accumulator. A zero stays as far below the least normal value.
    pub(crate) const fn with_f16_accumulator(self) -> Self {
        let raised = Precision::F16.least_exponent - self.result.least_exponent;
        Self { zero_exponent: self.zero_exponent + raised, result: Precision::F16, ..self }
    }
}
