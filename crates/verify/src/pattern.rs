//! Where the wrong values of a tensor lie: in one tile, in the last row, at a stride, or anywhere.

use std::fmt;
use std::ops::Range;

/// The positions along one axis that a [`Pattern`] covers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Span {
    /// The whole axis.
    All,
    /// Consecutive positions.
    Range(Range<usize>),
    /// A run of positions that repeats.
    Strided {
        /// The first run.
        first: Range<usize>,
        /// The distance from one run to the next.
        stride: usize,
        /// The number of runs.
        runs: usize,
    },
}

impl Span {
    /// The tightest span around the positions that are `marked`, of which there must be one.
    fn around(marked: &[bool]) -> Self {
        let mut runs: Vec<Range<usize>> = Vec::new();
        for position in (0..marked.len()).filter(|&position| marked[position]) {
            match runs.last_mut() {
                Some(run) if run.end == position => run.end += 1,
                _ => runs.push(position..position + 1),
            }
        }
        let first = runs[0].clone();
        let whole = first.start..runs[runs.len() - 1].end;
        let stride = runs.iter().fold(0, |stride, run| gcd(stride, run.start - first.start));
        let are_alike = runs.iter().all(|run| run.len() == first.len());
        if are_alike && runs.len() + first.len() > 3 && stride > first.len() {
            return Self::Strided { first, stride, runs: whole.len().div_ceil(stride) };
        }
        let is_nearly_all = runs.len() > 1 && whole.len() >= marked.len() - marked.len() / 8;
        if whole.len() == marked.len() || is_nearly_all { Self::All } else { Self::Range(whole) }
    }

    fn len(&self, dim: usize) -> usize {
        match self {
            Self::All => dim,
            Self::Range(range) => range.len(),
            Self::Strided { first, runs, .. } => first.len() * runs,
        }
    }

    fn contains(&self, position: usize) -> bool {
        match self {
            Self::All => true,
            Self::Range(range) => range.contains(&position),
            Self::Strided { first, stride, runs } => position
                .checked_sub(first.start)
                .is_some_and(|offset| offset % stride < first.len() && offset / stride < *runs),
        }
    }

    fn describe(&self, noun: &str, dim: usize) -> Option<String> {
        Some(match self {
            Self::All => return None,
            Self::Range(range) => match (range.len(), range.end == dim) {
                (1, true) => format!("the last {noun}"),
                (1, false) => format!("{noun} {}", range.start),
                (len, true) => format!("the last {len} {noun}s"),
                (_, false) => format!("{noun}s {range:?}"),
            },
            Self::Strided { first, stride, .. } => match first.len() {
                1 => format!("{noun} {} and on at a stride of {stride}", first.start),
                _ => format!("{noun}s {first:?} and on at a stride of {stride}"),
            },
        })
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The region of a tensor that holds all its wrong values. It prints as a phrase, such as `the last
/// row` or `one tile: rows 16..32, columns 0..8`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    dims: Vec<usize>,
    count: usize,
    region: Option<Vec<Span>>,
}

impl Pattern {
    /// `wrong` has a flag for each element of a tensor of `dims`.
    pub(crate) fn of(wrong: &[bool], dims: &[usize]) -> Self {
        let count = wrong.iter().filter(|&&wrong| wrong).count();
        let mut pattern = Self { dims: dims.to_vec(), count, region: None };
        let Some((&row_len, outer)) = dims.split_last().filter(|_| count > 0) else {
            return pattern;
        };
        let mut marked: Vec<_> = dims.iter().map(|&dim| vec![false; dim]).collect();
        for (mut row, flags) in wrong.chunks(row_len).enumerate() {
            if flags.contains(&true) {
                marked[outer.len()].iter_mut().zip(flags).for_each(|(mark, flag)| *mark |= flag);
                for (marks, dim) in marked.iter_mut().zip(outer).rev() {
                    marks[row % dim] = true;
                    row /= dim;
                }
            }
        }
        let spans: Vec<_> = marked.iter().map(|marks| Span::around(marks)).collect();
        let covered: usize = spans.iter().zip(dims).map(|(span, &dim)| span.len(dim)).product();
        // Some region surrounds any values. It says something if they fill it, or if as many random
        // values would hardly ever fall into one so small.
        let surprise = count.saturating_sub(3) as f64 * (wrong.len() as f64 / covered as f64).ln();
        if covered < wrong.len() && (2 * count >= covered || surprise > 12.0) {
            pattern.region = Some(spans);
        }
        pattern
    }

