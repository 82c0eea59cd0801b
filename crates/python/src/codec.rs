//! `encode` and `decode`.

use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use tensorbits::minifloat::{Decoder, Encoder, FloatFormat, FloatType, Overflow};
use tensorbits::quant::parallel;

use crate::arguments::{Named, Unsigned, invalid, rounding_of};
use crate::array::{Input, Output, helpers};
use crate::element::Element;
use crate::packing::count_in;
use crate::threads;

/// Rounds values once to the codes of a narrow float format.
///
/// Args:
///     x: A NumPy array, CPU torch tensor, list or number. Narrow floats are transcoded.
///     format: One of FORMATS, or such a type of ml_dtypes or torch.
///     rounding: "nearest_even", "nearest_away", "toward_zero", "up", "down" or "stochastic". The
///         default is "nearest_away" for hifloat8 and float8_e8m0fnu, else "nearest_even".
///     saturate: Whether overflow gives the largest value. If not it gives infinity or NaN where
///         the format has one, as in ml_dtypes.
///     seed: Makes stochastic rounding repeatable. The default is a fresh one for each call.
///     out: An array or tensor to write to, of uint8 or the format's own type.
///     packed: Gives a flat little-endian bit stream, as pack does.
///     scale: An E8M0 code. The values are divided exactly by 2 ** (scale - 127) first.
///     offset: The index of x's first element in the seed's sequence, so that pieces of a tensor
///         round as the whole would.
///     random_bits: For stochastic rounding of wide floats, a uint32 for each value in place of a
///         seed. Its top 24 bits are added to the fraction that would be dropped.
///
/// Returns:
///     A uint8 array of x's shape with one code in each byte, or out.
///
/// Raises:
///     ValueError: If x holds a NaN and the format has none.
#[pyfunction]
#[pyo3(signature = (
    x, format, rounding=None, saturate=true, seed=None, out=None,
    *, packed=false, scale=None, offset=None, random_bits=None,
))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn encode<'py>(
    x: &Bound<'py, PyAny>,
    format: Named<FloatFormat>,
    rounding: Option<&str>,
    saturate: bool,
    seed: Option<Unsigned<u64>>,
    out: Option<&Bound<'py, PyAny>>,
    packed: bool,
    scale: Option<Unsigned<u8>>,
    offset: Option<Unsigned<u64>>,
    random_bits: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, Named(format)) = (x.py(), format);
    let mode = rounding_of(py, format, rounding, seed)?;
    let overflow = if saturate { Overflow::Saturate } else { Overflow::NonFinite };
    let mut encoder = Encoder::new(format).rounding(mode).overflow(overflow);
    encoder = scale.map_or(encoder, |scale| encoder.scale(scale.0));
    encoder = offset.map_or(encoder, |offset| encoder.skip(offset.0));
    encoder = if packed { encoder.packed() } else { encoder };

    let input = Input::values(x)?;
    let count = input.len();
    let flat = [encoder.encoded_len(count)];
    let dims = if packed { &flat } else { input.shape() };
    let typed = Element::holding(format, packed).unwrap_or(Element::Byte);
    let mut output = Output::new(py, out, &[Element::Byte, typed], dims, &[&input])?;
    let codes = output.bytes();
    if let Some(random_bits) = random_bits {
        if mode.name() != "stochastic" || seed.is_some() {
            return Err(invalid("random_bits: expected rounding=\"stochastic\" and no seed"));
        }
        // A copy, so it is aligned and cannot overlap `out`.
        let words = helpers(py)?.call_method1("random_words", (random_bits,))?;
        let words = words.cast::<PyArray1<u32>>()?.try_readonly()?;
        let (values, words) = (input.floats()?, words.as_slice()?);
        threads::run(py, count, || encoder.encode_with_bits_into(values, words, codes))?;
    } else if let Element::Narrow(source) = input.element() {
        let (decoder, bytes) = (Decoder::new(source), input.bytes());
        let work = || parallel::transcode_into(&encoder, &decoder, bytes, count, codes);
        threads::run(py, count, work)?;
    } else {
        let values = input.floats()?;
        threads::run(py, count, || parallel::encode_into(&encoder, values, codes))?;
    }
    Ok(output.finish())
}

/// Gives the values of codes of a narrow float format.
///
/// Args:
///     codes: One code in each byte: uint8, the format's own type, bytes or a list.
///     format: One of FORMATS, or such a type of ml_dtypes or torch.
///     dtype: float64, float32, float16 or bfloat16, by name or as a type.
///     out: An array or tensor of dtype to write to.
///     packed: Reads a little-endian bit stream, as unpack does, and gives a flat result.
///     count: The number of packed codes. The default is as many as the bytes hold.
///     scale: An E8M0 code. The values are multiplied by 2 ** (scale - 127) and rounded once.
///
/// Returns:
///     An array of the codes' shape, or out. A value too large for dtype becomes infinity.
///
/// Raises:
///     ValueError: If a byte has bits set above the format's width.
#[pyfunction]
#[pyo3(
    signature = (codes, format, dtype=Named::F32, out=None, *, packed=false, count=None, scale=None),
    text_signature = "(codes, format, dtype='float32', out=None, *, packed=False, count=None, scale=None)"
)]
pub(crate) fn decode<'py>(
    codes: &Bound<'py, PyAny>,
    format: Named<FloatFormat>,
    dtype: Named<FloatType>,
    out: Option<&Bound<'py, PyAny>>,
    packed: bool,
    count: Option<Unsigned<usize>>,
    scale: Option<Unsigned<u8>>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, Named(format), Named(float_type)) = (codes.py(), format, dtype);
    let mut decoder = Decoder::new(format);
    decoder = scale.map_or(decoder, |scale| decoder.scale(scale.0));
    decoder = if packed { decoder.packed() } else { decoder };

    if packed {
        Input::refuse_words(codes, "codes")?;
    }
    let input = Input::codes_of(codes, "codes", format, packed)?;
    let count = match (packed, count) {
        (true, _) => count_in(input.len(), format.bits(), count)?,
        (false, None) => input.len(),
        (false, Some(_)) => return Err(invalid("expected packed=True with a count, found False")),
    };
    let flat = [count];
    let dims = if packed { &flat } else { input.shape() };
    let mut output = Output::new(py, out, &[Element::Wide(float_type)], dims, &[&input])?;
    let (bytes, values) = (input.bytes(), output.floats(float_type)?);
    threads::run(py, count, || parallel::decode_into(&decoder, bytes, values))?;
    Ok(output.finish())
}
