//! The counter-examples. A *point* lists the given indexes, in the map's order.

use std::fmt;

use crate::CoordinateTag;

/// A point at which a dimension gets an index that it does not have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutOfBounds {
    /// The given indexes.
    pub point: Vec<u64>,
    /// The first dimension on the path whose index is too large.
    pub dimension: CoordinateTag,
    /// That dimension as DOT output shows it, such as `SubDimension{0, 130}`.
    pub label: String,
    /// Its index.
    pub index: u64,
    /// Its size.
    pub size: u64,
}

/// Two points with the same wanted indexes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Collision {
    /// The earlier point.
    pub first: Vec<u64>,
    /// The later point. No point before it collides with an earlier one.
    pub second: Vec<u64>,
    /// What both give.
    pub indexes: Vec<u64>,
}

/// How many elements a lane can load at once, and what keeps it from loading twice as many.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VectorWidth {
    /// The elements in a vector, a power of two.
    pub elements: u64,
    /// Where a vector of twice the width would start and fail. `None` if only the number of slots
    /// sets the limit.
    pub point: Option<Vec<u64>>,
    /// The offsets that this vector would have, with `None` for padding.
    pub offsets: Vec<Option<u64>>,
}

impl fmt::Display for OutOfBounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { point, dimension, label, index, .. } = self;
        write!(
            f,
            "{point:?} gives index {index} of {} (dimension {dimension})",
            label.escape_debug()
        )
    }
}

impl fmt::Display for Collision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} and {:?} both give {:?}", self.first, self.second, self.indexes)
    }
}

impl fmt::Display for VectorWidth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "vectors of {}", self.elements)?;
        let Some(point) = &self.point else { return Ok(()) };
        let text =
            |offset: &Option<u64>| offset.map_or("padding".into(), |offset| offset.to_string());
        let offsets: Vec<_> = self.offsets.iter().map(text).collect();
        write!(f, ", since the slots from {point:?} have the offsets {}", offsets.join(", "))
    }
}
