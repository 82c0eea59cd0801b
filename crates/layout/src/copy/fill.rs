//! Writes padding.

use super::block::{Block, span, walk};
use super::{Elements, GROUP};

/// Filling a gap of up to this many bytes is cheaper than starting another stretch.
const MAX_GAP: usize = 256;
/// Whole elements of every width, and whole vectors.
const PATTERN: usize = 192;

/// Fills the places of `block`, and perhaps others near them.
pub(super) fn at_least(block: &Block, elements: Elements, target: &mut [u8]) {
    let mut outer = &block.axes[..];
    let mut stretch = 1;
    while let [slower @ .., axis] = outer
        && elements.bytes(axis.target - stretch) <= MAX_GAP
    {
        (outer, stretch) = (slower, span(&block.axes[slower.len()..], |axis| axis.target));
    }
    let pattern = pattern(elements);
    let is_uniform = pattern[..8] == pattern[1..9];
    let group = elements.group();
    walk(outer, 0, block.target, &mut |_, start| {
        let end = elements.bytes(start + stretch).min(target.len());
        let bytes = &mut target[elements.bytes(start & !(group - 1))..end];
        if is_uniform {
            return bytes.fill(pattern[0]);
        }
        let (whole, rest) = bytes.as_chunks_mut();
        whole.fill(pattern);
        rest.copy_from_slice(&pattern[..rest.len()]);
    });
}

/// The bytes of consecutive padding elements.
fn pattern(Elements { bits, fill }: Elements) -> [u8; PATTERN] {
    let (bytes, period) = if bits < 8 {
        let group = (0..GROUP).fold(0, |group, at| group | fill << (at * bits));
        (group.to_le_bytes(), GROUP * bits / 8)
    } else {
        (fill.to_le_bytes(), bits / 8)
    };
    let mut pattern = [0; PATTERN];
    if fill != 0 {
        pattern.iter_mut().zip(bytes[..period].iter().cycle()).for_each(|(to, from)| *to = *from);
    }
    pattern
}
