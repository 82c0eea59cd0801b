//! Arrays as bytes. A contiguous NumPy array is used as it is, and anything else takes a turn
//! through `_arrays.py` first.

mod dlpack;
mod input;
mod memory;
mod output;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

pub(crate) use self::dlpack::view_capsule;
pub(crate) use self::input::Input;
pub(crate) use self::output::Output;

/// The module `tensorbits._arrays`.
pub(crate) fn helpers(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static HELPERS: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let import = || py.import("tensorbits._arrays").map(Bound::unbind);
    Ok(HELPERS.get_or_try_init(py, import)?.bind(py))
}
