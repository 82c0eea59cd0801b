//! The store behind both graphs: nodes, edges and the ordered links between them.

use std::iter::once_with;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::{GraphError, Tag};

/// Which way to follow edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// From an edge's inputs to its outputs.
    #[doc(alias = "Downstream")]
    Forward,
    /// From an edge's outputs to its inputs.
    #[doc(alias = "Upstream")]
    Reverse,
}

impl Direction {
    /// The other direction.
    #[must_use]
    pub fn opposite(self) -> Self {
        match self {
            Self::Forward => Self::Reverse,
            Self::Reverse => Self::Forward,
        }
    }
}

/// The value of an edge in a [`Hypergraph`].
pub trait Edge {
    /// The most nodes that one side of an edge may have.
    const MAX_OPERANDS: usize = usize::MAX;
}

/// What a tag names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Element<N, E> {
    /// A node.
    Node(N),
    /// An edge.
    Edge(E),
}

/// Nodes of type `N`, and edges of type `E` that each join a list of inputs to a list of outputs.
///
/// A node's position in such a list is its *slot*. Parallel edges, empty sides and cycles can all
/// be built; whatever needs an order reports a cycle when it meets one.
///
/// Adding an element panics once 2^32 - 1 tags have been issued.
#[derive(Clone, Debug)]
pub struct Hypergraph<N, E> {
    entries: Vec<Option<Entry<N, E>>>,
    len: usize,
}

#[derive(Clone, Debug)]
struct Entry<N, E> {
    element: Element<N, E>,
    /// For each `Direction`, the links in the order they were made. Those to deleted elements stay
    /// until they are half of the list, so that deleting the edges of a hub takes linear time.
    sides: [SmallVec<[Link; 2]>; 2],
    /// How many links of each side lead to deleted elements. Kept side by side, the two counts let
    /// a dimension's entry fit two cache lines.
    deleted: [u32; 2],
}

#[derive(Clone, Copy, Debug)]
struct Link {
    index: u32,
    slot: u32,
}

pub(crate) type Tags<N> = SmallVec<[Tag<N>; 8]>;

impl<N, E> Default for Hypergraph<N, E> {
    fn default() -> Self {
        Self { entries: Vec::new(), len: 0 }
    }
}

impl<N, E: Edge> Hypergraph<N, E> {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty graph with room for this many nodes and edges.
    pub fn with_capacity(elements: usize) -> Self {
        Self { entries: Vec::with_capacity(elements), len: 0 }
    }

    /// Adds a node.
    pub fn add_node(&mut self, node: impl Into<N>) -> Tag<N> {
        self.push(Element::Node(node.into()))
    }

    /// Adds a node as the last output of each of `producers` and the last input of each of
    /// `consumers`. Fails, changing nothing, if one of them is not an edge or has no room.
    pub fn add_attached_node(
        &mut self,
        node: impl Into<N>,
        producers: &[Tag<N>],
        consumers: &[Tag<N>],
    ) -> Result<Tag<N>, GraphError> {
        let sides = [(producers, Direction::Forward), (consumers, Direction::Reverse)];
        for (edges, side) in sides {
            for &edge in edges {
                self.edge(edge)?;
                let Entry { sides, deleted, .. } = self.entry(edge)?;
                Self::require_room(
                    sides[side as usize].len() - deleted[side as usize] as usize + 1,
                )?;
            }
        }
        let tag = self.add_node(node);
        for (edges, side) in sides {
            distinct(edges).into_iter().for_each(|edge| self.link(edge, side, tag));
        }
        Ok(tag)
    }

    /// Adds an edge. A node that is listed twice on one side is kept once, at its first place.
    ///
    /// Fails, changing nothing, if an operand is not a node or a side has too many.
    pub fn add_edge(
        &mut self,
        edge: E,
        inputs: &[Tag<N>],
        outputs: &[Tag<N>],
    ) -> Result<Tag<N>, GraphError> {
        let sides =
            [(distinct(inputs), Direction::Reverse), (distinct(outputs), Direction::Forward)];
        for (nodes, _) in &sides {
            Self::require_room(nodes.len())?;
            nodes.iter().try_for_each(|&node| self.node(node).map(drop))?;
        }
        let tag = self.push(Element::Edge(edge));
        for (nodes, side) in sides {
            nodes.into_iter().for_each(|node| self.link(tag, side, node));
        }
        Ok(tag)
    }

    /// Adds a copy of every element of `other`. The result turns a tag of `other` into its copy's.
    pub fn append(&mut self, other: &Self) -> impl Fn(Tag<N>) -> Tag<N> + use<N, E>
    where
        N: Clone,
        E: Clone,
    {
        let shift = self.entries.len();
        let moved = move |tag: Tag<N>| Tag::at(tag.index() + shift);
        self.entries.extend(other.entries.iter().cloned());
        self.len += other.len;
        for side in self.entries[shift..].iter_mut().flatten().flat_map(|entry| &mut entry.sides) {
            side.iter_mut()
                .for_each(|link| link.index = moved(Tag::at(link.index as usize)).index() as u32);
        }
        moved
    }

