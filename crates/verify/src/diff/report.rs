//! What a comparison finds.

use std::fmt;

use tensorbits_quant::Part;

use crate::Pattern;
use crate::error::list;

macro_rules! causes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal;)*) => {
        /// A mistake that turns what is wanted into what was got.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Cause {
            $(#[doc = concat!("`", $name, "`:")] $(#[$doc])* $variant,)*
        }

        impl Cause {
            /// The name, such as `swapped_nibbles`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

causes! {
    /// the two halves of each byte have traded places.
    SwappedNibbles = "swapped_nibbles";
    /// the bytes of each element are in the other order.
    ByteOrder = "byte_order";
    /// a maker's layout for scales was applied to one side only, or the scales are column-major.
    ScaleLayout = "scale_layout";
    /// a maker's layout for elements was applied to one side only.
    DataLayout = "data_layout";
    /// the last two axes are swapped.
    Transpose = "transpose";
    /// the scales were chosen by another rule.
    ScaleRule = "scale_rule";
    /// the elements were rounded in another mode.
    Rounding = "rounding";
    /// one side saturates, and the other overflows to infinity or NaN.
    Overflow = "overflow";
    /// one side is OCP's FP8, and the other the FNUZ kind, whose bias is one greater.
    Fnuz = "fnuz";
    /// a scale is stored as its reciprocal, or values were multiplied by one and not divided.
    ReciprocalScale = "reciprocal_scale";
    /// all values differ by one factor.
    Factor = "factor";
    /// only the signs of zeros differ.
    SignedZero = "signed_zero";
    /// one side has zeros where the other has subnormals.
    FlushedSubnormals = "flushed_subnormals";
    /// a whole region holds zeros, as if nothing had been written there.
    Unwritten = "unwritten";
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// A cause that was tried and fits.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Explanation {
    /// The cause.
    pub cause: Cause,
    /// The particulars, as a phrase.
    pub detail: String,
    /// The differences that it accounts for.
    pub explained: usize,
}

impl Explanation {
    pub(super) fn new(cause: Cause, detail: impl Into<String>, explained: usize) -> Self {
        Self { cause, detail: detail.into(), explained }
    }
}

/// One element that differs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Difference {
    /// Its position along each axis.
    pub index: Vec<usize>,
    /// For the elements of a quantised tensor, the row-major index of its scale.
    pub block: Option<usize>,
    /// The offset of the byte in which it starts.
    pub byte: usize,
    /// The value that was got, without any scale.
    pub got: f64,
    /// The value that is wanted.
    pub want: f64,
    /// The bits that were got.
    pub got_bits: u64,
    /// The bits that are wanted.
    pub want_bits: u64,
    /// The steps from one value of the type to the next that lie between them, unless one is NaN.
    pub steps: Option<u64>,
}

/// The differences in a plain tensor, or in one part of a quantised one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PartDiff {
    /// The part, if quantised tensors were compared part by part.
    pub part: Option<Part>,
    /// The elements that differ.
    pub count: usize,
    /// All elements.
    pub total: usize,
    /// Those that differ by one step.
    pub by_one_step: usize,
    /// Those where just one side is NaN.
    pub nans: usize,
    /// The most steps by which any other differs.
    pub most_steps: u64,
    /// Where they lie.
    pub pattern: Pattern,
    /// The first few.
    pub first: Vec<Difference>,
}

impl PartDiff {
    /// The part's name, or `values`.
    pub fn name(&self) -> &'static str {
        self.part.map_or("values", Part::name)
    }
}

/// What [`diff`](crate::diff()) found. It prints as a short report.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Diff {
    pub(super) parts: Vec<PartDiff>,
    pub(super) explanations: Vec<Explanation>,
    /// The dims that were got and wanted, if no elements correspond.
    pub(super) other_dims: Option<[Vec<usize>; 2]>,
}

impl Diff {
    /// The elements that differ, over all parts. If the dims do not correspond, that is all of them.
    pub fn count(&self) -> usize {
        match &self.other_dims {
            Some([_, wanted]) => wanted.iter().product::<usize>().max(1),
            None => self.parts.iter().map(|part| part.count).sum(),
        }
    }

    /// Each part that differs.
    pub fn parts(&self) -> &[PartDiff] {
        &self.parts
    }

    /// The causes that fit, the likeliest first.
    pub fn causes(&self) -> Vec<Cause> {
        self.explanations.iter().map(|explanation| explanation.cause).collect()
    }

    /// The same causes, with their particulars.
    pub fn explanations(&self) -> &[Explanation] {
        &self.explanations
    }

    /// Panics with the report if anything differs.
    #[track_caller]
    pub fn assert_equal(&self) {
        assert!(self.count() == 0, "{self}");
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.count() == 0 {
            return formatter.write_str("no differences");
        }
        if let Some([got, want]) = &self.other_dims {
            writeln!(formatter, "the dims differ: got {got:?}, want {want:?}")?;
        }
        self.parts.iter().try_for_each(|part| writeln!(formatter, "{part}"))?;
        if self.explanations.is_empty() {
            return formatter.write_str("no known cause fits");
        }
        for (place, Explanation { cause, detail, .. }) in self.explanations.iter().enumerate() {
            let opening = if place == 0 { "likely cause" } else { "\nalso" };
            write!(formatter, "{opening}: {cause} ({detail})")?;
        }
        Ok(())
    }
}

impl fmt::Display for PartDiff {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { part, count, total, by_one_step, nans, most_steps, .. } = *self;
        let mut sizes = Vec::new();
        if by_one_step > 0 {
            sizes.push(format!("{by_one_step} by one step"));
        }
        if most_steps > 1 {
            sizes.push(format!("the worst by {most_steps} steps"));
        }
        if nans > 0 {
            sizes.push(format!("{nans} by a NaN on one side"));
        }
        if sizes.is_empty() {
            sizes.push("all in the sign of zero".into());
        }
        if part == Some(Part::TensorScale) {
            write!(formatter, "the tensor scale differs")?;
        } else {
            write!(formatter, "{count} of {total} {} differ: {}", self.name(), list(sizes))?;
            write!(formatter, "\n  where: {}", self.pattern)?;
        }
        self.first.iter().try_for_each(|difference| write!(formatter, "\n  {difference}"))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.index.is_empty() {
            let block = self.block.map(|block| format!(", block {block}")).unwrap_or_default();
            write!(formatter, "{:?}{block}, byte {}: ", self.index, self.byte)?;
        }
        let [got, want] = [self.got, self.want].map(shortest);
        write!(formatter, "got {got} ({:#x}), want {want} ({:#x})", self.got_bits, self.want_bits)
    }
}

/// The shortest text that tells a value from its neighbours.
pub(super) fn shortest(value: f64) -> String {
    let narrow = value as f32;
    let text =
        if f64::from(narrow) == value { format!("{narrow:?}") } else { format!("{value:?}") };
    text.strip_suffix(".0").unwrap_or(&text).into()
}
