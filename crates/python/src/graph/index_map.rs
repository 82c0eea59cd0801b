//! `IndexMap`, its answers, and `Picture`.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use tensorbits::graph;
use tensorbits::layout::{self, Access, Banks};

use super::dimension::{Dimension, Owner};
use super::indexes::{new_columns, one_or_all};
use super::kernel::Graph;
use crate::arguments::{Unsigned, invalid, parse};
use crate::threads;

type Tuple<'py> = PyResult<Bound<'py, PyTuple>>;

/// A query together with its points: every combination of given indexes below their sizes.
///
/// A question that the sizes alone do not settle tries up to 2^24 points. For more, fix some.
#[pyclass(module = "tensorbits.graph", frozen)]
pub(super) struct IndexMap {
    pub(super) owner: Owner,
    pub(super) map: graph::IndexMap,
}

impl IndexMap {
    /// Lets other threads run meanwhile, if there are many points.
    fn ask<T: Send, E: std::fmt::Display + Send>(
        &self,
        py: Python<'_>,
        question: impl FnOnce(&graph::IndexMap) -> Result<T, E> + Send,
    ) -> PyResult<T> {
        let points = self.map.shape().into_iter().fold(1, u64::saturating_mul);
        threads::run(py, usize::try_from(points).unwrap_or(usize::MAX), || question(&self.map))
    }
}

#[pymethods]
impl IndexMap {
    /// A copy of the graph.
    #[getter]
    fn graph(&self) -> Graph {
        Graph::of(self.owner, self.map.graph())
    }

    /// The given dimensions.
    #[getter]
    fn given<'py>(&self, py: Python<'py>) -> Tuple<'py> {
        self.owner.handles(py, self.map.graph(), self.map.given())
    }

    /// The wanted dimensions.
    #[getter]
    fn wanted<'py>(&self, py: Python<'py>) -> Tuple<'py> {
        self.owner.handles(py, self.map.graph(), self.map.wanted())
    }

    /// How many indexes each given dimension takes.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> Tuple<'py> {
        PyTuple::new(py, self.map.shape())
    }

    /// This map with one index for some given dimensions, such as a single workgroup.
    fn fix(&self, indexes: &Bound<'_, PyDict>) -> PyResult<Self> {
        let map = indexes.iter().try_fold(self.map.clone(), |map, (dimension, index)| {
            map.fix(self.owner.tag(&dimension)?, index.extract::<Unsigned<u64>>()?.0)
                .map_err(invalid)
        })?;
        Ok(Self { owner: self.owner, map })
    }

    /// The wanted index at every point, as an int64 array with -1 for padding. Several wanted
    /// dimensions give a tuple.
    fn table<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let shape: Vec<_> = self.map.shape().into_iter().map(|size| size as usize).collect();
        let count = self.map.wanted().len();
        one_or_all(
            py,
            new_columns(py, &shape, count, |columns| self.map.fill(0, columns))?,
            count == 1,
        )
    }

    /// A point at which some dimension gets an index past its size, or None if all are in bounds.
    fn find_out_of_bounds(&self, py: Python<'_>) -> PyResult<Option<OutOfBounds>> {
        let fault = self.ask(py, graph::IndexMap::find_out_of_bounds)?;
        let with_handle = |fault: graph::OutOfBounds| {
            let dimension = Py::new(py, self.owner.handle(self.map.graph(), fault.dimension)?)?;
            Ok(OutOfBounds { dimension, fault })
        };
        fault.map(with_handle).transpose()
    }

    /// Two points that give the same indexes, or None if the map is one to one.
    fn find_collision(&self, py: Python<'_>) -> PyResult<Option<Collision>> {
        Ok(self.ask(py, graph::IndexMap::find_collision)?.map(Collision))
    }

    /// Every point that gives these wanted indexes: which lanes and slots hold an element.
    #[pyo3(signature = (*indexes))]
    pub(super) fn locate<'py>(
        &self,
        indexes: &Bound<'py, PyTuple>,
    ) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        let py = indexes.py();
        let indexes: Vec<_> =
            indexes.extract::<Vec<Unsigned<u64>>>()?.into_iter().map(|index| index.0).collect();
        self.ask(py, |map| map.locate(&indexes))?
            .into_iter()
            .map(|point| PyTuple::new(py, point))
            .collect()
    }

    /// The widest aligned vector that every lane can load along slot, by default the last given dimension.
    #[pyo3(signature = (slot=None))]
    fn vector_width(
        &self,
        py: Python<'_>,
        slot: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<VectorWidth> {
        let slot =
            slot.map(|slot| self.owner.tag(slot)).transpose()?.or(self.map.given().last().copied());
        let slot =
            slot.ok_or_else(|| invalid("expected a map with a given dimension, found none"))?;
        self.ask(py, |map| map.vector_width(slot)).map(VectorWidth)
    }

    /// Counts the bank conflicts of this access to shared memory.
    ///
    /// The last two given dimensions are the lane and the slot, or the only one is the lane. The
    /// wanted one is the offset in elements.
    ///
    /// Args:
    ///     banks: "nvidia", "cdna3" or "cdna4".
    ///     bits: The bits in an element.
    ///     vector: The elements that a lane moves at once. The default is as many as it can, up to
    ///         16 bytes.
    ///     write: Whether it is a write, which has other phases on AMD's GPUs.
    #[pyo3(signature = (banks, bits, *, vector=None, write=false))]
    fn conflicts(
        &self,
        py: Python<'_>,
        banks: &str,
        bits: Unsigned<u32>,
        vector: Option<Unsigned<u64>>,
        write: bool,
    ) -> PyResult<Conflicts> {
        let banks = parse(banks)?;
        self.ask(py, |map| Conflicts::of(Access::new(map.clone(), bits.0)?, banks, vector, write))
    }

    /// Draws which lane and slot hold each element, for a map from those to a row and a column.
    #[pyo3(signature = (title=""))]
    pub(super) fn picture(&self, title: &str) -> PyResult<Picture> {
        Ok(Picture(layout::Picture::by_lane(&self.map).map_err(invalid)?.with_title(title)))
    }
}

