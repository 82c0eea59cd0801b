//! `quantize_checkpoint` and `dequantize_checkpoint`.
//!
//! Python runs signal handlers only on its main thread, so the work goes to other threads while the
//! caller's watches for Ctrl-C and reports progress.

use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use serde::Serialize;
use tensorbits::checkpoint::{self, DequantizeOptions, Error, Monitor, QuantizeOptions, Setting};
use tensorbits::minifloat::FloatType;

use crate::arguments::{Named, invalid, parse};
use crate::scheme::AnyScheme;
use crate::threads;

const POLL_EVERY: Duration = Duration::from_millis(10);

/// Quantises a .safetensors file, or a model folder in the compressed-tensors convention.
///
/// The destination appears whole or not at all, also after Ctrl-C.
///
/// Args:
///     src: A .safetensors file or a Hugging Face model folder.
///     dst: Where to write one of the same kind.
///     scheme: One of SCHEMES.
///     scale: The rule for the scales. The default is "search" where the scheme has it.
///     skip: Shell patterns of tensors, or of modules above them, to keep as they are.
///     include: Shell patterns of layers to quantise though they are not known to load.
///     dry_run: Plans from the headers alone, and writes nothing.
///     force: Replaces a model that is already at dst.
///     progress: Called on this thread with the bytes done and the total. Raising stops the work.
///
/// Returns:
///     A dict with the sizes, the error and the fate of each matrix.
///
/// Raises:
///     OSError: If a file cannot be read or written, or dst exists.
///     ValueError: If the model is damaged or already quantised.
#[pyfunction]
#[pyo3(signature = (
    src, dst, scheme, scale=None,
    *, skip=None, include=None, dry_run=false, force=false, progress=None,
))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn quantize_checkpoint<'py>(
    py: Python<'py>,
    src: PathBuf,
    dst: PathBuf,
    scheme: AnyScheme,
    scale: Option<&str>,
    skip: Option<&Bound<'py, PyAny>>,
    include: Option<&Bound<'py, PyAny>>,
    dry_run: bool,
    force: bool,
    progress: Option<Py<PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let mut options = QuantizeOptions::new(scheme.0);
    options.rule = scale.map(parse).transpose()?;
    (options.skip, options.include) = (patterns(skip)?, patterns(include)?);
    (options.dry_run, options.force) = (dry_run, force);
    watch(py, progress, |monitor| {
        options.monitor = monitor;
        checkpoint::quantize(src, dst, &options)
    })
}

/// Decodes a quantised .safetensors file or model folder into a plain one.
///
/// The destination appears whole or not at all, also after Ctrl-C.
///
/// Args:
///     src: A .safetensors file or a Hugging Face model folder.
///     dst: Where to write one of the same kind.
///     dtype: The type to decode to. The default is the config's, and bfloat16 if it gives none.
///     force: Replaces a model that is already at dst.
///     progress: Called on this thread with the bytes done and the total. Raising stops the work.
///
/// Returns:
///     A dict with the sizes and the tensors that were decoded.
///
/// Raises:
///     OSError: If a file cannot be read or written, or dst exists.
///     ValueError: If the model is damaged or not quantised.
#[pyfunction]
#[pyo3(signature = (src, dst, dtype=None, *, force=false, progress=None))]
pub(crate) fn dequantize_checkpoint(
    py: Python<'_>,
    src: PathBuf,
    dst: PathBuf,
    dtype: Option<Named<FloatType>>,
    force: bool,
    progress: Option<Py<PyAny>>,
) -> PyResult<Bound<'_, PyAny>> {
    let mut options = DequantizeOptions::default();
    (options.dtype, options.force) = (dtype.map(|dtype| dtype.0), force);
    watch(py, progress, |monitor| {
        options.monitor = monitor;
        checkpoint::dequantize(src, dst, &options)
    })
}

/// A string is one pattern, not a pattern for each of its letters.
fn patterns(given: Option<&Bound<'_, PyAny>>) -> PyResult<Vec<String>> {
    let Some(given) = given else { return Ok(Vec::new()) };
    match given.extract() {
        Ok(pattern) => Ok(vec![pattern]),
        Err(_) => given.try_iter()?.map(|pattern| pattern?.extract()).collect(),
    }
}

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
fn watch<Report: Serialize + Send>(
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
