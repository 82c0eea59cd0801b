//! Scratch buffers, kept between calls since fresh pages would cost more than a small tensor.

use std::cell::Cell;

use tensorbits_simd::{Buffer, LINE};

thread_local! {
    static STAGE: Cell<Buffer<u8>> = Cell::default();
}

/// Lends buffers of these lengths, each from the start of a cache line.
pub(super) fn with_stages<const N: usize>(lens: [usize; N], work: impl FnOnce([&mut [u8]; N])) {
    let room = |len: usize| len.next_multiple_of(LINE);
    let mut stage = STAGE.take();
    let mut rest = stage.get(lens.into_iter().map(room).sum());
    work(lens.map(|len| &mut rest.split_off_mut(..room(len)).expect("each was counted")[..len]));
    STAGE.set(stage);
}
