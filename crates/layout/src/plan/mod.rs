//! The planner: from two mappings to the passes that convert one into the other.
//!
//! `lower` rewrites a graph as pads, merges and divisions of indexes, and `trace` runs those on
//! whole boxes of indexes at once, which gives strided blocks. A graph that cannot be lowered gets
//! a `table` with an entry for each element.

mod lower;
mod rows;
mod table;
mod trace;

use tensorbits_shape::{Format, TensorShape};
use tensorbits_tensor::{DataType, Tensor};

pub(crate) use self::lower::Program;
use self::rows::RaggedRows;
pub(crate) use self::table::LastSwizzle;
use crate::copy::{Elements, Pass};
use crate::{Layout, LayoutError, Mapping};

/// A conversion that is ready to run, on any number of tensors of one shape and element width.
///
/// Elements under 8 bits form one little-endian bit stream that runs on across rows, as in a
/// [`Tensor`]. For the data of a quantised tensor, see [`source_rows_on_bytes`](Self::source_rows_on_bytes).
#[derive(Clone, Debug)]
pub struct Plan {
    source: TensorShape,
    target: TensorShape,
    source_len: usize,
    elements: Elements,
    /// At least one.
    passes: Vec<Pass>,
    /// The passes before and after those, for a buffer whose rows start on bytes.
    row_passes: [Vec<(Pass, Elements)>; 2],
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
            return Err(LayoutError::Dims {
                expected: source.dims().into(),
                found: target.dims().into(),
            });
        }
        if let found = source.places.min(target.places)
            && found < source.elements
        {
            return Err(LayoutError::TooFewPlaces { elements: source.elements, found });
        }
        let elements = Elements { bits: bits as usize, fill: 0 };
        let passes = passes(source, target)?;
        for places in passes.iter().map(Pass::target_places).chain([source.places]) {
            (places as isize).checked_mul(bits as isize).ok_or(LayoutError::TooLarge)?;
        }
        let source_len = elements.bytes(source.places);
        let (source, target) = (source.shape().clone(), target.shape().clone());
        Ok(Self { source, target, source_len, elements, passes, row_passes: Default::default() })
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

    /// This plan for a source in which each row starts on a new byte, as in the data of a quantised
    /// tensor. A row is the last axis of the storage shape. Rows that fill whole bytes need nothing.
    ///
    /// ```
    /// use tensorbits_layout::{Conversion, Layout};
    ///
    /// // Two rows of three 4-bit codes, in two bytes each.
    /// let plan = Conversion::new(Layout::Nd, Layout::Nd).plan([2, 3], 4)?.source_rows_on_bytes();
    /// let mut stream = [0; 3];
    /// plan.run(&[0x21, 0x03, 0x54, 0x06], &mut stream)?;
    /// assert_eq!(stream, [0x21, 0x43, 0x65]);
    /// # Ok::<(), tensorbits_layout::LayoutError>(())
    /// ```
    #[must_use]
    pub fn source_rows_on_bytes(mut self) -> Self {
        if let Some(rows) = RaggedRows::of(&self.source, self.elements) {
            self.source_len = rows.count * rows.bytes;
            self.row_passes[0] = rows.to_stream();
        }
        self
    }

    /// As [`source_rows_on_bytes`](Self::source_rows_on_bytes), for the target. The bits left over
    /// at the end of each row are zero.
    #[must_use]
    pub fn target_rows_on_bytes(mut self) -> Self {
        if let Some(rows) = RaggedRows::of(&self.target, self.elements) {
            self.row_passes[1] = rows.out_of_stream();
        }
        self
    }

    /// Every pass, with the elements that it moves. All but the last write temporary buffers.
    fn all_passes(&self) -> impl DoubleEndedIterator<Item = (&Pass, Elements)> {
        let [before, after] =
            self.row_passes.each_ref().map(|passes| passes.iter().map(|(pass, it)| (pass, *it)));
        before.chain(self.passes.iter().map(|pass| (pass, self.elements))).chain(after)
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
        self.all_passes()
            .next_back()
            .map_or(0, |(pass, elements)| elements.bytes(pass.target_places()))
    }

    /// Whether the plan is made of strided copies, and not of a table with an entry for each element.
    pub fn is_strided(&self) -> bool {
        self.passes.iter().all(|pass| !matches!(pass, Pass::Gather(table) if !table.repeats()))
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
        let mut earlier = self.all_passes();
        let (last, last_elements) = earlier.next_back().expect("a plan has a pass");
        let mut staged: Option<Tensor<'_>> = None;
        for (pass, elements) in earlier {
            // A tensor asks for huge pages. Faulting in small ones takes longer than the pass.
            let bytes = elements.bytes(pass.target_places());
            let next = Tensor::zeroed("", DataType::UInt8, [bytes]);
            let mut next = next.or(Err(LayoutError::Memory { bytes }))?;
            pass.run(elements, staged.as_ref().map_or(source, Tensor::bytes), next.bytes_mut());
            staged = Some(next);
        }
        last.run(last_elements, staged.as_ref().map_or(source, Tensor::bytes), target);
        Ok(())
    }

    /// Converts `tensor` into a new one with its name and type, and the target's shape and format.
    ///
    /// Fails unless it has the source's dims, the planned width, and the source's format or `ND`.
    /// A tensor's rows run on, so it also fails where the plan starts them on bytes.
    pub fn apply(&self, tensor: &Tensor<'_>) -> Result<Tensor<'static>, LayoutError> {
        if bits_of(tensor) != self.bits() {
            return Err(LayoutError::PlannedWidth {
                expected: self.bits(),
                found: bits_of(tensor),
            });
        }
        if self.row_passes.iter().any(|passes| !passes.is_empty()) {
            return Err(LayoutError::RowsOnBytes);
        }
        let (expected, found) = (self.source.format().primary(), tensor.format());
        // The dims show C0, so it does not matter whether the format names it.
        let family = |format: Format| match Layout::from_format(format) {
            Some(layout) if layout.fixed_c0().is_some() => Format::FRACTAL_NZ,
            _ => format.primary(),
        };
        if found.sub_format() > 1 || ![family(expected), Format::ND].contains(&family(found)) {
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
    let mut passes = Vec::from_iter(source.swizzle.map(|it| it.pass(source)).transpose()?);
    let programs = source.program.as_ref().zip(target.program.as_ref());
    match programs.and_then(|(from, to)| trace::between(from, to)) {
        Some(direct) => passes.extend(direct),
        // Otherwise the way leads through the row-major tensor.
        None => {
            passes.extend(match &source.program {
                Some(program) => trace::to_row_major(program),
                None => vec![table::to_row_major(source)?],
            });
            passes.extend(match &target.program {
                Some(program) => trace::from_row_major(program),
                None => vec![table::from_row_major(target)?],
            });
        }
    }
    passes.extend(target.swizzle.map(|it| it.pass(target)).transpose()?);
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
