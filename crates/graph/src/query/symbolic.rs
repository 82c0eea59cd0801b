//! Queries on symbols. They run the same programs as those on numbers, on expressions.

use super::formula::{BitMove, Number, Part, Rule};
use super::program::{Program, Step};
use crate::expr::Ranges;
use crate::{
    Affine, Comparison, CoordinateGraph, CoordinateTag, Dimension, Direction, Expr, Piecewise,
    QueryError,
};

impl Number for Expr {
    fn size_of(dimension: &Dimension) -> Option<Self> {
        dimension.size_expr()
    }

    fn stride_of(dimension: &Dimension) -> Option<Self> {
        dimension.stride_expr()
    }

    fn as_constant(&self) -> Option<u64> {
        self.constant()
    }

    fn checked_sum(&self, other: &Self) -> Option<Self> {
        (self + other).checked().ok()
    }

    fn checked_product(&self, other: &Self) -> Option<Self> {
        (self * other).checked().ok()
    }
}

impl CoordinateGraph {
    /// As [`indexes`](Self::indexes), where sizes, strides and the given indexes may be expressions.
    ///
    /// A given index that is a bare symbol is taken to be below the size of its dimension, and the
    /// answer is simplified with that. It holds wherever [`guard`](Self::guard) is 1.
    ///
    /// ```
    /// use tensorbits_graph::dimension::Linear;
    /// use tensorbits_graph::{CoordinateEdge, CoordinateGraph, Direction, Expr};
    ///
    /// let [m, n, i, j] = Expr::symbols(["M", "N", "i", "j"])?;
    /// let mut graph = CoordinateGraph::new();
    /// let [row, column, offset] = [&m, &n, &(&m * &n)].map(|size| graph.add_node(Linear::sized(size)));
    /// graph.add_edge(CoordinateEdge::Flatten, &[row, column], &[offset])?;
    ///
    /// let formula = graph.expressions(Direction::Forward, &[(row, &i), (column, &j)], &[offset])?;
    /// assert_eq!(formula, [&i * &n + &j]);
    /// assert_eq!(graph.bind(&[("M", 4), ("N", 10)])?.forward(&[(row, 2), (column, 3)], &[offset])?, [23]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn expressions<E: Clone + Into<Expr>>(
        &self,
        direction: Direction,
        given: &[(CoordinateTag, E)],
        wanted: &[CoordinateTag],
    ) -> Result<Vec<Expr>, QueryError> {
        let run = SymbolicRun::of(self, direction, given, wanted)?;
        Ok(run.program.wanted.iter().map(|&register| run.indexes[register].clone()).collect())
    }

    /// An expression that is 1 where the query meets an element, and 0 elsewhere: the mask of a
    /// load whose tiles overhang the tensor.
    ///
    /// It is 0 where an index on the path reaches the size of its dimension, lies in padding, or
    /// has two producers that disagree. Tests that always pass are left out.
    pub fn guard<E: Clone + Into<Expr>>(
        &self,
        direction: Direction,
        given: &[(CoordinateTag, E)],
        wanted: &[CoordinateTag],
    ) -> Result<Expr, QueryError> {
        match SymbolicRun::of(self, direction, given, wanted) {
            Err(QueryError::Padding { .. } | QueryError::Conflict { .. }) => Ok(0.into()),
            run => run?.guard(self),
        }
    }

    /// As [`strides`](Self::strides), with expressions as in [`expressions`](Self::expressions).
    pub fn stride_expressions<E: Clone + Into<Expr>>(
        &self,
        direction: Direction,
        given: &[(CoordinateTag, E)],
        (along, by): (CoordinateTag, impl Into<Expr>),
        wanted: &[CoordinateTag],
    ) -> Result<Vec<Expr>, QueryError> {
        self.node(along)?;
        SymbolicRun::of(self, direction, given, wanted)?.strides(along, &by.into())
    }

    /// A copy of this graph, with the same tags, in which numbers or other expressions stand for
    /// some symbols. With all of them bound, it answers queries on numbers.
    ///
    /// Fails if a size or a stride becomes negative or invalid.
    pub fn bind<V: Clone + Into<Expr>>(&self, values: &[(&str, V)]) -> Result<Self, QueryError> {
        let bound = |expr: Expr| expr.substitute(values).require_usable();
        let mut graph = self.clone();
        for (tag, node) in self.nodes() {
            let copy = graph.node_mut(tag)?;
            if let Some(size) = node.size_expr() {
                copy.set_size(bound(size)?);
            }
            if let Some(stride) = node.stride_expr() {
                copy.set_stride(bound(stride)?);
            }
        }
        Ok(graph)
    }
}

/// A program, and the expression in each of its registers.
pub(crate) struct SymbolicRun {
    pub(crate) program: Program<Expr>,
    pub(crate) ranges: Ranges,
    pub(crate) indexes: Vec<Expr>,
    /// Each is 0 where some edge has no answer.
    conditions: Vec<Expr>,
}