    fn require_room(found: usize) -> Result<(), GraphError> {
        if found > E::MAX_OPERANDS {
            return Err(GraphError::TooManyOperands { most: E::MAX_OPERANDS, found });
        }
        Ok(())
    }
}

impl<N, E> Hypergraph<N, E> {
    /// The number of nodes and edges.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The element with this tag, unless it was deleted or never issued.
    #[inline]
    pub fn get(&self, tag: Tag<N>) -> Option<&Element<N, E>> {
        self.entry(tag).ok().map(|entry| &entry.element)
    }

    /// The node with this tag.
    pub fn node(&self, tag: Tag<N>) -> Result<&N, GraphError> {
        match &self.entry(tag)?.element {
            Element::Node(node) => Ok(node),
            Element::Edge(_) => Err(GraphError::NotANode { tag: tag.number() }),
        }
    }

    /// The edge with this tag.
    pub fn edge(&self, tag: Tag<N>) -> Result<&E, GraphError> {
        match &self.entry(tag)?.element {
            Element::Edge(edge) => Ok(edge),
            Element::Node(_) => Err(GraphError::NotAnEdge { tag: tag.number() }),
        }
    }

    /// The node with this tag, to change or replace. It keeps its tag and links.
    pub fn node_mut(&mut self, tag: Tag<N>) -> Result<&mut N, GraphError> {
        match &mut self.entry_mut(tag)?.element {
            Element::Node(node) => Ok(node),
            Element::Edge(_) => Err(GraphError::NotANode { tag: tag.number() }),
        }
    }

    /// The edge with this tag, to change or replace. It keeps its tag and links.
    pub fn edge_mut(&mut self, tag: Tag<N>) -> Result<&mut E, GraphError> {
        match &mut self.entry_mut(tag)?.element {
            Element::Edge(edge) => Ok(edge),
            Element::Node(_) => Err(GraphError::NotAnEdge { tag: tag.number() }),
        }
    }

    /// Every element, in tag order.
    pub fn elements(&self) -> impl Iterator<Item = (Tag<N>, &Element<N, E>)> {
        let entries = self.entries.iter().enumerate();
        entries.filter_map(|(index, entry)| Some((Tag::at(index), &entry.as_ref()?.element)))
    }

    /// Every node, in tag order.
    pub fn nodes(&self) -> impl Iterator<Item = (Tag<N>, &N)> {
        self.tags().filter_map(|tag| Some((tag, self.node(tag).ok()?)))
    }

    /// Every edge, in tag order.
    pub fn edges(&self) -> impl Iterator<Item = (Tag<N>, &E)> {
        self.tags().filter_map(|tag| Some((tag, self.edge(tag).ok()?)))
    }

    /// The elements one link away.
    ///
    /// For an edge these are its outputs, or in reverse its inputs, in slot order. For a node they
    /// are edges, ordered by the slot that the node holds in each and then by when they were linked.
    pub fn neighbours(&self, tag: Tag<N>, direction: Direction) -> Result<Vec<Tag<N>>, GraphError> {
        self.entry(tag)?;
        let mut tags = Vec::new();
        self.for_each_ordered(tag, direction, |tag| tags.push(tag));
        Ok(tags)
    }

    /// Deletes an element and its links, and returns it. An edge that loses a node lives on with
    /// fewer operands.
    pub fn delete(&mut self, tag: Tag<N>) -> Result<Element<N, E>, GraphError> {
        let entry = self.entries.get_mut(tag.index()).and_then(Option::take);
        let Entry { element, sides, .. } =
            entry.ok_or(GraphError::Missing { tag: tag.number() })?;
        self.len -= 1;
        for (side, facing) in sides.iter().zip([Direction::Reverse, Direction::Forward]) {
            side.iter().for_each(|link| self.note_deleted(link.index as usize, facing));
        }
        Ok(element)
    }

    /// Deletes the first edge that `accept`s and has these inputs and outputs, in any order, and
    /// returns the tag it had.
    pub fn delete_edge_between(
        &mut self,
        inputs: &[Tag<N>],
        outputs: &[Tag<N>],
        accept: impl Fn(&E) -> bool,
    ) -> Result<Tag<N>, GraphError> {
        let sides = [(inputs, Direction::Reverse), (outputs, Direction::Forward)]
            .map(|(nodes, side)| (nodes.iter().copied().collect::<FxHashSet<_>>(), side));
        let candidates: Vec<_> = match (inputs.first(), outputs.first()) {
            (Some(&input), _) => self.neighbours(input, Direction::Forward)?,
            (_, Some(&output)) => self.neighbours(output, Direction::Reverse)?,
            _ => self.tags().collect(),
        };
        let matches = |&edge: &Tag<N>| {
            self.edge(edge).is_ok_and(&accept)
                && sides.iter().all(|(nodes, side)| {
                    self.linked(edge, *side).count() == nodes.len()
                        && self.linked(edge, *side).all(|node| nodes.contains(&node))
                })
        };
        let numbers = |tags: &[Tag<N>]| tags.iter().map(|tag| tag.number()).collect();
        let tag = candidates.into_iter().find(matches).ok_or_else(|| GraphError::NoSuchEdge {
            inputs: numbers(inputs),
            outputs: numbers(outputs),
        })?;
        self.delete(tag).map(|_| tag)
    }

