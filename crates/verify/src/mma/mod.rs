//! Matrix products with the exact arithmetic of a GPU's matrix unit.

pub(crate) mod arithmetic;
pub(crate) mod jobs;
pub(crate) mod kernel;
pub(crate) mod panel;
pub(crate) mod plan;
mod reference;
mod schedule;
mod source;
mod unit;

use tensorbits_minifloat::{FloatType, FloatsMut, Rounding};
use tensorbits_simd::with_ieee_floats;
use tensorbits_tensor::{DataType, Tensor};

use self::plan::Plan;
pub use self::unit::Unit;
use crate::{Operand, VerifyError};

/// The types that a product can be written in.
pub(crate) const OUTPUT_TYPES: [FloatType; 3] = [FloatType::F32, FloatType::F16, FloatType::Bf16];

/// `a · bᵀ + c` with the bits that a [`Unit`] gives, under a stated schedule.
///
/// `a` is `[…, M, K]` and `b` is `[…, N, K]`, with batch dims that broadcast. Each is a tensor of
/// f16, bf16, f32 (read as TF32), FP8, FP6 or FP4, or is quantised along K. `c` broadcasts to the
/// result, and its type, f32 or f16, is the accumulator's.
///
/// By default one accumulator starts as `c` and takes the instructions in ascending order of k.
/// With a split, a promotion or scales that the unit cannot apply, accumulators start at zero, and
/// the epilogue computes `fma(sum, scales, c)` in f32.
///
/// ```
/// use tensorbits_minifloat::F8E4M3Fn;
/// use tensorbits_tensor::Tensor;
/// use tensorbits_verify::{Mma, Unit};
///
/// let values = [256.0, 0.125].map(F8E4M3Fn::from_f32);
/// let a = Tensor::from_slice("a", [1, 2], &values)?;
/// let on_hopper = Mma::new(Unit::Sm90Wgmma).run(&a, &a, None)?;
/// let on_blackwell = Mma::new(Unit::Sm100Tcgen05).run(&a, &a, None)?;
///
/// // Hopper keeps 13 bits below the largest FP8 product, and Blackwell keeps 25.
/// assert_eq!(on_hopper.into_vec::<f32>()?, [65536.0]);
/// assert_eq!(on_blackwell.into_vec::<f32>()?, [65536.015625]);
/// # Ok::<(), tensorbits_verify::VerifyError>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Mma {
    unit: Unit,
    instruction_k: Option<usize>,
    promote_every: Option<usize>,
    split_k: usize,
    tile_k: Option<usize>,
    output_type: Option<FloatType>,
    rounding: Rounding,
    by_reference: bool,
    pub(crate) any_order: bool,
}

impl Mma {
    /// Uses the unit's usual instruction for the operands, and one accumulator for all of K.
    pub fn new(unit: Unit) -> Self {
        Self {
            unit,
            instruction_k: None,
            promote_every: None,
            split_k: 1,
            tile_k: None,
            output_type: None,
            rounding: Rounding::NearestEven,
            by_reference: false,
            any_order: false,
        }
    }

    /// Uses the instruction with this K, such as 8 for `m16n8k8`, or 32 for MXFP4 through
    /// `kind::mxf8f6f4`.
    pub fn instruction_k(self, k: impl Into<Option<usize>>) -> Self {
        Self { instruction_k: k.into(), ..self }
    }

    /// After each `products` products, adds the accumulator to an f32 register and clears it.
    ///
    /// Float scales that change along K are applied here, as `fma(accumulator, scales, register)`,
    /// and make their block's length the default.
    pub fn promote_every(self, products: impl Into<Option<usize>>) -> Self {
        Self { promote_every: products.into(), ..self }
    }

    /// Cuts K into at most this many consecutive pieces, each with its own accumulator, and adds
    /// their sums in f32 in ascending order. All but the last have the same number of tiles.
    pub fn split_k(self, pieces: usize) -> Self {
        Self { split_k: pieces, ..self }
    }

    /// Sets the length of the tiles that a split deals out. The default is one promotion, or else
    /// one instruction.
    pub fn tile_k(self, products: impl Into<Option<usize>>) -> Self {
        Self { tile_k: products.into(), ..self }
    }

