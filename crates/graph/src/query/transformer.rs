//! Given indexes, held between queries.

use std::collections::BTreeMap;

use crate::{CoordinateGraph, CoordinateTag, Direction, QueryError};

/// The indexes known at one point of a kernel, such as the lane and the loop counters, and the
/// queries that start from them.
///
/// ```
/// use tensorbits_graph::dimension::{Lane, Linear, Workgroup};
/// use tensorbits_graph::{CoordinateEdge, CoordinateGraph, Direction, Transformer};
///
/// let mut graph = CoordinateGraph::new();
/// let element = graph.add_node(Linear::sized(1024));
/// let (group, lane) = (graph.add_node(Workgroup::sized(16)), graph.add_node(Lane::sized(64)));
/// graph.add_edge(CoordinateEdge::Tile, &[element], &[group, lane])?;
///
/// let mut at = Transformer::new(&graph);
/// at.set(group, 2)?;
/// assert!(!at.has_path(Direction::Reverse, &[element])?);
/// at.set(lane, 33)?;
/// assert_eq!(at.reverse(&[element])?, [161]);
/// assert_eq!(at.strides(Direction::Reverse, (group, 1), &[element])?, [64]);
/// assert_eq!((at.remove(lane), at.get(lane), at.get(group)), (Some(33), None, Some(2)));
/// # Ok::<(), tensorbits_graph::QueryError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Transformer<'a> {
    graph: &'a CoordinateGraph,
    indexes: BTreeMap<CoordinateTag, u64>,
}

impl<'a> Transformer<'a> {
    /// One that knows no index yet.
    pub fn new(graph: &'a CoordinateGraph) -> Self {
        Self { graph, indexes: BTreeMap::new() }
    }

    /// Gives `dimension` an index, and returns the one it had. Fails if the tag is no dimension.
    pub fn set(
        &mut self,
        dimension: CoordinateTag,
        index: impl TryInto<u64>,
    ) -> Result<Option<u64>, QueryError> {
        self.graph.node(dimension)?;
        let index = super::unsigned(index, || dimension)?;
        Ok(self.indexes.insert(dimension, index))
    }

    /// The index that `dimension` was given.
    pub fn get(&self, dimension: CoordinateTag) -> Option<u64> {
        self.indexes.get(&dimension).copied()
    }

    /// Forgets the index of `dimension`, and returns it.
    pub fn remove(&mut self, dimension: CoordinateTag) -> Option<u64> {
        self.indexes.remove(&dimension)
    }

    /// [`CoordinateGraph::forward`] from the held indexes.
    pub fn forward(&self, wanted: &[CoordinateTag]) -> Result<Vec<u64>, QueryError> {
        self.graph.forward(&self.given(), wanted)
    }

    /// [`CoordinateGraph::reverse`] from the held indexes.
    pub fn reverse(&self, wanted: &[CoordinateTag]) -> Result<Vec<u64>, QueryError> {
        self.graph.reverse(&self.given(), wanted)
    }

    /// [`CoordinateGraph::strides`] at the held indexes.
    pub fn strides(
        &self,
        direction: Direction,
        (along, by): (CoordinateTag, u64),
        wanted: &[CoordinateTag],
    ) -> Result<Vec<u64>, QueryError> {
        self.graph.strides(direction, &self.given(), (along, by), wanted)
    }

    /// [`CoordinateGraph::has_path`] from the dimensions that have an index.
    pub fn has_path(
        &self,
        direction: Direction,
        wanted: &[CoordinateTag],
    ) -> Result<bool, QueryError> {
        let given: Vec<_> = self.indexes.keys().copied().collect();
        self.graph.has_path(direction, &given, wanted)
    }

    fn given(&self) -> Vec<(CoordinateTag, u64)> {
        self.indexes.iter().map(|(&tag, &index)| (tag, index)).collect()
    }
}
