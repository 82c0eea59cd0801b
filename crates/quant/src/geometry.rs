//! Where a tensor's blocks lie, for any rank and axis.
//!
//! Every case is reduced to a stack of matrices tiled by rectangles. Blocks along a leading axis
//! are rectangles one column wide.

use std::ops::Range;

use tensorbits_minifloat::packed_len;

use crate::error::require_length;
use crate::{Block, DataType, Part, Parts, QuantError, Scheme};

/// The buffers that hold a quantised tensor.
///
/// Elements keep the tensor's row-major order whatever the axis of the blocks. They are packed low
/// bits first, and each row of the last axis starts on a byte. Scales are row-major too.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Storage {
    /// The tensor's dims, with the last one counted in bytes.
    pub data_dims: Vec<usize>,
    /// The tensor's dims, counted in blocks; none for a single scale.
    pub scale_dims: Vec<usize>,
    /// The length of the elements' buffer.
    pub data_bytes: usize,
    /// The length of the scales' buffer.
    pub scale_bytes: usize,
}

impl Scheme {
    /// The buffers for a tensor of `dims` with blocks along `axis`, by default the last. A scalar
    /// is stored as one row of one value.
    ///
    /// Fails if there is no such axis, if tiles are given another than the last, or on overflow.
    pub fn storage(self, dims: &[usize], axis: Option<usize>) -> Result<Storage, QuantError> {
        let geometry = Geometry::new(self, dims, axis)?;
        Ok(self.storage_of(&geometry, dims, axis.unwrap_or(dims.len().saturating_sub(1))))
    }

    /// The length of each part's buffer, under the same conditions as [`storage`](Self::storage).
    pub fn part_bytes(
        self,
        dims: &[usize],
        axis: Option<usize>,
    ) -> Result<Parts<usize>, QuantError> {
        let geometry = Geometry::new(self, dims, axis)?;
        Ok(self.parts().map(|part, ()| geometry.len_of(part)))
    }

    /// The type and the dims of each part's buffer. The packed elements are given as bytes.
    pub fn part_forms(
        self,
        dims: &[usize],
        axis: Option<usize>,
    ) -> Result<Parts<(DataType, Vec<usize>), ()>, QuantError> {
        let Storage { data_dims, scale_dims, .. } = self.storage(dims, axis)?;
        let scale_type = self.scale_type().name().parse().expect("every scale type is a data type");
        Ok(self.parts().map_buffers(|part, ()| match (part, self.sub_blocks(), dims) {
            (Part::Codes, ..) => (DataType::UInt8, data_dims.clone()),
            (Part::ZeroPoints, ..) => (DataType::Int8, scale_dims.clone()),
            (Part::SubScales | Part::SubMinimums, Some((len, _)), [leading @ .., last]) => {
                let integers =
                    if self.extras().signed_scales { DataType::Int8 } else { DataType::UInt8 };
                (integers, [leading, &[last / len]].concat())
            }
            _ => (scale_type, scale_dims.clone()),
        }))
    }

    /// The parts that a tensor in this scheme has.
    #[inline]
    pub fn parts(self) -> Parts<()> {
        let has_sub_blocks = self.sub_blocks().is_some();
        Parts {
            zero_points: self.has_zero_points().then_some(()),
            minimums: self.has_minimums().then_some(()),
            sub_scales: has_sub_blocks.then_some(()),
            sub_minimums: (has_sub_blocks && self.has_minimums()).then_some(()),
            tensor_scale: self.has_tensor_scale().then_some(()),
            ..Parts::new((), ())
        }
    }

    pub(crate) fn storage_of(self, geometry: &Geometry, dims: &[usize], axis: usize) -> Storage {
        let mut data_dims = if dims.is_empty() { vec![1] } else { dims.to_vec() };
        let (mut scale_dims, last) = (data_dims.clone(), data_dims.len() - 1);
        data_dims[last] = self.row_bytes(geometry.last_dim);
        match self.block() {
            Block::Tensor => scale_dims.clear(),
            Block::Row => scale_dims[axis] = 1,
            Block::Run(run) => scale_dims[axis] = scale_dims[axis].div_ceil(run),
            Block::Tile { rows, columns } => {
                for (dim, size) in scale_dims.iter_mut().rev().zip([columns, rows]) {
                    *dim = dim.div_ceil(size);
                }
            }
        }
        let Geometry { data_bytes, scale_bytes, .. } = *geometry;
        Storage { data_dims, scale_dims, data_bytes, scale_bytes }
    }
}

/// `matrices` matrices of `rows` × `columns`, in blocks of `block_rows` × `block_columns`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    pub(crate) matrices: usize,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) block_rows: usize,
    pub(crate) block_columns: usize,
    /// The width that a code takes.
    pub(crate) bits: u32,
    /// The bytes of one block's scale: 0 if all share one, and the blocks only divide the work.
    pub(crate) scale_size: usize,
    /// Blocks that are the scheme's sub-blocks share a stored scale in groups of two to this power.
    pub(crate) group_log2: u32,
    pub(crate) blocks: usize,
    pub(crate) last_dim: usize,
    pub(crate) values: usize,
    pub(crate) data_bytes: usize,
    pub(crate) scale_bytes: usize,
}

