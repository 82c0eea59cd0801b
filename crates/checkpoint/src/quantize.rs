//! Quantising a model.

use std::collections::HashMap;
use std::path::Path;

use serde::Serialize;
use tensorbits_minifloat::FloatType;
use tensorbits_quant::{ErrorFigures, ScaleRule, ScaleType, Scheme};

use crate::convention::storage::{Entry, Storage};
use crate::convention::{Contents, compressed_tensors, declared, native};
use crate::encode::{Sink, Target, choose_rule, common_unit, encode};
use crate::error::{Error, Result};
use crate::model::folder::OtherFiles;
use crate::model::{Model, Tensor, byte_len};
use crate::monitor::Monitor;
use crate::names::{experts_of, split_leaf};
use crate::output::{Destination, Output, OutputId, Plan, Planner};
use crate::report::SchemeReport;
use crate::selection::{Matrix, Patterns, Selection, Selector};
use crate::stream::{Stream, Transfer};

/// The least SQNR that is accepted of a layer's NVFP4 experts under a tensor scale of 1. MXFP4 gives
/// about 18 dB on trained weights, and NVFP4 about 21 dB.
const LEAST_EXPERT_SQNR_DB: f64 = 15.0;

/// How to [`quantize`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct QuantizeOptions {
    /// The scheme to quantise to.
    pub scheme: Scheme,
    /// The rule for scales. The default is `search` where the scheme has it.
    pub rule: Option<ScaleRule>,
    /// Shell patterns of tensors, or of modules above them, to keep as they are.
    pub skip: Vec<String>,
    /// Shell patterns of layers to quantise though they are not known to load. `skip` wins.
    pub include: Vec<String>,
    /// Plans from the headers alone, and writes nothing.
    pub dry_run: bool,
    /// Replaces a model that is already at the destination.
    pub force: bool,
    /// Hears of progress, and may cancel.
    pub monitor: Monitor,
}

impl QuantizeOptions {
    /// The defaults for `scheme`.
    pub fn new(scheme: Scheme) -> Self {
        let (rule, skip, include, monitor) = Default::default();
        Self { scheme, rule, skip, include, dry_run: false, force: false, monitor }
    }
}

/// What [`quantize`] did, or in a dry run would do.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct QuantizeReport {
    /// Whether nothing was written.
    pub dry_run: bool,
    /// The size of the source's safetensors files.
    pub source_bytes: u64,
    /// The output's size and error, and each matrix's fate.
    #[serde(flatten)]
    pub result: SchemeReport,
    /// How many NVFP4 expert weights have a tensor scale of 1, the only one that transformers
    /// loads right. Experts that `include` matches get the usual one.
    pub unit_scale_experts: usize,
    /// Files of the source that were not copied, such as the same weights in another format.
    pub left_out: Vec<String>,
}

/// Quantises a `.safetensors` file into another, or a model folder into a folder in the
/// compressed-tensors convention.
///
/// It runs in the current rayon pool. The destination appears whole or not at all.
pub fn quantize(
    source: impl AsRef<Path>,
    destination: impl AsRef<Path>,
    options: &QuantizeOptions,
) -> Result<QuantizeReport> {
    run(source.as_ref(), destination.as_ref(), options)
}

fn run(source: &Path, destination: &Path, options: &QuantizeOptions) -> Result<QuantizeReport> {
    let &QuantizeOptions { scheme, dry_run, .. } = options;
    let rule = choose_rule(scheme, options.rule)?;
    common_unit([scheme].into_iter())?;
    native::ensure_recordable(scheme)?;
    let skip = Patterns::new("--skip", &options.skip)?;
    let include = Patterns::new("--include", &options.include)?;
    let model = open_plain(source)?;
    if model.config.is_some() {
        compressed_tensors::form_of(scheme)?;
    }
    let selector = Selector::new(&model, skip, include)?;
    let selection = selector.select_something(scheme)?;
    let mut config = model.config.clone();
    if let Some(config) = &mut config {
        config.set(declared::KEY, &compressed_tensors::write(scheme, &selector, &selection)?);
    }
    let other_files = OtherFiles::of(&model)?;
    let destination = Destination::new(destination, options.force, &model, &other_files)?;
    let Layout { plan, places, payload } = Layout::new(&model, scheme, &selection)?;
    let output_bytes = plan.file_bytes();

    let mut figures = Vec::new();
    if !dry_run {
        let stream = Stream::start(&options.monitor, model.tensor_bytes() + other_files.bytes)?;
        let output = Output::create(&model, plan, &destination)?;
        let target = |index: usize| Target {
            scheme: stored_scheme(&model, scheme, &selection.chosen[index]),
            rule,
            sink: Some(sink(&output, places.chosen[index])),
        };
        let transfers =
            selection.copied.iter().zip(&places.copied).flat_map(|(&(tensor, _), &id)| {
                // Buffers, such as masks, may hold infinities on purpose.
                let is_weight = matches!(split_leaf(&tensor.name).1, "weight" | "bias");
                let must_be_finite = is_weight && !selector.skip.matches(&tensor.name);
                Transfer::tensor(&model, tensor, Some(output.data(id)))
                    .finite(must_be_finite)
                    .pieces()
            });
        // Writes to one file take turns, so a copy leaves the other threads time to quantise.
        let (encoded, copied) = rayon::join(
            || encode_all(&model, &selection.chosen, target, &stream),
            || stream.run(transfers, Transfer::run, |_, _, ()| ()),
        );
        figures = encoded?;
        copied.map_err(Error::suggesting_skip)?;
        output.commit(config, &other_files.copied, &stream)?;
    }

    let mut result = SchemeReport::planned(scheme, rule, &selection, output_bytes, payload);
    result.set_figures(figures);
    let unit_scaled = selection.chosen.iter().filter(|matrix| has_unit_scale(matrix, scheme));
    Ok(QuantizeReport {
        dry_run,
        source_bytes: model.file_bytes(),
        result,
        unit_scale_experts: unit_scaled.count(),
        left_out: other_files.left_out_names(),
    })
}

