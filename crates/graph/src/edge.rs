//! The edges of the coordinate graph: index transforms and data flow.

use std::fmt;

use crate::Edge;

/// An edge of the coordinate graph.
///
/// *Packing* indexes is row-major over the sizes, with the first slot slowest. *Unpacking* undoes
/// it, and does not wrap the first slot. No transform but Pad checks an index against a size.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CoordinateEdge {
    /// Many to one: packs forward, unpacks in reverse.
    Flatten,
    /// One to many: unpacks forward, packs in reverse.
    Tile,
    /// Many to one: the sum of index times stride. It runs in reverse too if the strides nest:
    /// if each is more than the highest offset that the smaller ones reach together.
    Join,
    /// One to many: the sum of index times stride, in reverse. It runs forward too if the
    /// strides nest.
    Split,
    /// Parts and then a selector on one side, their concatenation on the other: the selected
    /// part's index plus the sizes of the parts before it. Only toward the concatenation.
    Sunder,
    /// Many on one side and one on the other, which is one of two affine functions of the many.
    PiecewiseAffineJoin(Box<Piecewise>),
    /// One to one: the same index.
    PassThrough,
    /// The same indexes, slot by slot: a value borrows other coordinates.
    Inherit,
    /// The same indexes, slot by slot: what follows is a result.
    MakeOutput,
    /// Drops coordinates. It has no formula.
    Forget,
    /// Axes to a tile, for tiling that is not yet lowered. It has no formula.
    ConstructMacroTile,
    /// A tile to axes, for tiling that is not yet lowered. It has no formula.
    DestructMacroTile,
    /// One to a larger one: adds `left`. In reverse, an index that lands outside the input is
    /// [`QueryError::Padding`](crate::QueryError::Padding).
    Pad {
        /// The places before the first index.
        left: u64,
    },
    /// `(a, b)` to `(a, b ^ (a % size of b))` in both directions. That size is a power of two.
    Xor,
    /// One to one, in both directions: XORs one bit field of the index into another, as in CuTe.
    Swizzle {
        /// The width of both fields.
        bits: u32,
        /// The lowest bit of the lower field.
        base: u32,
        /// How far the field that is read lies above the one that changes. Its magnitude is at
        /// least `bits`.
        shift: i32,
    },
    /// Data flow: values move from the input's storage to the output's.
    DataFlow,
    /// Data flow: the input reuses the output's registers.
    Alias,
    /// Data flow: the input reuses one part of the output's registers, if it is known which.
    Index(Option<u32>),
    /// Data flow: one node is a view of the other.
    View,
    /// Data flow: the input is a copy of the output.
    Duplicate,
    /// Data flow: names a precomputed offset.
    Offset,
    /// Data flow: names a precomputed stride.
    Stride,
    /// Data flow: names a buffer descriptor.
    Buffer,
}

impl Edge for CoordinateEdge {}

impl CoordinateEdge {
    /// Every kind of edge that needs no numbers.
    #[rustfmt::skip]
    pub const PLAIN: &[Self] = {
        use CoordinateEdge::*;
        &[
            Flatten, Tile, Join, Split, Sunder, PassThrough, Inherit, MakeOutput, Forget,
            ConstructMacroTile, DestructMacroTile, Xor, DataFlow, Alias, Index(None), View,
            Duplicate, Offset, Stride, Buffer,
        ]
    };

    /// Whether this is an index transform. Queries skip the others, which are data flow.
    pub fn is_transform(&self) -> bool {
        use CoordinateEdge::*;
        !matches!(self, DataFlow | Alias | Index(_) | View | Duplicate | Offset | Stride | Buffer)
    }

    /// The name of the variant.
    pub fn name(&self) -> &'static str {
        macro_rules! names {
            ($($kind:ident)*) => { match self { $(Self::$kind { .. } => stringify!($kind),)* } };
        }
        names! {
            Flatten Tile Join Split Sunder PiecewiseAffineJoin PassThrough Inherit MakeOutput Forget
            ConstructMacroTile DestructMacroTile Pad Xor Swizzle
            DataFlow Alias Index View Duplicate Offset Stride Buffer
        }
    }
}

impl fmt::Display for CoordinateEdge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        match self {
            Self::Pad { left } => write!(f, "{{{left}}}"),
            Self::Swizzle { bits, base, shift } => write!(f, "{{{bits}, {base}, {shift}}}"),
            Self::Index(Some(part)) => write!(f, "{{{part}}}"),
            _ => Ok(()),
        }
    }
}

/// The formula of a [`CoordinateEdge::PiecewiseAffineJoin`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piecewise {
    /// Chooses the piece.
    pub condition: Condition,
    /// The piece where the condition holds.
    pub then: Affine,
    /// The piece where it does not.
    pub otherwise: Affine,
}

impl From<Piecewise> for CoordinateEdge {
    fn from(piecewise: Piecewise) -> Self {
        Self::PiecewiseAffineJoin(piecewise.into())
    }
}

/// A constant plus the sum of each operand times its stride.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Affine {
    /// One for each operand, by slot.
    pub strides: Vec<u64>,
    /// The value where every operand is 0.
    pub constant: u64,
}

/// A test of one operand against a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    /// The slot of the operand on the left.
    pub operand: usize,
    /// How the two are compared.
    pub comparison: Comparison,
    /// The constant on the right.
    pub value: u64,
}

/// How a [`Condition`] compares. For the other three, swap the pieces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `==`
    Equal,
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
}

impl Condition {
    pub(crate) fn holds(&self, operand: u64) -> bool {
        match self.comparison {
            Comparison::Equal => operand == self.value,
            Comparison::Less => operand < self.value,
            Comparison::LessOrEqual => operand <= self.value,
        }
    }
}
