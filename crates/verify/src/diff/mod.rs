//! Says how two results differ, and why.

mod comparison;
mod placement;
mod plain;
mod quantized;
mod report;
mod rounding;
mod values;

use std::cmp::Reverse;
use std::collections::HashSet;

use tensorbits_minifloat::{FloatType, Floats};
use tensorbits_quant::{Quantized, float_format_of};
use tensorbits_simd::with_ieee_floats;
use tensorbits_tensor::Tensor;

use self::comparison::Comparison;
pub use self::report::{Cause, Diff, Difference, Explanation, PartDiff};
use crate::operand::floats_in;
use crate::{Operand, VerifyError};

/// Compares `got` with `want` bit for bit, and tries the usual mistakes on any difference.
///
/// `source` holds the f64, f32, f16 or bf16 values that both were made from. With it, roundings and
/// scale rules can be tried and named.
///
/// - Quantised tensors of one scheme and shape are compared part by part, and others by value.
/// - If the float types differ, `want` is first rounded to the wide type of `got`, or else both are
///   widened to f32. A tensor of `u8` is read as the narrow type of the other side.
/// - Any NaN equals any other, and the two zeros differ.
/// - A flat tensor fits any dims of its size. Other dims are an error unless a transpose or a layout
///   explains them.
///
/// ```
/// use tensorbits_tensor::{DataType, Tensor};
/// use tensorbits_verify::{Cause, diff};
///
/// let want = Tensor::new("want", DataType::Float4E2M1Fn, [6], &[0x21_u8, 0x43, 0x65][..])?;
/// let got = Tensor::new("got", DataType::Float4E2M1Fn, [6], &[0x12_u8, 0x34, 0x56][..])?;
/// let report = diff(&got, &want, None)?;
/// assert_eq!((report.count(), report.causes()[0]), (6, Cause::SwappedNibbles));
/// # Ok::<(), tensorbits_verify::VerifyError>(())
/// ```
pub fn diff<'a>(
    got: impl Into<Operand<'a>>,
    want: impl Into<Operand<'a>>,
    source: Option<&Tensor<'_>>,
) -> Result<Diff, VerifyError> {
    let sides = [got.into(), want.into()];
    with_ieee_floats(|| compare(sides, source))
}

struct Source<'a> {
    values: Floats<'a>,
    dims: Vec<usize>,
}

impl<'a> Source<'a> {
    fn new(tensor: &'a Tensor<'_>) -> Result<Self, VerifyError> {
        Ok(Self { values: floats_in("source", tensor, &FloatType::ALL)?, dims: tensor.sizes() })
    }
}

fn compare(sides: [Operand<'_>; 2], source: Option<&Tensor<'_>>) -> Result<Diff, VerifyError> {
    let source = source.map(Source::new).transpose()?;
    let mut diff = match sides {
        [Operand::Quantized(got), Operand::Quantized(want)] => {
            compare_quantized(got, want, source)?
        }
        _ => plain::compare(sides, source.as_ref())?,
    };
    let fnuz = fnuz_types(sides, diff.count());
    diff.explanations.splice(..0, fnuz);
    diff.explanations.sort_by_key(|explanation| Reverse(explanation.explained));
    let mut seen = HashSet::new();
    diff.explanations.retain(|explanation| seen.insert(explanation.cause));
    match &diff.other_dims {
        Some([got, want]) if diff.explanations.is_empty() => {
            Err(VerifyError::of_dims("got", format!("the dims of want, {want:?}"), got))
        }
        _ => Ok(diff),
    }
}

fn compare_quantized(
    got: &Quantized<'_>,
    want: &Quantized<'_>,
    source: Option<Source<'_>>,
) -> Result<Diff, VerifyError> {
    if let Some(source) = source.as_ref().filter(|of| of.values.len() != want.num_elements()) {
        let expected = format!("the dims of want, {:?}", want.dims());
        return Err(VerifyError::of_dims("source", expected, &source.dims));
    }
    if got == want {
        return Ok(Diff::default());
    }
    if (got.scheme(), got.dims(), got.axis()) == (want.scheme(), want.dims(), want.axis()) {
        return Ok(quantized::compare(got, want, source.map(|source| source.values)));
    }
    let mut diff = plain::compare([got.into(), want.into()], None)?;
    let count = diff.count();
    diff.explanations.extend(quantized::transposed(got, want, count));
    let [got_axis, want_axis] = [got.axis(), want.axis()];
    if count > 0 && got.dims() == want.dims() && got_axis != want_axis {
        let detail = format!("got has blocks along axis {got_axis}, and want along {want_axis}");
        diff.explanations.push(Explanation::new(Cause::Transpose, detail, count));
    }
    Ok(diff)
}

/// Whether the types themselves say that one side is FNUZ.
fn fnuz_types(sides: [Operand<'_>; 2], differences: usize) -> Option<Explanation> {
    let formats = sides.map(|side| match side {
        Operand::Plain(tensor) => float_format_of(tensor.data_type()),
        Operand::Quantized(quantized) => Some(quantized.scheme().element()),
    });
    let [got, want] = values::fnuz_pairs().find(|pair| pair.map(Some) == formats)?;
    let detail = format!("got is {got}, and want is {want}");
    (differences > 0).then(|| Explanation::new(Cause::Fnuz, detail, differences))
}

/// The causes that need no more than the two arrays.
fn explain(comparison: &Comparison<'_>) -> Vec<Explanation> {
    [placement::explain(comparison), values::explain(comparison)].concat()
}
