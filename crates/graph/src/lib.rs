#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod connection;
mod control;
pub mod dimension;
mod dot;
mod edge;
mod error;
mod expr;
mod hypergraph;
mod kernel;
mod mapper;
mod query;
mod questions;
mod sizes;
mod tag;
mod tile;
mod traversal;
mod validate;

pub use connection::{ComputeIndexRole, ConnectionKey, ConnectionSpec, NaryArgument};
pub use control::{ControlEdge, Operation};
pub use dimension::{Dimension, DimensionKind, DimensionType};
pub use edge::{Affine, Comparison, Condition, CoordinateEdge, Piecewise};
pub use error::{ExprError, GraphError, KeyTaken, LookupError, QueryError, ValidationError};
pub use expr::{Expr, Language};
pub use hypergraph::{Direction, Edge, Element, Hypergraph};
pub use kernel::KernelGraph;
pub use mapper::{Connection, Mapper};
pub use query::{CompiledQuery, Transformer};
pub use questions::{Collision, IndexMap, OutOfBounds, VectorWidth};
pub use tag::Tag;

/// Dimensions, joined by index transforms and data flow.
pub type CoordinateGraph = Hypergraph<Dimension, CoordinateEdge>;
/// Names a dimension or an edge of a [`CoordinateGraph`].
pub type CoordinateTag = Tag<Dimension>;
/// Operations, joined by the order in which they run and nest.
pub type ControlGraph = Hypergraph<Operation, ControlEdge>;
/// Names an operation or an edge of a [`ControlGraph`].
pub type ControlTag = Tag<Operation>;
