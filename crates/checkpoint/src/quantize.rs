//! Quantising a model.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};
use tensorbits_container::{Container, Destination, Model, Output, Overwrite};
use tensorbits_quant::{ErrorFigures, ScaleRule, Scheme};

use crate::architecture::table::Table;
use crate::calibrate::job::Job;
use crate::calibrate::options::Calibration;
use crate::calibrate::report::CalibrationReport;
use crate::calibrate::writer::{Writer, request_for};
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
use crate::provenance::describe_origin;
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
    /// Chooses codes and scales for the model's inputs. It takes far longer, and loses far less.
    pub calibration: Option<Calibration>,
    /// The source's `OWNER/NAME` on the hub, for the output's card. It is known without this for a
    /// source in the hub's cache.
    pub base_model: Option<String>,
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
            calibration: None,
            base_model: None,
            architectures: None,
            dry_run: false,
            bare: false,
            copy: Vec::new(),
            follow_links: false,
            force: false,
            monitor: Monitor::default(),
        }
    }

    fn ensure_suits_calibration(&self, rule: ScaleRule) -> Result<()> {
        match self.calibration {
            None if self.activations == Some(Activations::Static) => {
                let problem = "their scales come from calibration, which was not asked for";
                Err(Error::invalid_option("activations", "static", problem))
            }
            Some(_) if rule != choose_rule(self.scheme, None)? => {
                Err(Error::invalid_option("scale", rule, "calibration chooses the scales"))
            }
            _ => Ok(()),
        }
    }

    /// The options that decide the output's tensors, without any local path.
    fn recipe(&self, rule: ScaleRule, calibration: Option<&CalibrationReport>) -> Value {
        let uses = self.uses.iter().map(|(pattern, scheme)| format!("{pattern}={scheme}"));
        json!({
            "scheme": self.scheme.to_string(),
            "scale": rule.name(),
            "engine": self.engine.map(Engine::name),
            "activations": self.activations,
            "skip": self.skip,
            "include": self.include,
            "use": uses.collect::<Vec<_>>(),
            "calibration": calibration.map(|of| {
                json!({"source": of.source, "tokens": of.tokens, "rotated": of.rotated})
            }),
        })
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
    /// What calibration did. With it, `result` has no error figures: calibrated weights stray from
    /// their sources on purpose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calibration: Option<CalibrationReport>,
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
    options.ensure_suits_calibration(rule)?;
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
        let mut selector = Selector::new(&source, &table, is_bare, &choice)?;
        selector.has_statistics = options.calibration.is_some();
        selector.decide(target, options.engine, options.activations)?
    };
    let mut config = source.plain_config();
    if let Some(described) = &described {
        config.set(method::KEY, described);
    }
    let Placement { plan, placed, mut copies, payload } = Placement::new(&model, &selection)?;
    let plan = plan.named(destination)?;
    let calibrated = options.calibration.iter().flat_map(|_| &selection.chosen);
    let requests = calibrated.map(request_for).collect::<Result<Vec<_>>>()?;
    let job = options.calibration.as_ref().map(|how| Job::prepare(&source, &requests, how));
    let job = job.transpose()?;
    let mut calibration = job.as_ref().map(Job::planned);
    let mut companions = companions(&model, &copy_rules)?;
    let recipe = options.recipe(rule, calibration.as_ref());
    describe_origin(&model, options.base_model.as_deref(), &recipe, &mut companions)?;
    let overwrite = Overwrite { force: options.force, dry_run };
    let destination =
        Destination::new(destination, model.container, overwrite, &model, &plan, companions)?;
    let mut result = SchemeReport::planned(target, rule, &selection, plan.file_bytes(), payload);

    if !dry_run {
        let bytes: u64 = source.weights.iter().map(|weight| weight.entry.bytes()).sum();
        let work = bytes + destination.companions.bytes() + job.as_ref().map_or(0, |job| job.cost);
        let stream = Stream::start(&options.monitor, work)?;
        let output = Output::create(plan, &destination)?;
        // Calibrated experts are still measured without data, to see if a tensor scale of 1 will do.
        let is_calibrated = |index: usize| job.as_ref().is_some_and(|job| job.covered[index]);
        let is_encoded = |&at: &usize| !is_calibrated(at) || selection.chosen[at].unit_tensor_scale;
        let indexes: Vec<_> = (0..selection.chosen.len()).filter(is_encoded).collect();
        let data_free = match job {
            Some(_) => indexes.iter().map(|&index| selection.chosen[index].clone()).collect(),
            None => Cow::from(&selection.chosen),
        };
        let encoding = |at: usize| {
            let index = indexes[at];
            let chosen @ Chosen { form, .. } = &selection.chosen[index];
            let sink = Sink { output: &output, placed: &placed[index], chosen };
            // A scheme from `uses` takes the rule that was asked for only if it has it.
            let asked = options.rule.filter(|rule| form.scheme.supports(*rule));
            let rule = choose_rule(form.scheme, asked).unwrap_or(rule);
            Encoding {
                scheme: stored_scheme(chosen),
                rule,
                sink: (!is_calibrated(index)).then_some(sink),
            }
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
                    &data_free,
                    encoding,
                    &stream,
                )
            },
            || copy_all(&copies, &output, &stream),
        );
        let figures = encoded?;
        copied.map_err(Error::suggesting_skip)?;
        let commit = |output: Output<'_>| output.commit(&config, |bytes| stream.advance(bytes));
        if let Some(job) = job {
            let writer =
                Writer { output, chosen: &selection.chosen, placed: &placed, copies: &copies };
            calibration = Some(writer.finish(job, destination.path(), &stream, commit)?);
        } else {
            result.set_figures(figures);
            commit(output)?;
        }
    }
    Ok(QuantizeReport {
        dry_run,
        source_bytes: model.file_bytes(),
        result,
        calibration,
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
