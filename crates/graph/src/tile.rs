//! What follows from a macro tile: its indexes, and the parts of a wave and of a thread.

use crate::dimension::{
    MacroTile, MacroTileIndex, ThreadTile, WaveTile, WaveTileIndex, WaveTileNumber,
};

/// Where a tile is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum MemoryType {
    /// Device memory.
    Global,
    /// A workgroup's shared memory.
    Lds,
    /// Accumulator registers.
    Agpr,
    /// Vector registers.
    Vgpr,
    /// Registers across a wave.
    Wave,
    /// Across a wave, loaded by way of shared memory.
    WaveLds,
    /// Across a wave, split into parts.
    WaveSplit,
    /// Across a wave, loaded straight into shared memory.
    WaveDirect2Lds,
    /// Across a wave, swizzled between lanes.
    WaveSwizzle,
    /// A constant.
    Literal,
    /// Not decided.
    #[default]
    None,
}

/// A tile's role in a matrix product.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum LayoutType {
    /// Scratch memory.
    Scratch,
    /// The left operand, m by k.
    MatrixA,
    /// The right operand, k by n.
    MatrixB,
    /// The result, m by n.
    MatrixAccumulator,
    /// No role.
    #[default]
    None,
}

impl MacroTile {
    /// A tile with these sizes along its axes.
    pub fn with_sizes(sizes: impl Into<Vec<u64>>) -> Self {
        let sizes = sizes.into();
        Self { size: product(&sizes), sizes, ..Self::default() }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.sizes.len()
    }

    /// The place inside the tile along axis `dim`, with its row-major stride. `None` if there is no
    /// such axis or the stride overflows.
    pub fn index(&self, dim: u32) -> Option<MacroTileIndex> {
        let (size, stride) = size_and_stride(&self.sizes, dim)?;
        Some(MacroTileIndex::sized(size).with_dim(dim).with_stride(stride))
    }

    /// The bytes of padding in the whole tile. `None` on overflow, or if a tile that is not an
    /// operand of a matrix product has any.
    pub fn padding(&self) -> Option<u64> {
        let mut lines = self.pad_bytes.iter().zip(self.sizes.iter().rev());
        let total = lines.try_fold(0, |sum, (pad, &size)| pad.checked_mul(size)?.checked_add(sum));
        let is_operand = matches!(self.layout, LayoutType::MatrixA | LayoutType::MatrixB);
        total.filter(|&total| total == 0 || is_operand)
    }

    /// A wave's part, from sub-tile sizes m, n and k. `None` unless this is a matrix with a role in
    /// a product and those sizes are decided and divide it.
    pub fn wave_tile(&self) -> Option<WaveTile> {
        let axes = match self.layout {
            LayoutType::MatrixA => [0, 2],
            LayoutType::MatrixB => [2, 1],
            LayoutType::MatrixAccumulator => [0, 1],
            LayoutType::Scratch | LayoutType::None => return None,
        };
        let sizes = axes.iter().map(|&axis| *self.sub_tile_sizes.get(axis)?);
        let sizes = sizes.collect::<Option<Vec<_>>>()?;
        Some(WaveTile {
            size: product(&sizes),
            counts: self.counts(&sizes)?,
            sizes,
            layout: self.layout,
            pad_bytes: self.pad_bytes.clone(),
            ..WaveTile::default()
        })
    }

    /// A thread's part. `None` unless the sub-tile sizes are decided and divide the tile.
    pub fn thread_tile(&self) -> Option<ThreadTile> {
        let sizes = self.sub_tile_sizes.iter().copied().collect::<Option<Vec<_>>>()?;
        let counts = self.counts(&sizes)?;
        Some(ThreadTile { size: product(&sizes), sizes, counts, ..ThreadTile::default() })
    }

    fn counts(&self, parts: &[u64]) -> Option<Vec<u64>> {
        let count =
            |(&whole, &part): (&u64, &u64)| (whole.checked_rem(part)? == 0).then(|| whole / part);
        (parts.len() == self.rank()).then(|| self.sizes.iter().zip(parts).map(count).collect())?
    }
}

impl WaveTile {
    /// Which wave tile along axis `dim`, or `None` if there is no such axis.
    pub fn number(&self, dim: u32) -> Option<WaveTileNumber> {
        Some(WaveTileNumber::sized(*self.counts.get(dim as usize)?).with_dim(dim).with_stride(1))
    }

    /// As [`MacroTile::index`].
    pub fn index(&self, dim: u32) -> Option<WaveTileIndex> {
        let (size, stride) = size_and_stride(&self.sizes, dim)?;
        Some(WaveTileIndex::sized(size).with_dim(dim).with_stride(stride))
    }
}

fn product(sizes: &[u64]) -> Option<u64> {
    sizes.iter().try_fold(1_u64, |product, &size| product.checked_mul(size))
}

fn size_and_stride(sizes: &[u64], dim: u32) -> Option<(u64, u64)> {
    let (&size, faster) = sizes.get(dim as usize..)?.split_first()?;
    Some((size, product(faster)?))
}
