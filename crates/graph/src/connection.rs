//! The names under which an operation keeps its coordinates.

use std::fmt;

use crate::DimensionKind;

/// An operand of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NaryArgument {
    /// The result.
    Dest,
    /// The left operand.
    Lhs,
    /// The right operand.
    Rhs,
    /// The left operand's scale.
    LhsScale,
    /// The right operand's scale.
    RhsScale,
    /// No operand. It prints as `Invalid`.
    None,
}

/// What a coordinate is to a `ComputeIndex` operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ComputeIndexRole {
    /// The dimension whose index is computed.
    Target,
    /// The dimension that is stepped along.
    Increment,
    /// The offset to start from.
    Base,
    /// The computed offset.
    Offset,
    /// The computed stride.
    Stride,
    /// The buffer descriptor.
    Buffer,
}

/// Tells one connection of an operation from its others. Specs match only if they are equal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ConnectionSpec {
    /// The spec that says nothing.
    #[default]
    Empty,
    /// An operand.
    #[doc(alias = "JustNaryArgument")]
    Argument(NaryArgument),
    /// A role in a `ComputeIndex` operation, and a number.
    ComputeIndex(ComputeIndexRole, u32),
    /// A kind, and a number that need not be the target's `dim`.
    TypeAndSubDimension(DimensionKind, u32),
    /// A kind and an operand.
    #[doc(alias = "TypeAndNaryArgument")]
    TypeAndArgument(DimensionKind, NaryArgument),
}

/// What [`KernelGraph::get_dimension`](crate::KernelGraph::get_dimension) takes as a key: a
/// [`ConnectionSpec`], a [`NaryArgument`], a sub-dimension number, or `()`.
///
/// In a lookup `()` is number 0. A dimension that is connected under `()` gets its own axis number,
/// so that the Workitems x and y of one operation are found under 0 and 1.
pub trait ConnectionKey {
    /// The spec that this key stands for when a dimension of `kind` is wanted.
    fn spec(self, kind: DimensionKind) -> ConnectionSpec;

    /// The spec under which this key connects a dimension of `kind` on axis `dim`.
    fn spec_on_axis(self, kind: DimensionKind, dim: u32) -> ConnectionSpec
    where
        Self: Sized,
    {
        let _ = dim;
        self.spec(kind)
    }
}

impl ConnectionKey for ConnectionSpec {
    #[inline]
    fn spec(self, _: DimensionKind) -> ConnectionSpec {
        self
    }
}

impl ConnectionKey for NaryArgument {
    #[inline]
    fn spec(self, _: DimensionKind) -> ConnectionSpec {
        ConnectionSpec::Argument(self)
    }
}

impl ConnectionKey for u32 {
    #[inline]
    fn spec(self, kind: DimensionKind) -> ConnectionSpec {
        ConnectionSpec::TypeAndSubDimension(kind, self)
    }
}

impl ConnectionKey for () {
    #[inline]
    fn spec(self, kind: DimensionKind) -> ConnectionSpec {
        0.spec(kind)
    }

    fn spec_on_axis(self, kind: DimensionKind, dim: u32) -> ConnectionSpec {
        dim.spec(kind)
    }
}

impl fmt::Display for NaryArgument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Dest => "DEST",
            Self::Lhs => "LHS",
            Self::Rhs => "RHS",
            Self::LhsScale => "LHS_SCALE",
            Self::RhsScale => "RHS_SCALE",
            Self::None => "Invalid",
        })
    }
}

impl fmt::Display for ComputeIndexRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_ascii_uppercase())
    }
}

impl fmt::Display for ConnectionSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => f.write_str("EMPTY"),
            Self::Argument(argument) => write!(f, "{argument}"),
            Self::ComputeIndex(role, index) => write!(f, "{role}: ({index})"),
            Self::TypeAndSubDimension(kind, number) => write!(f, "{kind}: ({number})"),
            Self::TypeAndArgument(kind, argument) => write!(f, "{kind}: ({argument})"),
        }
    }
}
