//! What can go wrong with graphs, queries and lookups.

use crate::expr::{DEEPEST, MOST_PARTS, MOST_TERMS};
use crate::{
    ConnectionSpec, ControlTag, CoordinateTag, Dimension, DimensionKind, Direction, Expr, IndexMap,
    Language,
};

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
    /// Columns of indexes have the wrong number or length.
    #[error("expected {expected} {of}, found {found}")]
    Columns { of: &'static str, expected: usize, found: usize },
    /// A given index is negative.
    #[error("expected an index of 0 or more for dimension {dimension}, found a negative one")]
    Negative { dimension: CoordinateTag },
    /// The given dimensions do not determine a wanted one. `missing` has the first few that it
    /// depends on and that nothing computes. That is `wanted` itself if no transform leads to it.
    #[error("{}", no_path_text(*wanted, missing))]
    NoPath { wanted: CoordinateTag, missing: Vec<(CoordinateTag, Dimension)> },
    /// A query on numbers needs a size or a stride that is an expression.
    #[error(
        "expected a number on dimension {dimension}, found {found}; bind the graph's symbols first"
    )]
    NotConstant { dimension: CoordinateTag, found: Expr },
    /// The sizes on the two sides of an edge disagree.
    #[error(
        "{kind} {edge}: expected dimension {dimension} to have a size of {expected}, found {found}"
    )]
    Size {
        edge: CoordinateTag,
        kind: &'static str,
        dimension: CoordinateTag,
        expected: String,
        found: Expr,
    },
    /// An expression is invalid.
    #[error(transparent)]
    Expr(#[from] ExprError),
    /// A given dimension of an [`IndexMap`] has no size, so its indexes cannot be listed.
    #[error("expected a size on the given dimension {dimension}, found none")]
    Unsized { dimension: CoordinateTag },
    /// The dimension is not one of those that an [`IndexMap`] starts from.
    #[error("expected one of the map's given dimensions, found dimension {dimension}")]
    NotGiven { dimension: CoordinateTag },
    /// A dimension of an [`IndexMap`] is fixed at an index that it does not have.
    #[error("expected an index below {size} for dimension {dimension}, found {found}")]
    Range { dimension: CoordinateTag, size: u64, found: u64 },
    /// A question would have to try too many points.
    #[error(
        "expected at most {} points to try, found {found:?}; fix the index of some dimension",
        IndexMap::MOST_POINTS
    )]
    TooManyPoints { found: Vec<u64> },
    /// An edge has no formula in this direction, or with these numbers of inputs and outputs.
    #[error(
        "{kind} {edge}: expected an edge with a {direction:?} formula, found none for {inputs} \
         inputs and {outputs} outputs{}",
        undefined_hint(kind, *direction)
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
    /// The index lies in the padding of a Pad or between the strides of a Split or a Join, so no
    /// element is there.
    #[error("edge {edge}: expected the index of an element, found {found}, which is padding")]
    Padding { edge: CoordinateTag, found: u64 },
    /// Two edges produce one dimension, and disagree.
    #[error("dimension {dimension}: expected its producers to agree, found {first} and {second}")]
    Conflict { dimension: CoordinateTag, first: u64, second: u64 },
    /// An index, a stride or a product of sizes does not fit in a `u64`.
    #[error("edge {edge}: expected a result of at most {}, found a larger one", u64::MAX)]
    Overflow { edge: CoordinateTag },
}

fn no_path_text(wanted: CoordinateTag, missing: &[(CoordinateTag, Dimension)]) -> String {
    let label = |(tag, dimension): &(_, Dimension)| {
        format!("{} (dimension {tag})", dimension.to_string().escape_debug())
    };
    let labels = missing.iter().map(label).collect::<Vec<_>>().join(" and ");
    match missing {
        [(tag, _)] if *tag == wanted => {
            format!("expected a transform that leads to {labels} in this direction, found none")
        }
        _ => format!("expected an index for {labels}, which dimension {wanted} needs, found none"),
    }
}

fn undefined_hint(kind: &str, direction: Direction) -> &'static str {
    match (kind, direction) {
        ("Split", Direction::Forward) | ("Join", Direction::Reverse) => {
            "; it runs this way only if each stride is more than the smaller ones reach"
        }
        _ => "",
    }
}

/// An expression cannot be made, evaluated or written out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum ExprError {
    /// A name could not stand in source code.
    #[error("expected a name of ASCII letters, digits and _, with no digit first, found {found:?}")]
    Name { found: String },
    /// A name means something else in the language.
    #[error("expected a name that {language:?} does not reserve, found {found:?}")]
    Reserved { language: Language, found: String },
    /// Two parameters have one name.
    #[error("expected a name of its own for each parameter, found {found:?} twice")]
    Repeated { found: String },
    /// A symbol has no value, or is no parameter.
    #[error("expected a value or a parameter for the symbol {name}, found none")]
    Unbound { name: String },
    /// The text names no [`Language`].
    #[error("expected the language c or python, found {found:?}")]
    Language { found: String },
    /// The value is below 0.
    #[error("expected a value of 0 or more, found {found}")]
    Negative { found: i128 },
    /// A number in the expression does not fit in 64 bits.
    #[error("expected numbers of at most {}, found a larger one", u64::MAX)]
    Overflow,
    /// A divisor is 0 or negative.
    #[error("expected a divisor above 0, found one that is not")]
    Divisor,
    /// The expression is over a limit.
    #[error(
        "expected an expression of at most {MOST_PARTS} parts, {MOST_TERMS} terms to a sum and \
         {DEEPEST} levels, found a larger one"
    )]
    TooComplex,
}

/// An operation already has a coordinate under the key that a new dimension was to get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "control {control}, connection {spec}: expected a free key, found coordinate {tag} under it; \
     give another key, or replace the dimension"
)]
pub struct KeyTaken {
    /// The operation.
    pub control: ControlTag,
    /// The key.
    pub spec: ConnectionSpec,
    /// The coordinate that has the key.
    pub tag: CoordinateTag,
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
