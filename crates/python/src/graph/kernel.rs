//! `Graph`.

use pyo3::exceptions::PyLookupError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use tensorbits::graph::{
    self, Affine, Comparison, Condition, ConnectionKey, ConnectionSpec, ControlTag, CoordinateEdge,
    CoordinateGraph, CoordinateTag, DimensionKind, Direction, KernelGraph, KeyTaken, NaryArgument,
    Operation, Piecewise,
};

use super::choose;
use super::dimension::{Dimension, Owner};
use super::expr::{AnyExpr, Expr, with_values};
use super::index_map::IndexMap;
use super::indexes::{Query, one_or_all};
use crate::arguments::{Unsigned, invalid};

type Object<'py> = Bound<'py, PyAny>;

/// Dimensions, joined by index transforms, and the operations that use them.
///
/// By convention a store runs forward, from a transform's inputs to its outputs, and a load in
/// reverse.
#[pyclass(module = "tensorbits.graph")]
pub(super) struct Graph {
    pub(super) owner: Owner,
    pub(super) kernel: KernelGraph,
}

/// A sub-dimension number, or the name of an operand such as "DEST".
#[derive(Clone, Copy)]
enum Key {
    Number(u32),
    Argument(NaryArgument),
}

impl<'py> FromPyObject<'_, 'py> for Key {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        use NaryArgument::*;
        let Ok(name) = object.cast::<PyString>() else {
            return Ok(Self::Number(object.extract::<Unsigned<u32>>()?.0));
        };
        let arguments = [Dest, Lhs, Rhs, LhsScale, RhsScale];
        choose("a number or an operand", name.to_str()?, &arguments, ToString::to_string)
            .map(Self::Argument)
    }
}

impl ConnectionKey for Key {
    fn spec(self, kind: DimensionKind) -> ConnectionSpec {
        match self {
            Self::Number(number) => number.spec(kind),
            Self::Argument(argument) => argument.spec(kind),
        }
    }
}

fn kind_named(name: &str) -> PyResult<DimensionKind> {
    choose("a kind of dimension", name, DimensionKind::ALL, ToString::to_string)
}

/// The edge of this kind, with the numbers that it needs taken out of `options`.
fn edge_named(name: &str, options: &Bound<'_, PyDict>) -> PyResult<CoordinateEdge> {
    let take = |option: &str| {
        let missing = || invalid(format!("{name}: expected the argument {option}, found none"));
        let value = options.get_item(option)?.ok_or_else(missing)?;
        options.del_item(option).map(|()| value)
    };
    let piece = |option| -> PyResult<_> {
        let (strides, Unsigned(constant)): (Vec<Unsigned<u64>>, _) = take(option)?.extract()?;
        Ok(Affine { strides: strides.into_iter().map(|stride| stride.0).collect(), constant })
    };
    let names = CoordinateEdge::PLAIN.iter().map(CoordinateEdge::name);
    let names: Vec<_> = names.chain(["Pad", "Swizzle", "PiecewiseAffineJoin"]).collect();
    Ok(match choose("a kind of edge", name, &names, ToString::to_string)? {
        "Pad" if !options.contains("left")? => CoordinateEdge::Pad { left: 0 },
        "Pad" => CoordinateEdge::Pad { left: take("left")?.extract::<Unsigned<_>>()?.0 },
        "Swizzle" => CoordinateEdge::Swizzle {
            bits: take("bits")?.extract::<Unsigned<_>>()?.0,
            base: take("base")?.extract::<Unsigned<_>>()?.0,
            shift: take("shift")?.extract()?,
        },
        "PiecewiseAffineJoin" => {
            let (Unsigned(operand), sign, Unsigned(value)): (_, String, _) =
                take("condition")?.extract()?;
            let signs = [
                ("==", Comparison::Equal),
                ("<", Comparison::Less),
                ("<=", Comparison::LessOrEqual),
            ];
            let (_, comparison) =
                choose("a comparison", &sign, &signs, |(sign, _)| sign.to_string())?;
            let condition = Condition { operand, comparison, value };
            Piecewise { condition, then: piece("then")?, otherwise: piece("otherwise")? }.into()
        }
        plain => choose("a kind of edge", plain, CoordinateEdge::PLAIN, |edge| edge.name().into())?,
    })
}

