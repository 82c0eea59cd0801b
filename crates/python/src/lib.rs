//! The native module of the Python package: arguments in, arrays out, and no numerics.
//!
//! The doc comments of the exported items are the package's docstrings.

mod arguments;
mod array;
mod checkpoint;
mod codec;
mod diff;
mod element;
mod graph;
mod indexing;
mod layout;
mod mma;
mod operand;
mod packing;
mod parts;
mod product;
mod quantize;
mod quantized;
mod rocroller;
mod scheme;
mod threads;

/// The compiled part of tensorbits. Import its names from `tensorbits`.
// The statics of `threads` and `layout` count on the interpreter lock to survive a fork.
#[pyo3::pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;
    use pyo3::types::PyTuple;
    use tensorbits::layout::Layout;
    use tensorbits::minifloat::FloatFormat;
    use tensorbits::quant;
    use tensorbits::verify::Unit;

    #[pymodule_export]
    use crate::{
        array::view_capsule,
        checkpoint::jobs::{
            check_checkpoint, compare_checkpoint, dequantize_checkpoint, evaluate_checkpoint,
            inspect_checkpoint, quantize_checkpoint,
        },
        codec::{decode, encode},
        diff::{Diff, diff},
        layout::{from_layout, to_layout},
        mma::{Check, check_mma, mma},
        packing::{pack, unpack},
        product::{dot, matmul},
        quantize::quantize,
        quantized::Quantized,
        rocroller::{cast_from_f6, cast_to_f6},
        scheme::Scheme,
        threads::{get_num_threads, set_num_threads},
    };

    #[pymodule_init]
    fn add_constants(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let add = |name, names: Vec<&str>| module.add(name, PyTuple::new(module.py(), names)?);
        add("FORMATS", FloatFormat::ALL.iter().map(|format| format.name()).collect())?;
        let any_shape = quant::Scheme::ALL.iter().chain(&quant::Scheme::INTEGERS);
        add("SCHEMES", any_shape.filter_map(|scheme| scheme.name()).collect())?;
        add(
            "GGUF_SCHEMES",
            quant::Scheme::GGUF.iter().filter_map(|scheme| scheme.name()).collect(),
        )?;
        add("UNITS", Unit::ALL.iter().map(|unit| unit.name()).collect())?;
        add("LAYOUTS", Layout::ALL.iter().map(|layout| layout.name()).collect())?;
        crate::graph::register(module)?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
