//! Measuring several schemes on a model in one reading, without writing any.

use std::path::Path;

use serde::{Serialize, Serializer};
use tensorbits_container::Container;
use tensorbits_quant::{ErrorFigures, Scheme};

use crate::architecture::table::Table;
use crate::encode::{Encoding, choose_rule, encode};
use crate::error::Result;
use crate::gguf;
use crate::monitor::Monitor;
use crate::placement::Placement;
use crate::plain::source::open_model;
use crate::quantize::readable_source;
use crate::report::{LayerLoss, SchemeReport};
use crate::selection::chosen::Chosen;
use crate::selection::patterns::Choice;
use crate::selection::selector::Selector;
use crate::stream::workers::Stream;
use crate::target::Target;

/// What to [`compare`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct CompareOptions {
    /// The schemes, each under its default rule. If it and `targets` are empty, all named ones that
    /// suit the source's container.
    pub schemes: Vec<Scheme>,
    /// More of them, which may be GGUF's mixes.
    pub targets: Vec<Target>,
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

/// Measures the size and error of a `.safetensors` file, model folder or GGUF file in each scheme.
pub fn compare(source: impl AsRef<Path>, options: &CompareOptions) -> Result<CompareReport> {
    run(source.as_ref(), options)
}

fn run(source: &Path, options: &CompareOptions) -> Result<CompareReport> {
    let choice = Choice::new(&options.skip, &options.include, &[])?;
    let model = open_model(source)?;
    let source = readable_source(&model, &options.monitor)?;
    let mut asked = Vec::from_iter(
        options.schemes.iter().map(|&scheme| scheme.into()).chain(options.targets.clone()),
    );
    if asked.is_empty() && model.container == Container::Gguf {
        asked.extend(gguf::mix::targets().map(|(target, _)| target));
    } else if asked.is_empty() {
        asked.extend(Scheme::ALL.into_iter().chain(Scheme::INTEGERS).map(Target::from));
    }
    let targets = asked.iter().enumerate().filter(|&(at, target)| !asked[..at].contains(target));
    let is_bare = model.container == Container::BareFile;
    let selector = Selector::new(&source, Table::built_in(), is_bare, &choice)?;

    // Selections are made one at a time, since each is as large as the model's list of tensors.
    let mut matrices = Vec::<Chosen<'_>>::new();
    let mut reports = Vec::<SchemeReport>::new();
    let mut forms = Vec::new();
    for (_, &target) in targets {
        let selection = selector.select(target)?;
        forms.push(Vec::from_iter(selection.chosen.iter().map(|one| one.form.clone())));
        let (bytes, payload) = Placement::new(&model, &selection)
            .map(|placed| (placed.plan.file_bytes(), placed.payload))?;
        let rule = choose_rule(target.scheme, None)?;
        let mut report = SchemeReport::planned(target, rule, &selection, bytes, payload);
        let mut earlier = reports.iter().map(|report| &report.quantized.matrices);
        let same = earlier.find(|&matrices| *matrices == report.quantized.matrices).cloned();
        if same.is_none() || selection.chosen.iter().any(|one| one.unit_tensor_scale) {
            matrices.extend(selection.chosen);
            matrices.sort_by_key(|Chosen { matrix, unit_tensor_scale, .. }| {
                (
                    source.weights.element_offset(matrix.weight),
                    matrix.view.first_row,
                    !unit_tensor_scale,
                )
            });
            matrices.dedup_by(|a, b| a.matrix.name == b.matrix.name);
            matrices.shrink_to_fit();
        }
        report.quantized.matrices = same.unwrap_or(report.quantized.matrices);
        reports.push(report);
    }
    let widest = reports.iter().max_by_key(|r| r.quantized.len()).expect("there are schemes");
    selector.ensure_something(&selector.select(widest.target)?)?;

    let is_writable = |report: &SchemeReport| selector.ensure_expressible(report.scheme).is_ok();
    let writable: Vec<_> = reports.iter().map(is_writable).collect();
    // The figures take its place in memory.
    drop(selector);

    // For each report, its row for each of `matrices` that it has. Both are in the model's order.
    let rows_in = |report: &SchemeReport| {
        let mut rows = report.quantized.matrices.iter().zip(0_u32..).peekable();
        let row = |Chosen { matrix, .. }: &Chosen<'_>| {
            Some(rows.next_if(|((name, _), _)| *name == matrix.name)?.1)
        };
        matrices.iter().map(row).collect::<Vec<_>>()
    };
    let rows: Vec<_> = reports.iter().map(rows_in).collect();
    let places = |index: usize| {
        rows.iter()
            .enumerate()
            .filter_map(move |(report, rows)| Some((report, rows[index]? as usize)))
    };
    let encodings = |index: usize| {
        let encoding = |(report, row): (usize, usize)| {
            let scheme = forms[report][row].stored_scheme(matrices[index].matrix.float_type);
            let rule = choose_rule(scheme, None).expect("the default rule is always there");
            Encoding { scheme, rule, sink: None }
        };
        places(index).map(encoding).collect()
    };
    let no_error = |report: &SchemeReport| vec![ErrorFigures::default(); report.quantized.len()];
    let mut figures: Vec<_> = reports.iter().map(no_error).collect();
    let stream =
        Stream::start(&options.monitor, matrices.iter().map(|m| m.matrix.stored_bytes()).sum())?;
    encode(&matrices, encodings, &stream, |index, found| {
        for ((report, row), found) in places(index).zip(found) {
            figures[report][row] = *found;
        }
        Ok(())
    })?;
    stream.finish()?;

    let schemes =
        reports.into_iter().zip(figures).zip(writable).map(|((mut result, figures), writable)| {
            result.set_figures(figures);
            Comparison { result, writable }
        });
    Ok(CompareReport { source_bytes: model.file_bytes(), schemes: schemes.collect() })
}
