//! The nodes and edges of the control graph. They are labels: nothing here runs a kernel.

use std::fmt;

use crate::Edge;

/// A node of the control graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// The root.
    Kernel,
    /// A scope for registers.
    Scope,
    /// A group of operations.
    Block,
    /// Does nothing.
    NOP,
    /// A counted loop.
    ForLoopOp,
    /// A loop that tests after its body.
    DoWhileOp,
    /// An unrolled loop.
    UnrollOp,
    /// A branch.
    ConditionalOp,
    /// A check at run time.
    AssertOp,
    /// Gives the dimension it is connected to this value within its body.
    SetCoordinate(u64),
    /// Loads a one-dimensional tensor.
    LoadLinear,
    /// Loads a tile.
    LoadTiled,
    /// Loads into vector registers.
    LoadVGPR,
    /// Loads into scalar registers.
    LoadSGPR,
    /// Loads a tile from shared memory.
    LoadLDSTile,
    /// Loads a tile straight into shared memory.
    LoadTileDirect2LDS,
    /// Stores a one-dimensional tensor.
    StoreLinear,
    /// Stores a tile.
    StoreTiled,
    /// Stores from vector registers.
    StoreVGPR,
    /// Stores from scalar registers.
    StoreSGPR,
    /// Stores a tile to shared memory.
    StoreLDSTile,
    /// Computes a value.
    Assign,
    /// A matrix instruction.
    Multiply,
    /// A product of tensors that is not yet lowered.
    TensorContraction,
    /// Moves values between lanes.
    Exchange,
    /// Seeds the random number generator.
    SeedPRNG,
    /// Precomputes an offset and a stride.
    ComputeIndex,
    /// Frees registers or shared memory.
    Deallocate,
    /// Waits for the whole workgroup.
    Barrier,
    /// Waits for all memory operations.
    WaitZero,
}

/// An edge of the control graph, which has at most one input and one output.
///
/// All but `Sequence` nest their output inside their input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ControlEdge {
    /// The output runs once, before the input's body.
    Initialize,
    /// The output is in the input's body.
    Body,
    /// The output runs where the input's condition fails.
    Else,
    /// The output runs after each pass through the input's body.
    ForLoopIncrement,
    /// The output runs after the input and all that nests in it.
    Sequence,
}

impl Operation {
    /// One of every kind. `SetCoordinate` has the value 0.
    #[rustfmt::skip]
    pub const ALL: &[Self] = {
        use Operation::*;
        &[
            Kernel, Scope, Block, NOP, ForLoopOp, DoWhileOp, UnrollOp, ConditionalOp, AssertOp,
            SetCoordinate(0), LoadLinear, LoadTiled, LoadVGPR, LoadSGPR, LoadLDSTile,
            LoadTileDirect2LDS, StoreLinear, StoreTiled, StoreVGPR, StoreSGPR, StoreLDSTile, Assign,
            Multiply, TensorContraction, Exchange, SeedPRNG, ComputeIndex, Deallocate, Barrier,
            WaitZero,
        ]
    };
}

impl Edge for ControlEdge {
    const MAX_OPERANDS: usize = 1;
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SetCoordinate(value) => write!(f, "SetCoordinate{{{value}}}"),
            _ => fmt::Debug::fmt(self, f),
        }
    }
}

impl fmt::Display for ControlEdge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