impl Graph {
    pub(super) fn of(owner: Owner, coordinates: &CoordinateGraph) -> Self {
        Self {
            owner,
            kernel: KernelGraph { coordinates: coordinates.clone(), ..KernelGraph::new() },
        }
    }

    fn control(&self, Unsigned(number): Unsigned<u32>) -> PyResult<ControlTag> {
        let tag = ControlTag::new(number).filter(|&tag| self.kernel.control.node(tag).is_ok());
        tag.ok_or_else(|| {
            invalid(format!("expected an operation from add_operation, found {number}"))
        })
    }

    /// The named direction. Else it is the one in which there is a path, or a transform that leads
    /// to the first wanted dimension, so that an error names the index that is missing.
    fn direction(
        &self,
        name: Option<&str>,
        given: &[CoordinateTag],
        wanted: &[CoordinateTag],
    ) -> PyResult<Direction> {
        let both = [Direction::Forward, Direction::Reverse];
        if let Some(name) = name {
            return choose("a direction", name, &both, |it| format!("{it:?}").to_lowercase());
        }
        let graph = &self.kernel.coordinates;
        let has_path = |way: &Direction| graph.has_path(*way, given, wanted).unwrap_or(false);
        let has_producer = |way: &Direction| {
            let before =
                |&tag| graph.nodes_across(tag, way.opposite(), CoordinateEdge::is_transform).ok();
            wanted.first().and_then(before).is_some_and(|nodes| !nodes.is_empty())
        };
        Ok(both
            .into_iter()
            .find(has_path)
            .or(both.into_iter().find(has_producer))
            .unwrap_or(both[0]))
    }

    fn query<'py>(
        &self,
        given: &Bound<'py, PyDict>,
        wanted: &Object<'py>,
        direction: Option<&str>,
    ) -> PyResult<Query<'_, 'py>> {
        let tags = self.owner.tags(given.keys().as_any())?;
        let wanted = self.owner.tags(wanted)?;
        Ok(Query {
            py: given.py(),
            graph: &self.kernel.coordinates,
            direction: self.direction(direction, &tags, &wanted)?,
            given: tags,
            indexes: given.values().iter().collect(),
            wanted,
        })
    }

    fn indexes<'py>(
        &self,
        given: &Bound<'py, PyDict>,
        wanted: &Object<'py>,
        direction: &str,
    ) -> PyResult<Object<'py>> {
        let answers = self.query(given, wanted, Some(direction))?.evaluate()?;
        one_or_all(given.py(), answers, wanted.is_instance_of::<Dimension>())
    }
}

#[pymethods]
impl Graph {
    #[new]
    fn new() -> Self {
        Self { owner: Owner::new(), kernel: KernelGraph::new() }
    }

    /// Adds a dimension.
    ///
    /// Args:
    ///     kind: One of rocRoller's 25 kinds, such as "User", "SubDimension", "Workgroup", "Lane",
    ///         "ElementNumber", "LDS" or "Linear". Transforms do not read it.
    ///     size: How many indexes it has: an integer, an Expr or the name of a symbol.
    ///     stride: The distance between neighbouring indexes, which Join and Split read.
    ///     dim: The axis number, for the kinds that have one.
    ///     operation: An operation to connect to it, as connect does.
    ///     key: The key of that connection.
    #[pyo3(signature = (kind, size=None, *, stride=None, dim=None, operation=None, key=None))]
    fn add(
        &mut self,
        kind: &str,
        size: Option<AnyExpr>,
        stride: Option<AnyExpr>,
        dim: Option<Unsigned<u32>>,
        operation: Option<Unsigned<u32>>,
        key: Option<Key>,
    ) -> PyResult<Dimension> {
        let axis = dim.map_or(0, |dim| dim.0);
        let mut node: graph::Dimension = kind_named(kind)?.dimension(axis);
        if axis > 0 && node.dim().is_none() {
            return Err(invalid(format!(
                "{kind}: expected no dim, since this kind has no axis, found {axis}"
            )));
        }
        size.into_iter().for_each(|size| node.set_size(size));
        stride.into_iter().for_each(|stride| node.set_stride(stride));
        let tag = match (operation, key) {
            (None, None) => self.kernel.coordinates.add_node(node),
            (None, Some(_)) => return Err(invalid("expected an operation with a key, found none")),
            (Some(operation), key) => {
                let control = self.control(operation)?;
                self.kernel
                    .try_add_dimension(control, key.unwrap_or(Key::Number(axis)), node)
                    .map_err(invalid)?
            }
        };
        self.owner.handle(&self.kernel.coordinates, tag)
    }

