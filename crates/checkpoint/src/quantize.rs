//! Quantising a model.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use tensorbits_container::{Container, Destination, Model, Output, Overwrite};
use tensorbits_quant::{ErrorFigures, ScaleRule, Scheme};

use crate::architecture::table::Table;
use crate::convention::maker::Convention;
use crate::convention::method;
use crate::encode::{Encoding, choose_rule, common_unit, encode};
use crate::engine::form::Activations;
use crate::engine::name::Engine;
use crate::error::{Error, Result};
use crate::files::{FileReport, companions, copy_rules, ensure_not_in_folder};
use crate::monitor::Monitor;
use crate::names::{experts_of, split_leaf};
use crate::placement::Placement;
use crate::plain::source::{Source, open_model};
use crate::report::SchemeReport;
use crate::retarget::stored_scheme;
use crate::selection::chosen::Chosen;
use crate::selection::patterns::Choice;
use crate::selection::selector::{Decision, Selector};
use crate::selection::verdict::EngineReport;
use crate::sink::Sink;
use crate::stream::workers::Stream;
use crate::target::{Mix, Target};
use crate::write::copy_all;

/// The least SQNR that is accepted of a layer's NVFP4 experts under a tensor scale of 1. MXFP4 gives
/// about 18 dB on trained weights, and NVFP4 about 21 dB.
const LEAST_EXPERT_SQNR_DB: f64 = 15.0;

/// How to [`quantize`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct QuantizeOptions {
    /// The scheme to quantise to.
    pub scheme: Scheme,
    /// For a GGUF file, the ending of a mix such as `q4_k_s`.
    pub mix: Option<Mix>,
    /// The rule for scales. The default is `search` where the scheme has it.
    pub rule: Option<ScaleRule>,
    /// Shell patterns of tensors, or of modules above them, to keep as they are.
    pub skip: Vec<String>,
    /// Shell patterns of layers to quantise though they are not known to load. `skip` wins.
    pub include: Vec<String>,
    /// Shell patterns of layers that get another scheme. Of several that match, the last counts.
    pub uses: Vec<(String, Scheme)>,
    /// The engine to write a model folder for. Without one, no engine may load it wrongly.
    pub engine: Option<Engine>,
    /// What the config asks of the layers' inputs. The default is what the engine runs fastest.
    pub activations: Option<Activations>,
    /// A table of architectures to use in place of the built-in one.
    pub architectures: Option<PathBuf>,
    /// Plans from the headers alone, and writes nothing.
    pub dry_run: bool,
    /// Takes a file of a model folder on its own, though the model then cannot load it.
    pub bare: bool,
    /// Shell patterns of files or folders to copy besides the model's own.
    pub copy: Vec<String>,
    /// Follows links that lead out of the source folder and its entry in the hub cache.
    pub follow_links: bool,
    /// Replaces a model that is already at the destination. Other files there stay.
    pub force: bool,
    /// Hears of progress, and may cancel.
    pub monitor: Monitor,
}

impl QuantizeOptions {
    /// The defaults for `scheme`.
    pub fn new(scheme: Scheme) -> Self {
        Self {
            scheme,
            mix: None,
            rule: None,
            skip: Vec::new(),
            include: Vec::new(),
            uses: Vec::new(),
            engine: None,
            activations: None,
            architectures: None,
            dry_run: false,
            bare: false,
            copy: Vec::new(),
            follow_links: false,
            force: false,
            monitor: Monitor::default(),
        }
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
    /// loads right.
    pub unit_scale_experts: usize,
    /// What each engine makes of the output. It is empty for a bare file.
    pub engines: Vec<EngineReport>,
    /// Marks and scales of activations and caches, which a quantised source had.
    pub dropped: Vec<String>,
    /// Files of the source that were not copied.
    pub left_out: Vec<String>,
    /// The other files.
    #[serde(flatten)]
    pub files: FileReport,
}

/// Quantises a `.safetensors` or GGUF file into another, or a model folder into a folder that engines
/// load.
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
    let &QuantizeOptions { scheme, mix, dry_run, .. } = options;
    let target = Target { scheme, mix };
    let rule = choose_rule(scheme, options.rule)?;
    for one in options.uses.iter().map(|(_, scheme)| *scheme).chain([scheme]) {
        common_unit([one].into_iter())?;
    }
    if options.activations == Some(Activations::Static) {
        return Err(Error::invalid_option("activations", "static", "it needs calibration"));
    }
    let choice = Choice::new(&options.skip, &options.include, &options.uses)?;
    let table = Table::open(options.architectures.as_deref())?;
    let copy_rules = copy_rules(&options.copy, options.follow_links)?;
    if !options.bare {
        ensure_not_in_folder(source)?;
    }
    let model = open_model(source)?;
    let source = readable_source(&model, &options.monitor)?;
    let is_bare = model.container == Container::BareFile;
    let Decision { selection, config: described, engines } = {
        let selector = Selector::new(&source, &table, is_bare, &choice)?;
        selector.decide(target, options.engine, options.activations)?
    };
    let mut config = source.plain_config();
    if let Some(described) = &described {
        config.set(method::KEY, described);
    }
    let Placement { plan, placed, mut copies, payload } = Placement::new(&model, &selection)?;
    let plan = plan.named(destination)?;
    let companions = companions(&model, &copy_rules)?;
    let overwrite = Overwrite { force: options.force, dry_run };
    let destination =
        Destination::new(destination, model.container, overwrite, &model, &plan, companions)?;
    let mut result = SchemeReport::planned(target, rule, &selection, plan.file_bytes(), payload);

