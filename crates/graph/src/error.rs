//! What can go wrong with graphs, queries and lookups.

use crate::{ConnectionSpec, ControlTag, CoordinateTag, DimensionKind, Direction};

/// A graph cannot be edited or walked as asked. Tags are numbers here, since it serves both graphs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum GraphError {
    /// The tag was never issued, or its element was deleted.
    #[error("expected an element at tag {tag}, found none")]
    Missing { tag: u32 },
    /// The tag names an edge.
    #[error("expected a node at tag {tag}, found an edge")]
    NotANode { tag: u32 },
    /// The tag names a node.
    #[error("expected an edge at tag {tag}, found a node")]
    NotAnEdge { tag: u32 },
    /// One side of an edge would have more nodes than its type allows.
    #[error("expected at most {most} nodes on a side of the edge, found {found}")]
    TooManyOperands { most: usize, found: usize },
    /// No edge of the wanted kind has these ends.
    #[error("expected a matching edge from {inputs:?} to {outputs:?}, found none")]
    NoSuchEdge { inputs: Vec<u32>, outputs: Vec<u32> },
    /// An element depends on itself.
    #[error("expected no cycle, found one through tag {tag}")]
    Cycle { tag: u32 },
}

/// An index or stride query has no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum QueryError {
    /// A tag is not a dimension, or the path has a cycle.
    #[error(transparent)]
    Graph(#[from] GraphError),
    /// A dimension is given twice.
    #[error("expected one index for dimension {dimension}, found several")]
    GivenTwice { dimension: CoordinateTag },
    /// A compiled query got another number of indexes than it was compiled for.
    #[error("expected {expected} given indexes, found {found}")]
    GivenCount { expected: usize, found: usize },
    /// The given dimensions do not determine a wanted one.
    #[error("expected transforms from the given dimensions to dimension {wanted}, found no path")]
    NoPath { wanted: CoordinateTag },
    /// An edge has no formula in this direction, or with these numbers of inputs and outputs.
    #[error(
        "{kind} {edge}: expected an edge with a {direction:?} formula, found none for {inputs} \
         inputs and {outputs} outputs"
    )]
    Undefined {
        edge: CoordinateTag,
        kind: &'static str,
        direction: Direction,
        inputs: usize,
        outputs: usize,
    },
    /// An edge's own numbers, or the sizes it works with, break its rules.
    #[error("edge {edge}: expected {expected}, found {found}")]
    Parameter { edge: CoordinateTag, expected: &'static str, found: u64 },
    /// An edge needs a size that its dimension does not have.
    #[error("edge {edge}: expected a size on dimension {dimension}, found none")]
    MissingSize { edge: CoordinateTag, dimension: CoordinateTag },
    /// An edge needs a stride that its dimension does not have.
    #[error("edge {edge}: expected a stride on dimension {dimension}, found none")]
    MissingStride { edge: CoordinateTag, dimension: CoordinateTag },
    /// The selector of a Sunder names no part.
    #[error("Sunder {edge}: expected a selector below {parts}, found {found}")]
    SelectorRange { edge: CoordinateTag, parts: usize, found: u64 },
    /// The index is defined, but a stride through this edge is not.
    #[error("edge {edge}: expected a transform that carries strides, found one that does not")]
    StrideUnsupported { edge: CoordinateTag },
    /// The index lies in the padding of a Pad, so no element is there.
    #[error("Pad {edge}: expected the index of an element, found {found}, which is padding")]
    Padding { edge: CoordinateTag, found: u64 },
    /// Two edges produce one dimension, and disagree.
    #[error("dimension {dimension}: expected its producers to agree, found {first} and {second}")]
    Conflict { dimension: CoordinateTag, first: u64, second: u64 },
    /// An index, a stride or a product of sizes does not fit in a `u64`.
    #[error("edge {edge}: expected a result of at most {}, found a larger one", u64::MAX)]
    Overflow { edge: CoordinateTag },
}

/// Why [`KernelGraph::get_dimension`](crate::KernelGraph::get_dimension) found no dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum LookupError {
    /// The operation has no connection under the spec.
    #[error("control {control}, connection {spec}: expected a {wanted}, found no such connection")]
    NotConnected { control: ControlTag, spec: ConnectionSpec, wanted: DimensionKind },
    /// The connection's target was deleted, or never existed.
    #[error(
        "control {control}, connection {spec}: expected a {wanted}, found nothing at coordinate {tag}"
    )]
    Dangling {
        control: ControlTag,
        spec: ConnectionSpec,
        wanted: DimensionKind,
        tag: CoordinateTag,
    },
    /// The connection's target is an edge.
    #[error(
        "control {control}, connection {spec}: expected a {wanted}, found the edge {found} at \
         coordinate {tag}"
    )]
    NotADimension {
        control: ControlTag,
        spec: ConnectionSpec,
        wanted: DimensionKind,
        tag: CoordinateTag,
        found: &'static str,
    },
    /// The connection's target is a dimension of another kind.
    #[error(
        "control {control}, connection {spec}: expected a {wanted}, found a {found} at \
         coordinate {tag}"
    )]
    WrongKind {
        control: ControlTag,
        spec: ConnectionSpec,
        wanted: DimensionKind,
        tag: CoordinateTag,
        found: DimensionKind,
    },
}

/// The first fault that [`KernelGraph::validate`](crate::KernelGraph::validate) found.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum ValidationError {
    /// The transforms have a cycle, or one cannot be evaluated.
    #[error("coordinate graph: {0}")]
    Coordinates(QueryError),
    /// The control graph has a cycle, or a connection starts at something that is no operation.
    #[error("control graph: {0}")]
    Control(GraphError),
    /// The control graph does not start from exactly one element.
    #[error("control graph: expected one root, found {found}")]
    Roots { found: usize },
    /// A connection points at nothing.
    #[error(
        "control {control}, connection {spec}: expected an element at coordinate {tag}, found none"
    )]
    Dangling { control: ControlTag, spec: ConnectionSpec, tag: CoordinateTag },
    /// A connection points at something else than the kind that its spec names.
    #[error(
        "control {control}, connection {spec}: expected the kind that the spec names, found \
         {found} at coordinate {tag}"
    )]
    WrongKind { control: ControlTag, spec: ConnectionSpec, tag: CoordinateTag, found: &'static str },
    /// Directly nested `SetCoordinate` operations give one dimension the same value twice.
    #[error("control {control}: expected a new value for dimension {tag}, found {value} again")]
    SetTwice { control: ControlTag, tag: CoordinateTag, value: u64 },
}
