//! Where a kernel's wide values go: through the cache or, on x86-64, past it.

#![cfg_attr(target_arch = "x86_64", expect(unsafe_code, reason = "streaming has no safe form"))]

#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

use fearless_simd::prelude::*;

use super::lanes::store;

/// Fewer bytes do not repay the wait at the fence.
const SHORTEST_STREAM: usize = 32 << 10;

/// Bytes that are written once each, from the front.
pub(super) struct Sink<'a> {
    rest: &'a mut [u8],
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    streamed: bool,
}

impl<'a> Sink<'a> {
    #[inline]
    pub(super) fn suits_streaming(out: &[u8]) -> bool {
        cfg!(target_arch = "x86_64")
            && out.len() >= SHORTEST_STREAM
            && out.as_ptr().addr().is_multiple_of(16)
    }

    /// `streamed` is only for bytes that [suit it](Self::suits_streaming).
    #[inline(always)]
    pub(super) fn new(out: &'a mut [u8], streamed: bool) -> Self {
        Self { rest: out, streamed }
    }

    /// The bytes that are still to be written.
    #[inline(always)]
    pub(super) fn room(&self) -> usize {
        self.rest.len()
    }

    #[inline(always)]
    pub(super) fn push<S: Simd, V: Bytes<Bytes = S::u8s>, const N: usize>(
        &mut self,
        vectors: [V; N],
    ) {
        let (out, rest) = core::mem::take(&mut self.rest).split_at_mut(N * S::u8s::LEN);
        self.rest = rest;
        #[cfg(target_arch = "x86_64")]
        if self.streamed {
            // Pieces of 16 bytes keep up with memory, and suit the alignment that allocators give.
            let mut places = bytemuck::cast_slice_mut::<_, __m128i>(out).iter_mut();
            for vector in vectors {
                for (piece, place) in vector.to_bytes().as_slice().chunks_exact(16).zip(&mut places)
                {
                    // SAFETY: `place` is a reference, so it is valid and aligned. The sink has
                    // passed it, and borrows it until its drop has fenced the store.
                    unsafe { _mm_stream_si128(place, bytemuck::pod_read_unaligned(piece)) };
                }
            }
            return;
        }
        store::<S, V, N>(vectors, out);
    }
}

#[cfg(target_arch = "x86_64")]
impl Drop for Sink<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.streamed {
            // SAFETY: this needs only SSE, which every x86-64 CPU has.
            unsafe { _mm_sfence() };
        }
    }
}