    /// Adds a transform, or an edge of data flow, from one or more dimensions to one or more.
    ///
    /// Args:
    ///     kind: "Tile", "Flatten", "Split", "Join", "Sunder", "PassThrough", "Xor" and so on.
    ///         "Pad" takes left. "Swizzle" needs bits, base and shift. "PiecewiseAffineJoin" needs
    ///         condition=(slot, "<", value), then=(strides, constant) and otherwise likewise.
    #[pyo3(signature = (kind, inputs, outputs, **options))]
    fn add_edge(
        &mut self,
        kind: &str,
        inputs: &Object<'_>,
        outputs: &Object<'_>,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        let options = options.map_or_else(|| Ok(PyDict::new(inputs.py())), Bound::copy)?;
        let edge = edge_named(kind, &options)?;
        if let Some(unused) = options.keys().iter().next() {
            return Err(invalid(format!(
                "{}: expected none of its other arguments, found {unused}",
                edge.name()
            )));
        }
        let (inputs, outputs) = (self.owner.tags(inputs)?, self.owner.tags(outputs)?);
        self.kernel.coordinates.add_edge(edge, &inputs, &outputs).map(drop).map_err(invalid)
    }

    /// Adds an operation, such as "LoadTiled", under which dimensions can be found. Returns its number.
    fn add_operation(&mut self, kind: &str) -> PyResult<u32> {
        let name = |operation: &Operation| operation.to_string().replace("{0}", "");
        Ok(self
            .kernel
            .control
            .add_node(choose("a kind of operation", kind, Operation::ALL, name)?)
            .number())
    }

    /// Lets get_dimension find a dimension from an operation.
    ///
    /// Args:
    ///     key: A number, or an operand such as "DEST" or "LHS". The default is the dimension's dim.
    ///     replace: Whether to take the key from a dimension that has it, which is else an error.
    #[pyo3(signature = (operation, dimension, key=None, *, replace=false))]
    fn connect(
        &mut self,
        operation: Unsigned<u32>,
        dimension: &Object<'_>,
        key: Option<Key>,
        replace: bool,
    ) -> PyResult<()> {
        let control = self.control(operation)?;
        let coordinate = self.owner.tag(dimension)?;
        let node = self.kernel.coordinates.node(coordinate).map_err(invalid)?;
        let spec = key.unwrap_or(Key::Number(node.dim().unwrap_or(0))).spec(node.kind());
        if let Some(tag) = self.kernel.mapper.get(control, spec).filter(|_| !replace) {
            return Err(invalid(KeyTaken { control, spec, tag }));
        }
        self.kernel.mapper.connect(control, coordinate, spec);
        Ok(())
    }

    /// The dimension of this kind that an operation has under key, by default number 0.
    ///
    /// Raises:
    ///     LookupError: If there is none, or it is of another kind.
    #[pyo3(signature = (kind, operation, key=None))]
    fn get_dimension(
        &self,
        kind: &str,
        operation: Unsigned<u32>,
        key: Option<Key>,
    ) -> PyResult<Dimension> {
        let key = key.unwrap_or(Key::Number(0));
        let found =
            self.kernel.get_dimension_of_kind(kind_named(kind)?, self.control(operation)?, key);
        let (tag, _) = found.map_err(|error| PyLookupError::new_err(error.to_string()))?;
        self.owner.handle(&self.kernel.coordinates, tag)
    }

