//! Benchmarks of tensorbits beside its peers.
//!
//! A *race* is one piece of work and everyone who does it. Entrants whose name starts with
//! `tensorbits` are ours, [`MOVE_BYTES`] is the memory bound, and the rest are peers.

use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode, Throughput};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// A value count that stays in the second-level cache.
pub const IN_CACHE: usize = 64 << 10;
/// A value count that no cache holds.
pub const OUT_OF_CACHE: usize = 32 << 20;
/// The entrant that reads and writes the same bytes and computes nothing.
pub const MOVE_BYTES: &str = "move bytes";

/// Starts the race called `work`, in which one iteration handles `values` values.
pub fn race<'a>(
    criterion: &'a mut Criterion,
    work: &str,
    values: usize,
) -> BenchmarkGroup<'a, WallTime> {
    let mut group = criterion.benchmark_group(work);
    group
        .throughput(Throughput::Elements(values as u64))
        .sampling_mode(SamplingMode::Flat)
        .sample_size(10)
        .nresamples(1001)
        .warm_up_time(Duration::from_millis(50))
        .measurement_time(Duration::from_millis(200));
    group
}

/// `count` values drawn from N(0, 1), the same on every run.
pub fn normal_values(count: usize) -> Vec<f32> {
    let mut rng = StdRng::seed_from_u64(1);
    let mut box_muller = || {
        let radius = (-2.0 * (1.0 - rng.random::<f32>()).ln()).sqrt();
        radius * (std::f32::consts::TAU * rng.random::<f32>()).cos()
    };
    (0..count).map(|_| box_muller()).collect()
}
