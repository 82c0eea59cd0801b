//! GGUF's block types: the same parts as a [`Quantized`] has, interleaved and with other bit orders.

mod fields;

use std::ops::Range;

use tensorbits_minifloat::{pack_into, packed_len, unpack_into};
use tensorbits_simd::pieces;

use self::fields::{Field, ROWS};
use crate::error::{require_length, zeros};
use crate::geometry::Geometry;
use crate::{Part, Parts, QuantError, Quantized, ScaleType, Scheme, TensorScale};

/// The values whose codes are unpacked at a time.
const CHUNK: usize = 8192;

/// One of GGUF's block types. Converting to and from its bytes loses nothing.
///
/// ```
/// use tensorbits_quant::{GgufType, Quantizer, Scheme};
///
/// let q4_0 = GgufType::of(Scheme::Q4_0)?;
/// let quantized = Quantizer::new(Scheme::Q4_0).quantize_values(&[-8.0_f32; 32], [1, 32])?;
/// let bytes = q4_0.write(&quantized)?;
/// assert_eq!((q4_0.id(), bytes.len(), &bytes[..3]), (2, 18, &[0x00, 0x3C, 0x00][..]));
/// assert_eq!(q4_0.read(&bytes, [1, 32])?, quantized);
/// # Ok::<(), tensorbits_quant::QuantError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GgufType {
    id: u32,
    scheme: Scheme,
    block_len: usize,
    fields: &'static [Field],
}

impl GgufType {
    /// Every type that can be converted.
    pub const ALL: &[Self] = ROWS;

