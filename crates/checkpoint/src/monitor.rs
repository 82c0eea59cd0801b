//! Watching and stopping a long call.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use crate::error::{Error, Result};

/// How far a call has come, in bytes of the source. Bytes that are calibrated count many times.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// Bytes dealt with so far.
    pub done: u64,
    /// Bytes to deal with in all.
    pub total: u64,
}

/// A callback that hears of progress and may stop the work. The default does neither.
///
/// ```
/// use std::ops::ControlFlow;
/// use std::sync::Arc;
/// use std::sync::atomic::{AtomicBool, Ordering};
/// use tensorbits_checkpoint::{DequantizeOptions, Monitor};
///
/// let stop = Arc::new(AtomicBool::new(false));
/// let mut options = DequantizeOptions::default();
/// options.monitor = Monitor::new(move |progress| {
///     eprintln!("{} of {} bytes", progress.done, progress.total);
///     if stop.load(Ordering::Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
/// });
/// ```
#[derive(Clone)]
pub struct Monitor(Arc<dyn Fn(Progress) -> ControlFlow<()> + Send + Sync>);

impl Monitor {
    /// `callback` is called at the start, from any worker thread after each megabyte, and last
    /// before the output takes its place. `Break` ends the call with [`Error::Cancelled`].
    pub fn new(callback: impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        Self(Arc::new(callback))
    }

    /// Lets a loop over tensors be stopped. It has been through `count` of them, and read no values.
    pub(crate) fn poll(&self, count: usize) -> Result<()> {
        if count % 4096 == 4095 { self.report(Progress { done: 0, total: 0 }) } else { Ok(()) }
    }

    pub(crate) fn report(&self, progress: Progress) -> Result<()> {
        (self.0)(progress).continue_value().ok_or(Error::Cancelled)
    }
}

impl Default for Monitor {
    fn default() -> Self {
        Self::new(|_| ControlFlow::Continue(()))
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}
