//! Sending written data to the disk while the rest is still being worked out.
//!
//! Left alone, a system keeps it in memory until the final sync, which then has all to do.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

/// The bytes that are worth a sync.
const STEP: usize = 8 << 20;

#[derive(Debug, Default)]
pub(crate) struct Flusher {
    unsent: AtomicUsize,
    running: Mutex<Option<JoinHandle<io::Result<()>>>>,
}

impl Flusher {
    /// Hears that `bytes` were written to `file`. It fails if an earlier sync did, since a system
    /// reports such a failure only once.
    pub(crate) fn wrote(&self, file: Arc<File>, bytes: usize) -> io::Result<()> {
        if self.unsent.fetch_add(bytes, Relaxed) < STEP {
            return Ok(());
        }
        let Ok(mut running) = self.running.try_lock() else { return Ok(()) };
        if running.as_ref().is_none_or(JoinHandle::is_finished) {
            join(running.take())?;
            self.unsent.store(0, Relaxed);
            // Without a thread, the final sync does the work.
            *running = thread::Builder::new().spawn(move || file.sync_data()).ok();
        }
        Ok(())
    }

    pub(crate) fn wait(&self) -> io::Result<()> {
        join(self.running.lock().unwrap_or_else(PoisonError::into_inner).take())
    }
}

impl Drop for Flusher {
    fn drop(&mut self) {
        // Some systems remove no file that is still open.
        let _ = self.wait();
    }
}

fn join(sync: Option<JoinHandle<io::Result<()>>>) -> io::Result<()> {
    sync.map_or(Ok(()), |sync| sync.join().expect("a sync does not panic"))
}
