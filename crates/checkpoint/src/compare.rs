//! Measuring several schemes on a model in one reading, without writing any.

use std::path::Path;

use indexmap::IndexMap;
use serde::Serialize;
use tensorbits_quant::{ErrorFigures, Scheme};

use crate::convention::compressed_tensors;
use crate::encode::{Target, choose_rule, encode};
use crate::error::Result;
use crate::monitor::Monitor;
use crate::names::layer_of;
use crate::quantize::{Layout, open_plain, stored_scheme};
use crate::report::SchemeReport;
use crate::selection::{Patterns, Selector};
use crate::stream::Stream;

/// What to [`compare`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct CompareOptions {
    /// The schemes, each under its default rule. If it is empty, all named schemes.
    pub schemes: Vec<Scheme>,
    /// As in [`QuantizeOptions`](crate::QuantizeOptions).
    pub skip: Vec<String>,
    /// As in [`QuantizeOptions`](crate::QuantizeOptions).
    pub include: Vec<String>,
    /// Hears of progress, and may cancel.
    pub monitor: Monitor,
}

/// What [`compare`] measured.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct CompareReport {
    /// The size of the source's safetensors files.
    pub source_bytes: u64,
    /// One entry for each scheme, in the order asked for.
    pub schemes: Vec<Comparison>,
}

/// What [`quantize`](crate::quantize()) would give in one scheme.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// Its size and error.
    #[serde(flatten)]
    pub result: SchemeReport,
    /// False if the source is a model folder, and only a bare file can hold the scheme.
    pub writable: bool,
    /// The error of each layer, in the model's order.
    pub layers: Vec<LayerLoss>,
}

/// The error over the quantised matrices of one layer.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct LayerLoss {
    /// Its tensors' names up to their first number, such as `model.layers.3`.
    pub name: String,
    /// As in [`Loss`](crate::Loss).
    pub sqnr_db: f64,
}

/// Measures the size and error of a plain `.safetensors` file or model folder in each scheme.
pub fn compare(source: impl AsRef<Path>, options: &CompareOptions) -> Result<CompareReport> {
    run(source.as_ref(), options)
}

fn run(source: &Path, options: &CompareOptions) -> Result<CompareReport> {
    let asked = if options.schemes.is_empty() { &Scheme::ALL[..] } else { &options.schemes };
    let schemes = asked.iter().enumerate().filter(|&(at, scheme)| !asked[..at].contains(scheme));
    let skip = Patterns::new("--skip", &options.skip)?;
    let include = Patterns::new("--include", &options.include)?;
    let model = open_plain(source)?;
    let selector = Selector::new(&model, skip, include)?;

    // Each matrix that any scheme takes, with its place in the reports. Selections are made one at
    // a time, since each is as large as a report.
    let (mut matrices, mut reports) = (IndexMap::new(), Vec::new());
    for (column, (_, &scheme)) in schemes.enumerate() {
        let selection = selector.select(scheme);
        let (bytes, payload) = Layout::new(&model, scheme, &selection)
            .map(|layout| (layout.plan.file_bytes(), layout.payload))?;
        let rule = choose_rule(scheme, None)?;
        reports.push(SchemeReport::planned(scheme, rule, &selection, bytes, payload));
        for (row, matrix) in selection.chosen.into_iter().enumerate() {
            let (_, places) = matrices
                .entry((&matrix.tensor.name, matrix.start))
                .or_insert_with(|| (matrix, Vec::with_capacity(asked.len())));
            places.push((column, row));
        }
    }
    let widest = reports.iter().max_by_key(|r| r.quantized.len()).expect("there are schemes");
    selector.select_something(widest.scheme)?;

    let (matrices, places): (Vec<_>, Vec<_>) = matrices.into_values().unzip();
    let targets = |index: usize| {
        let target = |&(column, _): &(usize, usize)| {
            let SchemeReport { scheme, rule, .. } = reports[column];
            Target { scheme: stored_scheme(&model, scheme, &matrices[index]), rule, sink: None }
        };
        places[index].iter().map(target).collect()
    };
    let no_error = |report: &SchemeReport| vec![ErrorFigures::default(); report.quantized.len()];
    let mut figures: Vec<_> = reports.iter().map(no_error).collect();
    let stream =
        Stream::start(&options.monitor, matrices.iter().map(|m| m.source_bytes() as u64).sum())?;
    encode(&model, &matrices, targets, &stream, |index, found| {
        for (&(column, row), found) in places[index].iter().zip(found) {
            figures[column][row] = *found;
        }
        Ok(())
    })?;
    stream.finish()?;

    let schemes = reports.into_iter().zip(figures).map(|(mut result, figures)| {
        result.set_losses(&figures);
        let writable = model.config.is_none() || compressed_tensors::form_of(result.scheme).is_ok();
        Comparison { layers: layer_losses(&result, &figures), writable, result }
    });
    Ok(CompareReport { source_bytes: model.file_bytes(), schemes: schemes.collect() })
}

fn layer_losses(report: &SchemeReport, figures: &[ErrorFigures]) -> Vec<LayerLoss> {
    let mut layers = IndexMap::<_, ErrorFigures>::new();
    for (tensor, figures) in report.quantized.iter().zip(figures) {
        layers.entry(layer_of(&tensor.name)).or_default().merge(*figures);
    }
    layers
        .iter()
        .map(|(&name, sum)| LayerLoss { name: name.into(), sqnr_db: sum.sqnr_db() })
        .collect()
}
