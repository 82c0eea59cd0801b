//! Walks, paths and orders. All keep their own stack, so a graph may be as deep as memory allows.

use rustc_hash::FxHashSet;

use crate::hypergraph::distinct;
use crate::{Direction, Element, GraphError, Hypergraph, Tag};

/// What a path search knows about an element.
#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unseen,
    Start,
    /// The search is still below this element, so meeting it again closes a cycle.
    Open,
    Unreached,
    Reached,
    Listed,
}

enum Visit<N> {
    Enter(Tag<N>),
    Leave(Tag<N>),
}

/// Room for this many elements spares a search in a small graph from growing its lists.
const SMALL_SEARCH: usize = 32;

impl<N> Visit<N> {
    /// The stack that enters `tags` in order.
    fn stack(tags: &[Tag<N>]) -> Vec<Self> {
        let mut stack = Vec::with_capacity(SMALL_SEARCH);
        stack.extend(tags.iter().rev().copied().map(Self::Enter));
        stack
    }
}

impl<N, E> Hypergraph<N, E> {
    /// The elements, edges too, that nothing leads to, in tag order.
    pub fn roots(&self) -> impl Iterator<Item = Tag<N>> {
        self.dead_ends(Direction::Reverse)
    }

    /// The elements, edges too, that lead nowhere, in tag order.
    pub fn leaves(&self) -> impl Iterator<Item = Tag<N>> {
        self.dead_ends(Direction::Forward)
    }

    fn dead_ends(&self, direction: Direction) -> impl Iterator<Item = Tag<N>> {
        self.tags().filter(move |&tag| self.linked(tag, direction).next().is_none())
    }

    /// The nodes one edge before a node, each once, or the inputs of an edge.
    pub fn parents(&self, tag: Tag<N>) -> Result<Vec<Tag<N>>, GraphError> {
        self.adjacent_nodes(tag, Direction::Reverse)
    }

    /// The nodes one edge after a node, each once, or the outputs of an edge.
    pub fn children(&self, tag: Tag<N>) -> Result<Vec<Tag<N>>, GraphError> {
        self.adjacent_nodes(tag, Direction::Forward)
    }

    fn adjacent_nodes(&self, tag: Tag<N>, direction: Direction) -> Result<Vec<Tag<N>>, GraphError> {
        if self.edge(tag).is_ok() {
            return self.neighbours(tag, direction);
        }
        Ok(distinct(&self.nodes_across(tag, direction, |_| true)?).into_vec())
    }

    /// The nodes at the far side of those edges of `node` that `accept`s, once for each such edge.
    pub fn nodes_across(
        &self,
        node: Tag<N>,
        direction: Direction,
        accept: impl Fn(&E) -> bool,
    ) -> Result<Vec<Tag<N>>, GraphError> {
        self.node(node)?;
        let edges = self.ordered(node, direction).into_iter();
        let accepted = edges.filter(|&edge| self.accepts(edge, &accept));
        Ok(accepted.flat_map(|edge| self.ordered(edge, direction)).collect())
    }

    /// Nodes and edges in pre-order from `start`, each once.
    pub fn depth_first(
        &self,
        start: Tag<N>,
        direction: Direction,
    ) -> Result<Vec<Tag<N>>, GraphError> {
        self.pre_order(start, direction, &|_| true)
    }

    /// The nodes in pre-order from `start`, over the edges that `accept`s.
    pub fn depth_first_nodes(
        &self,
        start: Tag<N>,
        direction: Direction,
        accept: impl Fn(&E) -> bool,
    ) -> Result<Vec<Tag<N>>, GraphError> {
        let mut order = self.pre_order(start, direction, &accept)?;
        order.retain(|&tag| self.node(tag).is_ok());
        Ok(order)
    }

    fn pre_order(
        &self,
        start: Tag<N>,
        direction: Direction,
        accept: &dyn Fn(&E) -> bool,
    ) -> Result<Vec<Tag<N>>, GraphError> {
        self.require(start)?;
        let mut order = Vec::new();
        let mut stack = vec![start];
        let mut seen = vec![false; self.issued()];
        while let Some(tag) = stack.pop() {
            if !std::mem::replace(&mut seen[tag.index()], true) && self.accepts(tag, accept) {
                order.push(tag);
                stack.extend(self.ordered(tag, direction).into_iter().rev());
            }
        }
        Ok(order)
    }

    /// Nodes and edges by their distance from `start`, each once.
    pub fn breadth_first(
        &self,
        start: Tag<N>,
        direction: Direction,
    ) -> Result<Vec<Tag<N>>, GraphError> {
        self.require(start)?;
        let mut order = vec![start];
        let mut seen = vec![false; self.issued()];
        let mut done = 0;
        seen[start.index()] = true;
        while let Some(&tag) = order.get(done) {
            let next = self.ordered(tag, direction).into_iter();
            order.extend(next.filter(|tag| !std::mem::replace(&mut seen[tag.index()], true)));
            done += 1;
        }
        Ok(order)
    }