impl SymbolicRun {
    pub(crate) fn of<E: Clone + Into<Expr>>(
        graph: &CoordinateGraph,
        direction: Direction,
        given: &[(CoordinateTag, E)],
        wanted: &[CoordinateTag],
    ) -> Result<Self, QueryError> {
        let tags: Vec<_> = given.iter().map(|(tag, _)| *tag).collect();
        let indexes = given.iter().map(|(_, index)| index.clone().into()).collect();
        Self::new(graph, Program::new(graph, direction, &tags, wanted)?, indexes)
    }

    fn new(
        graph: &CoordinateGraph,
        program: Program<Expr>,
        mut indexes: Vec<Expr>,
    ) -> Result<Self, QueryError> {
        let mut ranges = Ranges::default();
        for (index, &dimension) in indexes.iter().zip(&program.dimensions) {
            index.clone().require_usable()?;
            if let Some(size) = graph.node(dimension)?.size_expr() {
                ranges.limit(index, &size);
            }
        }
        let mut conditions = Vec::new();
        for step in &program.steps {
            let operands: Vec<_> =
                program.reads(step).iter().map(|&at| indexes[at].clone()).collect();
            for result in apply(step, &operands, &ranges, &mut conditions)? {
                indexes.push(result.checked()?);
            }
        }
        for &[first, second] in &program.must_agree {
            let dimension = program.dimensions[first];
            match (indexes[first].constant(), indexes[second].constant()) {
                (Some(first), Some(second)) if first != second => {
                    return Err(QueryError::Conflict { dimension, first, second });
                }
                _ => conditions.push(ranges.equal(&indexes[first], &indexes[second])),
            }
        }
        Ok(Self { program, ranges, indexes, conditions })
    }

    fn guard(&self, graph: &CoordinateGraph) -> Result<Expr, QueryError> {
        let mut tests = self.bound_tests(graph);
        tests.extend(self.conditions.iter().cloned());
        tests.sort_unstable();
        tests.dedup();
        Ok(tests.into_iter().fold(Expr::from(1), |all, test| all * test).checked()?)
    }

    /// The tests that together keep every index below its size, without those that always pass.
    pub(crate) fn bound_tests(&self, graph: &CoordinateGraph) -> Vec<Expr> {
        let size =
            |register: usize| graph.node(self.program.dimensions[register]).ok()?.size_expr();
        let test =
            |register: usize| Some(self.ranges.less(&self.indexes[register], &size(register)?));
        let mut tests: Vec<_> = (0..self.program.given).filter_map(test).collect();
        for step in &self.program.steps {
            // The operands have been tested, so any index below their sizes can stand for them.
            let mut ranges = self.ranges.clone();
            let stand_in = |&register: &usize| match size(register) {
                Some(size) => {
                    let any = Expr::placeholder(self.program.given + register);
                    ranges.limit(&any, &size);
                    any
                }
                None => self.indexes[register].clone(),
            };
            let operands: Vec<_> = self.program.reads(step).iter().map(stand_in).collect();
            let results = apply(step, &operands, &ranges, &mut Vec::new()).unwrap_or_default();
            for (slot, register) in step.writes.clone().enumerate() {
                let bound = results.get(slot).zip(size(register));
                let is_tested = matches!(step.formula.rule, Rule::Crop { .. });
                if !is_tested && !bound.is_some_and(|(result, size)| ranges.is_below(result, &size))
                {
                    tests.extend(test(register));
                }
            }
        }
        tests.retain(|test| test.constant() != Some(1));
        tests
    }

    fn strides(&self, along: CoordinateTag, by: &Expr) -> Result<Vec<Expr>, QueryError> {
        let program = &self.program;
        let pinned = |register: usize, stride| {
            if program.dimensions[register] == along { by.clone() } else { stride }
        };
        let mut strides: Vec<_> =
            (0..program.given).map(|register| pinned(register, 0.into())).collect();
        for step in &program.steps {
            if !step.formula.carries_strides {
                return Err(QueryError::StrideUnsupported { edge: step.edge });
            }
            let [indexes, steps] = [&self.indexes, &strides].map(|values| {
                Vec::from_iter(program.reads(step).iter().map(|&at| values[at].clone()))
            });
            let results = match &step.formula.rule {
                Rule::Add { .. } | Rule::Crop { .. } => steps,
                Rule::Select { .. } => {
                    let (selector, _) = indexes.split_last().expect("a Sunder has a selector");
                    vec![select(selector, steps[..steps.len() - 1].iter().cloned(), &self.ranges)]
                }
                Rule::Piecewise(pieces) => {
                    vec![choose(pieces, &indexes, &self.ranges, |piece| {
                        dot(&piece.strides, &steps, &self.ranges)
                    })]
                }
                _ => apply(step, &steps, &self.ranges, &mut Vec::new())?,
            };
            for result in results {
                strides.push(pinned(strides.len(), result.checked()?));
            }
        }
        // Two producers' strides cannot be compared at run time, so they must agree here.
        if let Some(&[first, _]) =
            program.must_agree.iter().find(|&&[a, b]| strides[a] != strides[b])
        {
            let step = program.steps.iter().find(|step| step.writes.contains(&first));
            return Err(QueryError::StrideUnsupported {
                edge: step.expect("a step wrote it").edge,
            });
        }
        Ok(program.wanted.iter().map(|&register| strides[register].clone()).collect())
    }
}

