//! Casts and packing.

use std::ffi::c_char;

use tensorbits::minifloat::{
    Decoder, Encoder, FloatFormat, FloatType, FloatsMut, Overflow, Rounding, pack_into, unpack_into,
};
use tensorbits::quant::{float_format_of, float_type_of, parallel};
use tensorbits::tensor::DataType;

use crate::error::{Result, Status, boundary};
use crate::pointer::{named, or_zeros};
use crate::tensor::{DLTensor, View, transform};

/// The options of tensorbits_cast.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct CastOptions {
    /// If set, `from` is uint8 with one code of this format in each byte, such as "fp6" or
    /// "hifloat8".
    pub from_format: *const c_char,
    /// The same for `to`.
    pub to_format: *const c_char,
    /// "nearest_even", "nearest_away", "toward_zero", "up", "down" or "stochastic". The default is
    /// the format's standard one.
    pub rounding: *const c_char,
    /// The seed of stochastic rounding. Use a new one for each tensor.
    pub seed: u64,
    /// If not 0, overflow gives infinity or NaN where the format has one, and not the largest value.
    pub no_saturation: i32,
}

/// The mode called `name`, if there is a name.
///
/// # Safety
///
/// As for [`named`].
pub(crate) unsafe fn rounding_named(name: *const c_char, seed: u64) -> Result<Option<Rounding>> {
    // SAFETY: the caller's promise.
    Ok(unsafe { named("rounding", name) }?.map(|mode| match mode {
        Rounding::Stochastic { .. } => Rounding::Stochastic { seed },
        mode => mode,
    }))
}

enum Elements {
    Wide(FloatType),
    Narrow { format: FloatFormat, is_packed: bool },
}

impl Elements {
    fn of(view: &View, format_in_bytes: Option<FloatFormat>) -> Result<Self> {
        if let Some(format) = format_in_bytes {
            return view
                .require_type(DataType::UInt8)
                .map(|()| Self::Narrow { format, is_packed: false });
        }
        let narrow =
            float_format_of(view.data_type).map(|format| Self::Narrow { format, is_packed: true });
        let expected = "a float type, or uint8 and a format in the options";
        (float_type_of(view.data_type).map(Self::Wide).or(narrow))
            .ok_or_else(|| Status::BadType.expected(view.name, expected, view.data_type))
    }
}

/// Converts between any two float types with a single rounding. Both tensors have the same dims.
///
/// A target of 16 bits or more rounds to nearest even and overflows to infinity.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tensorbits_cast(
    from: *const DLTensor,
    to: *const DLTensor,
    options: *const CastOptions,
) -> Status {
    // SAFETY: the caller's duty.
    boundary(|| unsafe {
        let options = or_zeros(options);
        let [from, to] = [View::new("from", from)?, View::new("to", to)?];
        let source = Elements::of(&from, named("from_format", options.from_format)?)?;
        let target = Elements::of(&to, named("to_format", options.to_format)?)?;
        let rounding = rounding_named(options.rounding, options.seed)?;
        let overflow =
            if options.no_saturation == 0 { Overflow::Saturate } else { Overflow::NonFinite };
        cast([(&from, source), (&to, target)], rounding, overflow)
    })
}

fn cast(
    [(from, source), (to, target)]: [(&View, Elements); 2],
    rounding: Option<Rounding>,
    overflow: Overflow,
) -> Result<()> {
    to.require_dims(&from.dims)?;
    let decoder = match source {
        Elements::Wide(_) => None,
        Elements::Narrow { format, is_packed: true } => Some(Decoder::new(format).packed()),
        Elements::Narrow { format, is_packed: false } => Some(Decoder::new(format)),
    };
    transform(from, to, |input, out| match target {
        Elements::Wide(float_type) => {
            if let Some(found) = rounding.filter(|&mode| mode != Rounding::NearestEven) {
                let expected = format!("nearest_even for {float_type}");
                return Err(Status::BadArgument.expected("rounding", expected, found));
            }
            let out = FloatsMut::from_bytes(float_type, out)?;
            Ok(match decoder {
                Some(decoder) => parallel::decode_into(&decoder, &input.bytes, out),
                None => parallel::convert(input.floats()?, out),
            }?)
        }
        Elements::Narrow { format, is_packed } => {
            let rounding = rounding.unwrap_or(format.standard_rounding());
            let encoder = Encoder::new(format).rounding(rounding).overflow(overflow);
            let encoder = if is_packed { encoder.packed() } else { encoder };
            Ok(match decoder {
                Some(decoder) => {
                    parallel::transcode_into(&encoder, &decoder, &input.bytes, from.count(), out)
                }
                None => parallel::encode_into(&encoder, input.floats()?, out),
            }?)
        }
    })
}

/// Fails unless `codes` has one in each byte, and `packed` is bytes or of their width.
fn require_packable(codes: &View, bits: u32, packed: &View) -> Result<()> {
    codes.require_type(DataType::UInt8)?;
    if packed.bits() == bits { Ok(()) } else { packed.require_type(DataType::UInt8) }
}

/// Packs `codes`, which is uint8 with one code of 1 to 8 `bits` in each byte, into a bit stream.
/// `packed` is uint8 or a type of that width, and has just the bytes that the codes take.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tensorbits_pack(
    codes: *const DLTensor,
    bits: u32,
    packed: *const DLTensor,
) -> Status {
    boundary(|| {
        // SAFETY: the caller's duty.
        let [codes, packed] = unsafe { [View::new("codes", codes)?, View::new("packed", packed)?] };
        require_packable(&codes, bits, &packed)?;
        transform(&codes, &packed, |codes, out| Ok(pack_into(&codes.bytes, bits, out)?))
    })
}

/// Undoes tensorbits_pack, for as many codes as `codes` holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tensorbits_unpack(
    packed: *const DLTensor,
    bits: u32,
    codes: *const DLTensor,
) -> Status {
    boundary(|| {
        // SAFETY: the caller's duty.
        let [packed, codes] = unsafe { [View::new("packed", packed)?, View::new("codes", codes)?] };
        require_packable(&codes, bits, &packed)?;
        transform(&packed, &codes, |packed, out| Ok(unpack_into(&packed.bytes, bits, out)?))
    })
}