    /// Every dimension, in the order they were added.
    #[getter]
    fn dimensions<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let graph = &self.kernel.coordinates;
        self.owner.handles(py, graph, &Vec::from_iter(graph.nodes().map(|(tag, _)| tag)))
    }

    /// Computes indexes from inputs to outputs, as a store runs.
    ///
    /// Args:
    ///     given: An index for each of some dimensions: integers, arrays that broadcast together,
    ///         or expressions. A bare symbol is taken to be below the size of its dimension.
    ///     wanted: A dimension, or several.
    ///
    /// Returns:
    ///     The index of each wanted dimension. It is an int64 array, with -1 for padding, if an array
    ///     is given. It is an Expr if one is given or a size on the way has symbols.
    fn forward<'py>(
        &self,
        given: &Bound<'py, PyDict>,
        wanted: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        self.indexes(given, wanted, "forward")
    }

    /// As forward, from outputs to inputs, as a load runs.
    fn reverse<'py>(
        &self,
        given: &Bound<'py, PyDict>,
        wanted: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        self.indexes(given, wanted, "reverse")
    }

    /// How far the wanted indexes move when the dimension along moves by steps, without carries.
    ///
    /// Here and below, direction is "forward" or "reverse". The default is the one that has a path.
    #[pyo3(signature = (given, wanted, along, by=None, direction=None))]
    fn strides<'py>(
        &self,
        given: &Bound<'py, PyDict>,
        wanted: &Object<'py>,
        along: &Object<'py>,
        by: Option<Unsigned<u64>>,
        direction: Option<&str>,
    ) -> PyResult<Object<'py>> {
        let strides = self
            .query(given, wanted, direction)?
            .strides(self.owner.tag(along)?, by.map_or(1, |by| by.0))?;
        one_or_all(given.py(), strides, wanted.is_instance_of::<Dimension>())
    }

    /// The mask of a query: an Expr that is 1 where every index on the way is in bounds, else 0.
    #[pyo3(signature = (given, wanted, direction=None))]
    fn guard<'py>(
        &self,
        given: &Bound<'py, PyDict>,
        wanted: &Object<'py>,
        direction: Option<&str>,
    ) -> PyResult<Expr> {
        self.query(given, wanted, direction)?.guard()
    }

    /// The map from every index of the given dimensions to the wanted ones, to ask questions of.
    #[pyo3(signature = (given, wanted, direction=None))]
    fn index_map(
        &self,
        given: &Object<'_>,
        wanted: &Object<'_>,
        direction: Option<&str>,
    ) -> PyResult<IndexMap> {
        let (given, wanted) = (self.owner.tags(given)?, self.owner.tags(wanted)?);
        let direction = self.direction(direction, &given, &wanted)?;
        let map = self.kernel.coordinates.index_map(direction, &given, &wanted).map_err(invalid)?;
        Ok(IndexMap { owner: self.owner, map })
    }

    /// A copy with numbers or other expressions for some symbols. This graph's dimensions serve it too.
    #[pyo3(signature = (**values))]
    fn bind(&self, values: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let coordinates =
            with_values(values, |values| self.kernel.coordinates.bind(values).map_err(invalid))?;
        let KernelGraph { control, mapper, .. } = &self.kernel;
        Ok(Self {
            owner: self.owner,
            kernel: KernelGraph { coordinates, control: control.clone(), mapper: mapper.clone() },
        })
    }

    /// Raises ValueError if the transforms have a cycle, or one lacks a size or has sizes that disagree.
    fn validate(&self) -> PyResult<()> {
        self.kernel.coordinates.validate().map_err(invalid)
    }

    /// The dimensions and edges in Graphviz's DOT language.
    fn to_dot(&self) -> String {
        self.kernel.coordinates.to_dot()
    }
}