    /// The number of wrong values.
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    /// A span for each axis, unless the values are all over the tensor.
    pub fn region(&self) -> Option<&[Span]> {
        self.region.as_deref()
    }

    /// Whether the element that is `flat` in row-major order is in the region, if there is one.
    pub(crate) fn contains(&self, mut flat: usize) -> bool {
        self.region.iter().flat_map(|spans| spans.iter().zip(&self.dims).rev()).all(
            |(span, dim)| {
                let position = flat % dim;
                flat /= dim;
                span.contains(position)
            },
        )
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spans = match &self.region {
            _ if self.count == 0 => return formatter.pad("nowhere"),
            None if 2 * self.count >= self.dims.iter().product() => {
                return formatter.pad("everywhere");
            }
            None => return formatter.pad("scattered"),
            Some(spans) => spans,
        };
        let rank = spans.len();
        let phrases =
            spans.iter().zip(&self.dims).enumerate().filter_map(|(axis, (span, &dim))| {
                match rank - axis {
                    _ if rank == 1 => span.describe("element", dim),
                    1 => span.describe("column", dim),
                    2 => span.describe("row", dim),
                    _ => {
                        span.describe("position", dim).map(|text| format!("{text} of axis {axis}"))
                    }
                }
            });
        let is_tile = matches!(
            spans.last_chunk(),
            Some([Span::Range(rows), Span::Range(columns)]) if rows.len() > 1 && columns.len() > 1
        );
        let opening = if is_tile { "one tile: " } else { "" };
        formatter.pad(&format!("{opening}{}", crate::error::list(phrases)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(dims: &[usize], is_wrong: impl Fn(usize, usize) -> bool) -> String {
        let columns = dims[dims.len() - 1];
        let flags = (0..dims.iter().product()).map(|flat| is_wrong(flat / columns, flat % columns));
        Pattern::of(&flags.collect::<Vec<_>>(), dims).to_string()
    }

    #[test]
    fn regions_are_named() {
        let dims = [64, 96];
        assert_eq!(described(&dims, |_, _| false), "nowhere");
        assert_eq!(described(&dims, |_, _| true), "everywhere");
        assert_eq!(described(&dims, |row, _| row == 63), "the last row");
        assert_eq!(described(&dims, |row, column| row == 63 && column % 7 < 5), {
            "the last row, columns 0..5 and on at a stride of 7"
        });
        assert_eq!(described(&dims, |_, column| column >= 64), "the last 32 columns");
        assert_eq!(described(&dims, |row, _| row % 4 == 1), "row 1 and on at a stride of 4");
        assert_eq!(described(&dims, |row, column| (row, column) == (3, 5)), "row 3, column 5");
        assert_eq!(
            described(&dims, |row, column| row / 16 == 1 && column < 8 && (row + column) % 3 == 0),
            "one tile: rows 16..32, columns 0..8"
        );
        assert_eq!(described(&[3, 4, 5], |row, _| row / 4 == 1), "position 1 of axis 0");
        assert_eq!(described(&[100], |_, at| at % 10 == 9), "element 9 and on at a stride of 10");
    }

    #[test]
    fn stray_values_are_scattered() {
        let strays = [(2, 7), (9, 40), (30, 12), (31, 70)];
        assert_eq!(
            described(&[64, 96], |row, column| strays.contains(&(row, column))),
            "scattered"
        );
        assert_eq!(
            described(&[64, 96], |row, column| (row * row + column * 31) % 97 < 9),
            "scattered"
        );
    }
}
