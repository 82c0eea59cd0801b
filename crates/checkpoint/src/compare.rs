//! Measuring several schemes on a model in one reading, without writing any.

use std::path::Path;

use serde::{Serialize, Serializer};
use tensorbits_quant::{ErrorFigures, Scheme};

use crate::convention::compressed_tensors;
use crate::encode::{Target, choose_rule, encode};
use crate::error::Result;
use crate::monitor::Monitor;
use crate::quantize::{Layout, open_plain, stored_scheme};
use crate::report::{LayerLoss, SchemeReport};
use crate::selection::{Matrix, Patterns, Selector};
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

/// What [`quantize`](crate::quantize()) would give in one scheme. It serialises with its
/// [`layers`](crate::QuantizedTensors::layers).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Comparison {
    /// Its size and error.
    pub result: SchemeReport,
    /// False if the source is a model folder, and only a bare file can hold the scheme.
    pub writable: bool,
}

impl Serialize for Comparison {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct WithLayers<'a> {
            #[serde(flatten)]
            result: &'a SchemeReport,
            writable: bool,
            layers: Vec<LayerLoss<'a>>,
        }
        let (result, layers) = (&self.result, self.result.quantized.layers().collect());
        WithLayers { result, writable: self.writable, layers }.serialize(serializer)
    }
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

    // Selections are made one at a time, since each is as large as the model's list of tensors.
    let (mut matrices, mut reports) = (Vec::<Matrix<'_>>::new(), Vec::<SchemeReport>::new());
    for (_, &scheme) in schemes {
        let selection = selector.select(scheme);
        let (bytes, payload) = Layout::new(&model, scheme, &selection)
            .map(|layout| (layout.plan.file_bytes(), layout.payload))?;
        let rule = choose_rule(scheme, None)?;
        let mut report = SchemeReport::planned(scheme, rule, &selection, bytes, payload);
        let mut earlier = reports.iter().map(|report| &report.quantized.matrices);
        match earlier.find(|&matrices| *matrices == report.quantized.matrices) {
            Some(same) => report.quantized.matrices = same.clone(),
            None => {
                matrices.extend(selection.chosen);
                matrices.sort_by_key(|matrix| {
                    (model.tensors.element_offset(matrix.tensor), matrix.start)
                });
                matrices.dedup_by(|a, b| a.name == b.name);
            }
        }
        reports.push(report);
    }
    let widest = reports.iter().max_by_key(|r| r.quantized.len()).expect("there are schemes");
    selector.select_something(widest.scheme)?;

    // For each report, its row for each of `matrices` that it has. Both are in the model's order.
    let rows_in = |report: &SchemeReport| {
        let mut rows = report.quantized.matrices.iter().zip(0_u32..).peekable();
        let row =
            |matrix: &Matrix<'_>| Some(rows.next_if(|((name, _), _)| *name == matrix.name)?.1);
        matrices.iter().map(row).collect::<Vec<_>>()
    };
    let rows: Vec<_> = reports.iter().map(rows_in).collect();
    let places = |index: usize| {
        rows.iter()
            .enumerate()
            .filter_map(move |(report, rows)| Some((report, rows[index]? as usize)))
    };
    let targets = |index: usize| {
        let target = |(report, _): (usize, usize)| {
            let SchemeReport { scheme, rule, .. } = reports[report];
            Target { scheme: stored_scheme(&model, scheme, &matrices[index]), rule, sink: None }
        };
        places(index).map(target).collect()
    };
    let no_error = |report: &SchemeReport| vec![ErrorFigures::default(); report.quantized.len()];
    let mut figures: Vec<_> = reports.iter().map(no_error).collect();
    let stream =
        Stream::start(&options.monitor, matrices.iter().map(|m| m.source_bytes() as u64).sum())?;
    encode(&model, &matrices, targets, &stream, |index, found| {
        for ((report, row), found) in places(index).zip(found) {
            figures[report][row] = *found;
        }
        Ok(())
    })?;
    stream.finish()?;

    let schemes = reports.into_iter().zip(figures).map(|(mut result, figures)| {
        result.set_figures(figures);
        let writable = model.config.is_none() || compressed_tensors::form_of(result.scheme).is_ok();
        Comparison { result, writable }
    });
    Ok(CompareReport { source_bytes: model.file_bytes(), schemes: schemes.collect() })
}
