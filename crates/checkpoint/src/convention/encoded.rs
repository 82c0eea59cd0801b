//! A quantised tensor whose parts were found to fit one another.

use tensorbits_container::Entry;
use tensorbits_minifloat::FloatFormat;
use tensorbits_quant::Scheme;

use super::maker::Convention;
use super::spelling::Scaling;

#[derive(Debug)]
pub(crate) struct Encoded<'a> {
    /// The name of the plain tensor.
    pub(crate) name: &'a str,
    pub(crate) convention: Convention,
    /// In values, as the codes are laid out.
    pub(crate) shape: Vec<usize>,
    pub(crate) codes: &'a Entry,
    pub(crate) coding: Coding<'a>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Coding<'a> {
    Unscaled(FloatFormat),
    Scaled(Scaling<'a>),
}

impl<'a> Encoded<'a> {
    pub(crate) fn scaling(&self) -> Option<Scaling<'a>> {
        match self.coding {
            Coding::Unscaled(_) => None,
            Coding::Scaled(scaling) => Some(scaling),
        }
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let scaling = self.scaling();
        let scales = scaling.map(|scaling| scaling.scales);
        let tensor_scale = scaling.and_then(|scaling| scaling.tensor_scale);
        [Some(self.codes), scales, tensor_scale].into_iter().flatten()
    }

    /// The name of the scheme, whatever type its float scales have, or of the element format.
    pub(crate) fn scheme_name(&self) -> String {
        match self.coding {
            Coding::Unscaled(format) => format.name().into(),
            Coding::Scaled(Scaling { scheme, .. }) => {
                let alike = |known: &&Scheme| {
                    (known.element(), known.block()) == (scheme.element(), scheme.block())
                        && known.has_tensor_scale() == scheme.has_tensor_scale()
                };
                Scheme::ALL.iter().find(alike).unwrap_or(&scheme).to_string()
            }
        }
    }

    /// Whether the plain tensor has the last two axes of the codes swapped.
    pub(crate) fn is_transposed(&self) -> bool {
        self.scaling().is_some_and(|scaling| scaling.spelling.transposed)
    }

    /// Turns a shape or a position from the order of the codes into that of the plain tensor.
    pub(crate) fn in_plain_order(&self, mut axes: Vec<usize>) -> Vec<usize> {
        if let (true, [.., a, b]) = (self.is_transposed(), &mut axes[..]) {
            std::mem::swap(a, b);
        }
        axes
    }
}
