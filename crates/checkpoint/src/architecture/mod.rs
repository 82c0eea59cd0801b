//! What the layers of each kind of model are called, and how each fared in the engines.

pub(crate) mod family;
pub(crate) mod model;
pub(crate) mod table;
