//! A layout for a tensor whose dims may be known only at run time.

use smallvec::SmallVec;
use tensorbits_graph::{CoordinateGraph, CoordinateTag, Direction, Expr, ExprError, Language};
use tensorbits_shape::{Format, TensorShape};

use crate::{LayoutError, Mapping};

/// As a [`Mapping`], but its sizes may be expressions. It gives the offset as a formula.
///
/// ```
/// use tensorbits_graph::{Expr, Language};
/// use tensorbits_layout::Layout;
///
/// let scales = Layout::NvidiaScales128x4.symbolic(&Expr::symbols(["R", "C"])?, None)?;
/// assert!(scales.emit(Language::Python, "offset")?.starts_with("def offset(R, C, i0, i1):"));
/// assert_eq!(scales.formula()?.evaluate(&[("C", 5), ("i0", 129), ("i1", 4)])?, 1552);
/// assert_eq!(scales.bind(&[("R", 130), ("C", 5)])?.shape().dim_sizes(), [2048]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct SymbolicMapping {
    pub(crate) graph: CoordinateGraph,
    pub(crate) axes: SmallVec<[CoordinateTag; 8]>,
    pub(crate) offset: CoordinateTag,
    pub(crate) storage_dims: Vec<Expr>,
    pub(crate) format: Format,
}

impl SymbolicMapping {
    /// As [`Mapping::new`]. Fails if an axis or the offset has no size.
    pub fn new(
        graph: CoordinateGraph,
        axes: &[CoordinateTag],
        offset: CoordinateTag,
    ) -> Result<Self, LayoutError> {
        let size = |dimension| {
            graph.node(dimension)?.size_expr().ok_or(LayoutError::MissingSize { dimension })
        };
        axes.iter().try_for_each(|&axis| size(axis).map(drop))?;
        let storage_dims = vec![size(offset)?];
        Ok(Self { graph, axes: axes.into(), offset, storage_dims, format: Format::ND })
    }

    /// The graph.
    pub fn graph(&self) -> &CoordinateGraph {
        &self.graph
    }

    /// The graph's dimension for each axis of the tensor.
    pub fn axes(&self) -> &[CoordinateTag] {
        &self.axes
    }

    /// The graph's dimension for the offset.
    pub fn offset(&self) -> CoordinateTag {
        self.offset
    }

    /// The tensor's logical dims.
    pub fn dims(&self) -> Vec<Expr> {
        self.axes.iter().filter_map(|&axis| self.graph.node(axis).ok()?.size_expr()).collect()
    }

    /// The dims of the storage shape.
    pub fn storage_dims(&self) -> &[Expr] {
        &self.storage_dims
    }

    /// The offset of the element at the index `i0`, `i1` and so on. Fails if a size has a symbol
    /// with one of those names.
    pub fn formula(&self) -> Result<Expr, LayoutError> {
        let sizes = self.names();
        let index = |(name, &axis): (String, _)| match sizes.contains(&name) {
            true => Err(ExprError::Repeated { found: name }),
            false => Ok((axis, Expr::symbol(&name)?)),
        };
        let given = self.index_names().zip(&self.axes).map(index).collect::<Result<Vec<_>, _>>()?;
        Ok(self.graph.expressions(Direction::Forward, &given, &[self.offset])?.remove(0))
    }

    /// The [`formula`](Self::formula) as a function called `name`. It takes the
    /// [`names`](Self::names), and then the indexes.
    pub fn emit(&self, language: Language, name: &str) -> Result<String, LayoutError> {
        let names: Vec<_> = self.names().into_iter().chain(self.index_names()).collect();
        Ok(self.formula()?.emit(
            language,
            name,
            &Vec::from_iter(names.iter().map(String::as_str)),
        )?)
    }

    /// The mapping at these values of the symbols. Fails as [`Mapping::new`] does, or if a symbol is
    /// left without a value.
    pub fn bind<V: Clone + Into<Expr>>(
        &self,
        values: &[(&str, V)],
    ) -> Result<Mapping, LayoutError> {
        let storage_dims = self.storage_dims.iter().map(|dim| Ok(dim.evaluate(values)?.into()));
        let storage_dims = storage_dims.collect::<Result<_, LayoutError>>()?;
        Self { graph: self.graph.bind(values)?, storage_dims, axes: self.axes.clone(), ..*self }
            .into_mapping()
    }

    /// The mapping of a graph whose sizes are numbers, or have overflowed.
    pub(crate) fn into_mapping(self) -> Result<Mapping, LayoutError> {
        let dims = self.storage_dims.iter().map(|dim| i64::try_from(dim.constant()?).ok());
        let shape =
            dims.collect::<Option<TensorShape>>().filter(|shape| shape.num_elements().is_some());
        let shape = shape.ok_or(LayoutError::TooLarge)?.with_format(self.format);
        Mapping::new(self.graph, &self.axes, self.offset)?.with_shape(shape)
    }

    fn index_names(&self) -> impl Iterator<Item = String> {
        (0..self.axes.len()).map(|axis| format!("i{axis}"))
    }

    /// The symbols of the dims in their order, and then any others of the graph.
    pub fn names(&self) -> Vec<String> {
        let others =
            self.graph.nodes().flat_map(|(_, node)| [node.size_expr(), node.stride_expr()]);
        let mut names: Vec<String> = Vec::new();
        for size in self.dims().into_iter().chain(others.flatten()) {
            let new =
                size.names().into_iter().filter(|name| !names.iter().any(|known| known == name));
            names.extend(Vec::from_iter(new.map(String::from)));
        }
        names
    }
}

impl From<&Mapping> for SymbolicMapping {
    fn from(mapping: &Mapping) -> Self {
        Self {
            graph: mapping.graph().clone(),
            axes: mapping.axes().into(),
            offset: mapping.offset(),
            storage_dims: mapping.shape().dim_sizes().iter().map(|&dim| dim.into()).collect(),
            format: mapping.shape().format(),
        }
    }
}
