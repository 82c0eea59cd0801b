//! Writes padding.

use super::block::{Block, walk};
use super::{Elements, GROUP};

/// Filling a gap of up to this many bytes is cheaper than starting another stretch.
const MAX_GAP: usize = 256;
/// Whole elements of every width, and whole vectors.
const PATTERN: usize = 192;

/// Fills the places of `block`, and perhaps others near them.
pub(super) fn at_least(block: &Block, elements: Elements, target: &mut [u8]) {
    let (stretch, outer) = block.target_stretches(MAX_GAP * 8 / elements.bits);
    let (bytes, period) = period(elements);
    let is_uniform = bytes[..period].iter().all(|&byte| byte == bytes[0]);
    let pattern = (!is_uniform).then(|| {
        let mut cycle = bytes[..period].iter().cycle();
        [0; PATTERN].map(|_| cycle.next().copied().unwrap_or_default())
    });
    let byte = bytes[0];
    let group = elements.group();
    walk(outer, 0, block.target, &mut |_, start| {
        let end = elements.bytes(start + stretch).min(target.len());
        let bytes = &mut target[elements.bytes(start & !(group - 1))..end];
        let Some(pattern) = &pattern else { return bytes.fill(byte) };
        let (whole, rest) = bytes.as_chunks_mut();
        whole.fill(*pattern);
        rest.copy_from_slice(&pattern[..rest.len()]);
    });
}

/// The bytes of consecutive padding elements, and after how many they repeat.
pub(super) fn period(Elements { bits, fill }: Elements) -> ([u8; 8], usize) {
    if bits < 8 {
        let group = (0..GROUP).fold(0, |group, at| group | fill << (at * bits));
        (group.to_le_bytes(), GROUP * bits / 8)
    } else {
        (fill.to_le_bytes(), bits / 8)
    }
}
