//! A box of elements with a stride along each axis in both buffers.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis {
    pub(crate) len: usize,
    pub(crate) source: usize,
    pub(crate) target: usize,
}

pub(super) type Axes = SmallVec<[Axis; 8]>;

/// The axes are in the target's order, slowest first. None has a length of 1, and no two could be
/// merged. They nest in the target: each stride is at least the span of the faster axes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    pub(super) source: usize,
    pub(super) target: usize,
    pub(super) axes: Axes,
}

impl Block {
    /// The block whose first element lies at these offsets.
    pub(crate) fn new(source: usize, target: usize, axes: impl IntoIterator<Item = Axis>) -> Self {
        let mut axes: Axes = axes.into_iter().filter(|axis| axis.len > 1).collect();
        axes.sort_unstable_by_key(|axis| Reverse(axis.target));
        axes.dedup_by(|fast, slow| {
            let continues =
                (slow.source, slow.target) == (fast.source * fast.len, fast.target * fast.len);
            if continues {
                *slow = Axis { len: slow.len * fast.len, ..*fast };
            }
            continues
        });
        Self { source, target, axes }
    }

    pub(super) fn inverse(&self) -> Self {
        let swap = |axis: &Axis| Axis { len: axis.len, source: axis.target, target: axis.source };
        Self::new(self.target, self.source, self.axes.iter().map(swap))
    }

    pub(super) fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    /// The target offset after the last element.
    pub(crate) fn target_end(&self) -> usize {
        self.target + span(&self.axes, |axis| axis.target)
    }

    /// How many elements lie side by side in both buffers, and the axes along which that repeats.
    pub(super) fn runs(&self) -> (usize, &[Axis]) {
        match &self.axes[..] {
            [outer @ .., Axis { len, source: 1, target: 1 }] => (*len, outer),
            axes => (1, axes),
        }
    }

    /// How many places of the target a stretch spans if it bridges gaps of up to `gap`, and the axes
    /// along which that repeats.
    pub(super) fn target_stretches(&self, gap: usize) -> (usize, &[Axis]) {
        let mut stretch = 1;
        let mut outer = &self.axes[..];
        while let [slower @ .., axis] = outer
            && axis.target - stretch <= gap
        {
            stretch += (axis.len - 1) * axis.target;
            outer = slower;
        }
        (stretch, outer)
    }

    /// This block of `bits`-bit elements as one of bytes, unless it splits a byte.
    pub(super) fn in_bytes(&self, bits: usize) -> Option<Self> {
        let bytes = |count: usize| (count * bits).is_multiple_of(8).then_some(count * bits / 8);
        let (run, outer) = self.runs();
        let scaled = outer.iter().map(|&Axis { len, source, target }| {
            Some(Axis { len, source: bytes(source)?, target: bytes(target)? })
        });
        let run = Axis { len: bytes(run)?, source: 1, target: 1 };
        let axes: Axes = scaled.chain([Some(run)]).collect::<Option<_>>()?;
        Some(Self::new(bytes(self.source)?, bytes(self.target)?, axes))
    }

    /// The part of this block at `indexes` of its slowest axis.
    fn part(&self, indexes: Range<usize>) -> Self {
        let Axis { source, target, .. } = self.axes[0];
        let mut axes = self.axes.clone();
        axes[0].len = indexes.len();
        Self::new(self.source + indexes.start * source, self.target + indexes.start * target, axes)
    }

    /// Visits blocks that make up the part of this one within `range` of the target. Their target
    /// offsets count from the start of the range.
    pub(super) fn clip(&self, range: &Range<usize>, visit: &mut dyn FnMut(Self)) {
        let end = self.target_end();
        if range.start <= self.target && end <= range.end {
            return visit(Self { target: self.target - range.start, ..self.clone() });
        }
        if end <= range.start || range.end <= self.target {
            return;
        }
        // Slices of the slowest axis do not interleave, so at most two straddle an end.
        let Axis { len, target: stride, .. } = self.axes[0];
        let slice = span(&self.axes[1..], |axis| axis.target);
        let first = range.start.saturating_sub(self.target).div_ceil(stride).min(len);
        let room = (range.end - self.target).checked_sub(slice);
        let after = room.map_or(0, |room| room / stride + 1).clamp(first, len);
        for indexes in [first.saturating_sub(1)..first, first..after, after..len.min(after + 1)] {
            if !indexes.is_empty() {
                self.part(indexes).clip(range, visit);
            }
        }
    }
}

/// The distance from the first element of `axes` to just past the last, in one buffer.
pub(super) fn span(axes: &[Axis], stride: impl Fn(&Axis) -> usize) -> usize {
    1 + axes.iter().map(|axis| (axis.len - 1) * stride(axis)).sum::<usize>()
}

/// Calls `visit` with the source and target offset of each index of `axes`, the last one fastest.
pub(super) fn walk(
    axes: &[Axis],
    source: usize,
    target: usize,
    visit: &mut (impl FnMut(usize, usize) + ?Sized),
) {
    let Some((axis, faster)) = axes.split_first() else { return visit(source, target) };
    let offsets = (0..axis.len).map(|at| (source + at * axis.source, target + at * axis.target));
    if faster.is_empty() {
        offsets.for_each(|(source, target)| visit(source, target));
    } else {
        offsets.for_each(|(source, target)| walk(faster, source, target, visit));
    }
}

/// Calls `visit` with each pair of offsets that `walk` gives and a pair about `distance` after it,
/// so that it can fetch later bytes while it moves these. The last pairs follow themselves.
pub(super) fn walk_ahead(
    distance: usize,
    walk: impl FnOnce(&mut dyn FnMut(usize, usize)),
    mut visit: impl FnMut((usize, usize), (usize, usize)),
) {
    const FARTHEST: usize = 4;
    let mut waiting = [(0, 0); FARTHEST];
    let mut count = 0_usize;
    let distance = distance.clamp(1, FARTHEST);
    walk(&mut |source, target| {
        if let Some(number) = count.checked_sub(distance) {
            visit(waiting[number % FARTHEST], (source, target));
        }
        waiting[count % FARTHEST] = (source, target);
        count += 1;
    });
    let rest = (count.saturating_sub(distance)..count).map(|number| waiting[number % FARTHEST]);
    rest.for_each(|at| visit(at, at));
}
