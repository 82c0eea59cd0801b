#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod companions;
mod destination;
mod entry;
mod error;
mod file;
mod folder;
mod index;
mod json;
mod model;
mod order;
mod output;
mod plan;
mod safetensors;
mod staging;

pub use companions::Companions;
pub use destination::Destination;
pub use entry::{Entry, Metadata, byte_len, element_count};
pub use error::ContainerError;
pub use file::{Region, Window};
pub use folder::CONFIG;
pub use index::IndexFault;
pub use json::{JsonObject, each_entry};
pub use model::{Container, Model, Shard};
pub use order::{is_number, natural_order};
pub use output::Output;
pub use plan::{OutputId, Plan, Planner, Sharding};
