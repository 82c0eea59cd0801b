//! Cutting a matrix into pieces that stay in cache and split no block.

use std::ops::Range;

use tensorbits_container::Window;
use tensorbits_minifloat::packed_len;
use tensorbits_quant::{Block, Scheme};
use tensorbits_simd::pieces;

/// Values in a piece. With its codes, a piece of bf16 stays in the second-level cache.
const PIECE: usize = 128 << 10;
/// The most values in a run or tile, and so in a piece that must span several rows.
pub(crate) const BLOCK_LIMIT: usize = 2 << 20;

/// The last axis as columns, and all others as rows.
pub(crate) fn as_matrix(shape: &[usize]) -> [usize; 2] {
    shape.split_last().map_or([1, 1], |(&columns, rest)| [rest.iter().product(), columns])
}

/// The index on each axis of the `index`th element.
pub(crate) fn position_in(shape: &[usize], mut index: usize) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for (coordinate, dim) in position.iter_mut().zip(shape).rev() {
        *coordinate = index % dim;
        index /= dim;
    }
    position
}

/// The rows and columns that share a scale. `usize::MAX` stands for all of them.
pub(crate) fn block_extent(scheme: Scheme) -> [usize; 2] {
    match scheme.block() {
        Block::Tensor => [usize::MAX; 2],
        Block::Row => [1, usize::MAX],
        Block::Run(columns) => [1, columns],
        Block::Tile { rows, columns } => [rows, columns],
    }
}

