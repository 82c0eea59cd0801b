//! Bank conflicts in shared memory.
//!
//! Shared memory is a row of banks, each 4 bytes wide, and a bank serves one word in a cycle. An
//! instruction goes through its lanes in *phases*. Lanes of one phase that want different words of
//! one bank have to take turns, and lanes that want the same word share it.

use std::fmt;
use std::str::FromStr;

use tensorbits_graph::{CompiledQuery, IndexMap};
use tensorbits_minifloat::same_name;

use crate::LayoutError;

const WORD_BITS: u64 = 32;
/// The widest load or store of one lane.
const WIDEST_BITS: u64 = 128;

/// The banks and phases of a GPU's shared memory. It parses from `nvidia`, `cdna3` or `cdna4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Banks {
    /// NVIDIA since Maxwell: 32 banks, and warps of 32 lanes.
    Nvidia,
    /// AMD's MI300: 32 banks, and waves of 64 lanes.
    Cdna3,
    /// AMD's MI350: 64 banks for reads, and waves of 64 lanes. Writes are taken to be CDNA 3's.
    Cdna4,
}

impl Banks {
    /// Every model.
    pub const ALL: &[Self] = &[Self::Nvidia, Self::Cdna3, Self::Cdna4];

    /// The name, such as `cdna3`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia",
            Self::Cdna3 => "cdna3",
            Self::Cdna4 => "cdna4",
        }
    }

    /// The number of banks that a read sees.
    pub const fn count(self) -> u64 {
        if matches!(self, Self::Cdna4) { 64 } else { 32 }
    }

    /// The lanes in a warp or a wave.
    pub const fn lanes(self) -> usize {
        if matches!(self, Self::Nvidia) { 32 } else { 64 }
    }

    /// The bank that a read finds the start of this element in.
    pub fn bank_of(self, offset: u64, bits: u32) -> u64 {
        (word_of(offset, bits) % u128::from(self.count())) as u64
    }

    /// The phase of `lane` in an instruction that moves `words` words for each lane.
    fn phase(self, lane: usize, words: u64, is_write: bool) -> usize {
        // AMD's widest reads group fours of lanes that are not neighbours, within half a wave.
        let four = lane / 4 % 8;
        match (self, words, is_write) {
            (Self::Cdna3, 4, false) => lane / 32 * 4 + [0, 1, 2, 3, 1, 0, 3, 2][four],
            (Self::Cdna4, 4, false) => lane / 32 * 2 + [0, 1, 1, 0, 1, 0, 0, 1][four],
            _ => lane / (self.count() / words) as usize,
        }
    }
}

fn word_of(offset: u64, bits: u32) -> u128 {
    u128::from(offset) * u128::from(bits) / u128::from(WORD_BITS)
}

/// The lanes of a kernel reading or writing shared memory.
///
/// It is made from a map whose last two given dimensions are the lane and the slot, or whose only
/// one is the lane. Any before those, such as a loop counter, repeat the access. The map's one
/// wanted dimension is the offset in elements, from an address in bank 0.
///
/// ```
/// use tensorbits_layout::{Access, Banks, Mapping};
///
/// // Each of 32 lanes reads one f32, down a column of a tile with rows of 32 or of 33.
/// for (layout, ways) in [("32:32", 32), ("32:33", 1)] {
///     let column = Access::new(Mapping::from_cute(layout)?.index_map()?, 32)?;
///     assert_eq!(column.conflicts(Banks::Nvidia)?.ways, ways);
/// }
/// # Ok::<(), tensorbits_layout::LayoutError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Access {
    map: IndexMap,
    bits: u32,
    vector: u64,
    is_write: bool,
}

/// How an [`Access`] fares in the banks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conflicts {
    /// The most words that one bank serves in one phase. 1 means that there is no conflict.
    pub ways: u64,
    /// The cycles of all the phases of all the instructions.
    pub cycles: u64,
    /// The cycles that there would be without conflicts.
    pub ideal_cycles: u64,
    /// The first of the worst conflicts, if there is any.
    pub worst: Option<Conflict>,
}

/// Lanes that want different words of one bank at once.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conflict {
    /// The bank.
    pub bank: u64,
    /// The first lane that wants each word.
    pub lanes: Vec<u64>,
    /// The map's given indexes for the first of those lanes, at the start of its vector.
    pub point: Vec<u64>,
}

impl Access {
    /// A read of `bits`-bit elements, in the widest vectors that the map allows, up to 16 bytes.
    ///
    /// Fails unless `bits` is a power of two up to 128 and the map has the form described above.
    pub fn new(map: IndexMap, bits: u32) -> Result<Self, LayoutError> {
        if !bits.is_power_of_two() || u64::from(bits) > WIDEST_BITS {
            return Err(LayoutError::AccessWidth { found: bits });
        }
        let widest = match (map.given(), map.wanted()) {
            ([_], [_]) => 1,
            (&[.., _, slot], [_]) => map.vector_width(slot)?.elements,
            (given, wanted) => {
                return Err(LayoutError::LaneMap { wanted: 1, found: [given.len(), wanted.len()] });
            }
        };
        Ok(Self { map, bits, vector: widest.min(WIDEST_BITS / u64::from(bits)), is_write: false })
    }

