//! The three choices that decide what an output looks like.

use tensorbits_container::Container;
use tensorbits_minifloat::FloatType;
use tensorbits_quant::{ScaleType, Scheme};

use crate::convention::maker::Convention;
use crate::convention::{compressed_tensors, record};
use crate::engine::rules::{Engine, TRANSFORMERS};
use crate::error::Result;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Target {
    /// The kind of its files.
    pub(crate) container: Container,
    /// How its tensors are named and described.
    pub(crate) convention: Convention,
    /// What must be able to load it. Without one, every matrix is quantised.
    pub(crate) engine: Option<&'static Engine>,
}

impl Target {
    pub(crate) fn default_for(container: Container) -> Self {
        let (convention, engine) = match container {
            Container::BareFile => (Convention::Tensorbits, None),
            Container::Folder => (Convention::CompressedTensors, Some(&TRANSFORMERS)),
        };
        Self { container, convention, engine }
    }

    pub(crate) fn ensure_expressible(&self, scheme: Scheme) -> Result<()> {
        match self.convention {
            Convention::Tensorbits => record::ensure_recordable(scheme),
            _ => compressed_tensors::form_of(scheme).map(drop),
        }
    }

    /// compressed-tensors keeps float scales in the weight's type, to which it would round them.
    pub(crate) fn stored_scheme(&self, scheme: Scheme, weight: FloatType) -> Scheme {
        let is_rounded = self.convention == Convention::CompressedTensors
            && matches!(scheme.scale_type(), ScaleType::Float(_))
            && weight.size() == 2;
        let rounded = scheme.with_scale_type(ScaleType::Float(weight));
        rounded.ok().filter(|_| is_rounded).unwrap_or(scheme)
    }
}
