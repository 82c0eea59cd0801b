//! The exact product, its check, and `diff`.

use std::ffi::c_char;

use tensorbits::minifloat::FloatsMut;
use tensorbits::quant;
use tensorbits::tensor::Tensor;
use tensorbits::verify::{self, Mma, Verdict};

use crate::error::{Result, Status, boundary};
use crate::pointer::{fixed_text, missing, named, or_zeros, store};
use crate::quantize::{Quantized, QuantizedView};
use crate::tensor::{DLTensor, View};

/// A plain tensor or a quantised one. Just one of the two is set.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Operand {
    /// Elements without scales.
    pub tensor: *const DLTensor,
    /// Elements and their scales.
    pub quantized: *const Quantized,
}

/// How a kernel goes through K. By default one accumulator starts as c and takes the instructions
/// in ascending order. With a split, a promotion or float scales, c is added last, in float32.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Schedule {
    /// The products after which the accumulator is added to a float32 register and cleared.
    pub promote_every: usize,
    /// The most pieces that K is cut into. Their sums are added in float32, in order.
    pub split_k: usize,
    /// A piece is a whole number of tiles of this many products.
    pub tile_k: usize,
    /// The K of the instruction, if it is not the unit's usual one.
    pub instruction_k: usize,
    /// How a float16 or bfloat16 result is rounded: "nearest_even" or "toward_zero".
    pub rounding: *const c_char,
    /// If not 0, tensorbits_check_mma covers kernels that take K in any order, with a wider bound.
    pub any_order: i32,
}

/// What tensorbits_check_mma found.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct CheckReport {
    /// The results that have the bits of tensorbits_mma.
    pub exact: usize,
    /// The others that another schedule could give.
    pub within_bound: usize,
    /// The results that no schedule gives.
    pub wrong: usize,
    /// The greatest error of a result, as a multiple of its bound.
    pub worst_ratio: f64,
    /// A few lines for people, which say where the wrong results lie.
    pub text: [c_char; 1024],
}

/// What tensorbits_diff found.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DiffReport {
    /// The values that differ, or the codes and scales together.
    pub count: usize,
    /// The likeliest cause, such as "swapped_nibbles", or "" if none fits.
    pub cause: [c_char; 32],
    /// A few lines for people, with the first differences, their pattern and every cause that fits.
    pub text: [c_char; 4096],
}

enum OperandView {
    Plain(View),
    Quantized(Box<QuantizedView>),
}

enum Loaded<'a> {
    Plain(Tensor<'a>),
    Quantized(Box<quant::Quantized<'a>>),
}

impl OperandView {
    /// # Safety
    ///
    /// The duty of the C caller.
    unsafe fn new(name: &'static str, Operand { tensor, quantized }: Operand) -> Result<Self> {
        let expected = "a tensor or a quantised tensor";
        // SAFETY: the caller's promise.
        unsafe {
            match (tensor.is_null(), quantized.is_null()) {
                (false, true) => View::new(name, tensor).map(Self::Plain),
                (true, false) => {
                    QuantizedView::new(quantized).map(|view| Self::Quantized(view.into()))
                }
                (true, true) => Err(Status::BadArgument.expected(name, expected, "neither")),
                (false, false) => Err(Status::BadArgument.expected(name, expected, "both")),
            }
        }
    }

    fn views(&self) -> Vec<&View> {
        match self {
            Self::Plain(view) => vec![view],
            Self::Quantized(quantized) => quantized.views().collect(),
        }
    }

    fn load(&self) -> Result<Loaded<'_>> {
        Ok(match self {
            Self::Plain(view) => Loaded::Plain(load(view)?),
            Self::Quantized(quantized) => Loaded::Quantized(quantized.read()?.into()),
        })
    }
}

fn load(view: &View) -> Result<Tensor<'_>> {
    view.read()?.into_tensor()
}

impl<'a> From<&'a Loaded<'_>> for verify::Operand<'a> {
    fn from(loaded: &'a Loaded<'_>) -> Self {
        match loaded {
            Loaded::Plain(tensor) => tensor.into(),
            Loaded::Quantized(quantized) => (&**quantized).into(),
        }
    }
}

/// The arguments that the product and its check share.
struct Product {
    options: Mma,
    a: OperandView,
    b: OperandView,
    c: Option<View>,
}

