//! Any checkpoint of a known architecture, as the forward pass reads it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;

use tensorbits_container::{CONFIG, Container};
use tensorbits_minifloat::{FloatsMut, convert};
use tensorbits_quant::{Quantizer, ScaleRule, TensorScale};
use tensorbits_transformer::{Config, Model, Precision, Projection, TensorId, Weights};

use super::gguf;
use crate::config::Config as _;
use crate::error::{Error, Result};
use crate::finding::FindingKind;
use crate::plain::matrix::{Matrix, View};
use crate::plain::source::{Activations, Source};
use crate::stream::cut::Piece;
use crate::stream::workers::ReadBuffers;

/// A model whose config is understood, and which has every tensor that the config calls for.
#[derive(Debug)]
pub(crate) struct Decoder<'a> {
    pub(crate) source: &'a Source<'a>,
    pub(crate) config: Config,
    /// The token with which the config says that texts begin.
    pub(crate) start_token: Option<u32>,
    matrices: HashMap<TensorId, Matrix<'a>>,
    input_quantizers: HashMap<TensorId, Quantizer>,
    idle: Mutex<Vec<ReadBuffers>>,
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(source: &'a Source<'a>) -> Result<Self> {
        if source.model.container == Container::Gguf {
            let decoder = Self::with_config(source, gguf::config(source)?)?;
            gguf::require_no_other_tensors(source, &decoder.config)?;
            return Ok(Self { start_token: gguf::start_token(source), ..decoder });
        }
        let path = &source.model.path;
        let json = &source.model.config;
        if json.model_type().is_none() {
            let problem = format!(
                "cannot be run, as it is no GGUF, nor a folder whose {CONFIG} has a model_type"
            );
            return Err(Error::InvalidFile { path: path.clone(), problem });
        }
        let settings = serde_json::to_value(json).map_err(|error| Error::InvalidFile {
            path: path.join(CONFIG),
            problem: format!("is not a valid config: {error}"),
        })?;
        let config = Config::from_json(&settings)
            .map_err(|source| Error::UnknownModel { path: path.clone(), source })?;
        let start_token = json.setting("bos_token_id");
        Ok(Self { start_token, ..Self::with_config(source, config)? })
    }

    /// Takes the settings from elsewhere, as for a bare file.
    pub(crate) fn with_config(source: &'a Source<'a>, config: Config) -> Result<Self> {
        let matrices = config.tensors().map(|id| Ok((id, find(source, &config, id)?)));
        let matrices: HashMap<_, _> = matrices.collect::<Result<_>>()?;
        let mut input_quantizers = HashMap::new();
        for id in config.tensors().filter(|id| matches!(id, TensorId::Matrix(..) | TensorId::Head))
        {
            let declared = source.activations(matrices[&id].weight)?;
            input_quantizers.extend(declared.map(|inputs| (id, input_quantizer(inputs))));
        }
        let idle = Mutex::default();
        Ok(Self { source, config, start_token: None, matrices, input_quantizers, idle })
    }

    pub(crate) fn model(&self, precision: Precision) -> Model<'_, Error> {
        Model { config: &self.config, weights: self, precision }
    }

    /// Where one of [`Config::tensors`] is stored.
    pub(crate) fn matrix(&self, id: TensorId) -> &Matrix<'a> {
        &self.matrices[&id]
    }
}

impl Weights for Decoder<'_> {
    type Error = Error;

    fn read(&self, id: TensorId, rows: Range<usize>, out: FloatsMut<'_>) -> Result<()> {
        let matrix = Matrix { float_type: out.float_type(), ..self.matrix(id).clone() };
        let [_, columns] = matrix.sides();
        let piece = Piece::new(rows, 0..columns, columns);
        let idle = || self.idle.lock().expect("nothing panics under the lock");
        let mut buffers = idle().pop().unwrap_or_default();
        let values = matrix.read(&piece, &mut buffers)?;
        matrix.ensure_finite(&piece, values)?;
        convert(values, out).expect("the piece has the size of the rows");
        idle().push(buffers);
        Ok(())
    }

    fn input_quantizer(&self, matrix: TensorId) -> Option<Quantizer> {
        self.input_quantizers.get(&matrix).copied()
    }
}

