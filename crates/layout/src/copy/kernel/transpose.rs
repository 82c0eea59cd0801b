//! Transposes squares of 1-, 2-, 4- or 8-byte units in vector registers.

use fearless_simd::{
    Level, Simd, SimdBase, dispatch, u8x16, u16x8, u16x16, u32x4, u32x8, u32x16, u64x4, u64x8,
};

use super::prefetch::prefetch;
use super::{Axis, Call, Loops, Offsets, Steps, offsets, starts};

/// The cell is a matrix whose rows lie whole in the source and whose columns lie whole in the
/// target. Rows and columns may each come from several axes, so their offsets are tables.
pub(super) struct Transpose {
    unit: usize,
    side: usize,
    rows: Vec<Offsets>,
    columns: Vec<Offsets>,
}

impl Transpose {
    /// The cell for units of `unit` bytes along `axes`, and the loops that repeat it. `None` if the
    /// matrix would be narrower than a vector.
    pub(super) fn new(unit: usize, axes: &[Axis]) -> Option<(Self, Loops)> {
        let sides: &[usize] = match unit {
            1 => &[16],
            2 => &[16, 8],
            4 => &[16, 8, 4],
            8 => &[8, 4],
            _ => return None,
        };
        let mut loops: Loops = axes.iter().map(|&axis| Steps::each(axis)).collect();
        // Consecutive rows are neighbours in the target, and consecutive columns in the source.
        let strides: [fn(&Axis) -> usize; 2] = [|axis| axis.target, |axis| axis.source];
        let (mut groups, mut lens) = ([Loops::new(), Loops::new()], [1, 1]);
        loop {
            // An axis that would continue both goes to the shorter.
            let order = if lens[0] <= lens[1] { [0, 1] } else { [1, 0] };
            let next = order.into_iter().find_map(|group| {
                let continues = |steps: &Steps| strides[group](&steps.axis) == lens[group] * unit;
                Some((group, loops.iter().position(continues)?))
            });
            let Some((group, at)) = next else { break };
            lens[group] *= loops[at].axis.len;
            groups[group].insert(0, loops.remove(at));
        }
        let side = *sides.iter().find(|&&side| side <= lens[0].min(lens[1]))?;
        let [rows, columns] = groups.map(|group| offsets(&group));
        Some((Self { unit, side, rows, columns }, loops))
    }

    pub(super) fn run(&self, level: Level, call: Call<'_>) {
        dispatch!(level, simd => match (self.unit, self.side) {
            (1, _) => self.squares::<_, u8x16<_>, 16>(simd, call),
            (2, 8) => self.squares::<_, u16x8<_>, 8>(simd, call),
            (2, _) => self.squares::<_, u16x16<_>, 16>(simd, call),
            (4, 4) => self.squares::<_, u32x4<_>, 4>(simd, call),
            (4, 8) => self.squares::<_, u32x8<_>, 8>(simd, call),
            (4, _) => self.squares::<_, u32x16<_>, 16>(simd, call),
            (_, 4) => self.squares::<_, u64x4<_>, 4>(simd, call),
            _ => self.squares::<_, u64x8<_>, 8>(simd, call),
        });
    }

    #[inline(always)]
    fn squares<S: Simd, V: SimdBase<S>, const SIDE: usize>(&self, simd: S, call: Call<'_>) {
        let Call { source, target, cells, ahead } = call;
        let (unit, width) = (size_of::<V::Element>(), SIDE * size_of::<V::Element>());
        for cell in cells {
            for column in starts(self.columns.len(), SIDE) {
                let columns = &self.columns[column..][..SIDE];
                let source = &source[cell.source + column * unit..];
                for row in starts(self.rows.len(), SIDE) {
                    let rows = &self.rows[row..][..SIDE];
                    let target = &mut target[cell.target + row * unit..];
                    let (last_row, last_column) = (source.len() - width, target.len() - width);
                    let mut vectors = [V::from_bytes(V::Bytes::splat(simd, 0)); SIDE];
                    for (vector, row) in vectors.iter_mut().zip(rows) {
                        assert!(row.source <= last_row && width <= source.len());
                        let bytes = &source[row.source..][..width];
                        prefetch(simd, bytes, ahead.source);
                        *vector = V::from_bytes(V::Bytes::from_slice(simd, bytes));
                    }
                    for (vector, column) in transposed(vectors).iter().zip(columns) {
                        assert!(column.target <= last_column && width <= target.len());
                        let bytes = &mut target[column.target..][..width];
                        prefetch(simd, bytes, ahead.target);
                        vector.to_bytes().store_slice(bytes);
                    }
                }
            }
        }
    }
}

/// Interleaving the first half of the vectors with the second rotates the bits of a unit's number,
/// vector then lane, by one. As many rounds as a lane has bits swap the two.
#[inline(always)]
fn transposed<S: Simd, V: SimdBase<S>, const SIDE: usize>(mut vectors: [V; SIDE]) -> [V; SIDE] {
    for _ in 0..SIDE.ilog2() {
        let before = vectors;
        for pair in 0..SIDE / 2 {
            (vectors[2 * pair], vectors[2 * pair + 1]) =
                before[pair].interleave(before[pair + SIDE / 2]);
        }
    }
    vectors
}
