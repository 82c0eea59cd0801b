//! What the layers of each kind of model are called.

pub(crate) mod family;
