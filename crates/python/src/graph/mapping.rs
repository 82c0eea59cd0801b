//! `Mapping`.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use tensorbits::graph::Direction;
use tensorbits::layout::{self, Banks, Conversion, Layout, LayoutError, SymbolicMapping};

use super::dimension::{Dimension, Owner};
use super::expr::{AnyExpr, Expr, size_object, with_values};
use super::index_map::{IndexMap, Picture};
use super::indexes::Query;
use super::kernel::Graph;
use crate::arguments::{Unsigned, invalid, parse};
use crate::layout::Plans;

/// The bits in an element of a picture, where nothing says otherwise.
const USUAL_BITS: u32 = 16;

/// Where each element of a tensor is stored. to_layout and from_layout take one as their layout.
///
/// Call it with an index for each axis, as integers, arrays or expressions, to get the offset.
///
/// Args:
///     graph: A graph that leads forward from the axes to the offset. It is copied.
///     axes: A dimension for each axis of the tensor, with the tensor's dims as sizes.
///     offset: A dimension whose size is the buffer's. Places that no element reaches are padding.
#[pyclass(module = "tensorbits.graph", frozen)]
pub(crate) struct Mapping {
    owner: Owner,
    symbolic: SymbolicMapping,
    /// The error says which symbol is in the way.
    constant: Result<layout::Mapping, LayoutError>,
    /// The layout and the bits that it was named with.
    named: Option<(Layout, u32)>,
    pub(crate) plans: Plans,
}

impl Mapping {
    fn of(owner: Owner, symbolic: SymbolicMapping, named: Option<(Layout, u32)>) -> PyResult<Self> {
        let constant = symbolic.bind::<u64>(&[]);
        // Without symbols, whatever fails now is a fault of the graph.
        match constant {
            Err(error) if symbolic.names().is_empty() => Err(invalid(error)),
            _ => Ok(Self { owner, symbolic, constant, named, plans: Plans::new() }),
        }
    }

    pub(crate) fn constant(&self) -> PyResult<&layout::Mapping> {
        self.constant.as_ref().map_err(invalid)
    }

    /// The layout that it was named after.
    pub(crate) fn layout(&self) -> Option<Layout> {
        self.named.map(|(layout, _)| layout)
    }

    fn sizes<'py>(
        py: Python<'py>,
        sizes: &[tensorbits::graph::Expr],
    ) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(
            py,
            sizes.iter().map(|size| size_object(py, size.clone())).collect::<PyResult<Vec<_>>>()?,
        )
    }
}

#[pymethods]
impl Mapping {
    #[new]
    fn new(graph: &Graph, axes: &Bound<'_, PyAny>, offset: &Bound<'_, PyAny>) -> PyResult<Self> {
        let owner = graph.owner;
        let symbolic = SymbolicMapping::new(
            graph.kernel.coordinates.clone(),
            &owner.tags(axes)?,
            owner.tag(offset)?,
        );
        Self::of(owner, symbolic.map_err(invalid)?, None)
    }

    /// The mapping of one of LAYOUTS.
    ///
    /// Args:
    ///     dims: The logical dims: integers, expressions or names, such as ("R", "C").
    ///     bits: The bits in an element, which give the default C0. The default is 8 for NVIDIA's and
    ///         AMD's scales and weights, and else 16.
    ///     c0: The elements in the innermost block.
    #[staticmethod]
    #[pyo3(signature = (layout, dims, bits=None, c0=None))]
    fn named(
        layout: &str,
        dims: Vec<AnyExpr>,
        bits: Option<Unsigned<u32>>,
        c0: Option<Unsigned<u32>>,
    ) -> PyResult<Self> {
        let layout: Layout = parse(layout)?;
        let bits = bits.map_or(layout.usual_bits(), |bits| bits.0);
        let dims: Vec<_> = dims.into_iter().map(|dim| dim.0).collect();
        let conversion = Conversion::new(layout.logical(), layout).c0(c0.map(|c0| c0.0));
        Self::of(
            Owner::new(),
            conversion.symbolic_target(&dims, bits).map_err(invalid)?,
            Some((layout, bits)),
        )
    }

