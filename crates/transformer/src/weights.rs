//! The tensors of a decoder: what they are, their dims and names, and where they come from.

use std::ops::Range;

use tensorbits_minifloat::FloatsMut;
use tensorbits_quant::Quantizer;

use crate::config::{Config, HeadNorms};
use crate::layer::Stage;

/// The source of a model's plain weights.
pub trait Weights: Sync {
    /// Why a tensor could not be read.
    type Error: Send;

    /// Fills `out`, which holds f32 or bf16, with some rows of a tensor of [`Config::dims`]. A
    /// vector is one row. A source whose head is tied answers for it with the embedding.
    fn read(
        &self,
        tensor: TensorId,
        rows: Range<usize>,
        out: FloatsMut<'_>,
    ) -> Result<(), Self::Error>;

    /// How the inputs of a matrix are quantised when the model runs, if they are.
    fn input_quantizer(&self, _matrix: TensorId) -> Option<Quantizer> {
        None
    }
}

/// One of a decoder's tensors. The numbers are those of layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TensorId {
    /// A row for each token id.
    Embedding,
    /// The gains of a layer's norm.
    Gains(usize, Norm),
    /// The weights of a linear layer, with a row for each output.
    Matrix(usize, Projection),
    /// The bias of a linear layer.
    Bias(usize, Projection),
    /// The gains of the norm before the head.
    FinalGains,
    /// The matrix that gives the logits.
    Head,
}

/// A norm of a layer, named by what it acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Norm {
    AttentionInput,
    Queries,
    Keys,
    AttentionOutput,
    MlpInput,
    MlpOutput,
}

/// A linear layer of a decoder's layer. A number is that of an expert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Projection {
    /// `q_proj`.
    Query,
    /// `k_proj`.
    Key,
    /// `v_proj`.
    Value,
    /// `qkv_proj`: those three, one below the other.
    QueryKeyValue,
    /// `o_proj`.
    Output,
    /// What scores the experts.
    Router,
    /// `gate_proj`.
    Gate(Option<usize>),
    /// `up_proj`.
    Up(Option<usize>),
    /// `gate_up_proj`: those two, one below the other.
    GateUp(Option<usize>),
    /// `down_proj`.
    Down(Option<usize>),
}

impl Config {
    /// The stages of a layer, in the order in which they run.
    pub fn stages(&self, layer: usize) -> Vec<Stage> {
        let mlps = match self.layers[layer].experts {
            Some(experts) => (0..experts.count).map(Some).collect(),
            None => vec![None],
        };
        let mlps = mlps.into_iter().flat_map(|mlp| [Stage::MlpInput(mlp), Stage::MlpOutput(mlp)]);
        [Stage::AttentionInput, Stage::AttentionOutput].into_iter().chain(mlps).collect()
    }

    /// The linear layers of a stage.
    pub fn projections(&self, stage: Stage) -> Vec<Projection> {
        use Projection::*;
        match stage {
            Stage::AttentionInput if self.fused => vec![QueryKeyValue],
            Stage::AttentionInput => vec![Query, Key, Value],
            Stage::AttentionOutput => vec![Output],
            Stage::MlpInput(expert) if self.fused => vec![GateUp(expert)],
            Stage::MlpInput(expert) => vec![Gate(expert), Up(expert)],
            Stage::MlpOutput(expert) => vec![Down(expert)],
        }
    }

    /// The norms that each layer has.
    pub fn norms(&self) -> Vec<Norm> {
        let pairs = [
            (self.input_norms, [Norm::AttentionInput, Norm::MlpInput]),
            (self.head_norms != HeadNorms::None, [Norm::Queries, Norm::Keys]),
            (self.output_norms, [Norm::AttentionOutput, Norm::MlpOutput]),
        ];
        pairs.into_iter().filter(|(present, _)| *present).flat_map(|(_, norms)| norms).collect()
    }

    pub(crate) fn has_bias(&self, projection: Projection) -> bool {
        use Projection::*;
        match projection {
            Query | Key | Value | QueryKeyValue => self.attention_input_bias,
            Output => self.attention_output_bias,
            Router => false,
            Gate(_) | Up(_) | GateUp(_) | Down(_) => self.mlp_bias,
        }
    }

    /// Every tensor that the forward pass reads.
    pub fn tensors(&self) -> impl Iterator<Item = TensorId> {
        let layers = self.layers.iter().enumerate().flat_map(move |(layer, settings)| {
            let router = settings.experts.map(|_| Projection::Router);
            let staged = self.stages(layer).into_iter().flat_map(|stage| self.projections(stage));
            let linears = staged.chain(router).flat_map(move |projection| {
                let bias = self.has_bias(projection).then_some(TensorId::Bias(layer, projection));
                [TensorId::Matrix(layer, projection)].into_iter().chain(bias)
            });
            self.norms().into_iter().map(move |norm| TensorId::Gains(layer, norm)).chain(linears)
        });
        let last = [TensorId::FinalGains, TensorId::Head];
        [TensorId::Embedding].into_iter().chain(layers).chain(last)
    }

