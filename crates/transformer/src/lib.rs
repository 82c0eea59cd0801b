#![doc = include_str!("../README.md")]

mod attention;
mod config;
mod head;
mod layer;
mod linear;
mod matrix;
mod model;
mod pass;
mod product;
mod rope;
mod rotation;
mod routing;
mod sample;
mod score;
mod vector;
mod weights;

pub use config::{Activation, Config, ConfigError, Experts, Gguf, HeadNorms, LayerConfig};
pub use layer::{Layer, Stage};
pub use linear::Linear;
pub use matrix::MatrixView;
pub use model::{Model, Progress, Stream};
pub use pass::Pass;
pub use product::{Packed, Precision, add_cross_moment, add_moment};
pub use rope::{Rope, RopeScaling};
pub use rotation::{Rotated, Rotations};
pub use routing::Routed;
pub use sample::Sampling;
pub use score::{Comparison, Scores};
pub use weights::{Norm, Projection, TensorId, Weights};
