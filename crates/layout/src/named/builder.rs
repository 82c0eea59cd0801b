//! The few words in which the named layouts' graphs are written.

use smallvec::SmallVec;
use tensorbits_graph::dimension::{Linear, SubDimension, User};
use tensorbits_graph::{CoordinateEdge, CoordinateGraph, CoordinateTag};
use tensorbits_shape::{Format, TensorShape};

use crate::mapping::count;
use crate::{LayoutError, Mapping};

type Tags = SmallVec<[CoordinateTag; 8]>;

/// Enough for the dimensions and edges that most layouts add to their axes.
const ADDED_ELEMENTS: usize = 12;

/// A graph under construction, with the logical axes it starts from and the storage axes so far.
///
/// Sizes saturate, so that one check in `finish` covers every overflow.
pub(super) struct Builder {
    graph: CoordinateGraph,
    axes: Tags,
    stored: Tags,
    stored_sizes: SmallVec<[u64; 8]>,
    format: Format,
}

impl Builder {
    pub(super) fn new(dims: &[i64], format: Format) -> Self {
        let mut graph = CoordinateGraph::with_capacity(dims.len() + ADDED_ELEMENTS);
        let axis = |(dim, &size)| graph.add_node(SubDimension::sized(size as u64).with_dim(dim));
        let axes = (0..).zip(dims).map(axis).collect();
        Self { graph, axes, stored: Tags::new(), stored_sizes: SmallVec::new(), format }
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
            // A vector is one row: the part of its index that is left above the whole length.
            _ => self.tile(self.axes[0], &[self.size(self.axes[0]).max(1)]),
        }
    }

    /// Pads `axis` at its end to a multiple of `block`.
    pub(super) fn pad(&mut self, axis: CoordinateTag, block: u64) -> CoordinateTag {
        let size = self.size(axis).div_ceil(block).saturating_mul(block);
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
        let tiles = self.size(padded) / block;
        let size = |slot: usize| if slot == 0 { tiles } else { inner[slot - 1] };
        let parts = std::array::from_fn(|slot| self.graph.add_node(Linear::sized(size(slot))));
        self.connect(CoordinateEdge::Tile, &[padded], &parts);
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
            let size = group.iter().fold(1, |size, &part| self.size(part).saturating_mul(size));
            self.stored_sizes.push(size);
        }
    }

    pub(super) fn finish(mut self) -> Result<Mapping, LayoutError> {
        let offset = self.graph.add_node(User::sized(count(&self.stored_sizes)? as u64));
        if self.axes.is_empty() {
            // A scalar's offset is its only index.
            self.axes.push(offset);
        } else {
            self.connect(CoordinateEdge::Flatten, &self.stored.clone(), &[offset]);
        }
        let dims = self.stored_sizes.iter().map(|&size| i64::try_from(size).ok());
        let shape = dims.collect::<Option<TensorShape>>().ok_or(LayoutError::TooLarge)?;
        Mapping::new(self.graph, &self.axes, offset)?.with_shape(shape.with_format(self.format))
    }

    fn size(&self, part: CoordinateTag) -> u64 {
        let size = self.graph.node(part).ok().and_then(|dimension| dimension.size());
        size.expect("the builder gives every dimension a size")
    }

    fn connect(&mut self, edge: CoordinateEdge, from: &[CoordinateTag], to: &[CoordinateTag]) {
        self.graph.add_edge(edge, from, to).expect("the builder hands out only dimensions");
    }
}
