//! The cross-crate suite: data files run through the facade's public API.

fn main() {}