impl Product {
    /// # Safety
    ///
    /// The duty of the C caller.
    unsafe fn new(
        [a, b]: [Operand; 2],
        c: *const DLTensor,
        unit: *const c_char,
        schedule: *const Schedule,
    ) -> Result<Self> {
        let given = |count: usize| (count > 0).then_some(count);
        // SAFETY: the caller's promise.
        unsafe {
            let schedule = or_zeros(schedule);
            let options = Mma::new(named("unit", unit)?.ok_or_else(|| missing("unit"))?)
                .promote_every(given(schedule.promote_every))
                .split_k(schedule.split_k.max(1))
                .tile_k(given(schedule.tile_k))
                .instruction_k(given(schedule.instruction_k))
                .any_order(schedule.any_order != 0);
            Ok(Self {
                options: named("rounding", schedule.rounding)?
                    .map_or(options, |mode| options.rounding(mode)),
                a: OperandView::new("a", a)?,
                b: OperandView::new("b", b)?,
                c: View::optional("c", c)?,
            })
        }
    }

    fn load(&self) -> Result<(Loaded<'_>, Loaded<'_>, Option<Tensor<'_>>)> {
        Ok((self.a.load()?, self.b.load()?, self.c.as_ref().map(load).transpose()?))
    }

    fn run(&self, d: &View, out: &mut [u8]) -> Result<()> {
        let (a, b, c) = self.load()?;
        d.require_dims(&self.options.result_shape(&a, &b, c.as_ref())?.0)?;
        Ok(self.options.run_into(
            &a,
            &b,
            c.as_ref(),
            FloatsMut::from_bytes(d.float_type()?, out)?,
        )?)
    }
}

/// Computes d = a * transpose(b) + c with the very bits of a GPU's matrix unit, such as
/// "sm90_wgmma", "sm100_tcgen05" or "gfx942".
///
/// a is [..., M, K] and b is [..., N, K]: float16, bfloat16, float32 (read as TF32), FP8, FP6, FP4,
/// or quantised along K. c may be NULL; its type, float32 or float16, is the accumulator's. d is
/// float32, float16 or bfloat16.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tensorbits_mma(
    a: Operand,
    b: Operand,
    c: *const DLTensor,
    d: *const DLTensor,
    unit: *const c_char,
    schedule: *const Schedule,
) -> Status {
    boundary(|| {
        // SAFETY: the caller's duty.
        let (product, d) =
            unsafe { (Product::new([a, b], c, unit, schedule)?, View::new("d", d)?) };
        let inputs = [product.a.views(), product.b.views()].concat();
        let mut output = d.write(inputs.into_iter().chain(&product.c))?;
        product.run(&d, output.bytes())?;
        output.finish();
        Ok(())
    })
}

/// Judges `got`, a kernel's d, against a bound that holds under any split, any promotion and any
/// rounding of the output. Wrong results are no failure of the call: look at `report->wrong`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tensorbits_check_mma(
    a: Operand,
    b: Operand,
    c: *const DLTensor,
    got: *const DLTensor,
    unit: *const c_char,
    schedule: *const Schedule,
    report: *mut CheckReport,
) -> Status {
    // SAFETY: the caller's duty.
    boundary(|| unsafe {
        let (product, got) = (Product::new([a, b], c, unit, schedule)?, View::new("got", got)?);
        let (a, b, c) = product.load()?;
        let check = product.options.check(&load(&got)?, &a, &b, c.as_ref())?;
        let found = CheckReport {
            exact: check.count(Verdict::Exact),
            within_bound: check.count(Verdict::WithinBound),
            wrong: check.count(Verdict::Wrong),
            worst_ratio: check.worst_ratio(),
            text: fixed_text(&check.to_string()),
        };
        store("report", report, found)
    })
}

/// Compares `got` with `want` bit for bit, and tries the usual mistakes on any difference. `source`
/// holds the values that both were made from, or is NULL. Differences are no failure of the call:
/// look at `report->count`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tensorbits_diff(
    got: Operand,
    want: Operand,
    source: *const DLTensor,
    report: *mut DiffReport,
) -> Status {
    // SAFETY: the caller's duty.
    boundary(|| unsafe {
        let [got, want] = [OperandView::new("got", got)?, OperandView::new("want", want)?];
        let source = View::optional("source", source)?;
        let source = source.as_ref().map(load).transpose()?;
        let diff = verify::diff(&got.load()?, &want.load()?, source.as_ref())?;
        let found = DiffReport {
            count: diff.count(),
            cause: fixed_text(diff.causes().first().map_or("", |cause| cause.name())),
            text: fixed_text(&diff.to_string()),
        };
        store("report", report, found)
    })
}
