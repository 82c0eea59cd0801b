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
mod tensor_cores;
mod tensor_metadata;

/// Every suite, in the order in which they run.
pub const SUITES: &[Suite] = &[
    Suite::json("tensor-metadata", tensor_metadata::run),
    Suite::json("elements", elements::run),
    Suite::json("float4-e1m2", elements::run),
    Suite::json("hifloat8", hifloat8::run),
    Suite::json("rocroller-f6", rocroller_f6::run),
    Suite::json("blocks", blocks::run),
    Suite::json("coordinate-graph", coordinate_graph::run),
    Suite::json("ascend-formats", layout_maps::run),
    Suite::json("gpu-layouts", layout_maps::run),
    Suite::json("tensor-cores", tensor_cores::run),
    Suite::recorded("recordings", tensor_cores::run_recordings),
    Suite::json("every-layer", every_layer::run),
    Suite::json("checkpoints", checkpoints::run),
];
