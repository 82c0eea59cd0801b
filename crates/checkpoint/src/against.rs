//! Measuring anyone's quantised checkpoint against the model that it was made from.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use tensorbits_minifloat::FloatType;
use tensorbits_quant::ErrorFigures;

use crate::architecture::family::Stacking;
use crate::architecture::model::Architecture;
use crate::architecture::table::Table;
use crate::error::{Error, Result};
use crate::monitor::Monitor;
use crate::plain::matrix::{Matrix, View};
use crate::plain::source::{Source, Weight, open_model};
use crate::stream::workers::Stream;

/// What [`compare_against`] measured.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct AgainstReport {
    /// The size of the original's files of weights.
    pub source_bytes: u64,
    /// The size of the quantised model's.
    pub output_bytes: u64,
    /// How many values are quantised.
    pub weights: u64,
    /// Bits of codes and scales for each of them.
    pub bits_per_weight: f64,
    /// Their signal-to-noise ratio. It is infinite, in JSON `null`, if nothing is lost.
    pub sqnr_db: f64,
    /// Their largest absolute error.
    pub largest_error: f64,
    /// The quantised tensors.
    pub quantized: Vec<TensorDifference>,
    /// Plain tensors that differ from the original's. If a method has folded scales or rotations
    /// into them, the weights' error says nothing of the model, and `evaluate` does.
    pub changed: Vec<TensorDifference>,
}

/// How far a tensor lies from the original's.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct TensorDifference {
    /// Its name.
    pub name: Arc<str>,
    /// Its scheme, or its type if it is plain.
    pub scheme: String,
    /// As in [`AgainstReport`].
    pub sqnr_db: f64,
    /// As in [`AgainstReport`].
    pub largest_error: f64,
}

/// Measures how far the weights of `quantized`, in any convention, lie from those of `source`.
pub fn compare_against(
    source: impl AsRef<Path>,
    quantized: impl AsRef<Path>,
    monitor: &Monitor,
) -> Result<AgainstReport> {
    run(source.as_ref(), quantized.as_ref(), monitor)
}

fn run(source: &Path, quantized: &Path, monitor: &Monitor) -> Result<AgainstReport> {
    let models = [open_model(source)?, open_model(quantized)?];
    let (original, other) = (Source::new(&models[0])?, Source::new(&models[1])?);
    if other.encoded().next().is_none() {
        return Err(Error::NotQuantized(quantized.into()));
    }
    let architecture = Architecture::of(&models[0].config, Table::built_in());
    let originals = Originals::of(&original, &architecture);
    let mut pairs = Vec::new();
    for found in other.weights.iter().filter_map(Matrix::whole) {
        let in_f32 = |matrix| Matrix { float_type: FloatType::F32, ..matrix };
        match originals.matrix_for(&found.name).filter(|exact| exact.shape == found.shape) {
            Some(exact) => pairs.push([in_f32(exact), in_f32(found)]),
            None if found.weight.encoded.is_none() => {}
            None => {
                let Matrix { name, shape, .. } = found;
                let problem =
                    format!("has no `{name}` of shape {shape:?}, as {} has", quantized.display());
                return Err(Error::InvalidFile { path: source.into(), problem });
            }
        }
    }

    let stream = Stream::start(monitor, pairs.iter().map(|pair| pair[1].stored_bytes()).sum())?;
    let mut sums = vec![ErrorFigures::default(); pairs.len()];
    let pieces = pairs.iter().enumerate().flat_map(|(at, [exact, found])| {
        let [rows, columns] = found.stored_unit();
        found.cut([rows.max(exact.least_rows()), columns]).pieces(at)
    });
    stream.run(
        pieces,
        |&at, piece, scratch| {
            let [exact, found] = &pairs[at];
            let values = exact.read(piece, &mut scratch.reading)?;
            if found.weight.encoded.is_some() {
                exact.ensure_finite(piece, values)?;
            }
            let decoded = found.read(piece, &mut scratch.second_reading)?;
            if found.weight.encoded.is_none() && decoded.bytes() == values.bytes() {
                return Ok(ErrorFigures::default());
            }
            Ok(ErrorFigures::between(values, decoded).expect("the shapes are equal"))
        },
        |&at, _, found| sums[at].merge(found),
    )?;
    stream.finish()?;

    let mut total = ErrorFigures::default();
    let [mut weights, mut bytes] = [0; 2];
    let [mut quantized, mut changed] = [Vec::new(), Vec::new()];
    for ([_, Matrix { weight, .. }], sums) in pairs.iter().zip(sums) {
        let difference = |scheme| TensorDifference {
            name: weight.name.clone(),
            scheme,
            sqnr_db: sums.sqnr_db(),
            largest_error: sums.largest_error(),
        };
        if let Some(encoded) = &weight.encoded {
            total.merge(sums);
            weights += weight.len() as u64;
            bytes += encoded.entries().iter().map(|entry| entry.bytes()).sum::<u64>();
            quantized.push(difference(encoded.scheme_name()));
        } else if sums.largest_error() > 0.0 {
            changed.push(difference(weight.entry.data_type.to_string()));
        }
    }
    Ok(AgainstReport {
        source_bytes: models[0].file_bytes(),
        output_bytes: models[1].file_bytes(),
        weights,
        bits_per_weight: bytes as f64 * 8.0 / weights as f64,
        sqnr_db: total.sqnr_db(),
        largest_error: total.largest_error(),
        quantized,
        changed,
    })
}

/// The original's matrices by name, since tools change the root of names and take stacks apart.
struct Originals<'a> {
    source: &'a Source<'a>,
    architecture: &'a Architecture<'a>,
    without_root: HashMap<String, Matrix<'a>>,
}

impl<'a> Originals<'a> {
    fn of(source: &'a Source<'a>, architecture: &'a Architecture<'a>) -> Self {
        let matrices = source.weights.iter().flat_map(|weight| parts_of(weight, architecture));
        let named = matrices.map(|matrix| (architecture.rooted(&matrix.name).rest.into(), matrix));
        Self { source, architecture, without_root: named.collect() }
    }

    fn matrix_for(&self, name: &str) -> Option<Matrix<'a>> {
        let renamed = || self.without_root.get(self.architecture.rooted(name).rest).cloned();
        self.source.weight(name).and_then(Matrix::whole).or_else(renamed)
    }
}

/// The weight, and for a stack each expert's matrices too.
fn parts_of<'a>(weight: &'a Weight<'a>, architecture: &Architecture<'_>) -> Vec<Matrix<'a>> {
    let mut matrices = Vec::from_iter(Matrix::whole(weight));
    let stacked = architecture.family.experts.as_ref().and_then(|experts| experts.stacked);
    if let (Some(stack), Some(whole), &[experts, a, b]) =
        (architecture.stack(&weight.name), matrices.first().cloned(), &*weight.shape)
        && stacked != Some(Stacking::AlternateColumns)
    {
        let transposed = stacked == Some(Stacking::Columns);
        let [rows, columns] = if transposed { [b, a] } else { [a, b] };
        let view = View { transposed, ..View::WHOLE };
        let sides = [rows / stack.layers.len(), columns];
        matrices.extend(Matrix { view, ..whole }.split(
            &stack.module,
            stack.layers,
            experts,
            sides,
        ));
    }
    matrices
}
