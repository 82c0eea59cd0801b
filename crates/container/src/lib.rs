#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod access;
mod companions;
mod destination;
mod entry;
mod error;
mod file;
mod folder;
mod gguf;
mod index;
mod json;
mod links;
mod model;
mod order;
mod output;
mod plan;
mod region;
mod replacement;
mod roles;
mod safetensors;
mod staging;
mod swap;

pub use companions::{Companions, CopyRules};
pub use destination::{Destination, Overwrite};
pub use entry::{Blocks, Entry, Metadata, byte_len, element_count};
pub use error::ContainerError;
pub use folder::folder_of;
pub use gguf::keys::{Keys, Value};
pub use index::IndexFault;
pub use json::{CONFIG, JsonObject, each_entry};
pub use model::{Container, Model, Shard};
pub use order::{is_number, natural_order};
pub use output::Output;
pub use plan::{OutputId, Plan, Planner, Sharding};
pub use region::{Region, Window};
pub use roles::{RECORD, Role};
