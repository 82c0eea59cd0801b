//! Checks of a whole graph, for faults that editing allows and a query may never meet.

use rustc_hash::FxHashSet;

use crate::query::Formula;
use crate::{
    Connection, ConnectionSpec, ControlEdge, ControlTag, CoordinateEdge, CoordinateGraph,
    CoordinateTag, Direction, Element, Expr, KernelGraph, Operation, QueryError, ValidationError,
    sizes,
};

impl CoordinateGraph {
    /// Checks that the transforms have no cycle, and that each has a shape that suits it, the sizes
    /// and strides it needs, and sizes that agree on its two sides. Data flow may have any shape,
    /// and cycles.
    pub fn validate(&self) -> Result<(), QueryError> {
        let all: Vec<_> = self.tags().collect();
        self.first_unreached(&[], &all, Direction::Forward, CoordinateEdge::is_transform)?;
        for (_, node) in self.nodes() {
            for field in [node.size_expr(), node.stride_expr()].into_iter().flatten() {
                field.require_usable()?;
            }
        }
        self.edges().try_for_each(|(tag, edge)| self.validate_edge(tag, edge))
    }

    fn validate_edge(&self, tag: CoordinateTag, edge: &CoordinateEdge) -> Result<(), QueryError> {
        use CoordinateEdge::{ConstructMacroTile, DestructMacroTile, Forget};
        if !edge.is_transform() || matches!(edge, Forget | ConstructMacroTile | DestructMacroTile) {
            return Ok(());
        }
        let formulas =
            [Direction::Forward, Direction::Reverse].map(|d| Formula::<Expr>::new(self, tag, d));
        let is_undefined = |result: &_| matches!(result, Err(QueryError::Undefined { .. }));
        // One direction is enough, but a direction that exists must work.
        let has_neither = formulas.iter().all(is_undefined);
        for formula in formulas.into_iter().filter(|formula| has_neither || !is_undefined(formula))
        {
            formula?.require_complete(tag)?;
        }
        sizes::check(self, tag)
    }
}

impl KernelGraph {
    /// Checks the coordinate graph; that the control graph has one root, which leads everywhere,
    /// and no cycle; that every connection joins an operation to an element of the kind its spec
    /// names; and that directly nested `SetCoordinate`s do not repeat themselves.
    pub fn validate(&self) -> Result<(), ValidationError> {
        self.coordinates.validate().map_err(ValidationError::Coordinates)?;
        // Without a cycle, every element lies below a root.
        let order = self.control.topological_order(Direction::Forward);
        let order = order.map_err(ValidationError::Control)?;
        match self.control.roots().count() {
            1 => {}
            found => return Err(ValidationError::Roots { found }),
        }
        self.mapper
            .connections()
            .try_for_each(|connection| self.validate_connection(connection))?;
        self.validate_settings(&order)
    }

    fn validate_connection(&self, connection: Connection) -> Result<(), ValidationError> {
        let Connection { control, coordinate: tag, spec } = connection;
        self.control.node(control).map_err(ValidationError::Control)?;
        let found = match self.coordinates.get(tag) {
            None => return Err(ValidationError::Dangling { control, spec, tag }),
            Some(Element::Node(dimension)) => dimension.kind().name(),
            Some(Element::Edge(edge)) => edge.name(),
        };
        match spec {
            ConnectionSpec::TypeAndSubDimension(kind, _)
            | ConnectionSpec::TypeAndArgument(kind, _)
                if kind.name() != found =>
            {
                Err(ValidationError::WrongKind { control, spec, tag, found })
            }
            _ => Ok(()),
        }
    }

    /// Walks each nest of `SetCoordinate`s from its outermost one, holding the settings in force.
    fn validate_settings(&self, order: &[ControlTag]) -> Result<(), ValidationError> {
        let (mut seen, mut in_force) = (FxHashSet::default(), FxHashSet::default());
        let mut stack: Vec<_> = order.iter().rev().map(|&control| (control, false)).collect();
        while let Some((control, is_leaving)) = stack.pop() {
            let Ok(&Operation::SetCoordinate(value)) = self.control.node(control) else { continue };
            let mut tags = self.mapper.connections_of(control).map(|c| c.coordinate);
            if is_leaving {
                tags.for_each(|tag| _ = in_force.remove(&(tag, value)));
            } else if let Some(tag) = tags.find(|&tag| in_force.contains(&(tag, value))) {
                return Err(ValidationError::SetTwice { control, tag, value });
            } else if seen.insert(control) {
                in_force.extend(self.mapper.connections_of(control).map(|c| (c.coordinate, value)));
                let is_body = |edge: &ControlEdge| *edge == ControlEdge::Body;
                let body = self.control.nodes_across(control, Direction::Forward, is_body);
                stack.push((control, true));
                stack.extend(body.into_iter().flatten().map(|inner| (inner, false)));
            }
        }
        Ok(())
    }
}