/// A point at which a dimension gets an index that it does not have.
#[pyclass(module = "tensorbits.graph", frozen)]
pub(super) struct OutOfBounds {
    /// The first dimension on the way whose index is too large.
    #[pyo3(get)]
    dimension: Py<Dimension>,
    fault: graph::OutOfBounds,
}

#[pymethods]
impl OutOfBounds {
    /// The given indexes.
    #[getter]
    fn point<'py>(&self, py: Python<'py>) -> Tuple<'py> {
        PyTuple::new(py, &self.fault.point)
    }

    /// The index that the dimension gets.
    #[getter]
    fn index(&self) -> u64 {
        self.fault.index
    }

    fn __repr__(&self) -> String {
        self.fault.to_string()
    }
}

/// Two points that give the same indexes.
#[pyclass(module = "tensorbits.graph", frozen)]
pub(super) struct Collision(graph::Collision);

#[pymethods]
impl Collision {
    /// The earlier point.
    #[getter]
    fn first<'py>(&self, py: Python<'py>) -> Tuple<'py> {
        PyTuple::new(py, &self.0.first)
    }

    /// The later point.
    #[getter]
    fn second<'py>(&self, py: Python<'py>) -> Tuple<'py> {
        PyTuple::new(py, &self.0.second)
    }

    /// What both give.
    #[getter]
    fn indexes<'py>(&self, py: Python<'py>) -> Tuple<'py> {
        PyTuple::new(py, &self.0.indexes)
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}

/// How many elements a lane can load at once, and what keeps it from loading twice as many.
#[pyclass(module = "tensorbits.graph", frozen)]
pub(super) struct VectorWidth(graph::VectorWidth);

#[pymethods]
impl VectorWidth {
    /// The elements in a vector, a power of two.
    #[getter]
    fn elements(&self) -> u64 {
        self.0.elements
    }

    /// Where a vector of twice the width would fail. None if only the number of slots is the limit.
    #[getter]
    fn point<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.0.point.as_ref().map(|point| PyTuple::new(py, point)).transpose()
    }

    /// The offsets that this vector would have, with None for padding.
    #[getter]
    fn offsets<'py>(&self, py: Python<'py>) -> Tuple<'py> {
        PyTuple::new(py, self.0.offsets.clone())
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}

/// How an access fares in the banks of shared memory.
#[pyclass(module = "tensorbits.graph", frozen)]
pub(super) struct Conflicts {
    /// The elements that a lane moves at once.
    #[pyo3(get)]
    vector: u64,
    count: layout::Conflicts,
}

impl Conflicts {
    pub(super) fn of(
        mut access: Access,
        banks: Banks,
        vector: Option<Unsigned<u64>>,
        is_write: bool,
    ) -> Result<Self, layout::LayoutError> {
        if let Some(Unsigned(elements)) = vector {
            access = access.with_vector(elements)?;
        }
        if is_write {
            access = access.writing();
        }
        Ok(Self { vector: access.vector(), count: access.conflicts(banks)? })
    }
}

#[pymethods]
impl Conflicts {
    /// The most words that one bank serves in one phase. 1 means that there is no conflict.
    #[getter]
    fn ways(&self) -> u64 {
        self.count.ways
    }

    /// The cycles of all the phases of all the instructions.
    #[getter]
    fn cycles(&self) -> u64 {
        self.count.cycles
    }

    /// The cycles that there would be without conflicts.
    #[getter]
    fn ideal_cycles(&self) -> u64 {
        self.count.ideal_cycles
    }

    /// The bank of the worst conflict, or None.
    #[getter]
    fn bank(&self) -> Option<u64> {
        self.count.worst.as_ref().map(|worst| worst.bank)
    }

    /// The lanes that meet in it.
    #[getter]
    fn lanes<'py>(&self, py: Python<'py>) -> Tuple<'py> {
        PyTuple::new(py, self.count.worst.as_ref().map_or(&[][..], |worst| &worst.lanes))
    }

    fn __repr__(&self) -> String {
        self.count.to_string()
    }
}

/// A tile as SVG. A notebook shows it inline, and str gives the text.
#[pyclass(module = "tensorbits.graph", frozen)]
pub(super) struct Picture(pub(super) layout::Picture);

#[pymethods]
impl Picture {
    pub(super) fn _repr_svg_(&self) -> String {
        self.0.to_string()
    }

    fn __str__(&self) -> String {
        self._repr_svg_()
    }
}
