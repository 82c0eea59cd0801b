//! Compares two arrays of values or of bare codes, once they have been brought to one type.

use tensorbits_minifloat::FloatFormat;
use tensorbits_quant::{Quantizer, Scheme, cast};
use tensorbits_tensor::{DataType, Tensor};

use super::comparison::Comparison;
use super::report::{Cause, Diff, Explanation};
use super::{Source, explain, placement, rounding};
use crate::cells::{Cells, Number};
use crate::{Operand, VerifyError};

pub(super) fn compare(
    sides: [Operand<'_>; 2],
    source: Option<&Source<'_>>,
) -> Result<Diff, VerifyError> {
    if let [Operand::Plain(got), Operand::Plain(want)] = sides {
        if (got.data_type(), got.dims(), got.bytes())
            == (want.data_type(), want.dims(), want.bytes())
        {
            return Ok(Diff::default());
        }
        if let Some([got, want]) = as_codes(got, want)? {
            return Ok(compare_cells(got, want, source));
        }
    }
    let data_type = match sides[0] {
        Operand::Plain(got) if matches!(Number::of(got.data_type()), Some(Number::Wide(_))) => {
            got.data_type()
        }
        _ => DataType::Float32,
    };
    let [got, want] = sides.map(|side| match side {
        Operand::Quantized(quantized) => Ok(quantized.dequantize(data_type)?),
        Operand::Plain(tensor) => cast(tensor, data_type).map_err(|_| {
            let found = format!("{} and {}", sides[0].type_name(), sides[1].type_name());
            VerifyError::of_type("got and want", "two float types, or one integer type", found)
        }),
    });
    let [got, want] = [got?, want?];
    Ok(compare_cells(Cells::of_tensor("got", &got)?, Cells::of_tensor("want", &want)?, source))
}

/// Both tensors as they are, if they have one type or if one is bytes and the other is narrow.
fn as_codes<'a>(
    got: &'a Tensor<'_>,
    want: &'a Tensor<'_>,
) -> Result<Option<[Cells<'a>; 2]>, VerifyError> {
    let cells = [Cells::of_tensor("got", got)?, Cells::of_tensor("want", want)?];
    Ok(match cells {
        [got, want] if got.number == want.number => Some([got, want]),
        [bytes, typed] if bytes.number == Number::BYTE && typed.number.size() == 1 => {
            Some([read_like(got, want, typed.number)?, typed])
        }
        [typed, bytes] if bytes.number == Number::BYTE && typed.number.size() == 1 => {
            let want = read_like(want, got, typed.number)?;
            Some([typed, want])
        }
        _ => None,
    })
}

fn holds_all(number: Number, bytes: &[u8]) -> bool {
    u32::from(bytes.iter().fold(0, |all, byte| all | byte)) >> number.bits() == 0
}

/// Reads `bytes` as `number`s: packed like `typed` if they have its size, and else one in each byte.
fn read_like<'a>(
    bytes: &'a Tensor<'_>,
    typed: &Tensor<'_>,
    number: Number,
) -> Result<Cells<'a>, VerifyError> {
    if number.bits() < 8 && bytes.bytes().len() == typed.bytes().len() {
        Cells::packed(bytes.bytes(), &typed.sizes(), number)
    } else if holds_all(number, bytes.bytes()) {
        Ok(Cells::new(bytes.bytes(), &bytes.sizes(), number))
    } else {
        let expected = format!("codes of {}, packed or one in each byte", typed.data_type());
        Err(VerifyError::of_dims("the uint8 side", expected, &bytes.sizes()))
    }
}

/// Whether the same row-major index means the same element in both.
fn correspond(got: &Cells<'_>, want: &Cells<'_>) -> bool {
    let [got_dims, want_dims] = [got, want].map(|side| side.dims.iter().filter(|&&dim| dim != 1));
    let is_flat = got.dims.len() == 1 || want.dims.len() == 1;
    got.len() == want.len() && (is_flat || got_dims.eq(want_dims))
}

fn compare_cells<'a>(mut got: Cells<'a>, mut want: Cells<'a>, source: Option<&Source<'_>>) -> Diff {
    if !correspond(&got, &want) {
        let explanations = placement::explain_dims(&got, &want);
        return Diff { parts: Vec::new(), explanations, other_dims: Some([got.dims, want.dims]) };
    }
    if want.dims.len() < got.dims.len() {
        want.reshape(&got.dims);
    }
    let elementwise =
        source.map(|source| source.values).filter(|values| values.len() == want.len());
    if let (Some(values), Number::BYTE) = (elementwise, want.number) {
        let format =
            rounding::format_of(&want, values).or_else(|| rounding::format_of(&got, values));
        let holds_both =
            |&number: &Number| holds_all(number, &got.bytes) && holds_all(number, &want.bytes);
        want.number = format.filter(holds_both).unwrap_or(Number::BYTE);
        got.number = want.number;
    }
    let comparison = Comparison::new(None, got, want);
    if comparison.count == 0 {
        return Diff::default();
    }
    let differences = comparison.differences();
    let chosen_otherwise = match elementwise {
        Some(values) => rounding::from_source(&comparison, differences, values, |index| {
            [comparison.got.value(index), comparison.want.value(index)]
        }),
        None => source.and_then(|source| scale_rule(&comparison, source)).or_else(|| {
            let are_scales = comparison.number() == Number::Narrow(FloatFormat::E8M0);
            let cause = if are_scales { Cause::ScaleRule } else { Cause::Rounding };
            rounding::from_bias(&comparison, differences, cause)
        }),
    };
    let explanations = explain(&comparison).into_iter().chain(chosen_otherwise).collect();
    Diff { parts: vec![comparison.report(|_| None)], explanations, other_dims: None }
}

/// For bare arrays of block scales: a named scheme with a rule for each side.
fn scale_rule(comparison: &Comparison<'_>, source: &Source<'_>) -> Option<Explanation> {
    let Comparison { got, want, count, .. } = comparison;
    let has_the_size = |scheme: &Scheme| {
        let storage = scheme.storage(&source.dims, None);
        scheme.rules().count() > 1 && storage.is_ok_and(|of| of.scale_bytes == want.bytes.len())
    };
    Scheme::ALL.into_iter().filter(has_the_size).find_map(|scheme| {
        let rule_of = |side: &Cells<'_>| {
            scheme.rules().find(|&rule| {
                let chosen =
                    Quantizer::new(scheme).rule(rule).quantize_values(source.values, &source.dims);
                chosen.is_ok_and(|chosen| chosen.scales() == &side.bytes[..])
            })
        };
        let [want, got] = [rule_of(want)?, rule_of(got)?];
        let detail = format!("in {scheme}, got follows {got}, and want follows {want}");
        Some(Explanation::new(Cause::ScaleRule, detail, *count))
    })
}
