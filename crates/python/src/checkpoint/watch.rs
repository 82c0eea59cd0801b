//! Running a long call so that Python can watch and stop it.
//!
//! Python runs signal handlers only on its main thread, so the work goes to other threads while the
//! caller's watches for Ctrl-C and reports progress.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use serde::Serialize;
use tensorbits::checkpoint::{Error, Monitor, Setting};

use crate::arguments::invalid;
use crate::threads;

const POLL_EVERY: Duration = Duration::from_millis(10);

/// What the workers and the calling thread tell each other.
#[derive(Default)]
struct Shared {
    done: AtomicU64,
    total: AtomicU64,
    stop: AtomicBool,
}

impl Shared {
    fn monitor(self: Arc<Self>) -> Monitor {
        Monitor::new(move |progress| {
            self.total.store(progress.total, Relaxed);
            self.done.fetch_max(progress.done, Relaxed);
            if self.stop.load(Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })
    }

    /// Runs Python's signal handlers, and `progress` if there is news since `told`.
    fn poll(&self, py: Python<'_>, progress: Option<&Py<PyAny>>, told: &mut u64) -> PyResult<()> {
        py.check_signals()?;
        let (done, total) = (self.done.load(Relaxed), self.total.load(Relaxed));
        if let Some(progress) = progress.filter(|_| done > *told && done <= total) {
            *told = done;
            progress.call1(py, (done, total))?;
        }
        Ok(())
    }
}

/// Runs `work` to its end or until Python raises, and gives its report as a dict.
pub(super) fn watch<Report: Serialize + Send>(
    py: Python<'_>,
    progress: Option<Py<PyAny>>,
    work: impl FnOnce(Monitor) -> Result<Report, Error> + Send,
) -> PyResult<Bound<'_, PyAny>> {
    if let Some(found) = progress.as_ref().filter(|progress| !progress.bind(py).is_callable()) {
        let found = found.bind(py).get_type().name()?;
        return Err(PyTypeError::new_err(format!("progress: expected a callable, found {found}")));
    }
    let (pool, shared) = (threads::private_pool(py)?, Arc::new(Shared::default()));
    let (monitor, mut outcome, mut told) = (Arc::clone(&shared).monitor(), None, 0);
    // The scope waits for the work, so its temporary files are gone before Python sees an error.
    py.detach(|| {
        pool.in_place_scope(|scope| {
            let (running, ended) = mpsc::channel::<()>();
            scope.spawn(|_| {
                outcome = Some(work(monitor));
                drop(running);
            });
            while ended.recv_timeout(POLL_EVERY) == Err(RecvTimeoutError::Timeout) {
                Python::attach(|py| shared.poll(py, progress.as_ref(), &mut told))
                    .inspect_err(|_| shared.stop.store(true, Relaxed))?;
            }
            PyResult::Ok(())
        })
    })?;
    let report = outcome.expect("the scope has waited for the work").map_err(exception)?;
    shared.poll(py, progress.as_ref(), &mut told)?;
    py.import("json")?.call_method1("loads", (serde_json::to_string(&report).map_err(invalid)?,))
}

fn exception(error: Error) -> PyErr {
    let message = error.worded(|Setting { name, value, .. }| match value {
        Some(value) => format!("{name}={value:?}"),
        None => format!("{name}=True"),
    });
    match error.io_kind() {
        // PyO3 picks the subclass of `OSError`, such as `FileNotFoundError`.
        Some(kind) => io::Error::new(kind, message).into(),
        None => invalid(message),
    }
}