/// The least rectangle that holds whole bytes and whole runs or tiles of all `schemes`, unless it
/// is over [`BLOCK_LIMIT`]. A block that spans a whole axis may be cut along it.
pub(crate) fn unit_for(schemes: impl IntoIterator<Item = Scheme>) -> Option<[usize; 2]> {
    let mut unit = [1, 8];
    for scheme in schemes {
        for (unit, extent) in unit.iter_mut().zip(block_extent(scheme)) {
            if extent != usize::MAX {
                *unit = (*unit / gcd(*unit, extent)).checked_mul(extent)?;
            }
        }
    }
    (unit[0].checked_mul(unit[1])? <= BLOCK_LIMIT).then_some(unit)
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Cut {
    shape: [usize; 2],
    step: [usize; 2],
    /// Bits of progress for each value.
    bits: usize,
}

impl Cut {
    /// Pieces whose sides are multiples of `unit`, except at the matrix's edges.
    pub(crate) fn new(shape: [usize; 2], unit: [usize; 2], bits: usize) -> Self {
        // A piece of several cut rows costs a system call for each, so those are cut late.
        let widest = if unit[0] == 1 { PIECE } else { BLOCK_LIMIT / unit[0] };
        let whole = |count: usize, unit: usize| (count / unit).max(1) * unit;
        let columns = if shape[1] <= widest { shape[1].max(1) } else { whole(widest, unit[1]) };
        let step = [whole(PIECE / columns, unit[0]), columns];
        Self { shape: if shape.contains(&0) { [0, 0] } else { shape }, step, bits }
    }

    /// The same pieces, for a pass that does not count as progress.
    pub(crate) fn uncounted(self) -> Self {
        Self { bits: 0, ..self }
    }

    pub(crate) fn splits_rows(&self) -> bool {
        self.step[1] < self.shape[1]
    }

    /// Each piece, paired with `job`.
    pub(crate) fn pieces<T: Copy>(self, job: T) -> impl Iterator<Item = (T, Piece)> {
        let spans = move |axis: usize| pieces(0..self.shape[axis], self.step[axis]);
        spans(0).flat_map(move |rows| {
            spans(1).map(move |columns| {
                let progress = (rows.len() * columns.len() * self.bits / 8) as u64;
                (job, Piece { rows: rows.clone(), columns, width: self.shape[1], progress })
            })
        })
    }
}

/// A rectangle of a matrix.
#[derive(Debug, Clone)]
pub(crate) struct Piece {
    pub(crate) rows: Range<usize>,
    pub(crate) columns: Range<usize>,
    /// The columns of the whole matrix.
    pub(crate) width: usize,
    pub(crate) progress: u64,
}

impl Piece {
    pub(crate) fn new(rows: Range<usize>, columns: Range<usize>, width: usize) -> Self {
        Self { rows, columns, width, progress: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len() * self.columns.len()
    }

    pub(crate) fn shape(&self) -> [usize; 2] {
        [self.rows.len(), self.columns.len()]
    }

    /// The least piece around this one that splits no `unit` of a matrix `height` rows high.
    pub(crate) fn widened(&self, unit: [usize; 2], height: usize) -> Self {
        let widen = |range: &Range<usize>, unit: usize, end: usize| {
            range.start / unit * unit..range.end.next_multiple_of(unit).min(end)
        };
        let columns = widen(&self.columns, unit[1], self.width);
        Self::new(widen(&self.rows, unit[0], height), columns, self.width)
    }

    /// This piece, as a piece of a matrix that is `outer` alone.
    pub(crate) fn within(&self, outer: &Self) -> Self {
        let shift = |range: &Range<usize>, by: usize| range.start - by..range.end - by;
        let columns = shift(&self.columns, outer.columns.start);
        Self::new(shift(&self.rows, outer.rows.start), columns, outer.columns.len())
    }

    /// For each matrix of a stack that it reaches: its index, the part in it, and that part's share
    /// of `bytes`, which has `size` bytes for each value.
    pub(crate) fn by_matrix<'b>(
        &self,
        height: usize,
        size: usize,
        mut bytes: &'b mut [u8],
    ) -> impl Iterator<Item = (usize, Self, &'b mut [u8])> {
        (self.rows.start / height..self.rows.end.div_ceil(height)).map(move |matrix| {
            let top = matrix * height;
            let rows = self.rows.start.saturating_sub(top)..height.min(self.rows.end - top);
            let part = Self::new(rows, self.columns.clone(), self.width);
            let share = bytes.split_off_mut(..part.len() * size).expect("the parts make the piece");
            (matrix, part, share)
        })
    }

    /// The index in the matrix of the piece's `index`th value.
    pub(crate) fn index_in_matrix(&self, index: usize) -> usize {
        let columns = self.columns.len();
        (self.rows.start + index / columns) * self.width + self.columns.start + index % columns
    }

    /// Where its elements lie when each takes `bits` and each row starts on a byte.
    pub(crate) fn elements(&self, bits: usize) -> Window {
        let bytes = |columns: usize| packed_len(columns, bits as u32);
        Window {
            rows: self.rows.clone(),
            bytes: bytes(self.columns.start)..bytes(self.columns.end),
            stride: bytes(self.width),
        }
    }

    /// Where a part lies that has `size` bytes for each of its blocks, as scales do.
    pub(crate) fn per_block(&self, scheme: Scheme, size: usize) -> Window {
        let [rows, columns] = block_extent(scheme);
        Window {
            rows: self.rows.start / rows..self.rows.end.div_ceil(rows),
            bytes: self.columns.start / columns * size..self.columns.end.div_ceil(columns) * size,
            stride: self.width.div_ceil(columns) * size,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_the_matrix_once_and_stay_bounded() {
        let shapes = [[1, 1], [300, 577], [3, 400_001], [130, 40_000], [65_537, 32_768]];
        for (shape, unit) in shapes.iter().flat_map(|&s| [[1, 32], [128, 128]].map(|u| (s, u))) {
            let mut values = 0;
            for ((), piece) in Cut::new(shape, unit, 16).pieces(()) {
                assert_eq!([piece.rows.start % unit[0], piece.columns.start % unit[1]], [0, 0]);
                assert!(piece.rows.len() * piece.columns.len() <= BLOCK_LIMIT);
                values += piece.rows.len() * piece.columns.len();
            }
            assert_eq!(values, shape[0] * shape[1]);
        }
    }

    #[test]
    fn an_empty_matrix_has_no_pieces_however_many_rows() {
        assert_eq!(Cut::new([1 << 50, 0], [1, 8], 16).pieces(()).count(), 0);
    }
}
