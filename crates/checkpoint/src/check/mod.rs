//! Finding what would make a model load wrongly or not at all.

mod declaration;
pub(crate) mod job;
mod layers;
mod values;
