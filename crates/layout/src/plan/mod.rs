//! The planner: from two mappings to the passes that convert one into the other.
//!
//! `lower` rewrites a graph as pads, merges and divisions of indexes, and `trace` runs those on
//! whole boxes of indexes at once, which gives strided blocks. A graph that cannot be lowered gets
//! a `table` with an entry for each element.

mod lower;
mod table;
mod trace;

use tensorbits_shape::{Format, TensorShape};
use tensorbits_tensor::Tensor;

pub(crate) use self::lower::Program;
use crate::copy::{Elements, Pass, zeroed};
use crate::{LayoutError, Mapping};

/// A conversion that is ready to run, on any number of tensors of one shape and element width.
///
/// Elements under 8 bits form one little-endian bit stream, as in a [`Tensor`].
#[derive(Clone, Debug)]
pub struct Plan {
    source: TensorShape,
    target: TensorShape,
    source_len: usize,
    elements: Elements,
    /// At least one. Those before the last write temporary buffers.
    passes: Vec<Pass>,
}

impl Plan {
    /// Plans the move of `bits`-bit elements from where `source` puts them to where `target` does.
    /// The target's padding is filled with zero bits.
    ///
    /// Fails if the mappings differ in their dims, or if one of them sends two elements to one
    /// place or any outside its buffer.
    pub fn new(source: &Mapping, target: &Mapping, bits: u32) -> Result<Self, LayoutError> {
        require_width(bits)?;
        if source.dims() != target.dims() {
            let (expected, found) = (source.dims().to_vec(), target.dims().to_vec());
            return Err(LayoutError::Dims { expected, found });
        }
        let elements = Elements { bits: bits as usize, fill: 0 };
        let passes = passes(source, target)?;
        for places in passes.iter().map(Pass::target_places).chain([source.places]) {
            (places as isize).checked_mul(bits as isize).ok_or(LayoutError::TooLarge)?;
        }
        let source_len = elements.bytes(source.places);
        let (source, target) = (source.shape().clone(), target.shape().clone());
        Ok(Self { source, target, source_len, elements, passes })
    }

    /// This plan with other bits for each padding element. Fails if an element cannot hold them.
    pub fn with_fill(mut self, fill: u64) -> Result<Self, LayoutError> {
        let bits = self.bits();
        if fill.checked_shr(bits).is_some_and(|excess| excess != 0) {
            return Err(LayoutError::Fill { bits, found: fill });
        }
        self.elements.fill = fill;
        Ok(self)
    }

    /// The bits in an element.
    pub fn bits(&self) -> u32 {
        self.elements.bits as u32
    }

    /// The source's storage shape and format.
    pub fn source_shape(&self) -> &TensorShape {
        &self.source
    }

    /// The target's storage shape and format.
    pub fn target_shape(&self) -> &TensorShape {
        &self.target
    }

    /// The source's length in bytes.
    pub fn source_len(&self) -> usize {
        self.source_len
    }

    /// The target's length in bytes.
    pub fn target_len(&self) -> usize {
        self.passes.last().map_or(0, |pass| self.elements.bytes(pass.target_places()))
    }

    /// Whether the plan is made of strided copies, and not of a table with an entry for each element.
    pub fn is_strided(&self) -> bool {
        self.passes.iter().all(|pass| matches!(pass, Pass::Strided(_)))
    }

    /// Converts `source` into `target`, writing every byte of it. Neither needs any alignment.
    ///
    /// Large tensors are shared among the threads of the current rayon pool. Fails, with `target`
    /// untouched, if a length is wrong.
    pub fn run(&self, source: &[u8], target: &mut [u8]) -> Result<(), LayoutError> {
        for (buffer, shape, expected, found) in [
            ("source", &self.source, self.source_len(), source.len()),
            ("target", &self.target, self.target_len(), target.len()),
        ] {
            if found != expected {
                let shape = shape.clone().into();
                return Err(LayoutError::Length { buffer, shape, expected, found });
            }
        }
        let (last, earlier) = self.passes.split_last().expect("a plan has a pass");
        let mut staged: Option<Vec<u8>> = None;
        for pass in earlier {
            let mut next = zeroed(self.elements.bytes(pass.target_places()))?;
            pass.run(self.elements, staged.as_deref().unwrap_or(source), &mut next);
            staged = Some(next);
        }
        last.run(self.elements, staged.as_deref().unwrap_or(source), target);
        Ok(())
    }

    /// Converts `tensor` into a new one with its name and type, and the target's shape and format.
    ///
    /// Fails unless it has the source's dims, the planned width, and the source's format or `ND`.
    pub fn apply(&self, tensor: &Tensor<'_>) -> Result<Tensor<'static>, LayoutError> {
        if bits_of(tensor) != self.bits() {
            return Err(LayoutError::PlannedWidth {
                expected: self.bits(),
                found: bits_of(tensor),
            });
        }
        let (expected, found) = (self.source.format().primary(), tensor.format());
        if found.sub_format() > 1 || ![expected, Format::ND].contains(&found.primary()) {
            return Err(LayoutError::Format { expected: expected.to_string(), found });
        }
        tensor.require_shape(&self.source)?;
        let mut result =
            Tensor::zeroed(tensor.name().to_owned(), tensor.data_type(), &self.target)?;
        self.run(tensor.bytes(), result.bytes_mut())?;
        Ok(result)
    }
}

fn passes(source: &Mapping, target: &Mapping) -> Result<Vec<Pass>, LayoutError> {
    if source.elements == 0 {
        return Ok(vec![Pass::fill(target.places)]);
    }
    if let (Some(from), Some(to)) = (&source.program, &target.program)
        && let Some(passes) = trace::between(from, to)
    {
        return Ok(passes);
    }
    // Otherwise the way leads through the row-major tensor.
    let mut passes = match &source.program {
        Some(program) => trace::to_row_major(program),
        None => vec![table::to_row_major(source)?],
    };
    passes.extend(match &target.program {
        Some(program) => trace::from_row_major(program),
        None => vec![table::from_row_major(target)?],
    });
    while let Some(at) = passes.iter().position(Pass::is_identity).filter(|_| passes.len() > 1) {
        passes.remove(at);
    }
    Ok(passes)
}

pub(crate) fn require_width(found: u32) -> Result<(), LayoutError> {
    if matches!(found, 4 | 6 | 8 | 16 | 32 | 64) {
        Ok(())
    } else {
        Err(LayoutError::Width { found })
    }
}

pub(crate) fn bits_of(tensor: &Tensor<'_>) -> u32 {
    tensor.data_type().bits().expect("the type of a tensor has a width")
}
