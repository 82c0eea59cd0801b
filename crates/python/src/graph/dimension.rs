//! `Dimension`: a handle that knows which graph it belongs to.

use std::sync::atomic::{AtomicU64, Ordering};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tensorbits::graph::{self, CoordinateGraph, CoordinateTag};

use super::expr::size_object;
use crate::arguments::invalid;

/// Tells a graph and its copies, which share their tags, from all other graphs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Owner(u64);

impl Owner {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub(super) fn handle(self, graph: &CoordinateGraph, tag: CoordinateTag) -> PyResult<Dimension> {
        Ok(Dimension { owner: self, tag, node: graph.node(tag).map_err(invalid)?.clone() })
    }

    pub(super) fn handles<'py>(
        self,
        py: Python<'py>,
        graph: &CoordinateGraph,
        tags: &[CoordinateTag],
    ) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(
            py,
            tags.iter().map(|&tag| self.handle(graph, tag)).collect::<PyResult<Vec<_>>>()?,
        )
    }

    pub(super) fn tag(self, object: &Bound<'_, PyAny>) -> PyResult<CoordinateTag> {
        match object.cast::<Dimension>()?.get() {
            dimension if dimension.owner == self => Ok(dimension.tag),
            other => Err(invalid(format!(
                "expected a dimension of this graph, found {} of another",
                other.__repr__()
            ))),
        }
    }

    /// The tags of one dimension, or of several.
    pub(super) fn tags(self, object: &Bound<'_, PyAny>) -> PyResult<Vec<CoordinateTag>> {
        if object.is_instance_of::<Dimension>() {
            return Ok(vec![self.tag(object)?]);
        }
        object.try_iter()?.map(|item| self.tag(&item?)).collect()
    }
}

/// A node of a Graph, as Graph.add returns it. It also serves the graphs that bind makes.
#[pyclass(module = "tensorbits.graph", frozen)]
pub(super) struct Dimension {
    owner: Owner,
    tag: CoordinateTag,
    node: graph::Dimension,
}

#[pymethods]
impl Dimension {
    /// Its number in the graph, as errors and DOT output show it.
    #[getter]
    fn tag(&self) -> u32 {
        self.tag.number()
    }

    /// Its kind, such as "Lane".
    #[getter]
    fn kind(&self) -> &'static str {
        self.node.kind().name()
    }

    /// How many indexes it has, or None.
    #[getter]
    fn size<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.node.size_expr().map(|size| size_object(py, size)).transpose()
    }

    /// The distance between neighbouring indexes, or None.
    #[getter]
    fn stride<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.node.stride_expr().map(|stride| size_object(py, stride)).transpose()
    }

    /// Its axis number, or None for the kinds that have none.
    #[getter]
    fn dim(&self) -> Option<u32> {
        self.node.dim()
    }

    fn __eq__(&self, other: &Self) -> bool {
        (self.owner, self.tag) == (other.owner, other.tag)
    }

    fn __hash__(&self) -> u64 {
        self.tag.number().into()
    }

    fn __repr__(&self) -> String {
        format!("{}({})", self.node.to_string().escape_debug(), self.tag)
    }
}