/// What rounds a layer's inputs as its loader does.
pub(crate) fn input_quantizer(Activations { scheme, fixed_scale }: Activations) -> Quantizer {
    let quantizer = Quantizer::new(scheme);
    match fixed_scale {
        Some(scale) if scheme.has_tensor_scale() => {
            quantizer.tensor_scale(TensorScale::Multiplier(scale))
        }
        Some(scale) => quantizer.largest_magnitude(scale * scheme.element().largest()),
        // Loaders round a block's largest value before they take its power of two.
        None if scheme.supports(ScaleRule::Even) => quantizer.rule(ScaleRule::Even),
        None => quantizer,
    }
}

fn find<'a>(source: &'a Source<'a>, config: &Config, id: TensorId) -> Result<Matrix<'a>> {
    let (names, stacked) = match source.model.container == Container::Gguf {
        true => gguf_places(config, id),
        false => (config.names(id), stacked(config, id)),
    };
    let dims = config.dims(id);
    let mismatch = |name: &str, problem: String| {
        let message = format!("of {} {problem}", source.model.path.display());
        Error::from(FindingKind::ConfigMismatch.about(name, message))
    };
    let stored_alone = names.iter().find_map(|name| source.weight(name));
    let (weight, shape, first_row) = match stored_alone {
        Some(weight) if weight.shape.len() == 1 && dims[0] == 1 => (weight, vec![dims[1]], 0),
        Some(weight) => (weight, dims.to_vec(), 0),
        None => {
            let name = names.first().or(stacked.as_ref().map(|stack| &stack.name));
            let name = name.expect("every tensor has a name");
            let missing = || mismatch(name, "is missing, but the config calls for it".into());
            let stack = stacked.as_ref().ok_or_else(missing)?;
            (source.weight(&stack.name).ok_or_else(missing)?, stack.shape.clone(), stack.first_row)
        }
    };
    if *weight.shape != shape {
        let problem = format!("has the shape {:?}, but the config implies {shape:?}", weight.shape);
        return Err(mismatch(&weight.name, problem));
    }
    let whole = Matrix::whole(weight).ok_or_else(|| {
        mismatch(&weight.name, format!("holds {}, and not floats", weight.entry.type_name()))
    })?;
    Ok(Matrix { shape: dims.into(), view: View { first_row, ..View::WHOLE }, ..whole })
}

/// The place of an expert's matrix in a tensor that holds all of a layer's experts.
struct Stacked {
    name: String,
    shape: Vec<usize>,
    first_row: usize,
}

/// A GGUF holds a tensor either under a name of its own, or in a stack.
fn gguf_places(config: &Config, id: TensorId) -> (Vec<String>, Option<Stacked>) {
    let (name, expert) = config.gguf_name(id);
    let (TensorId::Matrix(layer, _), Some(expert)) = (id, expert) else {
        return (vec![name], None);
    };
    let [rows, columns] = config.dims(id);
    let shape = vec![config.layers[layer].experts.map_or(0, |all| all.count), rows, columns];
    (Vec::new(), Some(Stacked { name, shape, first_row: expert * rows }))
}

fn stacked(config: &Config, id: TensorId) -> Option<Stacked> {
    let TensorId::Matrix(layer, projection) = id else { return None };
    let (stack, parts, part, expert) = match projection {
        Projection::Gate(expert) => ("gate_up_proj", 2, 0, expert?),
        Projection::Up(expert) => ("gate_up_proj", 2, 1, expert?),
        Projection::Down(expert) => ("down_proj", 1, 0, expert?),
        _ => return None,
    };
    let [rows, columns] = config.dims(id);
    Some(Stacked {
        name: format!("model.layers.{layer}.mlp.experts.{stack}"),
        shape: vec![config.layers[layer].experts?.count, parts * rows, columns],
        first_row: (expert * parts + part) * rows,
    })
}
