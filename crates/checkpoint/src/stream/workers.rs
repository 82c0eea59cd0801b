//! Handing pieces to every thread, with progress and cancelling.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tensorbits_simd::Buffer;

use super::cut::Piece;
use crate::error::Result;
use crate::monitor::{Monitor, Progress};

/// Pieces handed out at a time, which bounds the results that wait to be folded.
const ROUND: usize = 4096;
/// The monitor hears of every step of this many bytes.
const REPORT_STEP: u64 = 1 << 20;

/// One thread's buffers.
#[derive(Debug, Default)]
pub(crate) struct Scratch {
    pub(crate) reading: ReadBuffers,
    pub(crate) second_reading: ReadBuffers,
    pub(crate) encoding: PartBuffers,
}

#[derive(Debug, Default)]
pub(crate) struct ReadBuffers {
    /// The values of the piece.
    pub(crate) values: Buffer<u8>,
    pub(crate) parts: PartBuffers,
    pub(crate) decoded: Buffer<u8>,
    pub(crate) turning: [Buffer<u8>; 2],
}

#[derive(Debug, Default)]
pub(crate) struct PartBuffers {
    /// As many as a scheme has parts at most.
    pub(crate) parts: [Buffer<u8>; 5],
    pub(crate) spare: Buffer<u8>,
}

#[derive(Debug)]
pub(crate) struct Stream<'a> {
    monitor: &'a Monitor,
    total: u64,
    done: AtomicU64,
    idle: Mutex<Vec<Scratch>>,
}

impl<'a> Stream<'a> {
    pub(crate) fn start(monitor: &'a Monitor, total: u64) -> Result<Self> {
        monitor.report(Progress { done: 0, total })?;
        Ok(Self { monitor, total, done: AtomicU64::new(0), idle: Mutex::default() })
    }

    /// Runs `work` on every piece in parallel, and `fold` on the results in the pieces' order. So
    /// neither a sum nor the choice among several errors depends on the number of threads.
    pub(crate) fn run<T: Sync, R: Send>(
        &self,
        mut pieces: impl Iterator<Item = (T, Piece)>,
        work: impl Fn(&T, &Piece, &mut Scratch) -> Result<R> + Sync,
        mut fold: impl FnMut(&T, &Piece, R),
    ) -> Result<()> {
        loop {
            let round: Vec<_> = pieces.by_ref().take(ROUND).collect();
            if round.is_empty() {
                return Ok(());
            }
            let mut results: Vec<_> = round.iter().map(|_| None).collect();
            // One queue, not a range for each thread, keeps the reading sequential for the disk.
            let queue = Mutex::new(round.iter().zip(&mut results));
            let failed = AtomicBool::new(false);
            let worker = || {
                let mut scratch = lock(&self.idle).pop().unwrap_or_default();
                while !failed.load(Relaxed) {
                    let Some(((job, piece), slot)) = lock(&queue).next() else { break };
                    let result = work(job, piece, &mut scratch)
                        .and_then(|result| self.advance(piece.progress).map(|()| result));
                    if slot.insert(result).is_err() {
                        failed.store(true, Relaxed);
                    }
                }
                lock(&self.idle).push(scratch);
            };
            rayon::in_place_scope(|scope| {
                for _ in 1..rayon::current_num_threads().min(round.len()) {
                    scope.spawn(|_| worker());
                }
                worker();
            });
            // Pieces are left undone only after one that failed.
            for ((job, piece), result) in round.iter().zip(results.into_iter().flatten()) {
                fold(job, piece, result?);
            }
        }
    }

    pub(crate) fn advance(&self, bytes: u64) -> Result<()> {
        let before = self.done.fetch_add(bytes, Relaxed);
        // Work that adds no bytes must still be open to cancelling.
        if bytes > 0 && before / REPORT_STEP == (before + bytes) / REPORT_STEP {
            return Ok(());
        }
        self.monitor.report(Progress { done: self.total.min(before + bytes), total: self.total })
    }

    /// Reports the end.
    pub(crate) fn finish(&self) -> Result<()> {
        self.monitor.report(Progress { done: self.total, total: self.total })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
