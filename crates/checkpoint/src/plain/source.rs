//! A model as the list of plain weights that it stands for.

use std::path::Path;
use std::sync::Arc;

use tensorbits_container::{Entry, JsonObject, Model, natural_order};
use tensorbits_minifloat::FloatType;
use tensorbits_quant::float_type_of;

use crate::config::Config;
use crate::convention::declared::Declared;
use crate::convention::encoded::Encoded;
use crate::convention::method;
use crate::convention::recognize::Contents;
use crate::error::Result;
use crate::finding::Finding;

/// A tensor of the plain model. Its file holds it either as it is, or quantised.
#[derive(Debug)]
pub(crate) struct Weight<'a> {
    pub(crate) name: Arc<str>,
    pub(crate) shape: Arc<[usize]>,
    /// The type that it has or decodes to. It is `None` for integers and the like.
    pub(crate) float_type: Option<FloatType>,
    pub(crate) model: &'a Model,
    /// The tensor itself, or its codes.
    pub(crate) entry: &'a Entry,
    pub(crate) encoded: Option<Box<Encoded<'a>>>,
}

impl<'a> Weight<'a> {
    pub(crate) fn stored(model: &'a Model, entry: &'a Entry) -> Self {
        let Entry { name, shape, data_type, .. } = entry;
        let float_type = float_type_of(*data_type);
        Self { name: name.clone(), shape: shape.clone(), float_type, model, entry, encoded: None }
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }
}

#[derive(Debug)]
pub(crate) struct Source<'a> {
    pub(crate) model: &'a Model,
    /// In the natural order of their names.
    pub(crate) weights: Vec<Weight<'a>>,
    /// What the config says of its quantisation.
    pub(crate) declared: Option<Declared>,
    /// Scales of activations and caches.
    pub(crate) run_time: Vec<&'a Entry>,
    /// Why some tensors cannot be decoded.
    pub(crate) findings: Vec<Finding>,
}

/// Opens a model whose index and shards agree.
pub(crate) fn open_model(path: &Path) -> Result<Model> {
    let model = Model::open(path)?;
    model.index_faults.first().cloned().map_or(Ok(model), |fault| Err(Finding::from(fault).into()))
}

impl<'a> Source<'a> {
    /// Fails unless every tensor is understood.
    pub(crate) fn new(model: &'a Model) -> Result<Self> {
        let mut source = Self::with_findings(model)?;
        let first = source.findings.drain(..).next();
        first.map_or(Ok(source), |finding| Err(finding.into()))
    }

    pub(crate) fn with_findings(model: &'a Model) -> Result<Self> {
        let Contents { declared, encoded, plain, run_time, findings } = Contents::of(model)?;
        let decoded_type = model.config.stated_type().unwrap_or(FloatType::Bf16);
        let stored = plain.into_iter().map(|entry| Weight::stored(model, entry));
        let decoded = encoded.into_iter().map(|encoded| Weight {
            name: encoded.name.into(),
            shape: encoded.in_plain_order(encoded.shape.clone()).into(),
            float_type: Some(decoded_type),
            model,
            entry: encoded.codes,
            encoded: Some(encoded.into()),
        });
        let mut weights: Vec<_> = stored.chain(decoded).collect();
        weights.sort_unstable_by(|a, b| natural_order(&a.name, &b.name));
        Ok(Self { model, weights, declared, run_time, findings })
    }

    pub(crate) fn weight(&self, name: &str) -> Option<&Weight<'a>> {
        let at = self.weights.binary_search_by(|weight| natural_order(&weight.name, name)).ok()?;
        Some(&self.weights[at])
    }

    pub(crate) fn encoded(&self) -> impl Iterator<Item = &Encoded<'a>> + Clone {
        self.weights.iter().filter_map(|weight| weight.encoded.as_deref())
    }

    /// The weights that are stored as they are.
    pub(crate) fn stored(&self) -> impl Iterator<Item = &Weight<'a>> + Clone {
        self.weights.iter().filter(|weight| weight.encoded.is_none())
    }

    /// The config, less all that it says of quantisation.
    pub(crate) fn plain_config(&self) -> JsonObject {
        let mut config = self.model.config.clone();
        method::remove_from(&mut config);
        config
    }
}
