//! Threads from the caller's rayon pool, or none without the `rayon` feature.

/// How many threads should share a job that moves `bytes`.
pub(crate) fn count_for(bytes: usize) -> usize {
    /// Waking a thread takes about as long as moving this much.
    const BYTES_PER_THREAD: usize = 512 << 10;
    match bytes / BYTES_PER_THREAD {
        #[cfg(feature = "rayon")]
        most @ 2.. => rayon::current_num_threads().min(most),
        _ => 1,
    }
}

/// Runs both, on two threads if `threads` is more than one.
pub(crate) fn join<T: Send>(
    threads: usize,
    first: impl FnOnce() -> T + Send,
    second: impl FnOnce() -> T + Send,
) -> (T, T) {
    match threads {
        #[cfg(feature = "rayon")]
        2.. => rayon::join(first, second),
        _ => (first(), second()),
    }
}

/// Calls `work` with each chunk of `items` and its number. Gives the error of the first that fails.
pub(crate) fn try_chunks<T: Send, E: Send>(
    threads: usize,
    items: &mut [T],
    (first_number, chunk_len): (usize, usize),
    work: &(impl Fn(usize, &mut [T]) -> Result<(), E> + Sync),
) -> Result<(), E> {
    let half = items.len().div_ceil(chunk_len) / 2;
    if threads == 1 || half == 0 {
        let mut chunks = (first_number..).zip(items.chunks_mut(chunk_len));
        return chunks.try_for_each(|(number, chunk)| work(number, chunk));
    }
    let (front, back) = items.split_at_mut(half * chunk_len);
    let (front, back) = join(
        threads,
        || try_chunks(threads, front, (first_number, chunk_len), work),
        || try_chunks(threads, back, (first_number + half, chunk_len), work),
    );
    front.and(back)
}
