//! Which lane holds which element of a matrix instruction's operand.

use std::fmt;
use std::str::FromStr;

use tensorbits_graph::dimension::{ElementNumber, Lane, Linear, WaveTileIndex};
use tensorbits_graph::{
    CoordinateEdge, CoordinateGraph, CoordinateTag, Direction, Expr, IndexMap, Language,
};

use crate::instruction::Family;
use crate::{Access, Instruction, LayoutError, Mapping};

/// A matrix of an [`Instruction`]. It parses from its letter, and `c` is `D`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    /// The left operand, M × K.
    A,
    /// The right operand as N × K, so that K is the column in both.
    B,
    /// The result and the accumulator, M × N.
    D,
}

/// An operand spread over the registers of a wave: a graph that leads forward from a lane and a
/// *slot* to a row and a column. Slots count a lane's elements from the low bits of its first
/// register.
///
/// ```
/// use tensorbits_layout::{Banks, Fragment, Mapping, Operand};
///
/// let a = Fragment::new("mfma_16x16x16_f16".parse()?, Operand::A)?;
/// assert_eq!(a.index_map().locate(&[3, 9])?, [[35, 1]]); // lane 35, slot 1
///
/// let read = a.access(&Mapping::row_major([16, 64])?, a.bits())?;
/// assert_eq!(read.conflicts(Banks::Cdna3)?.ways, 16);
/// # Ok::<(), tensorbits_layout::LayoutError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Fragment {
    instruction: Instruction,
    operand: Operand,
    map: IndexMap,
}

/// One digit of a lane's or a slot's number: how many values it has, and what a step of it moves.
type Digit = (u64, Step);

#[derive(Clone, Copy)]
enum Step {
    Rows(u64),
    Columns(u64),
    /// Lanes that differ only here hold the same elements.
    Nothing,
}

impl Fragment {
    /// The fragment of one operand. Fails for the B of `wgmma`, which stays in shared memory.
    pub fn new(instruction: Instruction, operand: Operand) -> Result<Self, LayoutError> {
        let digits = digits(instruction, operand).ok_or(LayoutError::NoFragment { instruction })?;
        let mut graph = CoordinateGraph::new();
        let [lanes, slots] =
            digits.each_ref().map(|digits| digits.iter().map(|digit| digit.0).product::<u64>());
        let given =
            [graph.add_node(Lane::sized(lanes)), graph.add_node(ElementNumber::sized(slots))];
        let mut moves: [Vec<CoordinateTag>; 2] = Default::default();
        for (whole, digits) in given.into_iter().zip(digits) {
            let part = |(size, step): Digit| {
                let (axis, stride) = match step {
                    Step::Rows(stride) => (0, stride),
                    Step::Columns(stride) => (1, stride),
                    Step::Nothing => (0, 0),
                };
                let tag = graph.add_node(Linear::sized(size).with_stride(stride));
                moves[axis].push(tag);
                tag
            };
            let parts: Vec<_> = digits.into_iter().map(part).collect();
            graph.add_edge(CoordinateEdge::Tile, &[whole], &parts)?;
        }
        let dims = operand.dims(instruction);
        let wanted = [0, 1]
            .map(|axis| graph.add_node(WaveTileIndex::sized(dims[axis]).with_dim(axis as u32)));
        for (parts, axis) in moves.iter().zip(wanted) {
            graph.add_edge(CoordinateEdge::Join, parts, &[axis])?;
        }
        Ok(Self {
            instruction,
            operand,
            map: graph.index_map(Direction::Forward, &given, &wanted)?,
        })
    }

    /// The instruction.
    pub fn instruction(&self) -> Instruction {
        self.instruction
    }

    /// The operand.
    pub fn operand(&self) -> Operand {
        self.operand
    }

    /// The rows and the columns.
    pub fn dims(&self) -> [u64; 2] {
        self.operand.dims(self.instruction)
    }

    /// The bits in an element. D is taken to have at least 32.
    pub fn bits(&self) -> u32 {
        self.instruction.bits().max(if self.operand == Operand::D { 32 } else { 0 })
    }

    /// The map from the lane and the slot to the row and the column. It has the graph and its tags.
    pub fn index_map(&self) -> &IndexMap {
        &self.map
    }

    /// The row and the column, in the symbols `lane` and `slot`.
    pub fn formulas(&self) -> Result<[Expr; 2], LayoutError> {
        let given: Vec<_> =
            self.map.given().iter().copied().zip(Expr::symbols(["lane", "slot"])?).collect();
        let formulas =
            self.map.graph().expressions(Direction::Forward, &given, self.map.wanted())?;
        Ok(formulas.try_into().expect("a fragment has two axes"))
    }

