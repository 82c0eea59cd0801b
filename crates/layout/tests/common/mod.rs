//! The oracle: a conversion done element by element, at the offsets that the graphs give.

use std::sync::{LazyLock, Mutex, PoisonError};

use rayon::{ThreadPool, ThreadPoolBuilder};
use tensorbits_layout::{Mapping, Plan};
use tensorbits_simd::SimdLevel;

pub(crate) const WIDTHS: [u32; 6] = [4, 6, 8, 16, 32, 64];

/// A pool for each thread count. The level is the whole process's, so whoever selects one holds
/// this lock until its conversions are done.
static POOLS: LazyLock<Mutex<[ThreadPool; 3]>> = LazyLock::new(|| {
    Mutex::new([1, 2, 5].map(|count| ThreadPoolBuilder::new().num_threads(count).build().unwrap()))
});

/// The offset of each element, in row-major order.
pub(crate) fn offsets(mapping: &Mapping) -> Vec<usize> {
    let (dims, mut query) = (mapping.dims(), mapping.offset_query().unwrap());
    let mut index = vec![0; dims.len()];
    let offset = |mut number: u64| {
        for (index, size) in index.iter_mut().zip(dims).rev() {
            (number, *index) = (number / size, number % size);
        }
        query.indexes(&index).unwrap()[0] as usize
    };
    (0..dims.iter().product()).map(offset).collect()
}

pub(crate) fn encode(values: &[u64], bits: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    let (mut pending, mut count) = (0_u128, 0);
    for &value in values {
        (pending, count) = (pending | u128::from(value) << count, count + bits);
        bytes.extend_from_slice(&pending.to_le_bytes()[..count / 8]);
        (pending, count) = (pending >> (count / 8 * 8), count % 8);
    }
    bytes.extend((count > 0).then_some(pending as u8));
    bytes
}

pub(crate) fn assert_converts(source: &Mapping, target: &Mapping, bits: u32) {
    let places = |mapping: &Mapping| mapping.shape().num_elements().unwrap() as u64;
    let scramble = |n: u64| (n ^ n >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let noise = |n: u64| scramble(scramble(n + 1)) >> (64 - bits);
    let values: Vec<_> = (0..places(source)).map(noise).collect();
    let fill = noise(places(target));
    let mut expected = vec![fill; places(target) as usize];
    offsets(source).iter().zip(offsets(target)).for_each(|(&from, to)| expected[to] = values[from]);
    let (values, expected) = (encode(&values, bits as usize), encode(&expected, bits as usize));

    let pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    let plan = Plan::new(source, target, bits).unwrap().with_fill(fill).unwrap();
    let mut buffer = vec![0; 128 + plan.target_len()];
    for level in SimdLevel::available() {
        level.select();
        // Where the target starts in a cache line decides how it is written.
        for (pool, skew) in pools.iter().zip([0, 16, 1]) {
            let start = buffer.as_ptr().addr().wrapping_neg() % 64 + skew;
            let found = &mut buffer[start..][..plan.target_len()];
            found.fill(0xA5);
            // A small tensor never leaves the calling thread, and waking a pool for it is slow.
            match places(target) {
                ..50_000 => plan.run(&values, found).unwrap(),
                _ => pool.install(|| plan.run(&values, found)).unwrap(),
            }
            assert!(
                *found == *expected,
                "{} to {}, {bits} bits, {} threads, {level}, skew {skew}: byte {:?}",
                source.shape(),
                target.shape(),
                pool.current_num_threads(),
                found.iter().zip(&expected).position(|(a, b)| a != b)
            );
        }
    }
}