fn sink<'a>(output: &'a Output<'_>, (codes, scales, tensor_scale): MatrixIds) -> Sink<'a> {
    let tensor_scale = tensor_scale.map(|id| output.data(id));
    Sink { codes: output.data(codes), scales: output.data(scales), tensor_scale }
}

fn has_unit_scale(matrix: &Matrix<'_>, scheme: Scheme) -> bool {
    matrix.unit_tensor_scale && scheme.has_tensor_scale()
}

/// The error of each matrix. It stops at a layer whose experts a tensor scale of 1 serves badly.
/// They are judged together, since trained models have dead experts, whose tiny weights do not matter.
fn encode_all<'a>(
    model: &Model,
    matrices: &'a [Matrix<'a>],
    target: impl Fn(usize) -> Target<'a>,
    stream: &Stream<'_>,
) -> Result<Vec<ErrorFigures>> {
    let experts = |index: usize| {
        let matrix = &matrices[index];
        experts_of(&matrix.name).filter(|_| has_unit_scale(matrix, target(index).scheme))
    };
    // For each layer, how many of its experts' matrices remain, and the error of the others.
    let mut layers = HashMap::<_, (usize, ErrorFigures)>::new();
    for module in (0..matrices.len()).filter_map(experts) {
        layers.entry(module).or_default().0 += 1;
    }
    let mut figures = vec![ErrorFigures::default(); matrices.len()];
    let targets = |index| vec![target(index)];
    encode(model, matrices, targets, stream, |index, found| {
        figures[index] = found[0];
        let Some(module) = experts(index) else { return Ok(()) };
        let (remaining, sum) = layers.entry(module).or_default();
        *remaining -= 1;
        sum.merge(found[0]);
        if *remaining == 0 && sum.sqnr_db() < LEAST_EXPERT_SQNR_DB {
            return Err(Error::ExpertsOutOfRange { module: module.into(), sqnr_db: sum.sqnr_db() });
        }
        Ok(())
    })?;
    Ok(figures)
}

/// Opens a model that is not quantised.
pub(crate) fn open_plain(source: &Path) -> Result<Model> {
    let model = Model::open(source)?;
    let contents = Contents::of(&model)?;
    let declared = contents.declared.as_ref().map(|declared| declared.convention);
    if let Some(convention) = declared.or(contents.conventions().first().copied()) {
        return Err(Error::AlreadyQuantized { path: source.into(), convention });
    }
    match contents.findings.into_iter().next() {
        Some(finding) => Err(Error::QuantizedUnreadably { path: source.into(), finding }),
        None => Ok(model),
    }
}

/// In a model folder float scales have the weight's type, to which loaders would round them.
pub(crate) fn stored_scheme(model: &Model, scheme: Scheme, matrix: &Matrix<'_>) -> Scheme {
    match (scheme.scale_type(), matrix.float_type) {
        (ScaleType::Float(_), FloatType::Bf16 | FloatType::F16) if model.config.is_some() => {
            scheme.with_scale_type(ScaleType::Float(matrix.float_type)).unwrap_or(scheme)
        }
        _ => scheme,
    }
}

/// Where everything goes in the output.
#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) plan: Plan,
    places: Places,
    /// The bytes of all codes and scales.
    pub(crate) payload: u64,
}

#[derive(Debug)]
struct Places {
    chosen: Vec<MatrixIds>,
    copied: Vec<OutputId>,
}

/// The codes, scales and tensor scale of a matrix.
type MatrixIds = (OutputId, OutputId, Option<OutputId>);

impl Layout {
    pub(crate) fn new(model: &Model, scheme: Scheme, selection: &Selection<'_>) -> Result<Self> {
        let (mut planner, mut payload) = (Planner::default(), 0);
        let mut add = |from: &Tensor, (name, dtype, shape): Entry| {
            payload += byte_len(dtype, &shape);
            planner.add(from, &name, dtype, &shape)
        };
        let chosen = selection.chosen.iter().map(|matrix| {
            let Storage { codes, scales, tensor_scale } =
                Storage::new(&matrix.name, &matrix.shape, stored_scheme(model, scheme, matrix));
            let mut add = |entry| add(matrix.tensor, entry);
            (add(codes), add(scales), tensor_scale.map(add))
        });
        let chosen = chosen.collect();
        let copied = selection
            .copied
            .iter()
            .map(|(t, _)| planner.add(t, &t.name, t.dtype, &t.shape))
            .collect();
        let plan = planner.finish(model, |metadata| {
            if model.config.is_none() {
                native::write(metadata, scheme, &selection.chosen);
            }
        })?;
        Ok(Self { plan, places: Places { chosen, copied }, payload })
    }
}
