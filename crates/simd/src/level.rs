//! Which instruction set the kernels run on.

use core::fmt;
use core::sync::atomic::{AtomicU8, Ordering};

use fearless_simd::Level;

/// An instruction set that the kernels are compiled for. All give the same bytes.
///
/// The best one is chosen at run time, or at compile time without the `std` feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SimdLevel {
    /// x86 with AVX-512 as in Ice Lake and Zen 4.
    Avx512,
    /// x86-64-v3.
    Avx2,
    /// x86-64-v2.
    Sse42,
    /// Every x86-64.
    Sse2,
    /// Every 64-bit Arm.
    Neon,
    /// Portable code. Where there is a vector level, it takes the `scalar-level` feature.
    Scalar,
}

const BEST_FIRST: [SimdLevel; 6] = {
    use SimdLevel::*;
    [Avx512, Avx2, Sse42, Sse2, Neon, Scalar]
};

/// An index into [`BEST_FIRST`], or past it if nothing was selected.
static SELECTED: AtomicU8 = AtomicU8::new(u8::MAX);

impl SimdLevel {
    /// The levels that this build can run on this CPU, best first.
    pub fn available() -> impl Iterator<Item = Self> {
        BEST_FIRST.into_iter().filter(|level| level.token().is_some())
    }

    /// Makes the whole process use this level, for tests and benchmarks. A level that is not
    /// available selects the best.
    pub fn select(self) {
        SELECTED.store(self as u8, Ordering::Relaxed);
    }

    fn token(self) -> Option<Level> {
        let best = detected();
        match self {
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Self::Avx512 => best.as_avx512().map(Level::Avx512),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Self::Avx2 => best.as_avx2().map(Level::Avx2),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Self::Sse42 => best.as_sse4_2().map(Level::Sse4_2),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Self::Sse2 => best.as_sse2().map(Level::Sse2),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => best.as_neon().map(Level::Neon),
            #[cfg(feature = "scalar-level")]
            Self::Scalar => Some(Level::fallback()),
            _ => (self == Self::Scalar && best.is_fallback()).then_some(best),
        }
    }
}

impl fmt::Display for SimdLevel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(["AVX-512", "AVX2", "SSE4.2", "SSE2", "NEON", "scalar"][*self as usize])
    }
}

#[inline]
fn detected() -> Level {
    Level::try_detect().unwrap_or(Level::baseline())
}

/// The level to dispatch on.
#[inline]
pub fn level() -> Level {
    let selected = BEST_FIRST.get(usize::from(SELECTED.load(Ordering::Relaxed)));
    selected.and_then(|level| level.token()).unwrap_or_else(detected)
}
