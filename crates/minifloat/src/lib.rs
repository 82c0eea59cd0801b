//! Bit-exact FP8, FP6 and FP4 scalars and vectorised bulk conversions.