    /// The type that has this number in a file, if it can be converted.
    pub fn from_id(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|known| known.id == id)
    }

    /// The type that holds `scheme`. Fails if GGUF has none.
    pub fn of(scheme: Scheme) -> Result<Self, QuantError> {
        Self::ALL.iter().copied().find(|known| known.scheme == scheme).ok_or_else(|| {
            let names = crate::error::list(Self::ALL.iter().map(|known| known.scheme));
            let expected = format!("one of GGUF's schemes {names}");
            QuantError::Unknown { expected, found: scheme.to_string() }
        })
    }

    /// Its number in a file.
    pub const fn id(self) -> u32 {
        self.id
    }

    /// Its scheme, whose name is GGUF's in lower case.
    pub const fn scheme(self) -> Scheme {
        self.scheme
    }

    /// The values in one of GGUF's blocks, which must divide a tensor's last dim.
    pub const fn block_len(self) -> usize {
        self.block_len
    }

    /// The bytes of one block.
    pub fn block_bytes(self) -> usize {
        self.fields.iter().map(|field| field.bytes(self)).sum()
    }

    /// The bytes of a tensor of `dims`, with the fastest axis last. Fails unless its rows are whole
    /// blocks, or on overflow.
    pub fn tensor_bytes(self, dims: &[usize]) -> Result<usize, QuantError> {
        if !dims.last().is_some_and(|last| last.is_multiple_of(self.block_len)) {
            let Self { scheme, block_len: run, .. } = self;
            return Err(QuantError::PartialBlock { scheme, run, dims: dims.to_vec() });
        }
        Ok(Geometry::new(self.scheme, dims, None)?.values / self.block_len * self.block_bytes())
    }

    /// The tensor of `dims` that `bytes` hold, which decodes to the same bits as in llama.cpp. NVFP4
    /// gets the tensor scale 1, since a file keeps that apart. Fails if the length does not fit.
    pub fn read(
        self,
        bytes: &[u8],
        dims: impl AsRef<[usize]>,
    ) -> Result<Quantized<'static>, QuantError> {
        let dims = dims.as_ref();
        require_length("bytes of blocks", dims, self.tensor_bytes(dims)?, bytes.len())?;
        let sizes = self.scheme.part_bytes(dims, None)?;
        let mut parts = sizes.try_map_buffers(|_, len| zeros::<u8>(len, dims))?;
        let bits = self.scheme.element().bits();
        let mut codes = [0; CHUNK];
        for blocks in self.chunks(bytes.len()) {
            let mut items =
                parts.slices_mut().map_buffers(|part, all| &mut all[self.range(part, &blocks)]);
            let packed =
                std::mem::replace(&mut items.codes, &mut codes[..blocks.len() * self.block_len]);
            let bytes = &bytes[blocks.start * self.block_bytes()..blocks.end * self.block_bytes()];
            self.read_fields(bytes, &mut items);
            self.correct_specials(items.codes, items.scales);
            pack_into(items.codes, bits, packed)?;
        }
        Quantized::new(
            self.scheme,
            dims,
            None,
            parts.map_tensor_scale(|_| TensorScale::Multiplier(1.0)),
        )
    }

    /// Writes the blocks of `quantized`, and leaves its tensor scale to the caller.
    ///
    /// Fails for another scheme or axis, if the length of `out` is not
    /// [`tensor_bytes`](Self::tensor_bytes), and for an MXFP4 or NVFP4 scale that is NaN or negative.
    pub fn write_into(self, quantized: &Quantized<'_>, out: &mut [u8]) -> Result<(), QuantError> {
        let (scheme, dims) = (quantized.scheme(), quantized.dims());
        if scheme != self.scheme {
            return Err(QuantError::Unknown {
                expected: self.scheme.to_string(),
                found: scheme.to_string(),
            });
        }
        require_length("bytes of blocks", dims, self.tensor_bytes(dims)?, out.len())?;
        if quantized.axis() + 1 != dims.len() {
            let expected = "the last axis, as GGUF has it,";
            return Err(QuantError::Axis {
                scheme,
                expected,
                rank: dims.len(),
                axis: quantized.axis(),
            });
        }
        if let Some(format) = scheme.scale_type().format() {
            let found = format.decode(quantized.scales().iter().copied().max().unwrap_or(0));
            if found.is_nan() || found.is_sign_negative() {
                let expected = "scales that GGUF can hold, which are positive numbers";
                return Err(QuantError::Scale { expected, found: found.into() });
            }
        }
        let mut codes = [0; CHUNK];
        for blocks in self.chunks(out.len()) {
            let items = quantized.parts().map_buffers(|part, all| &all[self.range(part, &blocks)]);
            let codes = &mut codes[..blocks.len() * self.block_len];
            unpack_into(items.codes, scheme.element().bits(), codes)?;
            let out = &mut out[blocks.start * self.block_bytes()..blocks.end * self.block_bytes()];
            self.write_fields(&Parts { codes, ..items }, out);
        }
        Ok(())
    }

    /// [`write_into`](Self::write_into) a new vector.
    pub fn write(self, quantized: &Quantized<'_>) -> Result<Vec<u8>, QuantError> {
        let mut bytes = zeros(self.tensor_bytes(quantized.dims())?, quantized.dims())?;
        self.write_into(quantized, &mut bytes).map(|()| bytes)
    }

    fn chunks(self, bytes: usize) -> impl Iterator<Item = Range<usize>> {
        pieces(0..bytes / self.block_bytes(), CHUNK / self.block_len)
    }

    /// The bytes that `blocks` have in a part's buffer.
    fn range(self, part: Part, blocks: &Range<usize>) -> Range<usize> {
        let size = match part {
            Part::Codes => packed_len(self.block_len, self.scheme.element().bits()),
            _ => self.items(part),
        };
        blocks.start * size..blocks.end * size
    }

    /// The bytes that a block has of a part, with one code to a byte.
    fn items(self, part: Part) -> usize {
        match part {
            Part::Codes => self.block_len,
            Part::Scales | Part::Minimums => self.scheme.scale_bytes([1, self.block_len]),
            _ => self.scheme.sub_blocks().map_or(0, |(len, _)| self.block_len / len),
        }
    }

    /// Rewrites what llama.cpp reads differently in the FP4 types. It has no −0 and no NaN: NVFP4's
    /// 0x7F is a scale of 0, its sign bit is ignored, and MXFP4's 255 is 2^128. NVFP4's 0xFF, which no
    /// encoder writes and which E4M3FN has no value for, stays NaN.
    fn correct_specials(self, codes: &mut [u8], scales: &mut [u8]) {
        const NEGATIVE_ZERO: u8 = 8;
        const DOUBLED: [u8; 8] = [0, 2, 4, 5, 6, 7, 7, 7];
        match self.scheme.scale_type() {
            ScaleType::Float(_) => return,
            ScaleType::E4M3FN => {
                scales
                    .iter_mut()
                    .for_each(|scale| *scale = if *scale == 0x7F { 0 } else { *scale & 0x7F });
            }
            ScaleType::E8M0 => {
                for (codes, scale) in
                    codes.chunks_mut(self.block_len).zip(scales).filter(|it| *it.1 == u8::MAX)
                {
                    // The values that doubling cuts short overflow f32 anyway.
                    *scale -= 1;
                    codes
                        .iter_mut()
                        .for_each(|code| *code = *code & 8 | DOUBLED[usize::from(*code & 7)]);
                }
            }
        }
        codes.iter_mut().for_each(|code| *code = if *code == NEGATIVE_ZERO { 0 } else { *code });
    }
}
