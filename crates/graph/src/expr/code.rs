//! An expression as the few machine operations that compute it.
//!
//! Sums are factored as in Horner's rule, powers of two become shifts and masks, and a value that
//! occurs twice is one node.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Atom, Expr, Operator, Term};

/// The place of a node in [`Code::nodes`].
pub(super) type NodeId = usize;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Number(i128),
    Name(Arc<str>),
    Operation(Sign, NodeId, NodeId),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Sign {
    Plus,
    Minus,
    Times,
    Over,
    Modulo,
    ShiftRight,
    And,
    Xor,
    Less,
    Equal,
}

#[derive(Default)]
pub(super) struct Code {
    /// Each comes after its operands.
    pub(super) nodes: Vec<Node>,
    ids: FxHashMap<Node, NodeId>,
}

impl Code {
    /// Adds what computes `expr`, which must be valid, and gives the result.
    pub(super) fn add(&mut self, expr: &Expr) -> NodeId {
        // Subtracting last keeps every partial sum positive, as unsigned arrays need.
        let (added, mut taken): (Vec<_>, Vec<_>) =
            expr.terms().iter().cloned().partition(|term| term.coefficient > 0);
        let added = self.sum(added);
        if taken.is_empty() {
            return added;
        }
        taken.iter_mut().for_each(|term| term.coefficient *= -1);
        let taken = self.sum(taken);
        self.node(Node::Operation(Sign::Minus, added, taken))
    }

    fn node(&mut self, node: Node) -> NodeId {
        *self.ids.entry(node).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            self.nodes.len() - 1
        })
    }

    fn with_number(&mut self, sign: Sign, left: NodeId, right: i128) -> NodeId {
        let right = self.node(Node::Number(right));
        self.node(Node::Operation(sign, left, right))
    }

    fn fold(&mut self, sign: Sign, operands: Vec<NodeId>) -> Option<NodeId> {
        operands.into_iter().reduce(|left, right| self.node(Node::Operation(sign, left, right)))
    }

    /// The sum of positive terms, with the slowest digit first and the constant last.
    fn sum(&mut self, mut terms: Vec<Term>) -> NodeId {
        terms.sort_by_key(|term| Reverse((term.atoms.len(), term.coefficient)));
        let mut addends = Vec::new();
        while let Some(factor) = best_factor(&terms) {
            let inner = terms.iter().filter_map(|term| term.divided_by(&factor)).collect();
            terms.retain(|term| term.divided_by(&factor).is_none());
            let inner = self.sum(inner);
            let factor = self.product(&factor);
            addends.push(self.node(Node::Operation(Sign::Times, inner, factor)));
        }
        addends.extend(terms.iter().map(|term| self.product(term)));
        self.fold(Sign::Plus, addends).unwrap_or_else(|| self.node(Node::Number(0)))
    }

    fn product(&mut self, term: &Term) -> NodeId {
        if let Some(field) = self.moved_bit_field(term) {
            return field;
        }
        let mut factors: Vec<_> = term.atoms.iter().map(|atom| self.atom(atom)).collect();
        if term.coefficient != 1 {
            factors.push(self.node(Node::Number(term.coefficient)));
        }
        self.fold(Sign::Times, factors).unwrap_or_else(|| self.node(Node::Number(1)))
    }

    /// `((x >> 5) & 3) * 4` in one operation less, as `(x >> 3) & 12`.
    fn moved_bit_field(&mut self, term: &Term) -> Option<NodeId> {
        let [atom] = &term.atoms[..] else { return None };
        let (shifted, modulus) = atom.operands(Operator::Remainder)?;
        let (value, divisor) = shifted.atom()?.operands(Operator::Quotient)?;
        let to = log2(&Expr::number(Some(term.coefficient)))?;
        let shift = log2(divisor)?.checked_sub(to)?;
        let mask = ((1_u64 << log2(modulus)?) - 1).checked_mul(1 << to)?;
        let mut value = self.add(value);
        if shift > 0 {
            value = self.with_number(Sign::ShiftRight, value, shift.into());
        }
        Some(self.with_number(Sign::And, value, mask.into()))
    }

    fn atom(&mut self, atom: &Atom) -> NodeId {
        let (operator, left, right) = match atom {
            Atom::Symbol(name) => return self.node(Node::Name(name.clone())),
            Atom::Binary(operator, left, right) => (operator, self.add(left), right),
        };
        let sign = match (operator, log2(right)) {
            (Operator::Quotient, Some(bits)) => {
                return self.with_number(Sign::ShiftRight, left, bits.into());
            }
            (Operator::Remainder, Some(bits)) => {
                return self.with_number(Sign::And, left, (1 << bits) - 1);
            }
            (Operator::Quotient, None) => Sign::Over,
            (Operator::Remainder, None) => Sign::Modulo,
            (Operator::Xor, _) => Sign::Xor,
            (Operator::Less, _) => Sign::Less,
            (Operator::Equal, _) => Sign::Equal,
        };
        let right = self.add(right);
        self.node(Node::Operation(sign, left, right))
    }
}

fn log2(expr: &Expr) -> Option<u32> {
    expr.constant().filter(|value| value.is_power_of_two()).map(u64::ilog2)
}

/// The atom or coefficient that spares the most multiplications if it is taken out of the sum.
fn best_factor(terms: &[Term]) -> Option<Term> {
    let mut uses = std::collections::BTreeMap::<Term, usize>::new();
    for term in terms {
        let mut factors: Vec<_> = term
            .atoms
            .iter()
            .map(|atom| Term { atoms: vec![atom.clone()], coefficient: 1 })
            .collect();
        factors.extend((term.coefficient != 1).then(|| Term::number(term.coefficient)));
        if factors.len() > 1 {
            factors.dedup();
            factors.into_iter().for_each(|factor| *uses.entry(factor).or_default() += 1);
        }
    }
    let (factor, count) = uses.into_iter().max_by_key(|(_, count)| *count)?;
    (count > 1).then_some(factor)
}