    pub(crate) fn tags(&self) -> impl Iterator<Item = Tag<N>> {
        self.elements().map(|(tag, _)| tag)
    }

    /// How many tags have been issued: the length of a side table.
    pub(crate) fn issued(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn require(&self, tag: Tag<N>) -> Result<(), GraphError> {
        self.entry(tag).map(drop)
    }

    /// The neighbours in no particular order; none for a missing element.
    pub(crate) fn linked(&self, tag: Tag<N>, direction: Direction) -> impl Iterator<Item = Tag<N>> {
        self.links(tag, direction).map(|link| Tag::at(link.index as usize))
    }

    /// As `neighbours`, but none for a missing element.
    pub(crate) fn ordered(&self, tag: Tag<N>, direction: Direction) -> Tags<N> {
        let mut tags = Tags::new();
        self.for_each_ordered(tag, direction, |tag| tags.push(tag));
        tags
    }

    /// Visits what [`ordered`](Self::ordered) lists. Links are mostly made in slot order.
    #[inline]
    pub(crate) fn for_each_ordered(
        &self,
        tag: Tag<N>,
        direction: Direction,
        mut visit: impl FnMut(Tag<N>),
    ) {
        let visit = |link: Link| visit(Tag::at(link.index as usize));
        if self.links(tag, direction).is_sorted_by_key(|link| link.slot) {
            return self.links(tag, direction).for_each(visit);
        }
        let mut links: Vec<_> = self.links(tag, direction).collect();
        links.sort_by_key(|link| link.slot);
        links.into_iter().for_each(visit);
    }

    fn links(&self, tag: Tag<N>, direction: Direction) -> impl DoubleEndedIterator<Item = Link> {
        let side = direction as usize;
        let (links, deleted) =
            self.entry(tag).map_or((&[][..], 0), |entry| (&entry.sides[side], entry.deleted[side]));
        let is_live =
            move |link: &Link| deleted == 0 || self.entries[link.index as usize].is_some();
        links.iter().copied().filter(is_live)
    }

    #[inline]
    fn entry(&self, tag: Tag<N>) -> Result<&Entry<N, E>, GraphError> {
        let entry = self.entries.get(tag.index()).and_then(Option::as_ref);
        entry.ok_or(GraphError::Missing { tag: tag.number() })
    }

    fn entry_mut(&mut self, tag: Tag<N>) -> Result<&mut Entry<N, E>, GraphError> {
        let entry = self.entries.get_mut(tag.index()).and_then(Option::as_mut);
        entry.ok_or(GraphError::Missing { tag: tag.number() })
    }

    #[inline]
    fn push(&mut self, element: Element<N, E>) -> Tag<N> {
        let tag = Tag::at(self.entries.len());
        // Made once there is room, an entry is written in place and not moved there.
        self.entries.extend(once_with(|| {
            Some(Entry { element, sides: Default::default(), deleted: [0; 2] })
        }));
        self.len += 1;
        tag
    }

    /// Gives `node` the next slot on one side of `edge`.
    fn link(&mut self, edge: Tag<N>, side: Direction, node: Tag<N>) {
        let slot = self.links(edge, side).next_back().map_or(0, |last| last.slot + 1);
        for (from, direction, to) in [(edge, side, node), (node, side.opposite(), edge)] {
            let entry = self.entries[from.index()].as_mut().expect("the caller checked the tags");
            entry.sides[direction as usize].push(Link { index: to.index() as u32, slot });
        }
    }

    fn note_deleted(&mut self, index: usize, direction: Direction) {
        let side = direction as usize;
        let Some(entry) = &mut self.entries[index] else { return };
        entry.deleted[side] += 1;
        if entry.deleted[side] as usize * 2 >= entry.sides[side].len() {
            let links = self.links(Tag::at(index), direction).collect();
            let entry = self.entries[index].as_mut().expect("seen above");
            entry.sides[side] = links;
            entry.deleted[side] = 0;
        }
    }
}

/// `tags` without repeats, in the order they first appear.
pub(crate) fn distinct<N>(tags: &[Tag<N>]) -> Tags<N> {
    const SHORT: usize = 16;
    let mut seen = FxHashSet::default();
    let mut is_first = |at: usize, tag: Tag<N>| {
        if tags.len() <= SHORT { !tags[..at].contains(&tag) } else { seen.insert(tag) }
    };
    tags.iter().enumerate().filter(|&(at, &tag)| is_first(at, tag)).map(|(_, &tag)| tag).collect()
}