    /// The elements that lead from `starts` to `ends` over edges that `accept`s, each once and
    /// after those it depends on.
    ///
    /// A start is *reached*. So is a node with any reached edge before it, and an edge that has
    /// nodes before it, all of them reached. An end that is not reached adds nothing. Fails if the
    /// search, which goes back from the ends and stops at starts, meets a cycle.
    pub fn path(
        &self,
        starts: &[Tag<N>],
        ends: &[Tag<N>],
        direction: Direction,
        accept: impl Fn(&E) -> bool,
    ) -> Result<Vec<Tag<N>>, GraphError> {
        // Marking comes first and listing second, so a branch that fails hides nothing.
        let back = direction.opposite();
        let mut marks = self.mark_reached(starts, ends, back, &accept)?;
        let mut stack = Visit::stack(ends);
        let mut path = Vec::with_capacity(SMALL_SEARCH);
        while let Some(visit) = stack.pop() {
            match visit {
                Visit::Leave(tag) => path.push(tag),
                Visit::Enter(tag) => {
                    match marks[tag.index()] {
                        Mark::Start => path.push(tag),
                        Mark::Reached => self.descend(tag, back, &mut stack),
                        _ => continue,
                    }
                    marks[tag.index()] = Mark::Listed;
                }
            }
        }
        Ok(path)
    }

    /// All nodes and edges, each after those before it in `direction`. Fails on a cycle.
    pub fn topological_order(&self, direction: Direction) -> Result<Vec<Tag<N>>, GraphError> {
        let starts: Vec<_> = self.dead_ends(direction.opposite()).collect();
        // Only a cycle keeps an element from the dead ends; naming every element finds it.
        let ends: Vec<_> = self.dead_ends(direction).chain(self.tags()).collect();
        self.path(&starts, &ends, direction, |_| true)
    }

    /// The first of `ends` that `path` would not reach.
    pub(crate) fn first_unreached(
        &self,
        starts: &[Tag<N>],
        ends: &[Tag<N>],
        direction: Direction,
        accept: impl Fn(&E) -> bool,
    ) -> Result<Option<Tag<N>>, GraphError> {
        let marks = self.mark_reached(starts, ends, direction.opposite(), &accept)?;
        Ok(ends.iter().copied().find(|end| marks[end.index()] == Mark::Unreached))
    }

    /// The elements that a search back from `end` meets and finds unreached.
    pub(crate) fn unreached(
        &self,
        starts: &[Tag<N>],
        end: Tag<N>,
        direction: Direction,
        accept: impl Fn(&E) -> bool,
    ) -> FxHashSet<Tag<N>> {
        let marks =
            self.mark_reached(starts, &[end], direction.opposite(), &accept).unwrap_or_default();
        (0..marks.len()).filter(|&at| marks[at] == Mark::Unreached).map(Tag::at).collect()
    }

    fn mark_reached(
        &self,
        starts: &[Tag<N>],
        ends: &[Tag<N>],
        back: Direction,
        accept: &dyn Fn(&E) -> bool,
    ) -> Result<Vec<Mark>, GraphError> {
        starts.iter().chain(ends).try_for_each(|&tag| self.require(tag))?;
        let mut marks = vec![Mark::Unseen; self.issued()];
        starts.iter().for_each(|start| marks[start.index()] = Mark::Start);
        let mut stack = Visit::stack(ends);
        while let Some(visit) = stack.pop() {
            match visit {
                Visit::Enter(tag) => match marks[tag.index()] {
                    Mark::Open => return Err(GraphError::Cycle { tag: tag.number() }),
                    Mark::Unseen if self.accepts(tag, accept) => {
                        marks[tag.index()] = Mark::Open;
                        self.descend(tag, back, &mut stack);
                    }
                    Mark::Unseen => marks[tag.index()] = Mark::Unreached,
                    _ => {}
                },
                Visit::Leave(tag) => {
                    let is_reached = |tag: Tag<N>| marks[tag.index()] != Mark::Unreached;
                    let reached = self.linked(tag, back).any(is_reached)
                        && (self.node(tag).is_ok() || self.linked(tag, back).all(is_reached));
                    marks[tag.index()] = if reached { Mark::Reached } else { Mark::Unreached };
                }
            }
        }
        Ok(marks)
    }

    fn descend(&self, tag: Tag<N>, direction: Direction, stack: &mut Vec<Visit<N>>) {
        stack.push(Visit::Leave(tag));
        let first = stack.len();
        self.for_each_ordered(tag, direction, |tag| stack.push(Visit::Enter(tag)));
        stack[first..].reverse();
    }

    /// Whether `tag` is a node, or an edge that `accept`s.
    fn accepts(&self, tag: Tag<N>, accept: &dyn Fn(&E) -> bool) -> bool {
        !matches!(self.get(tag), Some(Element::Edge(edge)) if !accept(edge))
    }
}