    /// The [`formulas`](Self::formulas) as the functions `row(lane, slot)` and `column(lane, slot)`.
    pub fn emit(&self, language: Language) -> Result<String, LayoutError> {
        let [row, column] = self.formulas()?;
        let emit = |formula: Expr, name| formula.emit(language, name, &["lane", "slot"]);
        Ok(format!("{}\n{}", emit(row, "row")?, emit(column, "column")?))
    }

    /// The read of this fragment from [`offsets_in`](Self::offsets_in) a tile of `bits`-bit elements.
    pub fn access(&self, tile: &Mapping, bits: u32) -> Result<Access, LayoutError> {
        Access::new(self.offsets_in(tile)?, bits)
    }

    /// The map from the lane and the slot to the offset in `tile`, for the fragment in its first
    /// rows and columns. Fails unless `tile` is a matrix that is large enough.
    pub fn offsets_in(&self, tile: &Mapping) -> Result<IndexMap, LayoutError> {
        let dims = self.dims();
        if tile.dims().len() != 2
            || tile.dims().iter().zip(dims).any(|(&found, least)| found < least)
        {
            return Err(LayoutError::Tile { least: dims, found: tile.dims().into() });
        }
        let mut graph = self.map.graph().clone();
        let copy_of = graph.append(tile.graph());
        for (&inside, &axis) in self.map.wanted().iter().zip(tile.axes()) {
            graph.add_edge(CoordinateEdge::Pad { left: 0 }, &[inside], &[copy_of(axis)])?;
        }
        Ok(graph.index_map(Direction::Forward, self.map.given(), &[copy_of(tile.offset())])?)
    }
}

/// The digits of the lane and those of the slot, slowest first.
fn digits(instruction: Instruction, operand: Operand) -> Option<[Vec<Digit>; 2]> {
    use Family::*;
    use Step::*;
    let [rows, columns] = operand.dims(instruction);
    let bits = u64::from(instruction.bits());
    Some(match (instruction.family, operand) {
        (Wgmma, Operand::B) => return None,
        (Mma | Wgmma, _) => {
            // Four lanes share a row, and each takes one register of A or B, or two values of D.
            let run = if operand == Operand::D { 2 } else { (32 / bits).max(1) };
            let warps = instruction.lanes() / 32;
            [
                vec![(warps, Rows(16)), (8, Rows(1)), (4, Columns(run))],
                vec![
                    (columns / (4 * run), Columns(4 * run)),
                    (rows / warps / 8, Rows(8)),
                    (run, Columns(1)),
                ],
            ]
        }
        (Mfma | MfmaCdna4, Operand::D) => {
            let groups = 64 / columns;
            let run = if bits == 64 { 1 } else { 4 };
            [
                vec![(groups, Rows(run)), (columns, Columns(1))],
                vec![(rows / (groups * run), Rows(groups * run)), (run, Rows(1))],
            ]
        }
        (Mfma | MfmaCdna4, _) => {
            // A lane holds neighbouring columns, but starts a second run after 16 bytes of FP8.
            let groups = 64 / rows;
            let run = (columns / groups).min(if bits == 8 { 16 } else { 32 });
            [
                vec![(groups, Columns(run)), (rows, Rows(1))],
                vec![(columns / (groups * run), Columns(groups * run)), (run, Columns(1))],
            ]
        }
        (WmmaRdna3, Operand::D) => [vec![(2, Rows(1)), (16, Columns(1))], vec![(8, Rows(2))]],
        (WmmaRdna3, _) => [vec![(2, Nothing), (16, Rows(1))], vec![(16, Columns(1))]],
        (WmmaRdna4, Operand::D) => [vec![(2, Rows(8)), (16, Columns(1))], vec![(8, Rows(1))]],
        (WmmaRdna4, _) => {
            [vec![(2, Columns(4)), (16, Rows(1))], vec![(2, Columns(8)), (4, Columns(1))]]
        }
    })
}

impl Operand {
    fn dims(self, instruction: Instruction) -> [u64; 2] {
        let [m, n, k] = instruction.shape();
        match self {
            Self::A => [m, k],
            Self::B => [n, k],
            Self::D => [m, n],
        }
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl FromStr for Operand {
    type Err = LayoutError;

    fn from_str(text: &str) -> Result<Self, LayoutError> {
        match text {
            "a" | "A" => Ok(Self::A),
            "b" | "B" => Ok(Self::B),
            "c" | "C" | "d" | "D" => Ok(Self::D),
            _ => Err(LayoutError::Choice {
                of: "an operand",
                expected: "A, B, D".into(),
                found: text.into(),
            }),
        }
    }
}

impl fmt::Display for Fragment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.operand, self.instruction)
    }
}
