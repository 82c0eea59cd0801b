//! Accelerator memory layouts compiled from coordinate graphs.
