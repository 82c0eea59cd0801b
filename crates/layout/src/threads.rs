//! Threads from the caller's rayon pool, or none without the `rayon` feature.

#[cfg(feature = "rayon")]
use rayon::prelude::*;

/// How many threads should share the moving of `bytes`.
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
pub(crate) fn join(threads: usize, first: impl FnOnce() + Send, second: impl FnOnce() + Send) {
    match threads {
        #[cfg(feature = "rayon")]
        2.. => rayon::join(first, second),
        _ => (first(), second()),
    };
}

/// Calls `work` with each chunk of `items` and its number. Gives the error of the first that fails.
pub(crate) fn try_for_each_chunk<T: Send, E: Send>(
    threads: usize,
    items: &mut [T],
    chunk_len: usize,
    work: impl Fn(usize, &mut [T]) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let work = |(number, chunk): (usize, &mut [T])| work(number, chunk).err();
    let error = match threads {
        #[cfg(feature = "rayon")]
        2.. => items.par_chunks_mut(chunk_len).enumerate().find_map_first(work),
        _ => items.chunks_mut(chunk_len).enumerate().find_map(work),
    };
    error.map_or(Ok(()), Err)
}

/// Calls `work` with each chunk of `items` and its number.
pub(crate) fn for_each_chunk<T: Send>(
    threads: usize,
    items: &mut [T],
    chunk_len: usize,
    work: impl Fn(usize, &mut [T]) + Sync,
) {
    let Ok(()) = try_for_each_chunk(threads, items, chunk_len, |number, chunk| {
        work(number, chunk);
        Ok::<_, std::convert::Infallible>(())
    });
}
