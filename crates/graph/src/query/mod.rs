//! Index and stride queries: find the path, turn its edges into formulas, and run them.

mod columns;
mod compiled;
mod formula;
mod numeric;
mod program;
mod symbolic;
mod transformer;

pub use compiled::CompiledQuery;
pub(crate) use formula::{BitMove, Formula, Rule};
pub(crate) use symbolic::SymbolicRun;
pub use transformer::Transformer;

use crate::{CoordinateEdge, CoordinateGraph, CoordinateTag, Direction, QueryError};

/// A caller's index of any integer type, as queries hold it.
#[inline]
pub(crate) fn unsigned(
    index: impl TryInto<u64>,
    dimension: impl FnOnce() -> CoordinateTag,
) -> Result<u64, QueryError> {
    index.try_into().map_err(|_| QueryError::Negative { dimension: dimension() })
}

impl CoordinateGraph {
    /// The indexes of `wanted`, computed from `given` by following transforms in `direction`.
    ///
    /// Only edges on the path are evaluated. A given index is never overwritten, and where two
    /// edges produce one dimension they must agree. To ask often, [`compile`](Self::compile) once.
    ///
    /// The given indexes may be of any integer type. For symbols, see
    /// [`expressions`](Self::expressions).
    pub fn indexes(
        &self,
        direction: Direction,
        given: &[(CoordinateTag, impl Copy + TryInto<u64>)],
        wanted: &[CoordinateTag],
    ) -> Result<Vec<u64>, QueryError> {
        let (tags, indexes): (Vec<_>, Vec<_>) = given.iter().copied().unzip();
        Ok(self.compile(direction, &tags, wanted)?.indexes(&indexes)?.to_vec())
    }

    /// [`indexes`](Self::indexes) from inputs to outputs, as a store runs.
    pub fn forward(
        &self,
        given: &[(CoordinateTag, impl Copy + TryInto<u64>)],
        wanted: &[CoordinateTag],
    ) -> Result<Vec<u64>, QueryError> {
        self.indexes(Direction::Forward, given, wanted)
    }

    /// [`indexes`](Self::indexes) from outputs to inputs, as a load runs.
    pub fn reverse(
        &self,
        given: &[(CoordinateTag, impl Copy + TryInto<u64>)],
        wanted: &[CoordinateTag],
    ) -> Result<Vec<u64>, QueryError> {
        self.indexes(Direction::Reverse, given, wanted)
    }

    /// How far each of `wanted` moves when the dimension `along`, a given or an intermediate one,
    /// moves `by` steps.
    ///
    /// The step goes through the same formulas as an index. It carries into no other digit and
    /// stays in the part or piece that `given` selects, so the answer is the difference of two
    /// index queries only where the real step does the same.
    pub fn strides(
        &self,
        direction: Direction,
        given: &[(CoordinateTag, impl Copy + TryInto<u64>)],
        (along, by): (CoordinateTag, u64),
        wanted: &[CoordinateTag],
    ) -> Result<Vec<u64>, QueryError> {
        self.node(along)?;
        let (tags, indexes): (Vec<_>, Vec<_>) = given.iter().copied().unzip();
        Ok(self.compile(direction, &tags, wanted)?.strides(&indexes, (along, by))?.to_vec())
    }

    /// Whether transforms lead from `given` to all of `wanted`. They may still lack a formula.
    pub fn has_path(
        &self,
        direction: Direction,
        given: &[CoordinateTag],
        wanted: &[CoordinateTag],
    ) -> Result<bool, QueryError> {
        Ok(self.first_unreached(given, wanted, direction, CoordinateEdge::is_transform)?.is_none())
    }
}
