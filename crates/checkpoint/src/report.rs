//! What quantising a model in one scheme gives.

use std::fmt::Display;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Serialize, Serializer};
use tensorbits_quant::{ErrorFigures, ScaleRule, Scheme};

use crate::names::layer_of;
use crate::selection::chosen::Selection;
use crate::selection::reason::KeepReason;
use crate::target::Target;

/// The size and error of a model in one scheme.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct SchemeReport {
    /// The scheme.
    #[serde(skip)]
    pub scheme: Scheme,
    /// The scheme with its mix, if one was asked for. In JSON it is `scheme`.
    #[serde(rename = "scheme", serialize_with = "as_text")]
    pub target: Target,
    /// The rule that chose its scales.
    #[serde(serialize_with = "as_text")]
    pub rule: ScaleRule,
    /// The size of the safetensors files, headers included.
    pub output_bytes: u64,
    /// How many values are quantised.
    pub weights: u64,
    /// Bits of codes and scales for each quantised value.
    pub bits_per_weight: f64,
    /// The error over all quantised values, or `None` if none were read.
    #[serde(flatten)]
    pub loss: Option<Loss>,
    /// The quantised matrices.
    pub quantized: QuantizedTensors,
    /// The float tensors of two or more axes that stay as they are.
    pub kept: Vec<KeptTensor>,
}

/// The quantised matrices of a model, in its order. It serialises as a list.
#[derive(Debug, Clone)]
pub struct QuantizedTensors {
    /// Schemes that take the same matrices can share these.
    pub(crate) matrices: Arc<[NameAndShape]>,
    /// Empty unless some matrices have another scheme than the report.
    schemes: Vec<Option<Scheme>>,
    /// Empty until the values are read.
    figures: Vec<ErrorFigures>,
}

type NameAndShape = (Arc<str>, Arc<[usize]>);

impl QuantizedTensors {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.matrices.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.matrices.is_empty()
    }

    /// Each matrix.
    pub fn iter(&self) -> impl Iterator<Item = QuantizedTensor<'_>> + Clone {
        self.matrices.iter().enumerate().map(|(at, (name, shape))| QuantizedTensor {
            name,
            shape,
            scheme: self.schemes.get(at).copied().flatten(),
            loss: self.figures.get(at).map(Loss::from),
        })
    }

    /// The error of each layer. There are none in a dry run.
    pub fn layers(&self) -> impl Iterator<Item = LayerLoss<'_>> {
        let mut layers = IndexMap::<_, ErrorFigures>::new();
        for ((name, _), figures) in self.matrices.iter().zip(&self.figures) {
            layers.entry(layer_of(name)).or_default().merge(*figures);
        }
        layers.into_iter().map(|(name, sum)| LayerLoss { name, sqnr_db: sum.sqnr_db() })
    }
}

impl Serialize for QuantizedTensors {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

/// The error over the quantised matrices of one layer.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct LayerLoss<'a> {
    /// Its tensors' names up to their first number, such as `model.layers.3`.
    pub name: &'a str,
    /// As in [`Loss`].
    pub sqnr_db: f64,
}

/// A quantised matrix.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct QuantizedTensor<'a> {
    /// The name of the plain weight.
    pub name: &'a str,
    /// Its shape.
    pub shape: &'a [usize],
    /// Its scheme, if that is not the report's.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_text_if_any")]
    pub scheme: Option<Scheme>,
    /// Its error, or `None` in a dry run.
    #[serde(flatten)]
    pub loss: Option<Loss>,
}

/// A tensor that is not quantised.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct KeptTensor {
    /// Its name.
    pub name: Arc<str>,
    /// Its shape.
    pub shape: Arc<[usize]>,
    /// Why it is kept.
    pub reason: KeepReason,
}

/// How far decoded values lie from their sources.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Loss {
    /// The signal-to-quantisation-noise ratio. It is infinite, in JSON `null`, if nothing is lost.
    pub sqnr_db: f64,
    /// The largest absolute error.
    pub largest_error: f64,
    /// The share of values that were clipped to the largest element.
    pub saturated_share: f64,
    /// The share of values that were not zero and became zero.
    pub flushed_share: f64,
}

impl From<&ErrorFigures> for Loss {
    fn from(figures: &ErrorFigures) -> Self {
        Self {
            sqnr_db: figures.sqnr_db(),
            largest_error: figures.largest_error(),
            saturated_share: figures.saturated_share(),
            flushed_share: figures.flushed_share(),
        }
    }
}

impl SchemeReport {
    /// A report with no error figures yet. `payload` is the bytes of all codes and scales.
    pub(crate) fn planned(
        target: Target,
        rule: ScaleRule,
        selection: &Selection<'_>,
        output_bytes: u64,
        payload: u64,
    ) -> Self {
        let scheme = target.scheme;
        let weights = selection.matrices().map(|matrix| matrix.len() as u64).sum();
        let matrices = selection.matrices().map(|m| (m.name.clone(), m.shape.clone())).collect();
        let kept = selection.kept().map(|(tensor, reason)| KeptTensor {
            name: tensor.name.clone(),
            shape: tensor.shape.clone(),
            reason,
        });
        let own = selection.chosen.iter().map(|one| Some(one.form.scheme).filter(|s| *s != scheme));
        let is_mixed = own.clone().any(|own| own.is_some());
        let schemes = if is_mixed { own.collect() } else { Vec::new() };
        Self {
            scheme,
            target,
            rule,
            output_bytes,
            weights,
            bits_per_weight: payload as f64 * 8.0 / weights as f64,
            loss: None,
            quantized: QuantizedTensors { matrices, schemes, figures: Vec::new() },
            kept: kept.collect(),
        }
    }

    /// Takes the figures of each quantised matrix.
    pub(crate) fn set_figures(&mut self, figures: Vec<ErrorFigures>) {
        let mut total = ErrorFigures::default();
        figures.iter().for_each(|figures| total.merge(*figures));
        self.loss = (!figures.is_empty()).then(|| Loss::from(&total));
        self.quantized.figures = figures;
    }

    /// The names and SQNRs of the `count` tensors with the lowest, the worst first.
    pub fn worst(&self, count: usize) -> Vec<(&str, f64)> {
        let measured = self.quantized.iter().filter_map(|t| Some((t.name, t.loss?.sqnr_db)));
        let mut worst: Vec<_> = measured.collect();
        worst.sort_by(|a, b| a.1.total_cmp(&b.1));
        worst.truncate(count);
        worst
    }
}

fn as_text_if_any<S: Serializer>(value: &Option<Scheme>, to: S) -> Result<S::Ok, S::Error> {
    value.map(|scheme| scheme.to_string()).serialize(to)
}

fn as_text<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}