    /// The mapping of a CuTe layout, such as "(8,8):(8,1)" or "Sw<3,3,3> o (8,64):(64,1)".
    #[staticmethod]
    fn from_cute(text: &str) -> PyResult<Self> {
        Self::of(Owner::new(), (&layout::Mapping::from_cute(text).map_err(invalid)?).into(), None)
    }

    /// The tensor's logical dims.
    #[getter]
    fn dims<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        Self::sizes(py, &self.symbolic.dims())
    }

    /// The shape of the buffer.
    #[getter]
    fn storage_shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        Self::sizes(py, self.symbolic.storage_dims())
    }

    /// A copy of the graph.
    #[getter]
    fn graph(&self) -> Graph {
        Graph::of(self.owner, self.symbolic.graph())
    }

    /// The graph's dimension for each axis.
    #[getter]
    fn axes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        self.owner.handles(py, self.symbolic.graph(), self.symbolic.axes())
    }

    /// The graph's dimension for the offset.
    #[getter]
    fn offset(&self) -> PyResult<Dimension> {
        self.owner.handle(self.symbolic.graph(), self.symbolic.offset())
    }

    /// The offset of the element at the index i0, i1 and so on.
    #[getter]
    fn formula(&self) -> PyResult<Expr> {
        Expr::checked(self.symbolic.formula().map_err(invalid)?)
    }

    /// The formula as a function in "c" or "python". It takes the symbols, and then the indexes.
    #[pyo3(signature = (language, name="offset"))]
    fn emit(&self, language: &str, name: &str) -> PyResult<String> {
        self.symbolic.emit(parse(language)?, name).map_err(invalid)
    }

    /// This mapping at these values of all its symbols.
    #[pyo3(signature = (**values))]
    fn bind(&self, values: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let bound = with_values(values, |values| self.symbolic.bind(values).map_err(invalid))?;
        Self::of(self.owner, (&bound).into(), self.named)
    }

    /// The map from every element's index to its offset, to ask questions of.
    fn index_map(&self) -> PyResult<IndexMap> {
        Ok(IndexMap { owner: self.owner, map: self.constant()?.index_map().map_err(invalid)? })
    }

    /// Draws the offset of each element, coloured by its bank on "nvidia", "cdna3" or "cdna4".
    ///
    /// The default of bits is that of a named layout, and else 16.
    #[pyo3(signature = (bits=None, banks="nvidia", title=""))]
    fn picture(&self, bits: Option<Unsigned<u32>>, banks: &str, title: &str) -> PyResult<Picture> {
        let bits =
            bits.map(|bits| bits.0).or(self.named.map(|(_, bits)| bits)).unwrap_or(USUAL_BITS);
        let picture =
            layout::Picture::by_bank(self.constant()?, bits, parse(banks)?).map_err(invalid)?;
        Ok(Picture(picture.with_title(title)))
    }

    fn _repr_svg_(&self) -> Option<String> {
        self.picture(None, Banks::Nvidia.name(), "").ok().map(|picture| picture._repr_svg_())
    }

    #[pyo3(signature = (*indexes))]
    fn __call__<'py>(&self, indexes: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let axes = self.symbolic.axes();
        if indexes.len() != axes.len() {
            return Err(invalid(format!(
                "expected {} indexes, found {}",
                axes.len(),
                indexes.len()
            )));
        }
        let query = Query {
            py: indexes.py(),
            graph: self.symbolic.graph(),
            direction: Direction::Forward,
            given: axes.into(),
            indexes: indexes.iter().collect(),
            wanted: vec![self.symbolic.offset()],
        };
        Ok(query.evaluate()?.remove(0))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("Mapping(dims={}, storage_shape={})", self.dims(py)?, self.storage_shape(py)?))
    }
}
