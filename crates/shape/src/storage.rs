//! How a shape is stored, so that the usual questions about it take one comparison.
//!
//! The element count is worked out when the dims are set. Up to rank 6 everything lies in one block
//! of 64 bytes, which clones several times as fast as a small vector does.

use alloc::boxed::Box;

use crate::{Format, Integer, TensorShape};

pub(crate) const INLINE_RANK: usize = 6;

/// In place of an element count: a dim is unknown, or the product overflows.
const NO_COUNT: i64 = -1;
/// In place of an element count: the rank is unknown.
const NO_RANK: i64 = -2;

/// Equal dims, flags and formats are stored alike, so the derived comparison and hash are right.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Storage {
    block: Block,
    /// The dims, if there are too many for the block.
    spilled: Option<Box<[i64]>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Block {
    /// Those past `used` hold 0.
    slots: [i64; INLINE_RANK],
    used: Length,
    /// As `used`, but zero while the rank is unknown.
    axes: Length,
    /// The element count, `NO_COUNT` or `NO_RANK`.
    count: i64,
    unknown_rank_flag: bool,
    format: Format,
}

/// An enum, so that the compiler knows its range and slicing by it needs no bounds check.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Length {
    Zero,
    One,
    Two,
    Three,
    Four,
    Five,
    Six,
}

impl Block {
    const SCALAR: Self = Self {
        slots: [0; INLINE_RANK],
        used: Length::Zero,
        axes: Length::Zero,
        count: 1,
        unknown_rank_flag: false,
        format: Format::ND,
    };

    /// With the rank a constant, the copy and the product are straight-line code.
    #[inline(always)]
    fn of<const RANK: usize>(dims: &[impl Integer], used: Length) -> Self {
        let dims: &[i64; RANK] = &core::array::from_fn(|axis| dims[axis].to_i64());
        let slots = core::array::from_fn(|axis| *dims.get(axis).unwrap_or(&0));
        let (count, axes) = match plain_product(dims).ok_or_else(|| unusual_count(dims)) {
            Err(NO_RANK) => (NO_RANK, Length::Zero),
            Ok(count) | Err(count) => (count, used),
        };
        Self { slots, used, axes, count, ..Self::SCALAR }
    }
}

/// The product of `dims`, if none is negative and no step overflows.
#[inline]
fn plain_product(dims: &[i64]) -> Option<i64> {
    let (product, signs) = dims.iter().try_fold((1_i64, 0), |(product, signs), &dim| {
        Some((product.checked_mul(dim)?, signs | dim))
    })?;
    (signs >= 0).then_some(product)
}

/// The `count` of a shape that has a clear flag and no plain product.
#[cold]
fn unusual_count(dims: &[i64]) -> i64 {
    match dims.iter().min() {
        _ if dims == TensorShape::UNKNOWN_RANK_DIMS => NO_RANK,
        // A later 0 undoes an overflow.
        Some(0) => 0,
        _ => NO_COUNT,
    }
}

impl Clone for Storage {
    #[inline]
    fn clone(&self) -> Self {
        // The dims first, so that the block is not parked on the stack across an allocation.
        Self { spilled: self.spilled.clone(), block: self.block }
    }
}

impl Storage {
    pub(crate) const SCALAR: Self = Self { block: Block::SCALAR, spilled: None };
    pub(crate) const UNKNOWN: Self = Self {
        block: Block { count: NO_RANK, unknown_rank_flag: true, ..Block::SCALAR },
        spilled: None,
    };

    /// These dims with a clear flag, in the format `ND`.
    ///
    /// Always inlined, so that a rank known to the caller leaves one arm, and the block is written
    /// where it will stay.
    #[inline(always)]
    pub(crate) fn new(dims: &[impl Integer]) -> Self {
        let block = match dims.len() {
            0 => Block::SCALAR,
            1 => Block::of::<1>(dims, Length::One),
            2 => Block::of::<2>(dims, Length::Two),
            3 => Block::of::<3>(dims, Length::Three),
            4 => Block::of::<4>(dims, Length::Four),
            5 => Block::of::<5>(dims, Length::Five),
            6 => Block::of::<6>(dims, Length::Six),
            // Ascend's highest ranks. A constant length saves a loop and a call to copy.
            7 => return Self::spilled(&dims[..7]),
            8 => return Self::spilled(&dims[..8]),
            _ => return Self::spilled(dims),
        };
        Self { block, spilled: None }
    }

    #[inline(always)]
    fn spilled(dims: &[impl Integer]) -> Self {
        let dims: Box<[i64]> = dims.iter().map(|dim| dim.to_i64()).collect();
        let count = plain_product(&dims).unwrap_or_else(|| unusual_count(&dims));
        Self { block: Block { count, ..Block::SCALAR }, spilled: Some(dims) }
    }

    #[inline]
    pub(crate) fn dims(&self) -> &[i64] {
        self.spilled.as_deref().unwrap_or(&self.block.slots[..self.block.used as usize])
    }

    /// The dim on `axis`, unless the rank is unknown.
    #[inline]
    pub(crate) fn dim(&self, axis: usize) -> Option<i64> {
        if let Some(&dim) = self.block.slots[..self.block.axes as usize].get(axis) {
            return Some(dim);
        }
        self.spilled.as_ref().filter(|_| !self.block.unknown_rank_flag)?.get(axis).copied()
    }

    #[inline]
    pub(crate) fn count(&self) -> Option<i64> {
        (self.block.count >= 0).then_some(self.block.count)
    }

    #[inline]
    pub(crate) fn unknown_rank(&self) -> bool {
        self.block.count == NO_RANK
    }

    #[inline]
    pub(crate) fn unknown_rank_flag(&self) -> bool {
        self.block.unknown_rank_flag
    }

    #[inline]
    pub(crate) fn set_unknown_rank_flag(&mut self, flag: bool) {
        if flag {
            self.block =
                Block { axes: Length::Zero, count: NO_RANK, unknown_rank_flag: true, ..self.block };
        } else if self.block.unknown_rank_flag {
            self.block = Block { format: self.format(), ..Self::new(self.dims()).block };
        }
    }

    #[inline]
    pub(crate) fn format(&self) -> Format {
        self.block.format
    }

    #[inline]
    pub(crate) fn set_format(&mut self, format: Format) {
        self.block.format = format;
    }
}