    /// Gives the result in f32, f16 or bf16. The default is the type of `c`, or else f32.
    pub fn output_type(self, output_type: impl Into<Option<FloatType>>) -> Self {
        Self { output_type: output_type.into(), ..self }
    }

    /// Rounds an f16 or bf16 result to nearest even, which is the default, or toward zero.
    pub fn rounding(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    /// Lets the bound of [`check`](Self::check) cover kernels that take K in any order. That bound
    /// is much wider.
    pub fn any_order(self, any_order: bool) -> Self {
        Self { any_order, ..self }
    }

    /// Runs the plain scalar code that specifies the arithmetic. It gives the same bits as the
    /// vector kernels, several hundred times more slowly.
    pub fn by_reference(self) -> Self {
        Self { by_reference: true, ..self }
    }

    /// The product, as a new unnamed tensor.
    ///
    /// Fails if the unit has no instruction for the operands, or if the dims or the schedule do not
    /// fit.
    pub fn run<'a>(
        &self,
        a: impl Into<Operand<'a>>,
        b: impl Into<Operand<'a>>,
        c: Option<&'a Tensor<'_>>,
    ) -> Result<Tensor<'static>, VerifyError> {
        let plan = self.plan(a.into(), b.into(), c)?;
        let output_type = self.output_type_of(&plan)?;
        let data_type: DataType = output_type.name().parse().expect("every float is a data type");
        let mut result = Tensor::zeroed("", data_type, &plan.product.dims)?;
        self.fill(&plan, FloatsMut::from_bytes(output_type, result.bytes_mut())?)?;
        Ok(result)
    }

    /// The dims and the type of the product. Fails as [`run`](Self::run) does.
    pub fn result_shape<'a>(
        &self,
        a: impl Into<Operand<'a>>,
        b: impl Into<Operand<'a>>,
        c: Option<&'a Tensor<'_>>,
    ) -> Result<(Vec<usize>, FloatType), VerifyError> {
        let plan = self.plan(a.into(), b.into(), c)?;
        let output_type = self.output_type_of(&plan)?;
        Ok((plan.product.dims, output_type))
    }

    /// As [`run`](Self::run), into the row-major `out`, whose type becomes the output's.
    pub fn run_into<'a, 'b>(
        &self,
        a: impl Into<Operand<'a>>,
        b: impl Into<Operand<'a>>,
        c: Option<&'a Tensor<'_>>,
        out: impl Into<FloatsMut<'b>>,
    ) -> Result<(), VerifyError> {
        self.fill(&self.plan(a.into(), b.into(), c)?, out.into())
    }

    pub(crate) fn plan<'a>(
        &self,
        a: Operand<'a>,
        b: Operand<'a>,
        c: Option<&'a Tensor<'_>>,
    ) -> Result<Plan<'a>, VerifyError> {
        if !matches!(self.rounding, Rounding::NearestEven | Rounding::TowardZero) {
            let expected = "nearest_even or toward_zero";
            return Err(VerifyError::of_option("rounding", expected, self.rounding));
        }
        with_ieee_floats(|| Plan::new(self, [a, b], c))
    }

    fn output_type_of(&self, plan: &Plan<'_>) -> Result<FloatType, VerifyError> {
        require_output_type(self.output_type.or(plan.c_type()).unwrap_or(FloatType::F32))
    }

    pub(crate) fn fill(&self, plan: &Plan<'_>, out: FloatsMut<'_>) -> Result<(), VerifyError> {
        require_output_type(out.float_type())?;
        if out.len() != plan.product.len() {
            let expected = format!("room for dims {:?}", plan.product.dims);
            return Err(VerifyError::of_dims("out", expected, &[out.len()]));
        }
        schedule::run(plan, self.rounding, self.by_reference, out);
        Ok(())
    }
}

fn require_output_type(found: FloatType) -> Result<FloatType, VerifyError> {
    if OUTPUT_TYPES.contains(&found) {
        return Ok(found);
    }
    Err(VerifyError::of_type("the result", "float32, float16 or bfloat16", found))
}
