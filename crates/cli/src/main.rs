//! The tensorbits command line.

fn main() {}
