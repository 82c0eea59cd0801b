//! The table of suites, each in a module of its own.

use crate::Suite;

mod blocks;
mod checkpoints;
mod coordinate_graph;
mod elements;
mod every_layer;
mod hifloat8;
mod layout_maps;
mod rocroller_f6;
mod tensor_metadata;

/// Every suite, in the order in which they run.
#[rustfmt::skip]
pub const SUITES: &[Suite] = &[
    Suite { name: "tensor-metadata", run: tensor_metadata::run },
    Suite { name: "elements", run: elements::run },
    Suite { name: "float4-e1m2", run: elements::run },
    Suite { name: "hifloat8", run: hifloat8::run },
    Suite { name: "rocroller-f6", run: rocroller_f6::run },
    Suite { name: "blocks", run: blocks::run },
    Suite { name: "coordinate-graph", run: coordinate_graph::run },
    Suite { name: "ascend-formats", run: layout_maps::run },
    Suite { name: "gpu-layouts", run: layout_maps::run },
    Suite { name: "every-layer", run: every_layer::run },
    Suite { name: "checkpoints", run: checkpoints::run },
];