impl Geometry {
    pub(crate) fn new(
        scheme: Scheme,
        dims: &[usize],
        axis: Option<usize>,
    ) -> Result<Self, QuantError> {
        let bad_axis = |expected| QuantError::Axis {
            scheme,
            expected,
            rank: dims.len(),
            axis: axis.unwrap_or(0),
        };
        // The limit leaves room for an f64 or a scale per value, and covers the other dims of an
        // empty tensor too.
        let extent = dims.iter().try_fold(8_usize, |product, &dim| product.checked_mul(dim.max(1)));
        if extent.is_none_or(|extent| extent > isize::MAX as usize) {
            return Err(QuantError::TooLarge { dims: dims.to_vec() });
        }
        let product = |dims: &[usize]| dims.iter().product::<usize>();
        let (&last_dim, leading) = dims.split_last().unwrap_or((&1, &[]));
        let all_rows = [1, product(leading), last_dim];
        let leading_axis = axis.filter(|&axis| axis != leading.len());
        let mut group_log2 = 0;
        let mut engine_block = scheme.block();
        if let (Block::Run(run), true) = (scheme.block(), scheme.needs_whole_blocks()) {
            if leading_axis.is_some() {
                return Err(bad_axis("the last axis"));
            } else if !last_dim.is_multiple_of(run) {
                return Err(QuantError::PartialBlock { scheme, run, dims: dims.to_vec() });
            } else if let Some((len, _)) = scheme.sub_blocks() {
                group_log2 = (run / len).ilog2();
                engine_block = Block::Run(len);
            }
        }
        let around = |axis| [product(&dims[..axis]), dims[axis], product(&dims[axis + 1..])];
        let ([matrices, rows, columns], block) = match (engine_block, leading_axis) {
            (_, Some(axis)) if axis > leading.len() => {
                return Err(bad_axis("an axis below the rank"));
            }
            (Block::Tensor, _) => (all_rows, [1, 32]),
            (Block::Row, None) => (all_rows, [1, last_dim.max(1)]),
            (Block::Run(run), None) => (all_rows, [1, run]),
            (Block::Row, Some(axis)) => (around(axis), [dims[axis].max(1), 1]),
            (Block::Run(run), Some(axis)) => (around(axis), [run, 1]),
            (Block::Tile { rows, columns }, None) => {
                let (&height, stacked) = leading.split_last().unwrap_or((&1, &[]));
                ([product(stacked), height, last_dim], [rows, columns])
            }
            (Block::Tile { .. }, Some(_)) => return Err(bad_axis("the last axis")),
        };
        let blocks = match (scheme.block(), leading_axis) {
            (Block::Tensor, _) => 1,
            // An empty row has a scale too.
            (Block::Row, None) => rows,
            (Block::Row, Some(_)) => matrices * columns,
            _ => matrices * rows.div_ceil(block[0]) * columns.div_ceil(block[1]),
        };
        let scale_size = scheme.scale_type().size();
        let geometry = Self {
            matrices,
            rows,
            columns,
            block_rows: block[0],
            block_columns: block[1],
            bits: scheme.element().bits(),
            scale_size: if scheme.block() == Block::Tensor { 0 } else { scale_size },
            group_log2,
            blocks,
            last_dim,
            values: product(dims),
            data_bytes: product(leading) * scheme.row_bytes(last_dim),
            scale_bytes: (blocks >> group_log2) * scale_size,
        };
        Ok(geometry.simplified())
    }

    /// Joins the rows into one where neither blocks nor bytes notice their ends.
    fn simplified(self) -> Self {
        if self.block_rows != 1 {
            return self;
        }
        let whole_blocks = self.block_columns.is_multiple_of(16)
            && self.columns.is_multiple_of(self.block_columns);
        let joined = self.rows_fill_bytes() && (whole_blocks || self.scale_size == 0);
        let [rows, columns] =
            if joined { [1, self.values] } else { [self.matrices * self.rows, self.columns] };
        Self { matrices: 1, rows, columns, ..self }
    }

    fn rows_fill_bytes(&self) -> bool {
        (self.last_dim % 8 * self.bits as usize).is_multiple_of(8)
    }

    /// The same with one code per byte, if a row of the matrices would have padding bits inside it.
    /// That takes blocks along an axis before the last two, and a last dim that ends in a byte.
    pub(crate) fn unpacked(self) -> Option<Self> {
        (self.columns != self.last_dim && !self.rows_fill_bytes() && self.values > 0)
            .then_some(Self { bits: 8, ..self })
    }

    /// Fails unless `parts` has just the parts of `scheme`, each of the right length.
    pub(crate) fn require_parts<T: AsRef<[u8]>, S>(
        &self,
        scheme: Scheme,
        dims: &[usize],
        parts: &Parts<T, S>,
    ) -> Result<(), QuantError> {
        for ((part, expected), (_, found)) in scheme.parts().buffers().zip(parts.buffers()) {
            match (expected, found.map(|bytes| bytes.as_ref().len())) {
                (None, None) => {}
                (Some(()), Some(found)) => {
                    require_length(part.bytes_name(), dims, self.len_of(part), found)?
                }
                _ => return Err(QuantError::Part { scheme, part }),
            }
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn len_of(&self, part: Part) -> usize {
        match part {
            Part::Codes => self.data_bytes,
            Part::Scales | Part::Minimums => self.scale_bytes,
            Part::ZeroPoints | Part::SubScales | Part::SubMinimums => self.blocks,
            Part::TensorScale => size_of::<f32>(),
        }
    }

    /// The bytes that belong to `blocks` alone: none of the codes, or of what all blocks share.
    #[inline]
    pub(crate) fn bytes_of(&self, part: Part, blocks: Range<usize>) -> Range<usize> {
        let (size, shift) = match part {
            Part::Codes | Part::TensorScale => (0, 0),
            Part::Scales | Part::Minimums => (self.scale_size, self.group_log2),
            Part::ZeroPoints | Part::SubScales | Part::SubMinimums => (self.scale_size.min(1), 0),
        };
        (blocks.start >> shift) * size..(blocks.end >> shift) * size
    }

    pub(crate) fn row_bytes(&self) -> usize {
        packed_len(self.columns, self.bits)
    }
}
