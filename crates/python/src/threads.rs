//! Where work runs: on the calling thread, or in a pool that the package owns.
//!
//! A forked child inherits a pool without its threads, and rayon's global pool cannot be built
//! again. So ours is rebuilt in each process, and the global one gets a single thread, which tells
//! the library to stay on the calling thread whenever it is outside ours.

use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tensorbits::quant::parallel::THRESHOLD;
use tensorbits_simd::with_ieee_floats;

use crate::arguments::{Unsigned, invalid};

/// Less work than this many values takes microseconds, and winning the interpreter lock back from a
/// busy thread takes milliseconds.
const RELEASE_FROM: usize = 16 << 10;
/// Far beyond any machine, yet few enough to start.
const MOST_THREADS: usize = 1024;

struct Threads {
    /// `None` until it is set or first needed.
    count: Option<usize>,
    /// The pool and the id of the process in which its threads run.
    pool: Option<(u32, Arc<ThreadPool>)>,
}

impl Threads {
    /// Only a holder of the interpreter lock gets in, so no fork finds the mutex locked.
    fn lock(_: Python<'_>) -> MutexGuard<'static, Self> {
        static THREADS: Mutex<Threads> = Mutex::new(Threads { count: None, pool: None });
        let mut threads = THREADS.lock().unwrap_or_else(PoisonError::into_inner);
        // Dropping a parent's pool would take locks that its threads may have held at the fork.
        std::mem::forget(threads.pool.take_if(|(process, _)| *process != std::process::id()));
        threads
    }

    fn count(&mut self) -> usize {
        *self.count.get_or_insert_with(|| {
            let asked = std::env::var("RAYON_NUM_THREADS").ok().and_then(|text| text.parse().ok());
            let cores = || std::thread::available_parallelism().map_or(1, usize::from);
            asked.filter(|&count| count > 0).unwrap_or_else(cores).min(MOST_THREADS)
        })
    }

    /// The pool, unless there is to be just the calling thread.
    fn shared(&mut self) -> PyResult<Option<Arc<ThreadPool>>> {
        if self.pool.is_none() && self.count() > 1 {
            self.pool = Some((std::process::id(), Arc::new(build(self.count())?)));
        }
        Ok(self.pool.as_ref().map(|(_, pool)| Arc::clone(pool)))
    }
}

fn build(count: usize) -> PyResult<ThreadPool> {
    let builder = ThreadPoolBuilder::new().num_threads(count);
    let builder = builder.thread_name(|index| format!("tensorbits-{index}"));
    // A new thread inherits the floating-point mode.
    with_ieee_floats(|| builder.build()).map_err(cannot_start)
}

fn cannot_start(error: rayon::ThreadPoolBuildError) -> PyErr {
    PyOSError::new_err(format!("cannot start threads: {error}"))
}

/// A pool for one long job, which would otherwise keep all short ones waiting.
pub(crate) fn private_pool(py: Python<'_>) -> PyResult<ThreadPool> {
    build(Threads::lock(py).count())
}

/// Runs `work`, which takes about as long as converting `values` values, without the interpreter
/// lock and in the pool if it is long enough for each.
pub(crate) fn run<T: Send, E: std::fmt::Display + Send>(
    py: Python<'_>,
    values: usize,
    work: impl FnOnce() -> Result<T, E> + Send,
) -> PyResult<T> {
    let work = || with_ieee_floats(work);
    if values < RELEASE_FROM {
        return work().map_err(invalid);
    }
    let pool = if values >= THRESHOLD { Threads::lock(py).shared()? } else { None };
    match pool {
        Some(pool) => py.detach(|| pool.install(work)),
        None => {
            limit_global_pool()?;
            py.detach(work)
        }
    }
    .map_err(invalid)
}

/// As [`run`], for work that may be far longer than `values` suggests, such as padding a layout.
pub(crate) fn run_unlocked<T: Send, E: std::fmt::Display + Send>(
    py: Python<'_>,
    values: usize,
    work: impl FnOnce() -> Result<T, E> + Send,
) -> PyResult<T> {
    run(py, values.max(RELEASE_FROM), work)
}

/// The library asks the global pool for its size, which would start it with a thread on every core.
fn limit_global_pool() -> PyResult<()> {
    static LIMIT: Once = Once::new();
    let mut outcome = Ok(());
    LIMIT.call_once(|| outcome = ThreadPoolBuilder::new().num_threads(1).build_global());
    outcome.map_err(cannot_start)
}

/// Sets how many threads share the work on a large array or a checkpoint.
///
/// The default is RAYON_NUM_THREADS, or else one for each core. Results do not depend on it.
#[pyfunction]
pub(crate) fn set_num_threads(py: Python<'_>, count: Unsigned<usize>) -> PyResult<()> {
    let Unsigned(count) = count;
    if !(1..=MOST_THREADS).contains(&count) {
        return Err(invalid(format!("expected 1 to {MOST_THREADS} threads, found {count}")));
    }
    let mut threads = Threads::lock(py);
    if threads.count != Some(count) {
        *threads = Threads { count: Some(count), pool: None };
    }
    Ok(())
}

/// How many threads share the work on a large array or a checkpoint.
#[pyfunction]
pub(crate) fn get_num_threads(py: Python<'_>) -> usize {
    Threads::lock(py).count()
}