    /// A tensor's rows and columns. A vector is one row.
    pub fn dims(&self, tensor: TensorId) -> [usize; 2] {
        let hidden = self.hidden_size;
        match tensor {
            TensorId::Embedding | TensorId::Head => [self.vocabulary, hidden],
            TensorId::Gains(_, Norm::Queries | Norm::Keys)
                if self.head_norms == HeadNorms::EachHead =>
            {
                [1, self.head_size]
            }
            TensorId::Gains(_, Norm::Queries) => [1, self.query_size()],
            TensorId::Gains(_, Norm::Keys) => [1, self.key_size()],
            TensorId::Gains(..) | TensorId::FinalGains => [1, hidden],
            TensorId::Bias(layer, of) => [1, self.dims(TensorId::Matrix(layer, of))[0]],
            TensorId::Matrix(layer, projection) => {
                let layer = &self.layers[layer];
                match projection {
                    Projection::Query => [self.query_size(), hidden],
                    Projection::Key | Projection::Value => [self.key_size(), hidden],
                    Projection::QueryKeyValue => [self.query_size() + 2 * self.key_size(), hidden],
                    Projection::Output => [hidden, self.query_size()],
                    Projection::Router => [layer.experts.map_or(0, |e| e.count), hidden],
                    Projection::Gate(_) | Projection::Up(_) => [layer.mlp_size, hidden],
                    Projection::GateUp(_) => [2 * layer.mlp_size, hidden],
                    Projection::Down(_) => [hidden, layer.mlp_size],
                }
            }
        }
    }

    /// The names under which transformers' checkpoints may hold a tensor, to be tried in order.
    pub fn names(&self, tensor: TensorId) -> Vec<String> {
        // The last two are those of models that also see images.
        const DECODERS: [&str; 3] = ["model", "language_model.model", "model.language_model"];
        let in_layer = |layer, modules: Vec<String>, kind| {
            modules.iter().map(|module| format!("layers.{layer}.{module}.{kind}")).collect()
        };
        let endings: Vec<String> = match tensor {
            TensorId::Embedding => vec!["embed_tokens.weight".into()],
            TensorId::Gains(layer, norm) => {
                in_layer(layer, vec![self.norm_module(norm).into()], "weight")
            }
            TensorId::Matrix(layer, of) => in_layer(layer, projection_modules(of), "weight"),
            TensorId::Bias(layer, of) => in_layer(layer, projection_modules(of), "bias"),
            TensorId::FinalGains => vec!["norm.weight".into()],
            TensorId::Head => {
                let own = ["lm_head.weight", "language_model.lm_head.weight"].map(String::from);
                let tied = self.names(TensorId::Embedding).into_iter().filter(|_| self.tied_head);
                return own.into_iter().chain(tied).collect();
            }
        };
        let in_decoder = |decoder| endings.iter().map(move |ending| format!("{decoder}.{ending}"));
        DECODERS.into_iter().flat_map(in_decoder).collect()
    }

    fn norm_module(&self, norm: Norm) -> &'static str {
        match norm {
            Norm::AttentionInput => "input_layernorm",
            Norm::Queries => "self_attn.q_norm",
            Norm::Keys => "self_attn.k_norm",
            Norm::MlpInput if self.output_norms => "pre_feedforward_layernorm",
            Norm::MlpInput | Norm::AttentionOutput => "post_attention_layernorm",
            Norm::MlpOutput => "post_feedforward_layernorm",
        }
    }
}

/// The usual name, and then Mixtral's.
fn projection_modules(projection: Projection) -> Vec<String> {
    let attention = |name| vec![format!("self_attn.{name}")];
    let mlp = |expert, name, in_mixtral| match expert {
        None => vec![format!("mlp.{name}")],
        Some(expert) => vec![
            format!("mlp.experts.{expert}.{name}"),
            format!("block_sparse_moe.experts.{expert}.{in_mixtral}"),
        ],
    };
    match projection {
        Projection::Query => attention("q_proj"),
        Projection::Key => attention("k_proj"),
        Projection::Value => attention("v_proj"),
        Projection::QueryKeyValue => attention("qkv_proj"),
        Projection::Output => attention("o_proj"),
        Projection::Router => vec!["mlp.gate".into(), "block_sparse_moe.gate".into()],
        Projection::Gate(expert) => mlp(expert, "gate_proj", "w1"),
        Projection::Up(expert) => mlp(expert, "up_proj", "w3"),
        Projection::GateUp(expert) => mlp(expert, "gate_up_proj", "gate_up_proj"),
        Projection::Down(expert) => mlp(expert, "down_proj", "w2"),
    }
}