/// The results of one step. Adds to `conditions` what must hold for there to be any.
fn apply(
    step: &Step<Expr>,
    operands: &[Expr],
    ranges: &Ranges,
    conditions: &mut Vec<Expr>,
) -> Result<Vec<Expr>, QueryError> {
    let edge = step.edge;
    let first = &operands[0];
    let mut require = |condition: Expr| match (condition.constant(), first.constant()) {
        (Some(0), Some(found)) => Err(QueryError::Padding { edge, found }),
        _ => {
            conditions.push(condition);
            Ok(())
        }
    };
    Ok(match &step.formula.rule {
        Rule::Copy => operands.to_vec(),
        Rule::Dot { weights } => vec![dot(weights, operands, ranges)],
        Rule::Undot { parts } => {
            let mut digits = vec![Expr::from(0); step.writes.len()];
            let mut rest = first.clone();
            for Part { slot, stride, size } in parts {
                digits[*slot] = ranges.quotient(&rest, stride);
                rest = ranges.remainder(&rest, stride);
                size.iter().try_for_each(|size| require(ranges.less(&digits[*slot], size)))?;
            }
            require(ranges.equal(&rest, &0.into()))?;
            digits
        }
        Rule::Unpack { sizes } => {
            let mut digits = vec![first.clone(); step.writes.len()];
            for (slot, size) in sizes.iter().enumerate().rev() {
                digits[slot + 1] = ranges.remainder(&digits[0], size);
                digits[0] = ranges.quotient(&digits[0], size);
            }
            digits
        }
        Rule::Select { starts, .. } => {
            let (selector, parts) = operands.split_last().expect("a Sunder has a selector");
            match selector.constant() {
                Some(found) if found >= parts.len() as u64 => {
                    return Err(QueryError::SelectorRange { edge, parts: parts.len(), found });
                }
                Some(found) if found < starts.len() as u64 => {}
                _ => step.formula.require_complete(edge)?,
            }
            conditions.push(ranges.less(selector, &parts.len().into()));
            vec![select(
                selector,
                starts.iter().zip(parts).map(|(start, part)| start + part),
                ranges,
            )]
        }
        Rule::Piecewise(pieces) => {
            let piece = |piece: &Affine| dot(&piece.strides, operands, ranges) + piece.constant;
            vec![choose(pieces, operands, ranges, piece)]
        }
        Rule::Add { left } => vec![first + *left],
        Rule::Crop { left, size } => {
            require(ranges.less(&Expr::from(*left), &(first + 1)))?;
            require(ranges.less(first, &(size + *left)))?;
            vec![first - *left]
        }
        Rule::Xor { mask } => {
            vec![first.clone(), &operands[1] ^ ranges.remainder(first, &(mask + 1).into())]
        }
        &Rule::Swizzle(BitMove { mask, from, to }) => {
            let shifted = ranges.quotient(first, &(1_u64 << from).into());
            vec![first ^ (ranges.remainder(&shifted, &(mask + 1).into()) * (1_u64 << to))]
        }
    })
}

fn dot<W: Clone + Into<Expr>>(weights: &[W], values: &[Expr], ranges: &Ranges) -> Expr {
    let terms = values.iter().zip(weights).map(|(value, weight)| value * weight.clone());
    ranges.rejoined(terms.fold(Expr::from(0), |sum, term| sum + term))
}

/// The option whose number is `selector`.
fn select(selector: &Expr, options: impl Iterator<Item = Expr>, ranges: &Ranges) -> Expr {
    let chosen =
        options.enumerate().map(|(number, option)| ranges.equal(selector, &number.into()) * option);
    chosen.fold(Expr::from(0), |sum, term| sum + term)
}

/// The `value` of the piece that the operands choose.
fn choose(
    pieces: &Piecewise,
    operands: &[Expr],
    ranges: &Ranges,
    value: impl Fn(&Affine) -> Expr,
) -> Expr {
    let operand = &operands[pieces.condition.operand];
    let constant = Expr::from(pieces.condition.value);
    let holds = match pieces.condition.comparison {
        Comparison::Equal => ranges.equal(operand, &constant),
        Comparison::Less => ranges.less(operand, &constant),
        Comparison::LessOrEqual => Expr::from(1) - ranges.less(&constant, operand),
    };
    &holds * value(&pieces.then) + (Expr::from(1) - &holds) * value(&pieces.otherwise)
}
