#![doc = include_str!("../README.md")]
#![no_std]

#[cfg(feature = "checkpoint")]
pub use tensorbits_checkpoint as checkpoint;
#[cfg(feature = "container")]
pub use tensorbits_container as container;
#[cfg(feature = "graph")]
pub use tensorbits_graph as graph;
#[cfg(feature = "layout")]
pub use tensorbits_layout as layout;
pub use tensorbits_minifloat as minifloat;
#[cfg(feature = "quant")]
pub use tensorbits_quant as quant;
pub use tensorbits_shape as shape;
#[cfg(feature = "solver")]
pub use tensorbits_solver as solver;
pub use tensorbits_tensor as tensor;
#[cfg(feature = "transformer")]
pub use tensorbits_transformer as transformer;
#[cfg(feature = "verify")]
pub use tensorbits_verify as verify;

/// The most used items of every layer that is turned on.
pub mod prelude {
    #[cfg(feature = "graph")]
    pub use crate::graph::{ConnectionSpec, KernelGraph, NaryArgument};
    #[cfg(feature = "layout")]
    pub use crate::layout::{Conversion, Layout, from_layout, to_layout};
    pub use crate::minifloat::{
        Decoder, Encoder, F4E2M1Fn, F6E2M3Fn, F6E3M2Fn, F8E4M3Fn, F8E5M2, F8E8M0Fnu, FloatFormat,
        FloatType, Overflow, PackedSlice, Rounding, bf16, f16,
    };
    #[cfg(feature = "quant")]
    pub use crate::quant::{Quantized, Quantizer, ScaleRule, Scheme, TensorScale, cast};
    pub use crate::shape::{Format, TensorShape};
    pub use crate::tensor::{DataType, Tensor, TensorDesc};
}