    /// This access in narrower vectors. Fails unless `elements` is a power of two up to
    /// [`vector`](Self::vector).
    pub fn with_vector(self, elements: u64) -> Result<Self, LayoutError> {
        if !elements.is_power_of_two() || elements > self.vector {
            return Err(LayoutError::Vector { most: self.vector, found: elements });
        }
        Ok(Self { vector: elements, ..self })
    }

    /// This access as a write, which has other phases than a read on AMD's GPUs.
    #[must_use]
    pub fn writing(self) -> Self {
        Self { is_write: true, ..self }
    }

    /// The elements that a lane moves in one instruction.
    pub fn vector(&self) -> u64 {
        self.vector
    }

    /// The map from lanes and slots to offsets.
    pub fn index_map(&self) -> &IndexMap {
        &self.map
    }

    /// Counts the conflicts. More lanes than a wave has are several waves, and lanes that point
    /// into padding are idle.
    pub fn conflicts(&self, banks: Banks) -> Result<Conflicts, LayoutError> {
        let banks = if self.is_write && banks == Banks::Cdna4 { Banks::Cdna3 } else { banks };
        let offsets = self.map.table()?.remove(0);
        let shape = self.map.shape();
        let lane_axis = shape.len().saturating_sub(2);
        let lanes = shape[lane_axis] as usize;
        let slots = shape.get(lane_axis + 1).map_or(1, |&slots| slots as usize);
        let words = (self.vector * u64::from(self.bits)).div_ceil(WORD_BITS);

        let mut result = Conflicts { ways: 1, cycles: 0, ideal_cycles: 0, worst: None };
        let repeats = (0..offsets.len()).step_by((lanes * slots).max(1));
        for start in repeats.flat_map(|start| (start..start + slots).step_by(self.vector as usize))
        {
            // Vectors are aligned, so two of them meet in every bank or in none: the first will do.
            let request = |lane: usize| {
                let offset = Some(offsets[start + lane * slots])
                    .filter(|&at| at != CompiledQuery::PADDING)?;
                let phase =
                    (lane / banks.lanes(), banks.phase(lane % banks.lanes(), words, self.is_write));
                Some(Request {
                    phase,
                    bank: banks.bank_of(offset, self.bits),
                    word: word_of(offset, self.bits),
                    lane,
                })
            };
            let mut requests: Vec<_> = (0..lanes).filter_map(request).collect();
            requests.sort_unstable();
            requests.dedup_by_key(|request| (request.phase, request.word));
            for phase in requests.chunk_by(|a, b| a.phase == b.phase) {
                let queues = phase.chunk_by(|a, b| a.bank == b.bank);
                let longest =
                    queues.rev().max_by_key(|queue| queue.len()).expect("no chunk is empty");
                result.cycles += longest.len() as u64;
                result.ideal_cycles += 1;
                if longest.len() as u64 > result.ways {
                    result.ways = longest.len() as u64;
                    let point =
                        |request: &Request| self.map.point((start + request.lane * slots) as u64);
                    let mut points: Vec<_> = longest.iter().map(point).collect();
                    points.sort_unstable();
                    let lanes = points.iter().map(|point| point[lane_axis]).collect();
                    result.worst = Some(Conflict {
                        bank: longest[0].bank,
                        lanes,
                        point: points.swap_remove(0),
                    });
                }
            }
        }
        Ok(result)
    }
}

/// What one lane asks for. The order of the fields is the order in which requests are grouped.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Request {
    /// The wave, and the phase within it.
    phase: (usize, usize),
    bank: u64,
    word: u128,
    lane: usize,
}

impl fmt::Display for Conflicts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ways, cycles, ideal_cycles, worst } = self;
        let Some(Conflict { bank, lanes, .. }) = worst else {
            return write!(f, "no conflicts, {cycles} cycles");
        };
        write!(f, "{ways}-way conflicts, {cycles} cycles in place of {ideal_cycles}: ")?;
        write!(f, "lanes {lanes:?} meet in bank {bank}")
    }
}

impl fmt::Display for Banks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Banks {
    type Err = LayoutError;

    fn from_str(text: &str) -> Result<Self, LayoutError> {
        Self::ALL.iter().copied().find(|banks| same_name(text, banks.name())).ok_or_else(|| {
            let expected = Vec::from_iter(Self::ALL.iter().map(|banks| banks.name())).join(", ");
            LayoutError::Choice { of: "a model of banks", expected, found: text.into() }
        })
    }
}
