//! The cross-crate suite: data files run through the facade's public API.
//!
//! A [`Suite`] reads one file and reports each case to a [`Recorder`]. To add one, put its
//! file in `cases/`, write a module under `src/suites/` and give it a line in [`SUITES`].

mod codec;
mod recorder;
mod run_list;
mod runner;
mod suites;

pub use recorder::Recorder;
pub use runner::{Suite, present_in, run};
pub use suites::SUITES;

/// Runs the example in the porting guide as a test.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/aicpu.md")]
struct PortingGuide;

/// Runs the examples in the page on graphs and layouts as tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/graph-and-layouts.md")]
struct GraphsAndLayouts;

/// Runs the examples in the page on formats as tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/formats.md")]
struct Formats;

/// Runs the example in the page on testing kernels as a test.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/verify.md")]
struct Verify;

/// Runs the README's examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
