//! A quantised tensor transposed, sliced or laid out for a GPU, with every code and scale kept.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use tensorbits_layout::{Conversion, Layout};
use tensorbits_minifloat::same_name;
use tensorbits_quant::{Block, Part, Quantized, ScaleType, Scheme};
use tensorbits_tensor::{DataType, Tensor};

use crate::VerifyError;
use crate::cells::{Cells, block_dims};
use crate::error::list;

/// The memory layouts that block-scaled kernels take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// `blackwell`: row-major elements, and scales in [`Layout::NvidiaScales128x4`].
    Blackwell,
    /// `gfx950`: row-major elements, and scales in [`Layout::AmdScalesGfx950`].
    Gfx950,
    /// `gfx950_preshuffled`: the same, with the elements in [`Layout::AmdWeights16x16`], as aiter's
    /// kernels take weights.
    Gfx950Preshuffled,
}

impl Target {
    /// Every target.
    pub const ALL: &[Self] = &[Self::Blackwell, Self::Gfx950, Self::Gfx950Preshuffled];

    /// The name that [`FromStr`] takes.
    pub const fn name(self) -> &'static str {
        ["blackwell", "gfx950", "gfx950_preshuffled"][self as usize]
    }

    /// The layouts of the elements and of the scales.
    fn layouts(self) -> [Layout; 2] {
        match self {
            Self::Blackwell => [Layout::Nd, Layout::NvidiaScales128x4],
            Self::Gfx950 => [Layout::Nd, Layout::AmdScalesGfx950],
            Self::Gfx950Preshuffled => [Layout::AmdWeights16x16, Layout::AmdScalesGfx950],
        }
    }

    fn require(self, scheme: Scheme) -> Result<(), VerifyError> {
        let is_mx = (scheme.block(), scheme.scale_type()) == (Block::Run(32), ScaleType::E8M0);
        let is_fp4_in_16s = scheme.element() == Scheme::NVFP4.element()
            && scheme.block() == Block::Run(16)
            && scheme.scale_type().size() == 1;
        let (is_taken, expected) = match self {
            Self::Blackwell => (is_mx || is_fp4_in_16s, "MX or NVFP4"),
            Self::Gfx950 => (is_mx, "MX"),
            Self::Gfx950Preshuffled => (is_mx && scheme.element().bits() != 6, "MXFP8 or MXFP4"),
        };
        if is_taken { Ok(()) } else { Err(VerifyError::of_type(self.name(), expected, scheme)) }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Target {
    type Err = VerifyError;

    fn from_str(text: &str) -> Result<Self, VerifyError> {
        Self::ALL.iter().copied().find(|target| same_name(text, target.name())).ok_or_else(|| {
            let expected = format!("one of {}", list(Self::ALL));
            VerifyError::of_option("target", expected, format!("{text:?}"))
        })
    }
}

/// Further methods of [`Quantized`]. None of them quantises again.
///
/// ```
/// use tensorbits_quant::{Quantizer, Scheme};
/// use tensorbits_verify::{Rearrange, Target};
///
/// // A weight of K × N, with blocks down its columns.
/// let weight = Quantizer::new(Scheme::MXFP4).axis(0).quantize_values(&[1.0_f32; 64 * 8], [64, 8])?;
/// assert_eq!(weight.transposed()?.sliced(0, 2..5)?.dims(), [3, 64]);
///
/// let [data, scales] = weight.arranged_for(Target::Blackwell)?;
/// assert_eq!((data.dims(), scales.bytes().len()), (&[8, 32][..], 128 * 4));
/// # Ok::<(), tensorbits_verify::VerifyError>(())
/// ```
pub trait Rearrange {
    /// The elements' codes, one in each byte, in row-major order.
    fn codes(&self) -> Vec<u8>;

    /// A copy with the last two axes swapped. The blocks turn with them.
    fn transposed(&self) -> Result<Quantized<'static>, VerifyError>;

    /// A copy of `range` along `axis`. Fails unless the range starts on a block's edge.
    fn sliced(&self, axis: usize, range: Range<usize>) -> Result<Quantized<'static>, VerifyError>;

    /// The bytes of the elements and of the scales as kernels for `target` take them, in tensors
    /// of `u8`. The blocks' axis, which is the product's K, is moved to the end first.
    fn arranged_for(&self, target: Target) -> Result<[Tensor<'static>; 2], VerifyError>;
}

impl Rearrange for Quantized<'_> {
    fn codes(&self) -> Vec<u8> {
        Cells::of_part(self, Part::Codes, self.data()).bytes.into_owned()
    }

    fn transposed(&self) -> Result<Quantized<'static>, VerifyError> {
        let rank = self.dims().len();
        if rank < 2 {
            return Err(VerifyError::of_dims("a transpose", "at least 2 dims", self.dims()));
        }
        moved_to_end(self, rank - 2)
    }

    fn sliced(&self, axis: usize, range: Range<usize>) -> Result<Quantized<'static>, VerifyError> {
        let mut dims = self.dims().to_vec();
        if dims.get(axis).is_none_or(|&dim| range.start > range.end || range.end > dim) {
            let expected = format!("dims that hold {range:?} along axis {axis}");
            return Err(VerifyError::of_dims("a slice", expected, &dims));
        }
        let blocks = match block_dims(self)[axis] {
            None => 0..1,
            Some(extent) if range.start.is_multiple_of(extent) => {
                range.start / extent..range.end.div_ceil(extent)
            }
            Some(extent) => {
                let expected = format!("a start on the edge of a block of {extent}");
                return Err(VerifyError::of_option("a slice", expected, range.start));
            }
        };
        let scale_dims = self.storage().scale_dims;
        dims[axis] = range.len();
        rebuilt(self, self.scheme(), &dims, self.axis(), |part, cells| {
            if part == Part::Codes {
                return Ok(cells.sliced(axis, range.clone()));
            }
            let per_block = cells.dims[axis] / scale_dims[axis].max(1);
            Ok(cells.sliced(axis, blocks.start * per_block..blocks.end * per_block))
        })
    }

    fn arranged_for(&self, target: Target) -> Result<[Tensor<'static>; 2], VerifyError> {
        target.require(self.scheme())?;
        let is_last = self.axis() + 1 >= self.dims().len();
        let moved = if is_last { None } else { Some(moved_to_end(self, self.axis())?) };
        let quantized = moved.as_ref().unwrap_or(self);
        let storage = quantized.storage();
        let arrange = |layout, bytes, dims: &[usize]| {
            let plan = Conversion::new(Layout::Nd, layout).plan(dims, 8)?;
            Ok::<_, VerifyError>(plan.apply(&Tensor::new("", DataType::UInt8, dims, bytes)?)?)
        };
        let [data_layout, scale_layout] = target.layouts();
        Ok([
            arrange(data_layout, quantized.data(), &storage.data_dims)?,
            arrange(scale_layout, quantized.scales(), &storage.scale_dims)?,
        ])
    }
}

