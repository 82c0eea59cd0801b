//! Coordinate and control graphs with index queries, after rocRoller's KernelGraph.
