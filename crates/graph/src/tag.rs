//! The typed number of a graph's element.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::num::NonZeroU32;

/// Names a node or an edge in a graph whose nodes are `N`s.
///
/// Nodes and edges share one counter, which starts at 1. A tag is never issued twice, so that of a
/// deleted element stays invalid. Tags of one kind of graph do not fit another:
///
/// ```compile_fail,E0308
/// use tensorbits_graph::{KernelGraph, Operation};
///
/// let mut kernel = KernelGraph::new();
/// let load = kernel.control.add_node(Operation::LoadTiled);
/// kernel.coordinates.node(load);
/// ```
pub struct Tag<N>(NonZeroU32, PhantomData<fn() -> N>);

impl<N> Tag<N> {
    /// The tag with this number, or `None` for 0. Whether a graph has it is checked on use.
    pub fn new(number: u32) -> Option<Self> {
        NonZeroU32::new(number).map(|number| Self(number, PhantomData))
    }

    /// The number, as DOT output and errors show it.
    pub fn number(self) -> u32 {
        self.0.get()
    }

    pub(crate) fn at(index: usize) -> Self {
        let tag = u32::try_from(index + 1).ok().and_then(Self::new);
        tag.expect("a graph issues at most 2^32 - 1 tags")
    }

    pub(crate) fn index(self) -> usize {
        self.number() as usize - 1
    }
}

// Derives would ask the same traits of `N`.
impl<N> Copy for Tag<N> {}

impl<N> Clone for Tag<N> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<N> Eq for Tag<N> {}

impl<N> PartialEq for Tag<N> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<N> Ord for Tag<N> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl<N> PartialOrd for Tag<N> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<N> Hash for Tag<N> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<N> fmt::Display for Tag<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl<N> fmt::Debug for Tag<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.0)
    }
}
