//! A quantised tensor whose parts were found to fit one another.

use tensorbits_container::Entry;
use tensorbits_minifloat::{FloatFormat, FloatType};
use tensorbits_quant::{Parts, ScaleType, Scheme};

use super::maker::Convention;
use super::spelling::Spelling;

#[derive(Debug)]
pub(crate) struct Encoded<'a> {
    /// The name of the plain tensor.
    pub(crate) name: &'a str,
    pub(crate) convention: Convention,
    /// In values, with blocks along the last axis.
    pub(crate) shape: Vec<usize>,
    /// The type that it had, if its file records one.
    pub(crate) float_type: Option<FloatType>,
    pub(crate) coding: Coding<'a>,
}

#[derive(Debug, Clone, Copy)]
#[allow(clippy::large_enum_variant, reason = "nearly all tensors are of the large kind")]
pub(crate) enum Coding<'a> {
    Unscaled(FloatFormat, &'a Entry),
    Scaled(Scaling<'a>),
}

/// How the codes of a tensor are scaled.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Scaling<'a> {
    pub(crate) scheme: Scheme,
    pub(crate) spelling: &'static Spelling,
    /// How many matrices are stacked, each with blocks of its own.
    pub(crate) matrices: usize,
    /// A part of one value serves the whole stack.
    pub(crate) parts: Parts<&'a Entry>,
    /// The block that each column belongs to, where that does not follow from its place.
    pub(crate) column_groups: Option<&'a Entry>,
}

impl<'a> Encoded<'a> {
    pub(crate) fn scaling(&self) -> Option<&Scaling<'a>> {
        match &self.coding {
            Coding::Unscaled(..) => None,
            Coding::Scaled(scaling) => Some(scaling),
        }
    }

    pub(crate) fn codes(&self) -> &'a Entry {
        match &self.coding {
            Coding::Unscaled(_, codes) => codes,
            Coding::Scaled(scaling) => scaling.parts.codes,
        }
    }

    pub(crate) fn entries(&self) -> Vec<&'a Entry> {
        let Some(Scaling { parts, column_groups, .. }) = self.scaling() else {
            return vec![self.codes()];
        };
        let mut entries: Vec<_> =
            parts.iter().map(|(_, entry)| *entry).chain(*column_groups).collect();
        // In GGUF one tensor is several parts.
        entries.dedup_by_key(|entry| &entry.name);
        entries
    }

    /// The name of the scheme, whatever type the scales of a named one have, or of the elements.
    pub(crate) fn scheme_name(&self) -> String {
        match self.coding {
            Coding::Unscaled(format, _) => format.name().into(),
            Coding::Scaled(Scaling { scheme, .. }) => {
                let usual = scheme.with_scale_type(ScaleType::Float(FloatType::F32)).ok();
                scheme
                    .name()
                    .or(usual.and_then(Scheme::name))
                    .map_or(scheme.to_string(), Into::into)
            }
        }
    }

    /// Whether the plain tensor has the last two axes of `shape` swapped.
    pub(crate) fn is_transposed(&self) -> bool {
        self.scaling().is_some_and(|scaling| scaling.spelling.transposed)
    }

    /// Turns a shape or a position from the order of `shape` into that of the plain tensor.
    pub(crate) fn in_plain_order(&self, mut axes: Vec<usize>) -> Vec<usize> {
        if let (true, [.., a, b]) = (self.is_transposed(), &mut axes[..]) {
            std::mem::swap(a, b);
        }
        axes
    }
}
