//! Shapes made from other shapes. Partial shapes follow TensorFlow, broadcasting follows NumPy.

use crate::shape::to_dims;
use crate::{Format, Integers, ShapeError, TensorShape};

const UNKNOWN: i64 = TensorShape::UNKNOWN_DIM;

impl TensorShape {
    /// The same elements under other dims, one of which may be -1 to have it inferred.
    ///
    /// The result is in the format `ND`, since the axes no longer mean what they did.
    ///
    /// ```
    /// # use tensorbits_shape::TensorShape;
    /// assert_eq!(TensorShape::new([2, 3, 4]).reshape([-1, 4]), Ok(TensorShape::new([6, 4])));
    /// assert!(TensorShape::new([2, 3, 4]).reshape([-1, 5]).is_err());
    /// ```
    pub fn reshape(&self, dims: impl Integers) -> Result<Self, ShapeError> {
        let elements = self.try_num_elements()?;
        let mut dims = to_dims(dims);
        let Some(axis) = dims.iter().position(|&dim| dim == UNKNOWN) else {
            let reshaped = Self::new(&dims[..]);
            return match reshaped.try_num_elements()? {
                found if found == elements => Ok(reshaped),
                found => Err(ShapeError::ElementCount { expected: elements, found }),
            };
        };
        dims[axis] = 1;
        let others = Self::new(&dims[..]).try_num_elements()?;
        if elements.checked_rem(others) != Some(0) {
            return Err(ShapeError::NotInferable { axis, elements, others });
        }
        dims[axis] = elements / others;
        Ok(Self::new(&dims[..]))
    }

    /// The shape of an elementwise operation on tensors of these two shapes.
    ///
    /// Dims are aligned on the right, and each pair must be equal or hold a 1. An unknown dim
    /// takes the other's size if that is over 1, and stays unknown otherwise. An unknown rank gives
    /// an unknown rank. The format is chosen as in [`merge`](Self::merge), among the shapes that
    /// have the result's rank.
    pub fn broadcast(&self, other: &Self) -> Result<Self, ShapeError> {
        let (Some(left), Some(right)) = (self.ranked_dims(), other.ranked_dims()) else {
            return Ok(Self::unknown());
        };
        let rank = left.len().max(right.len());
        let padded = |dims: &[i64], axis: usize| {
            (axis + dims.len()).checked_sub(rank).map_or(1, |axis| dims[axis].max(UNKNOWN))
        };
        let dims = (0..rank).map(|axis| match (padded(left, axis), padded(right, axis)) {
            (1, dim) | (dim, 1) => Ok(dim),
            (UNKNOWN, dim) | (dim, UNKNOWN) => Ok(if dim > 1 { dim } else { UNKNOWN }),
            (left, right) if left == right => Ok(left),
            (left, right) => Err(ShapeError::Broadcast { axis, left, right }),
        });
        let format = |shape: &Self| match shape.rank() == Some(rank) {
            true => shape.format(),
            false => Format::ND,
        };
        Ok(dims.collect::<Result<Self, _>>()?.with_format(common(format(self), format(other))))
    }

    /// Checks that this shape could be `expected`, and says where it cannot.
    ///
    /// Unknown dims and ranks, on either side, match anything. Formats are not compared.
    #[inline]
    pub fn require(&self, expected: &Self) -> Result<(), ShapeError> {
        let (Some(found), Some(expected)) = (self.ranked_dims(), expected.ranked_dims()) else {
            return Ok(());
        };
        if found.len() != expected.len() {
            return Err(ShapeError::RankMismatch { expected: expected.len(), found: found.len() });
        }
        for (axis, (&found, &expected)) in found.iter().zip(expected).enumerate() {
            if found != expected && found >= 0 && expected >= 0 {
                return Err(ShapeError::DimMismatch { axis, expected, found });
            }
        }
        Ok(())
    }

    /// Whether one tensor could have both shapes. This relation is not transitive.
    #[inline]
    pub fn is_compatible_with(&self, other: &Self) -> bool {
        self.require(other).is_ok()
    }

    /// Whether both shapes know the same things: an unknown dim equals only an unknown dim, and an
    /// unknown rank only an unknown rank. Formats are not compared.
    pub fn is_identical_to(&self, other: &Self) -> bool {
        match (self.ranked_dims(), other.ranked_dims()) {
            (Some(left), Some(right)) => normalised(left).eq(normalised(right)),
            (left, right) => left == right,
        }
    }

    /// Everything that either shape knows. Fails exactly when they are not compatible.
    ///
    /// `ND` gives way to any other format, and two other formats that differ give `ND`.
    pub fn merge(&self, other: &Self) -> Result<Self, ShapeError> {
        other.require(self)?;
        let merged = match (self.ranked_dims(), other.ranked_dims()) {
            (Some(left), Some(right)) => {
                normalised(left).zip(right).map(|(a, &b)| a.max(b)).collect()
            }
            (Some(dims), None) | (None, Some(dims)) => normalised(dims).collect(),
            (None, None) => Self::unknown(),
        };
        Ok(merged.with_format(common(self.format(), other.format())))
    }

    /// This shape's dims followed by `other`'s, in the format `ND`. An unknown rank on either side
    /// gives an unknown rank.
    #[must_use]
    pub fn concatenate(&self, other: &Self) -> Self {
        match (self.ranked_dims(), other.ranked_dims()) {
            (Some(left), Some(right)) => normalised(left).chain(normalised(right)).collect(),
            _ => Self::unknown(),
        }
    }
}

/// The dims with -1 for every unknown one.
fn normalised(dims: &[i64]) -> impl Iterator<Item = i64> {
    dims.iter().map(|&dim| dim.max(UNKNOWN))
}

fn common(left: Format, right: Format) -> Format {
    match (left, right) {
        (Format::ND, format) | (format, Format::ND) => format,
        _ if left == right => left,
        _ => Format::ND,
    }
}
