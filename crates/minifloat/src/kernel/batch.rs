//! Tails. The vector loops only take whole batches, which keeps them tight; what is left over is
//! padded to one more batch and goes through the same loop.

use crate::packed_len;

/// The values in a batch: a group of the widest vectors.
pub(super) const BATCH: usize = 64;

/// Calls `whole` on the whole batches of `count` values, and then on the rest, padded with zeros.
/// Each buffer comes with the bits that a value takes in it. `whole` is also told, for the rest,
/// where that starts.
#[inline]
pub(crate) fn in_batches(
    count: usize,
    (input, input_bits): (&[u8], u32),
    (out, out_bits): (&mut [u8], u32),
    mut whole: impl FnMut(&[u8], &mut [u8], Option<usize>),
) {
    let (start, rest) = (count - count % BATCH, count % BATCH);
    let (input, input_rest) = input.split_at(packed_len(start, input_bits));
    let (out, out_rest) = out.split_at_mut(packed_len(start, out_bits));
    if start > 0 {
        whole(input, out, None);
    }
    if rest > 0 {
        let input: [u8; 4 * BATCH] = padded(&input_rest[..packed_len(rest, input_bits)]);
        let (mut out, len) = ([0; 8 * BATCH], packed_len(rest, out_bits));
        let input = &input[..packed_len(BATCH, input_bits)];
        whole(input, &mut out[..packed_len(BATCH, out_bits)], Some(start));
        out_rest[..len].copy_from_slice(&out[..len]);
    }
}

/// The first `N` items, with zeros past their end.
#[inline]
pub(crate) fn padded<T: Copy + Default, const N: usize>(items: &[T]) -> [T; N] {
    let (mut buffer, len) = ([T::default(); N], items.len().min(N));
    buffer[..len].copy_from_slice(&items[..len]);
    buffer
}
