//! Questions about a query over all its indexes, each answered with a counter-example.
//!
//! A question is first put to `proofs`, which takes no longer for large sizes. If that does not
//! settle it, `search` evaluates every point.

mod answers;
mod proofs;
mod search;

use std::ops::Range;

pub use self::answers::{Collision, OutOfBounds, VectorWidth};
use crate::{CompiledQuery, CoordinateGraph, CoordinateTag, Direction, QueryError};

/// The points that are listed and evaluated at once.
const SCAN_POINTS: usize = 4096;

/// A query together with its *points*: every combination of given indexes below their sizes, in
/// row-major order.
///
/// ```
/// use tensorbits_graph::dimension::{ElementNumber, Lane, User};
/// use tensorbits_graph::{CoordinateEdge, CoordinateGraph, Direction};
///
/// // 64 lanes load 4 values each, from a tensor of only 254.
/// let mut graph = CoordinateGraph::new();
/// let tensor = graph.add_node(User::sized(254));
/// let lane = graph.add_node(Lane::sized(64));
/// let slot = graph.add_node(ElementNumber::sized(4));
/// graph.add_edge(CoordinateEdge::Tile, &[tensor], &[lane, slot])?;
///
/// let load = graph.index_map(Direction::Reverse, &[lane, slot], &[tensor])?;
/// assert_eq!(load.find_out_of_bounds()?.map(|fault| fault.point), Some(vec![63, 2]));
/// assert_eq!(load.find_collision()?, None);
/// assert_eq!(load.locate(&[42])?, [[10, 2]]);
/// assert_eq!(load.vector_width(slot)?.elements, 4);
/// # Ok::<(), tensorbits_graph::QueryError>(())
/// ```
///
/// A point that lies in padding has no element, and so is never a counter-example by itself.
#[derive(Clone, Debug)]
pub struct IndexMap {
    graph: CoordinateGraph,
    direction: Direction,
    given: Vec<CoordinateTag>,
    wanted: Vec<CoordinateTag>,
    ranges: Vec<Range<u64>>,
    query: CompiledQuery,
}

impl CoordinateGraph {
    /// The map from every index of `given` to `wanted`. It holds a copy of the graph.
    ///
    /// Fails as [`compile`](Self::compile) does, or if a given dimension has no constant size.
    pub fn index_map(
        &self,
        direction: Direction,
        given: &[CoordinateTag],
        wanted: &[CoordinateTag],
    ) -> Result<IndexMap, QueryError> {
        let query = self.compile(direction, given, wanted)?;
        for &dimension in &query.program.dimensions {
            if let Some(found) =
                self.node(dimension)?.size_expr().filter(|size| size.constant().is_none())
            {
                return Err(QueryError::NotConstant { dimension, found });
            }
        }
        let range = |&dimension| {
            Ok(0..self.node(dimension)?.size().ok_or(QueryError::Unsized { dimension })?)
        };
        let ranges = given.iter().map(range).collect::<Result<_, QueryError>>()?;
        let (given, wanted) = (given.into(), wanted.into());
        Ok(IndexMap { graph: self.clone(), direction, given, wanted, ranges, query })
    }
}

impl IndexMap {
    /// The most points that a question evaluates one by one. For a larger map it fails with
    /// [`QueryError::TooManyPoints`], unless the sizes alone settle it.
    pub const MOST_POINTS: u64 = 1 << 24;

    /// This map with one index for a given dimension, such as a single workgroup.
    pub fn fix(
        mut self,
        dimension: CoordinateTag,
        index: impl TryInto<u64>,
    ) -> Result<Self, QueryError> {
        let axis = self.axis(dimension)?;
        let index = crate::query::unsigned(index, || dimension)?;
        let size = self.graph.node(dimension)?.size().unwrap_or(0);
        if index >= size {
            return Err(QueryError::Range { dimension, size, found: index });
        }
        self.ranges[axis] = index..index + 1;
        Ok(self)
    }

    /// The graph.
    pub fn graph(&self) -> &CoordinateGraph {
        &self.graph
    }

    /// The given dimensions.
    pub fn given(&self) -> &[CoordinateTag] {
        &self.given
    }

    /// The wanted dimensions.
    pub fn wanted(&self) -> &[CoordinateTag] {
        &self.wanted
    }

    /// How many indexes each given dimension takes.
    pub fn shape(&self) -> Vec<u64> {
        self.ranges.iter().map(|range| range.end - range.start).collect()
    }

