//! rocRoller's conversions on arrays. `tensorbits.rocroller` gives them their names.

use std::convert::Infallible;

use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use tensorbits::minifloat::rocroller::{self, F6Format};
use tensorbits::minifloat::{FloatFormat, FloatType, convert};

use crate::arguments::{Named, Unsigned, invalid};
use crate::array::{Input, Output, helpers};
use crate::element::Element;
use crate::threads;

fn f6_format(Named(format): Named<FloatFormat>) -> PyResult<F6Format> {
    let found =
        [F6Format::Fp6, F6Format::Bf6].into_iter().find(|&f6| FloatFormat::from(f6) == format);
    found.ok_or_else(|| invalid(format!("format: expected fp6 or bf6, found {format}")))
}

/// Encodes x / 2 ** (scale - 127) as rocRoller does, with one code in each byte.
///
/// Args:
///     x: Values. They are rounded to float32 first, which is what rocRoller takes.
///     format: "fp6" or "bf6".
///     scale: An E8M0 code.
///     random: A uint32 for each value, for rocRoller's stochastic rounding.
#[pyfunction(name = "_cast_to_f6")]
#[pyo3(signature = (x, format, scale=Unsigned(127), random=None), text_signature = "(x, format, scale=127, random=None)")]
pub(crate) fn cast_to_f6<'py>(
    x: &Bound<'py, PyAny>,
    format: Named<FloatFormat>,
    scale: Unsigned<u8>,
    random: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    const PIECE: usize = 1024;
    let py = x.py();
    let format = f6_format(format)?;
    let input = Input::wide_values(x)?;
    let values = input.floats()?;
    let words =
        random.map(|random| helpers(py)?.call_method1("random_words", (random,))).transpose()?;
    let words = words
        .map(|words| words.cast::<PyArray1<u32>>()?.to_vec().map_err(PyErr::from))
        .transpose()?;
    if let Some(found) = words.as_ref().map(Vec::len).filter(|&found| found != values.len()) {
        return Err(invalid(format!("random: expected {} words, found {found}", values.len())));
    }
    let mut output = Output::new(py, None, &[Element::Byte], input.shape(), &[])?;
    let codes = output.bytes();
    threads::run(py, values.len(), || {
        let mut singles = [0.0_f32; PIECE];
        codes.chunks_mut(PIECE).zip((0..).step_by(PIECE)).try_for_each(|(codes, first)| {
            convert(values.slice(first..first + codes.len()), &mut singles[..codes.len()])?;
            for (index, (code, &value)) in (first..).zip(codes.iter_mut().zip(&singles)) {
                let random = words.as_ref().map(|words| words[index]);
                *code = rocroller::cast_to_f6(value, format, scale.0, random);
            }
            Ok::<_, tensorbits::minifloat::MinifloatError>(())
        })
    })?;
    Ok(output.finish())
}

/// Decodes the low six bits of each code to float32 and scales it, as rocRoller does.
///
/// Args:
///     codes: One code in each byte.
///     format: "fp6" or "bf6".
///     scale: An E8M0 code. The values are multiplied by 2 ** (scale - 127).
#[pyfunction(name = "_cast_from_f6")]
#[pyo3(signature = (codes, format, scale=Unsigned(127)), text_signature = "(codes, format, scale=127)")]
pub(crate) fn cast_from_f6<'py>(
    codes: &Bound<'py, PyAny>,
    format: Named<FloatFormat>,
    scale: Unsigned<u8>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = codes.py();
    let input = Input::codes_of(codes, "codes", format.0, false)?;
    let format = f6_format(format)?;
    let mut output = Output::new(py, None, &[Element::Wide(FloatType::F32)], input.shape(), &[])?;
    let (codes, values) = (input.bytes(), output.bytes().as_chunks_mut().0);
    threads::run(py, codes.len(), || {
        let table: [_; 64] = std::array::from_fn(|code| {
            rocroller::cast_from_f6(code as u8, format, scale.0).to_le_bytes()
        });
        values
            .iter_mut()
            .zip(codes)
            .for_each(|(value, code)| *value = table[usize::from(code % 64)]);
        Ok::<_, Infallible>(())
    })?;
    Ok(output.finish())
}