    if !dry_run {
        let bytes: u64 = source.weights.iter().map(|weight| weight.entry.bytes()).sum();
        let stream = Stream::start(&options.monitor, bytes + destination.companions.bytes())?;
        let output = Output::create(plan, &destination)?;
        let encoding = |index: usize| {
            let chosen @ Chosen { form, .. } = &selection.chosen[index];
            let sink = Sink { output: &output, placed: &placed[index], chosen };
            // A scheme from `uses` takes the rule that was asked for only if it has it.
            let asked = options.rule.filter(|rule| form.scheme.supports(*rule));
            let rule = choose_rule(form.scheme, asked).unwrap_or(rule);
            Encoding { scheme: stored_scheme(chosen), rule, sink: Some(sink) }
        };
        for (copy, (weight, _)) in copies.iter_mut().zip(&selection.copied) {
            // Buffers, such as masks, may hold infinities on purpose.
            let is_learned = matches!(split_leaf(&weight.name).1, "weight" | "bias");
            copy.must_be_finite = is_learned && !choice.skip.matches(&weight.name);
        }
        // Only one thread at a time writes to a file, so a copy leaves the others time to quantise.
        let (encoded, copied) = rayon::join(
            || {
                encode_all(
                    options.engine.unwrap_or(Engine::BASELINE),
                    &selection.chosen,
                    encoding,
                    &stream,
                )
            },
            || copy_all(&copies, &output, &stream),
        );
        result.set_figures(encoded?);
        copied.map_err(Error::suggesting_skip)?;
        output.commit(&config, |bytes| stream.advance(bytes))?;
    }
    Ok(QuantizeReport {
        dry_run,
        source_bytes: model.file_bytes(),
        result,
        unit_scale_experts: selection
            .chosen
            .iter()
            .filter(|one| one.unit_tensor_scale && !is_gguf(one))
            .count(),
        engines,
        dropped: source.dropped.iter().map(|entry| entry.name.to_string()).collect(),
        left_out: destination.companions.left_out(),
        files: FileReport::of(&destination),
    })
}

fn is_gguf(chosen: &Chosen<'_>) -> bool {
    chosen.form.convention == Convention::Gguf
}

/// The error of each matrix. It stops at a layer whose experts a tensor scale of 1 serves badly.
/// They are judged together, since trained models have dead experts, whose tiny weights do not matter.
fn encode_all<'a>(
    engine: Engine,
    chosen: &'a [Chosen<'a>],
    encoding: impl Fn(usize) -> Encoding<'a>,
    stream: &Stream<'_>,
) -> Result<Vec<ErrorFigures>> {
    let experts = |one: &'a Chosen<'_>| {
        let module = if is_gguf(one) {
            Some(&*one.matrix.weight.name)
        } else {
            experts_of(&one.matrix.name)
        };
        module.filter(|_| one.unit_tensor_scale)
    };
    // For each layer, how many of its experts' matrices remain, and the error of the others.
    let mut layers = HashMap::<_, (usize, ErrorFigures)>::new();
    for module in chosen.iter().filter_map(experts) {
        layers.entry(module).or_default().0 += 1;
    }
    let mut figures = vec![ErrorFigures::default(); chosen.len()];
    let encodings = |index| vec![encoding(index)];
    encode(chosen, encodings, stream, |index, found| {
        figures[index] = found[0];
        let Some(module) = experts(&chosen[index]) else { return Ok(()) };
        let (remaining, sum) = layers.entry(module).or_default();
        *remaining -= 1;
        sum.merge(found[0]);
        let sqnr_db = sum.sqnr_db();
        if *remaining == 0 && sqnr_db < LEAST_EXPERT_SQNR_DB {
            let module = module.into();
            return Err(match is_gguf(&chosen[index]) {
                true => Error::UnscaledOutOfRange { tensor: module, sqnr_db },
                false => Error::ExpertsOutOfRange { engine: engine.name(), module, sqnr_db },
            });
        }
        Ok(())
    })?;
    Ok(figures)
}

/// Fails if the model is quantised in a way that cannot be decoded.
pub(crate) fn readable_source<'a>(model: &'a Model, monitor: &Monitor) -> Result<Source<'a>> {
    let source = Source::with_findings(model, monitor)?;
    match source.findings.first().cloned() {
        Some(finding) => Err(Error::QuantizedUnreadably { path: model.path.clone(), finding }),
        None => Ok(source),
    }
}
