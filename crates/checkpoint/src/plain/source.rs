//! A model as the list of plain weights that it stands for.

use std::path::Path;
use std::sync::Arc;

use tensorbits_container::{Container, Entry, JsonObject, Model, natural_order};
use tensorbits_minifloat::{FloatType, Floats};
use tensorbits_quant::{Scheme, float_type_of};

use crate::config::Config;
use crate::convention::contents::Contents;
use crate::convention::declared::{Declared, Inputs};
use crate::convention::encoded::Encoded;
use crate::convention::method;
use crate::convention::run_time::input_scale;
use crate::error::Result;
use crate::finding::{Finding, FindingKind};
use crate::gguf;
use crate::monitor::Monitor;
use crate::names::module_of;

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
    /// Marks, and scales of activations and caches.
    pub(crate) dropped: Vec<&'a Entry>,
    /// Why some tensors cannot be decoded.
    pub(crate) findings: Vec<Finding>,
}

/// How a loader quantises the inputs of a layer, as a matrix with a row for each token.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Activations {
    pub(crate) scheme: Scheme,
    /// The stored multiplier, if there is one. For NVFP4 it is the tensor scale.
    pub(crate) fixed_scale: Option<f32>,
}

/// Opens a model whose index and shards agree.
pub(crate) fn open_model(path: &Path) -> Result<Model> {
    let model = Model::open(path)?;
    model.index_faults.first().cloned().map_or(Ok(model), |fault| Err(Finding::from(fault).into()))
}

impl<'a> Source<'a> {
    /// Fails unless every tensor is understood.
    pub(crate) fn new(model: &'a Model) -> Result<Self> {
        let mut source = Self::with_findings(model, &Monitor::default())?;
        let first = source.findings.drain(..).next();
        first.map_or(Ok(source), |finding| Err(finding.into()))
    }

    pub(crate) fn with_findings(model: &'a Model, monitor: &Monitor) -> Result<Self> {
        let Contents { declared, encoded, plain, dropped, findings } = match model.container {
            Container::Gguf => gguf::contents::contents(model),
            _ => Contents::of(model, monitor)?,
        };
        let decoded_type = model.config.stated_type().unwrap_or(FloatType::Bf16);
        let stored = plain.into_iter().map(|entry| Weight::stored(model, entry));
        let decoded = encoded.into_iter().map(|encoded| Weight {
            name: encoded.name.into(),
            shape: encoded.in_plain_order(encoded.shape.clone()).into(),
            float_type: encoded.float_type.or(Some(decoded_type)),
            model,
            entry: encoded.codes(),
            encoded: Some(encoded),
        });
        let mut weights: Vec<_> = stored.chain(decoded).collect();
        weights.sort_unstable_by(|a, b| natural_order(&a.name, &b.name));
        Ok(Self { model, weights, declared, dropped, findings })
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

    /// What the config declares of the inputs of `weight`. A scale that they need and that is
    /// missing or not positive is an error.
    pub(crate) fn activations(&self, weight: &Weight<'_>) -> Result<Option<Activations>> {
        let inputs =
            self.declared.as_ref().zip(weight.encoded.as_ref()).and_then(|(declared, encoded)| {
                declared.inputs_of(module_of(&weight.name), encoded.scaling()?.scheme)
            });
        let Some(Inputs { scheme, is_static }) = inputs else { return Ok(None) };
        if !is_static {
            return Ok(Some(Activations { scheme, fixed_scale: None }));
        }
        let found = input_scale(self.model, &weight.name).filter(|(entry, _)| entry.count() > 0);
        let typed = found
            .and_then(|(entry, divides)| Some((entry, divides, float_type_of(entry.data_type)?)));
        let Some((entry, divides, float_type)) = typed else {
            let message = "has no scale for its inputs, which the config says are static";
            return Err(FindingKind::MissingScale.about(&weight.name, message).into());
        };
        let tensor = self.model.read(entry)?;
        let values = Floats::from_bytes(float_type, tensor.bytes()).expect("it holds whole values");
        let mut values = (0..values.len()).map(|index| values.value(index) as f32);
        if let Some(value) = values.clone().find(|value| !(*value > 0.0 && value.is_finite())) {
            let message =
                format!("is {value}, and the scale of inputs must be positive and finite");
            return Err(FindingKind::InvalidScale.about(&entry.name, message).into());
        }
        let fixed_scale = values.next().map(|value| if divides { value.recip() } else { value });
        Ok(Some(Activations { scheme, fixed_scale }))
    }

    /// The config, less all that it says of quantisation.
    pub(crate) fn plain_config(&self) -> JsonObject {
        let mut config = self.model.config.clone();
        method::remove_from(&mut config);
        config
    }
}
