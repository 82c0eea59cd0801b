//! Random bits as a function of a seed and an index, so that any part of a tensor can be rounded
//! on any thread with the same result.

/// The random bits that [`Rounding::Stochastic`](crate::Rounding::Stochastic) uses for the element
/// at `index`. They are the same on every machine and in every release.
#[inline]
pub const fn seeded_bits(seed: u64, index: u64) -> u32 {
    Keys::new(seed, index).bits(index as u32)
}

/// What is shared by the 2^32 indexes with the same high half.
#[derive(Clone, Copy)]
pub(crate) struct Keys(u32, u32);

impl Keys {
    #[inline]
    pub(crate) const fn new(seed: u64, index: u64) -> Self {
        let keys = split_mix(split_mix(seed) ^ (index >> 32));
        Self(keys as u32, (keys >> 32) as u32)
    }

    /// A Weyl sequence through two multiply-xorshift rounds, in 32 bits so that it vectorises. The
    /// second key keeps two seeds from giving one sequence at an offset.
    #[inline(always)]
    pub(crate) const fn bits(self, index: u32) -> u32 {
        let state = index.wrapping_mul(0x9E37_79B9).wrapping_add(self.0);
        let state = (state ^ (state >> 16) ^ self.1).wrapping_mul(0x85EB_CA6B);
        (state ^ (state >> 13)).wrapping_mul(0xC2B2_AE35)
    }
}

/// One output of Steele, Lea and Flood's SplitMix64.
#[inline]
const fn split_mix(state: u64) -> u64 {
    let state = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let state = (state ^ (state >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let state = (state ^ (state >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    state ^ (state >> 31)
}