    /// The given indexes of the point with this number.
    pub fn point(&self, mut number: u64) -> Vec<u64> {
        let mut point = self.shape();
        for (index, range) in point.iter_mut().zip(&self.ranges).rev() {
            let count = (*index).max(1);
            *index = range.start + number % count;
            number /= count;
        }
        point
    }

    /// For each wanted dimension, its index at every point, or [`CompiledQuery::PADDING`].
    pub fn table(&self) -> Result<Vec<Vec<u64>>, QueryError> {
        let points = self.countable_points()? as usize;
        let mut table: Vec<_> = self.wanted.iter().map(|_| vec![0; points]).collect();
        self.fill(0, &mut Vec::from_iter(table.iter_mut().map(|column| &mut column[..])))?;
        Ok(table)
    }

    /// Writes a part of the [`table`](Self::table), of any size, from the point numbered `first`.
    pub fn fill(&self, first: u64, columns: &mut [&mut [u64]]) -> Result<(), QueryError> {
        self.fill_with(&mut self.query.clone(), first, columns)
    }

    fn fill_with(
        &self,
        query: &mut CompiledQuery,
        first: u64,
        columns: &mut [&mut [u64]],
    ) -> Result<(), QueryError> {
        let len = columns.first().map_or(0, |column| column.len());
        let mut given = vec![Vec::new(); self.given.len()];
        for start in (0..len).step_by(SCAN_POINTS) {
            let count = SCAN_POINTS.min(len - start);
            self.list_points(first + start as u64, count, &mut given);
            let given: Vec<_> = given.iter().map(Vec::as_slice).collect();
            let parts = columns
                .iter_mut()
                .map(|column| column.get_mut(start..start + count).unwrap_or_default());
            query.indexes_of_many(&given, &mut Vec::from_iter(parts))?;
        }
        Ok(())
    }

    /// Replaces each column with the given indexes of `count` points, a row of the last at a time.
    fn list_points(&self, first: u64, count: usize, columns: &mut [Vec<u64>]) {
        columns.iter_mut().for_each(Vec::clear);
        let Some((last, slower)) = columns.split_last_mut() else { return };
        let mut point = self.point(first);
        let row = &self.ranges[slower.len()];
        let mut start = point[slower.len()];
        while last.len() < count {
            last.extend((start..row.end.max(start + 1)).take(count - last.len()));
            slower
                .iter_mut()
                .zip(&point)
                .for_each(|(column, &index)| column.resize(last.len(), index));
            start = row.start;
            for (index, range) in point.iter_mut().zip(&self.ranges).take(slower.len()).rev() {
                *index = if *index + 1 < range.end { *index + 1 } else { range.start };
                if *index != range.start {
                    break;
                }
            }
        }
    }

    /// The first point for which `find`, which sees what `query` gives there, has an answer.
    fn scan<T>(
        &self,
        mut query: CompiledQuery,
        mut find: impl FnMut(u64, &[Vec<u64>], usize) -> Option<T>,
    ) -> Result<Option<T>, QueryError> {
        let points = self.points();
        let mut columns = vec![Vec::new(); query.program.wanted.len()];
        for first in (0..points.min(Self::MOST_POINTS)).step_by(SCAN_POINTS) {
            let count = (points - first).min(SCAN_POINTS as u64) as usize;
            columns.iter_mut().for_each(|column| column.resize(count, 0));
            self.fill_with(
                &mut query,
                first,
                &mut Vec::from_iter(columns.iter_mut().map(|column| &mut column[..])),
            )?;
            if let Some(found) = (0..count).find_map(|at| find(first + at as u64, &columns, at)) {
                return Ok(Some(found));
            }
        }
        self.countable_points().map(|_| None)
    }

    fn points(&self) -> u64 {
        self.shape().into_iter().fold(1, u64::saturating_mul)
    }

    fn countable_points(&self) -> Result<u64, QueryError> {
        match self.points() {
            points @ ..=Self::MOST_POINTS => Ok(points),
            _ => Err(QueryError::TooManyPoints { found: self.shape() }),
        }
    }

    fn axis(&self, dimension: CoordinateTag) -> Result<usize, QueryError> {
        self.given
            .iter()
            .position(|&tag| tag == dimension)
            .ok_or(QueryError::NotGiven { dimension })
    }
}