/// Tiles only ever trade their two axes.
fn moved_to_end(
    quantized: &Quantized<'_>,
    moved: usize,
) -> Result<Quantized<'static>, VerifyError> {
    let mut dims = quantized.dims().to_vec();
    dims[moved..].rotate_left(1);
    let last = dims.len() - 1;
    let scheme = quantized.scheme();
    let (scheme, axis) = match (scheme.block(), quantized.axis()) {
        (Block::Tile { rows, columns }, _) => {
            (scheme.with_block(Block::Tile { rows: columns, columns: rows })?, last)
        }
        (Block::Tensor, _) => (scheme, last),
        (_, axis) if axis == moved => (scheme, last),
        (_, axis) => (scheme, axis - usize::from(axis > moved)),
    };
    rebuilt(quantized, scheme, &dims, axis, |_, cells| cells.moved_to_end(moved))
}

/// Passes each part that has axes through `change`.
fn rebuilt(
    quantized: &Quantized<'_>,
    scheme: Scheme,
    dims: &[usize],
    axis: usize,
    change: impl Fn(Part, &Cells<'_>) -> Result<Cells<'static>, VerifyError>,
) -> Result<Quantized<'static>, VerifyError> {
    let parts = quantized.parts().try_map_buffers(|part, bytes| {
        let cells = Cells::of_part(quantized, part, bytes);
        match cells.dims.is_empty() {
            true => Ok(bytes.to_vec()),
            false => change(part, &cells).map(Cells::into_packed_rows),
        }
    })?;
    Ok(Quantized::new(scheme, dims, Some(axis), parts)?)
}
