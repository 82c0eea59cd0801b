//! Scratch buffers, kept between calls since fresh pages would cost more than a small tensor.

use std::cell::RefCell;

use super::kernel::LINE;

thread_local! {
    /// More than one, since work on a stage may need stages of its own.
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Lends buffers of these lengths, each from the start of a cache line.
pub(super) fn with_stages<const N: usize>(lens: [usize; N], work: impl FnOnce([&mut [u8]; N])) {
    let needed = lens.iter().sum::<usize>() + N * LINE;
    let spare = SPARE.with_borrow_mut(Vec::pop).filter(|stage| stage.len() >= needed);
    let mut stage = spare.unwrap_or_else(|| vec![0; needed]);
    let mut rest = &mut stage[..];
    work(lens.map(|len| {
        let start = rest.as_ptr().addr().wrapping_neg() % LINE;
        &mut rest.split_off_mut(..start + len).expect("there is room to align each")[start..]
    }));
    SPARE.with_borrow_mut(|spare| spare.push(stage));
}
