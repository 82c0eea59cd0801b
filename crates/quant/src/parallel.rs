//! The bulk calls of `tensorbits-minifloat` on all threads of the caller's rayon pool.
//!
//! Results and errors are those of the single-threaded calls. Small inputs, and all inputs without
//! the `rayon` feature, stay on the calling thread.

use std::ops::Range;

use tensorbits_minifloat::{
    self as minifloat, Decoder, Encoder, Floats, FloatsMut, MinifloatError,
};
use tensorbits_simd::{pieces, with_ieee_floats};

/// The values in one job. It is fixed, so that sums do not depend on the number of threads.
pub(crate) const JOB: usize = 128 << 10;

/// The fewest values that are given to the pool. Waking it costs about as much as converting these.
pub const THRESHOLD: usize = 512 << 10;

/// Whether work on `values` values is worth sharing.
pub(crate) fn worthwhile(values: usize) -> bool {
    #[cfg(feature = "rayon")]
    let threads = rayon::current_num_threads;
    #[cfg(not(feature = "rayon"))]
    let threads = || 1;
    values >= THRESHOLD && threads() > 1
}

/// Runs `work` on each job and folds the results in the order of the jobs, up to the first error.
pub(crate) fn fold<Job: Send, T: Default + Send, E: Send>(
    shared: bool,
    jobs: impl Iterator<Item = Job>,
    work: impl Fn(Job) -> Result<T, E> + Sync,
    combine: impl Fn(T, T) -> T,
) -> Result<T, E> {
    let work = |job| with_ieee_floats(|| work(job));
    let step = |total, result: Result<T, E>| Ok(combine(total, result?));
    #[cfg(feature = "rayon")]
    if shared {
        use rayon::prelude::*;
        let jobs: Vec<_> = jobs.collect();
        let results: Vec<_> = jobs.into_par_iter().map(work).collect();
        return results.into_iter().try_fold(T::default(), step);
    }
    let _ = shared;
    jobs.map(work).try_fold(T::default(), step)
}

/// Cuts `count` items off the front of `rest`.
pub(crate) fn take<'a, T>(rest: &mut &'a mut [T], count: usize) -> &'a mut [T] {
    let (head, tail) = std::mem::take(rest).split_at_mut(count);
    *rest = tail;
    head
}

/// Runs `work` on pieces of `count` values and their parts of `out`, in which the first n values
/// take `out_len(n)` bytes. The lengths must have been checked.
pub(crate) fn in_pieces(
    count: usize,
    mut out: &mut [u8],
    out_len: impl Fn(usize) -> usize,
    work: impl Fn(Range<usize>, &mut [u8]) -> Result<(), MinifloatError> + Sync,
) -> Result<(), MinifloatError> {
    if !worthwhile(count) {
        return work(0..count, out);
    }
    let jobs = pieces(0..count, JOB).map(|range| (take(&mut out, out_len(range.len())), range));
    let work = |(out, range): (&mut [u8], Range<usize>)| {
        work(range.clone(), out).map_err(|error| error.offset_by(range.start))
    };
    fold(true, jobs, work, |(), ()| ())
}

/// [`Encoder::encode_into`].
pub fn encode_into<'a>(
    encoder: &Encoder,
    values: impl Into<Floats<'a>>,
    out: &mut [u8],
) -> Result<(), MinifloatError> {
    let values = values.into();
    if out.len() != encoder.encoded_len(values.len()) {
        return encoder.encode_into(values, out);
    }
    let work = |range: Range<usize>, out: &mut [u8]| {
        encoder.skip(range.start as u64).encode_into(values.slice(range), out)
    };
    in_pieces(values.len(), out, |count| encoder.encoded_len(count), work)
}

/// [`Decoder::decode_into`].
pub fn decode_into<'a>(
    decoder: &Decoder,
    codes: &[u8],
    out: impl Into<FloatsMut<'a>>,
) -> Result<(), MinifloatError> {
    let out = out.into();
    let (float_type, count, streamed) = (out.float_type(), out.len(), out.is_streamed());
    if codes.len() != decoder.encoded_len(count) {
        return decoder.decode_into(codes, out);
    }
    let work = |range: Range<usize>, out: &mut [u8]| {
        let codes = &codes[decoder.encoded_len(range.start)..decoder.encoded_len(range.end)];
        decoder.decode_into(codes, FloatsMut::from_bytes(float_type, out)?.streamed(streamed))
    };
    in_pieces(count, out.into_bytes(), |count| count * float_type.size(), work)
}

/// [`Encoder::transcode_into`].
pub fn transcode_into(
    encoder: &Encoder,
    decoder: &Decoder,
    codes: &[u8],
    count: usize,
    out: &mut [u8],
) -> Result<(), MinifloatError> {
    if (codes.len(), out.len()) != (decoder.encoded_len(count), encoder.encoded_len(count)) {
        return encoder.transcode_into(decoder, codes, count, out);
    }
    let work = |range: Range<usize>, out: &mut [u8]| {
        let codes = &codes[decoder.encoded_len(range.start)..decoder.encoded_len(range.end)];
        encoder.skip(range.start as u64).transcode_into(decoder, codes, range.len(), out)
    };
    in_pieces(count, out, |count| encoder.encoded_len(count), work)
}

/// [`minifloat::convert`].
pub fn convert<'a, 'b>(
    values: impl Into<Floats<'a>>,
    out: impl Into<FloatsMut<'b>>,
) -> Result<(), MinifloatError> {
    let (values, out) = (values.into(), out.into());
    let float_type = out.float_type();
    if values.len() != out.len() {
        return minifloat::convert(values, out);
    }
    let work = |range: Range<usize>, out: &mut [u8]| {
        minifloat::convert(values.slice(range), FloatsMut::from_bytes(float_type, out)?)
    };
    in_pieces(values.len(), out.into_bytes(), |count| count * float_type.size(), work)
}

/// [`minifloat::largest_magnitude`].
pub fn largest_magnitude<'a>(values: impl Into<Floats<'a>>) -> f64 {
    let values = values.into();
    let work = |range| {
        Ok::<_, std::convert::Infallible>(
            minifloat::largest_magnitude(values.slice(range)).to_bits(),
        )
    };
    let Ok(bits) = fold(worthwhile(values.len()), pieces(0..values.len(), JOB), work, u64::max);
    f64::from_bits(bits)
}
