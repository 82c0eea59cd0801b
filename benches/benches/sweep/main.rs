//! Times the kernels on inputs that they were not tuned on, each beside its nearest tuned sibling.
//!
//! `cargo bench -p tensorbits-benches --bench sweep -- [WORD]... [level=NAME]` runs the cases whose
//! names hold every word, and none that is given as `!WORD`.
//! There are hundreds, so each gets the best of a few milliseconds of runs
//! rather than criterion's statistics. `--profile` runs each for two seconds.

mod blocks;
mod elements;
mod layouts;

use std::time::{Duration, Instant};

use tensorbits::minifloat::{FloatType, Floats, FloatsMut, SimdLevel, convert};
use tensorbits_benches::{IN_CACHE, normal_values};

/// The sizes that stand beside the one in cache.
const SIZES: [usize; 6] = [1, 31, 33, 1000, IN_CACHE + 1, 100_000_000];

const BRIEF: Duration = Duration::from_millis(8);

struct Sweep {
    duration: Duration,
    words: Vec<String>,
    /// The work whose cases are being run, and the seconds per value of its tuned case.
    sibling: (String, f64),
    gaps: usize,
}

impl Sweep {
    fn wants(&self, name: &str) -> bool {
        self.words.iter().all(|word| match word.strip_prefix('!') {
            Some(word) => !name.contains(word),
            None => name.contains(word),
        })
    }

    /// Starts the cases of `work` with the tuned one.
    fn tuned(&mut self, work: &str, run: impl FnMut()) {
        self.sibling = (work.into(), best_seconds(run, BRIEF) / IN_CACHE as f64);
        if self.wants(work) {
            println!("{work:<64} {:>7.2} G/s", 1e-9 / self.sibling.1);
        }
    }

    /// `prepare` is only called if the case is wanted.
    fn case<Run: FnMut()>(&mut self, case: &str, values: usize, prepare: impl FnOnce() -> Run) {
        let name = format!("{}: {case}", self.sibling.0);
        if self.wants(&name) {
            let seconds = best_seconds(prepare(), self.duration);
            let (rate, slower) =
                (values as f64 / seconds / 1e9, seconds / values as f64 / self.sibling.1);
            if values < 1000 {
                return println!("{name:<64} {:>7.0} ns", seconds * 1e9);
            }
            self.gaps += usize::from(slower > 3.0);
            println!(
                "{name:<64} {rate:>7.2} G/s {slower:>6.2}× the time{}",
                if slower > 3.0 { " !" } else { "" }
            );
        }
    }
}

fn best_seconds(mut run: impl FnMut(), duration: Duration) -> f64 {
    let (start, mut best, mut repeats, mut samples) = (Instant::now(), f64::MAX, 1_u32, 0);
    while samples < 3 || start.elapsed() < duration {
        let sample = Instant::now();
        (0..repeats).for_each(|_| run());
        best = best.min(sample.elapsed().as_secs_f64() / f64::from(repeats));
        repeats = (2e-5 / best).clamp(1.0, 1000.0) as u32;
        samples += 1;
    }
    best
}

/// Wide values that start `offset` bytes past a cache line.
struct Buffer {
    bytes: Vec<u8>,
    start: usize,
    float_type: FloatType,
}

impl Buffer {
    /// `count` values, repeating `pattern`.
    fn new(pattern: &[f32], count: usize, float_type: FloatType, offset: usize) -> Self {
        let len = count * float_type.size();
        let mut bytes = vec![0; len + 64 + offset];
        let start = bytes.as_ptr().align_offset(64) + offset;
        bytes.truncate(start + len);
        for piece in bytes[start..].chunks_mut(pattern.len() * float_type.size()) {
            let out = FloatsMut::from_bytes(float_type, piece).unwrap();
            convert(&pattern[..out.len()], out).unwrap();
        }
        Self { bytes, start, float_type }
    }

    fn normal(count: usize) -> Self {
        Self::new(&normal_values(count.min(IN_CACHE)), count, FloatType::F32, 0)
    }

    fn floats(&self) -> Floats<'_> {
        Floats::from_bytes(self.float_type, &self.bytes[self.start..]).unwrap()
    }

    fn floats_mut(&mut self) -> FloatsMut<'_> {
        FloatsMut::from_bytes(self.float_type, &mut self.bytes[self.start..]).unwrap()
    }
}

/// Buffers of [`IN_CACHE`] values that differ from the tuned one in type, alignment or content.
fn variants() -> impl Iterator<Item = (String, Buffer)> {
    let normal = normal_values(IN_CACHE);
    let f32s = |name: &str, values: Vec<f32>, offset| {
        (name.into(), Buffer::new(&values, IN_CACHE, FloatType::F32, offset))
    };
    let times = |factor: f32| normal.iter().map(|value| value * factor).collect();
    let types = [FloatType::F64, FloatType::F16, FloatType::Bf16];
    types.map(|of| (of.to_string(), Buffer::new(&normal, IN_CACHE, of, 0))).into_iter().chain([
        f32s("16 bytes off a cache line", times(1.0), 16),
        f32s("1 byte off a cache line", times(1.0), 1),
        f32s("zeros", times(0.0), 0),
        f32s("subnormal in the format", times(0.005), 0),
        f32s("subnormal in f32", times(1e-39), 0),
        f32s("outliers", normal.iter().map(|value| value.powi(15)).collect(), 0),
    ])
}

fn main() {
    let arguments = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    let (levels, words): (Vec<_>, Vec<_>) = arguments.partition(|word| word.starts_with("level="));
    for name in levels {
        let level = SimdLevel::available().find(|level| name == format!("level={level}"));
        level.unwrap_or_else(|| panic!("expected a level of this CPU, found {name}")).select();
    }
    let duration =
        if std::env::args().any(|argument| argument == "--profile") { 250 * BRIEF } else { BRIEF };
    let mut sweep = Sweep { duration, words, sibling: Default::default(), gaps: 0 };
    elements::sweep(&mut sweep);
    blocks::sweep(&mut sweep);
    layouts::sweep(&mut sweep);
    println!(
        "{} cases of 1,000 values or more take over 3 times as long as their sibling",
        sweep.gaps
    );
}
