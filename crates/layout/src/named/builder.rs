//! The few words in which the named layouts' graphs are written.

use smallvec::SmallVec;
use tensorbits_graph::dimension::{Linear, SubDimension, User};
use tensorbits_graph::{CoordinateEdge, CoordinateGraph, CoordinateTag, Expr};
use tensorbits_shape::Format;

use crate::SymbolicMapping;

type Tags = SmallVec<[CoordinateTag; 8]>;

/// Enough for the dimensions and edges that most layouts add to their axes.
const ADDED_ELEMENTS: usize = 12;

/// A graph under construction, with the logical axes it starts from and the storage axes so far.
///
/// A size that overflows is an invalid expression, so one check of the result covers them all.
pub(super) struct Builder {
    graph: CoordinateGraph,
    axes: Tags,
    stored: Tags,
    storage_dims: Vec<Expr>,
    swizzle: Option<CoordinateEdge>,
}

impl Builder {
    pub(super) fn new(dims: impl ExactSizeIterator<Item = Expr>) -> Self {
        let mut graph = CoordinateGraph::with_capacity(dims.len() + ADDED_ELEMENTS);
        let axis = |(dim, size)| graph.add_node(SubDimension::sized(size).with_dim(dim));
        let axes = (0..).zip(dims).map(axis).collect();
        Self {
            graph,
            axes,
            stored: Tags::new(),
            storage_dims: Vec::with_capacity(8),
            swizzle: None,
        }
    }

    pub(super) fn all_axes(&self) -> Tags {
        self.axes.clone()
    }

    /// The logical axes, whose number the caller has checked.
    pub(super) fn axes<const N: usize>(&self) -> [CoordinateTag; N] {
        std::array::from_fn(|axis| self.axes[axis])
    }

    /// Stores the batch axes as they are, and gives the rows and the columns.
    pub(super) fn matrix(&mut self) -> [CoordinateTag; 2] {
        match *self.all_axes() {
            [ref batch @ .., rows, columns] => {
                self.store_each(batch);
                [rows, columns]
            }
            // A vector is one row, and an empty one is none.
            _ => {
                let len = self.size(self.axes[0]);
                let sizes =
                    if len.constant() == Some(0) { [len, 1.into()] } else { [1.into(), len] };
                self.split(self.axes[0], sizes)
            }
        }
    }

    /// The rows of all the matrices of a batch as one axis, and the columns.
    pub(super) fn stacked_matrix(&mut self) -> [CoordinateTag; 2] {
        match *self.all_axes() {
            [ref rows @ .., columns] if rows.len() > 1 => {
                let stacked = self.graph.add_node(Linear::sized(self.product(rows)));
                self.connect(CoordinateEdge::Flatten, rows, &[stacked]);
                [stacked, columns]
            }
            _ => self.matrix(),
        }
    }

    /// Splits `axis`, whose size is even, into which half and the index within it.
    pub(super) fn halves(&mut self, axis: CoordinateTag) -> [CoordinateTag; 2] {
        let half = self.size(axis).div_ceil(2);
        if half.constant() == Some(0) {
            return self.split(axis, [half, 1.into()]);
        }
        self.split(axis, [2.into(), half])
    }

    /// Pads `axis` at its end to a multiple of `block`.
    pub(super) fn pad(&mut self, axis: CoordinateTag, block: u64) -> CoordinateTag {
        let size = self.size(axis).div_ceil(block) * block;
        if size == self.size(axis) {
            return axis;
        }
        let padded = self.graph.add_node(Linear::sized(size));
        self.connect(CoordinateEdge::Pad { left: 0 }, &[axis], &[padded]);
        padded
    }

    /// Splits `axis`, padded as needed, into a tile number and indexes of the sizes `inner`.
    pub(super) fn tile<const N: usize>(
        &mut self,
        axis: CoordinateTag,
        inner: &[u64],
    ) -> [CoordinateTag; N] {
        let block = inner.iter().product();
        let padded = self.pad(axis, block);
        let tiles = self.size(padded).div_ceil(block);
        let size = |slot: usize| if slot == 0 { tiles.clone() } else { inner[slot - 1].into() };
        self.split(padded, std::array::from_fn(size))
    }

    fn split<const N: usize>(
        &mut self,
        axis: CoordinateTag,
        sizes: [Expr; N],
    ) -> [CoordinateTag; N] {
        let parts = sizes.map(|size| self.graph.add_node(Linear::sized(size)));
        self.connect(CoordinateEdge::Tile, &[axis], &parts);
        parts
    }

    /// Stores `parts` next, the last one fastest, as one axis of the storage shape.
    pub(super) fn store(&mut self, parts: &[CoordinateTag]) {
        self.store_shaped(parts, &[parts]);
    }

    /// Stores `parts` next, each as an axis of the storage shape.
    pub(super) fn store_each(&mut self, parts: &[CoordinateTag]) {
        parts.iter().for_each(|&part| self.store(&[part]));
    }

    /// Stores `parts` next, under a storage shape with one axis for each group in `shape`.
    pub(super) fn store_shaped(&mut self, parts: &[CoordinateTag], shape: &[&[CoordinateTag]]) {
        self.stored.extend_from_slice(parts);
        for group in shape {
            self.storage_dims.push(self.product(group));
        }
    }

    /// Swizzles the offset at the end.
    pub(super) fn swizzle(&mut self, bits: u32, base: u32, shift: i32) {
        self.swizzle = Some(CoordinateEdge::Swizzle { bits, base, shift });
    }

    pub(super) fn finish(mut self, format: Format) -> SymbolicMapping {
        let places = self.product(&self.stored);
        let unswizzled =
            self.swizzle.take().map(|edge| (edge, self.graph.add_node(Linear::sized(&places))));
        let offset = self.graph.add_node(User::sized(places));
        let stored = std::mem::take(&mut self.stored);
        match unswizzled {
            // A scalar's offset is its only index.
            _ if stored.is_empty() => self.axes.push(offset),
            None => self.connect(CoordinateEdge::Flatten, &stored, &[offset]),
            Some((edge, unswizzled)) => {
                self.connect(CoordinateEdge::Flatten, &stored, &[unswizzled]);
                self.connect(edge, &[unswizzled], &[offset]);
            }
        }
        let Self { graph, axes, storage_dims, .. } = self;
        SymbolicMapping { graph, axes, offset, storage_dims, format }
    }

    fn size(&self, part: CoordinateTag) -> Expr {
        let size = self.graph.node(part).ok().and_then(|dimension| dimension.size_expr());
        size.expect("the builder gives every dimension a size")
    }

    /// It is 0 if any size is, even where the others overflow.
    fn product(&self, parts: &[CoordinateTag]) -> Expr {
        let mut product = Expr::from(1);
        for size in parts.iter().map(|&part| self.size(part)) {
            if size.constant() == Some(0) {
                return size;
            }
            product = product * size;
        }
        product
    }

    fn connect(&mut self, edge: CoordinateEdge, from: &[CoordinateTag], to: &[CoordinateTag]) {
        self.graph.add_edge(edge, from, to).expect("the builder hands out only dimensions");
    }
}
