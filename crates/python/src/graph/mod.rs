//! The native part of `tensorbits.graph`.

mod dimension;
mod expr;
mod fragment;
mod index_map;
mod indexes;
mod kernel;
mod mapping;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tensorbits::layout::Instruction;

pub(crate) use self::mapping::Mapping;

/// Makes `tensorbits._graph` importable. One library serves both modules, so that `to_layout` knows
/// a `Mapping` when it sees one.
pub(crate) fn register(parent: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = parent.py();
    let module = PyModule::new(py, "tensorbits._graph")?;
    module.add_class::<dimension::Dimension>()?;
    module.add_class::<expr::Expr>()?;
    module.add_class::<fragment::Fragment>()?;
    module.add_class::<index_map::Collision>()?;
    module.add_class::<index_map::Conflicts>()?;
    module.add_class::<index_map::IndexMap>()?;
    module.add_class::<index_map::OutOfBounds>()?;
    module.add_class::<index_map::Picture>()?;
    module.add_class::<index_map::VectorWidth>()?;
    module.add_class::<kernel::Graph>()?;
    module.add_class::<Mapping>()?;
    module.add_function(wrap_pyfunction!(expr::symbols, &module)?)?;
    let names: Vec<_> = Instruction::all().map(|instruction| instruction.to_string()).collect();
    module.add("INSTRUCTIONS", PyTuple::new(py, names)?)?;
    py.import("sys")?.getattr("modules")?.set_item(module.name()?, module)
}

/// The choice whose name is `text`, in any letter case.
fn choose<T: Clone>(
    what: &str,
    text: &str,
    choices: &[T],
    name: impl Fn(&T) -> String,
) -> PyResult<T> {
    choices.iter().find(|choice| name(choice).eq_ignore_ascii_case(text)).cloned().ok_or_else(
        || {
            let names = choices.iter().map(name).collect::<Vec<_>>().join(", ");
            crate::arguments::invalid(format!("expected {what}, one of {names}, found {text:?}"))
        },
    )
}
