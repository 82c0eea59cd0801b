//! Low-precision tensors: shapes, minifloats, block quantisation and layouts.

#![no_std]

#[cfg(feature = "checkpoint")]
pub use tensorbits_checkpoint as checkpoint;
#[cfg(feature = "graph")]
pub use tensorbits_graph as graph;
#[cfg(feature = "layout")]
pub use tensorbits_layout as layout;
pub use tensorbits_minifloat as minifloat;
#[cfg(feature = "quant")]
pub use tensorbits_quant as quant;
pub use tensorbits_shape as shape;
pub use tensorbits_tensor as tensor;
