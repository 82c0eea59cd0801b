//! Lets a plain `cargo build` link on macOS, where only maturin would leave Python's symbols open.

fn main() {
    pyo3_build_config::add_extension_module_link_args();
}
