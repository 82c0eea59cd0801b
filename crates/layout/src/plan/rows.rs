//! Rows of 4- or 6-bit elements that each start on a byte, to and from one bit stream.
//!
//! A row of 33 six-bit codes takes 25 bytes, which is no whole number of codes. So the rows are
//! first spread to a pitch that is whole in both, here 36 codes or 27 bytes.

use tensorbits_shape::TensorShape;

use crate::copy::{Elements, Pass};

const BYTES: Elements = Elements { bits: 8, fill: 0 };

/// Two or more rows that end inside a byte.
pub(super) struct RaggedRows {
    pub(super) count: usize,
    /// The bytes of one row.
    pub(super) bytes: usize,
    len: usize,
    /// The fewest elements that hold a row and fill whole bytes.
    pitch: usize,
    elements: Elements,
}

impl RaggedRows {
    pub(super) fn of(shape: &TensorShape, elements: Elements) -> Option<Self> {
        let len = *shape.dim_sizes().last()? as usize;
        let count = (shape.num_elements()? as usize).checked_div(len)?;
        let is_ragged = |len: &usize| !(len * elements.bits).is_multiple_of(8);
        (count > 1 && is_ragged(&len)).then_some(())?;
        let pitch = (len..).find(|len| !is_ragged(len))?;
        Some(Self {
            count,
            bytes: elements.bytes(len),
            len,
            pitch,
            elements: Elements { fill: 0, ..elements },
        })
    }

    pub(super) fn to_stream(&self) -> Vec<(Pass, Elements)> {
        let spread = self.respaced([self.bytes, self.elements.bytes(self.pitch)]);
        let joined = (Pass::rows(self.count, self.len, [self.pitch, self.len]), self.elements);
        spread.into_iter().chain([joined]).collect()
    }

    pub(super) fn out_of_stream(&self) -> Vec<(Pass, Elements)> {
        let spread = (Pass::rows(self.count, self.len, [self.len, self.pitch]), self.elements);
        [spread]
            .into_iter()
            .chain(self.respaced([self.elements.bytes(self.pitch), self.bytes]))
            .collect()
    }

    /// The copy of each row's bytes between two pitches, if they differ.
    fn respaced(&self, pitches: [usize; 2]) -> Option<(Pass, Elements)> {
        (pitches[0] != pitches[1]).then(|| (Pass::rows(self.count, self.bytes, pitches), BYTES))
    }
}
