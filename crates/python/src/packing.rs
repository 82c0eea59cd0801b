//! `pack` and `unpack`.

use pyo3::prelude::*;
use tensorbits::minifloat::{MinifloatError, pack_into, packed_len, unpack_into};

use crate::arguments::{Unsigned, invalid};
use crate::array::{Input, Output};
use crate::element::Element;
use crate::threads;

fn require_width(bits: u32) -> PyResult<()> {
    if (1..=8).contains(&bits) { Ok(()) } else { Err(invalid(MinifloatError::Width { bits })) }
}

/// The number of codes in `bytes` packed bytes. A wrong one is refused before it is allocated.
pub(crate) fn count_in(bytes: usize, bits: u32, count: Option<Unsigned<usize>>) -> PyResult<usize> {
    let count = count.map_or(bytes.saturating_mul(8) / bits as usize, |count| count.0);
    match packed_len(count, bits) {
        expected if expected == bytes => Ok(count),
        expected => Err(invalid(format!(
            "expected {expected} bytes for {count} codes of {bits} bits, found {bytes}"
        ))),
    }
}

/// Packs codes into a little-endian bit stream: the first code takes the lowest bits.
///
/// Args:
///     codes: One code in each byte, read in row-major order: uint8, a narrow type, bytes or a list.
///     bits: The width of a code, 1 to 8.
///     out: A uint8 array or tensor to write to.
///
/// Returns:
///     A flat uint8 array whose last byte is filled with zeros, or out.
///
/// Raises:
///     ValueError: If a code has more bits.
#[pyfunction]
#[pyo3(signature = (codes, bits, out=None))]
pub(crate) fn pack<'py>(
    codes: &Bound<'py, PyAny>,
    bits: Unsigned<u32>,
    out: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, Unsigned(bits)) = (codes.py(), bits);
    require_width(bits)?;
    let expected = || format!("uint8 or a type of {bits} bits");
    let has_width = |element| matches!(element, Element::Narrow(format) if format.bits() == bits);
    let input = Input::codes(codes, "codes", expected, has_width)?;
    let dims = [packed_len(input.len(), bits)];
    let mut output = Output::new(py, out, &[Element::Byte], &dims, &[&input])?;
    let (codes, bytes) = (input.bytes(), output.bytes());
    threads::run(py, codes.len(), || pack_into(codes, bits, bytes))?;
    Ok(output.finish())
}

/// Undoes pack.
///
/// Args:
///     data: The bit stream: uint8, bytes or a list. For a dump of registers, pass
///         words.view(np.uint8).
///     bits: The width of a code, 1 to 8.
///     count: The number of codes, which must take all the bytes. The default is as many as fit.
///     out: A uint8 array or tensor to write to.
///
/// Returns:
///     A flat uint8 array with one code in each byte, or out.
#[pyfunction]
#[pyo3(signature = (data, bits, count=None, out=None))]
pub(crate) fn unpack<'py>(
    data: &Bound<'py, PyAny>,
    bits: Unsigned<u32>,
    count: Option<Unsigned<usize>>,
    out: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, Unsigned(bits)) = (data.py(), bits);
    require_width(bits)?;
    let input = Input::bit_stream(data, "data", bits)?;
    let count = count_in(input.len(), bits, count)?;
    let mut output = Output::new(py, out, &[Element::Byte], &[count], &[&input])?;
    let (bytes, codes) = (input.bytes(), output.bytes());
    threads::run(py, count, || unpack_into(bytes, bits, codes))?;
    Ok(output.finish())
}
