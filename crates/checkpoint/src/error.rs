//! What can go wrong.

use std::io;
use std::path::PathBuf;

use tensorbits_container::ContainerError;
use tensorbits_minifloat::FloatType;
use tensorbits_quant::{QuantError, Scheme};

use crate::finding::Finding;
use crate::hint::{Hint, Setting};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each message names the file or tensor concerned, and
/// [`worded`](Self::worded) adds the way out.
#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused an operation.
    #[error("cannot {action} {path}: {source}")]
    Io {
        /// What was tried, such as `read`.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        source: io::Error,
    },
    /// A file or folder is not what it should be: truncated, foreign or malformed.
    #[error("{path}: {problem}")]
    InvalidFile {
        /// The file or folder.
        path: PathBuf,
        /// What was expected and what was found.
        problem: String,
    },
    /// The model is damaged, holds a value that is not a number, or follows an unknown convention.
    /// [`check`](crate::check()) lists all such faults.
    #[error("{0}")]
    Damaged(Finding),
    /// A source file was changed by another program while it was being read.
    #[error("{0} shrank or changed while it was being read")]
    SourceChanged(PathBuf),
    /// The destination exists and `force` was not given.
    #[error("{0} already exists")]
    DestinationExists(PathBuf),
    /// Writing the destination would harm the source, or something that is not a model.
    #[error("will not write {path}: {problem}")]
    UnsafeDestination {
        /// The destination.
        path: PathBuf,
        /// What stands in the way.
        problem: String,
    },
    /// The config or the weights of a source folder are a link to somewhere else.
    #[error("{path} is a link to {target}, which is outside the model")]
    LinkLeadsOut {
        /// The link.
        path: PathBuf,
        /// Where it leads.
        target: PathBuf,
    },
    /// The source is a file of a model folder, whose loaders would misread it once quantised.
    #[error("{file} holds the weights of the model in {folder}; name that folder instead")]
    PartOfFolder {
        /// The source.
        file: PathBuf,
        /// The model's folder.
        folder: PathBuf,
    },
    /// The source of a quantisation is quantised in a way that cannot be undone here.
    #[error(
        "{path} is already quantised, and `dequantize` cannot read it ({finding}); \
         start from the original weights"
    )]
    QuantizedUnreadably {
        /// The source.
        path: PathBuf,
        /// What stands in the way of decoding it.
        finding: Finding,
    },
    /// The source of a dequantisation has no quantised tensor.
    #[error("{0} holds no quantised tensor, so there is nothing to dequantise")]
    NotQuantized(PathBuf),
    /// The selection is empty.
    #[error("nothing to quantise in {path}: {why}")]
    NothingToQuantize {
        /// The source.
        path: PathBuf,
        /// The reasons for which its matrices are kept.
        why: String,
        /// Whether an `include` pattern could add some.
        includable: bool,
    },
    /// A model folder's loaders have no way to describe the scheme.
    #[error(
        "compressed-tensors cannot express {scheme}; a model folder takes {alternatives}, \
         and a single .safetensors file takes any scheme"
    )]
    InexpressibleScheme {
        /// The scheme asked for.
        scheme: Scheme,
        /// The schemes that would do.
        alternatives: String,
    },
    /// An option's value is malformed or does not suit another's, whatever the model.
    #[error("{option} {value}: {problem}")]
    InvalidOption {
        /// The option, as a [`Setting`] names it.
        option: &'static str,
        /// Its value.
        value: String,
        /// What is wrong with it.
        problem: String,
    },
    /// A `skip`, `include` or `use` pattern has no effect on this model, or contradicts another.
    #[error("{option} {pattern}: {problem}")]
    UnmatchedPattern {
        /// The option, as a [`Setting`] names it.
        option: &'static str,
        /// The pattern.
        pattern: String,
        /// Why it has none.
        problem: String,
    },
    /// Two tensors of the output would have one name.
    #[error("the output would hold two tensors named `{0}`; skip or rename one of them")]
    NameCollision(String),
    /// A decoded value is too large for the type asked for.
    #[error("tensor `{tensor}` holds {value:e} at {position:?}, which overflows {dtype}")]
    Overflow {
        /// The tensor.
        tensor: String,
        /// The value's index on each axis.
        position: Vec<usize>,
        /// The value.
        value: f64,
        /// The type asked for.
        dtype: FloatType,
    },
    /// The weights of a layer's routed experts are too small for NVFP4's block scales alone.
    #[error(
        "{engine} loads NVFP4 experts right only under a tensor scale of 1, which leaves \
         `{module}` an SQNR of {sqnr_db:.1} dB; choose mxfp4"
    )]
    ExpertsOutOfRange {
        /// The engine that needs that scale.
        engine: &'static str,
        /// The module that holds them.
        module: String,
        /// Their signal-to-noise ratio.
        sqnr_db: f64,
    },
    /// The weights of a GGUF tensor are too small for NVFP4's block scales alone.
    #[error(
        "llama.cpp is not known to apply a tensor scale to `{tensor}`, and NVFP4 without one leaves it an SQNR of {sqnr_db:.1} dB"
    )]
    UnscaledOutOfRange {
        /// The tensor.
        tensor: String,
        /// Its signal-to-noise ratio.
        sqnr_db: f64,
    },
    /// No engine was chosen, and one of them would load the output with wrong weights.
    #[error("no one file suits every engine: {engine} would raise no error, but {reason}")]
    EngineNeeded {
        /// That engine.
        engine: &'static str,
        /// What it would get wrong.
        reason: String,
    },
    /// The chosen engine would not load the output rightly, or is not known to.
    #[error(
        "cannot write this for {engine}, because {reason}{}{alternatives}",
        if alternatives.is_empty() { "" } else { "; it takes the model in " }
    )]
    EngineCannotLoad {
        /// The engine.
        engine: &'static str,
        /// What stands in the way.
        reason: String,
        /// The schemes that would do, if any.
        alternatives: String,
        /// Whether the only objection is that such a model was never tried in it.
        untried: bool,
    },
    /// The statistics of a matrix's inputs are unusable, as when the model's activations overflow.
    #[error("cannot calibrate `{tensor}`: {source}")]
    Solver {
        /// The matrix.
        tensor: String,
        /// The solver's error.
        source: Box<tensorbits_solver::SolverError>,
    },
    /// Static activations were asked for, and calibration does not see this matrix's inputs.
    #[error("`{0}` needs a scale for its inputs, and there are no statistics of them")]
    NoInputScale(String),
    /// As [`Cancelled`](Self::Cancelled), but calibration has saved its work in this folder.
    #[error("interrupted; the same command goes on from the work that is saved in {0}")]
    Interrupted(PathBuf),
    /// The quantiser refused a tensor.
    #[error("tensor `{tensor}`: {source}")]
    Quant {
        /// The tensor.
        tensor: String,
        /// The quantiser's error.
        source: QuantError,
    },
    /// The forward pass does not know the model's architecture, or one of its settings.
    #[error("cannot run {path}: {source}")]
    UnknownModel {
        /// The model.
        path: PathBuf,
        /// The setting that stands in the way.
        source: tensorbits_transformer::ConfigError,
    },
    /// A text was given, and the model has no tokenizer to read it with.
    #[error("{0} has no tokenizer.json to read the text with")]
    NoTokenizer(PathBuf),
    /// No text was given, and sampling some would take more memory than there is.
    #[error(
        "{path} is too large to sample text from: that takes {:.1} GB of memory, and {:.1} GB \
         can be spared", *.needed as f64 / 1e9, *.spare as f64 / 1e9
    )]
    TooLargeToSample {
        /// The model.
        path: PathBuf,
        /// The bytes that sampling takes.
        needed: u64,
        /// The bytes that can be spared.
        spare: u64,
    },
    /// The [`Monitor`](crate::Monitor) asked to stop. Nothing was written.
    #[error("interrupted; nothing was written")]
    Cancelled,
}

impl Error {
    /// The name of its variant, such as `destination_exists`.
    pub fn kind(&self) -> &'static str {
        self.into()
    }

    /// The kind of a failure that lies in the file system, and `None` for one in the data or options.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { source, .. } => Some(source.kind()),
            Self::SourceChanged(_) => Some(io::ErrorKind::UnexpectedEof),
            Self::DestinationExists(_) => Some(io::ErrorKind::AlreadyExists),
            _ => None,
        }
    }

    /// An option that would get round the failure.
    pub fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::Damaged(finding) => *finding.hint.clone()?,
            Self::NoInputScale(name) => Hint::new("{} keeps it as it is", "skip", Some(name)),
            Self::NoTokenizer(_) => Hint::new("name one with {}", "tokenizer", Some("FILE")),
            Self::TooLargeToSample { .. } => Hint::new("give text with {}", "text", Some("FILE")),
            Self::LinkLeadsOut { .. } => {
                Hint::new("if that file may be published, use {}", "follow_links", None)
            }
            Self::PartOfFolder { .. } => {
                Hint::new("{} writes a file that only tensorbits reads", "bare", None)
            }
            Self::DestinationExists(_) => Hint::new("use {} to replace it", "force", None),
            Self::Overflow { dtype: FloatType::F16 | FloatType::Bf16, .. } => {
                Hint::new("choose a wider type with {}", "dtype", Some("float32"))
            }
            Self::NothingToQuantize { includable: true, .. } => {
                Hint::new("{} adds layers that your loader takes", "include", Some("GLOB"))
            }
            Self::ExpertsOutOfRange { .. } => {
                Hint::new("or choose another engine with {}", "engine", Some("ENGINE"))
            }
            Self::UnscaledOutOfRange { .. } => {
                Hint::new("give it another scheme with {}", "use", Some("GLOB=iq4_nl"))
            }
            Self::EngineNeeded { .. } => Hint::new("choose one with {}", "engine", Some("ENGINE")),
            Self::EngineCannotLoad { untried: true, .. } => {
                Hint::new("to try it yourself, name its layers with {}", "include", Some("GLOB"))
            }
            _ => return None,
        })
    }

    /// The message and its hint, with each option written as `spell` has it.
    pub fn worded(&self, spell: impl Fn(&Setting) -> String) -> String {
        match (self, self.hint()) {
            (
                Self::InvalidOption { option, value, problem }
                | Self::UnmatchedPattern { option, pattern: value, problem },
                _,
            ) => format!(
                "{}: {problem}",
                spell(&Setting { name: option, value: Some(value.into()) })
            ),
            (_, Some(hint)) => {
                format!("{self}; {}", hint.advice.replace("{}", &spell(&hint.setting)))
            }
            _ => self.to_string(),
        }
    }

    /// Adds the way out to an error about a value that cannot be quantised.
    pub(crate) fn suggesting_skip(mut self) -> Self {
        if let Self::Damaged(finding) = &mut self {
            let advice = "if it is meant to, {} copies the tensor as it is";
            finding.hint = Some(Hint::new(advice, "skip", Some(&finding.subject)).into());
        }
        self
    }

    pub(crate) fn invalid_option(
        option: &'static str,
        value: impl ToString,
        problem: impl Into<String>,
    ) -> Self {
        Self::InvalidOption { option, value: value.to_string(), problem: problem.into() }
    }
}

impl From<Finding> for Error {
    fn from(finding: Finding) -> Self {
        Self::Damaged(finding)
    }
}

impl From<ContainerError> for Error {
    fn from(error: ContainerError) -> Self {
        use ContainerError as Failed;
        match error {
            Failed::Io { action, path, source } => Self::Io { action, path, source },
            Failed::InvalidFile { path, problem } => Self::InvalidFile { path, problem },
            Failed::SourceChanged(path) => Self::SourceChanged(path),
            Failed::DestinationExists(path) => Self::DestinationExists(path),
            Failed::UnsafeDestination { path, problem } => {
                Self::UnsafeDestination { path, problem }
            }
            Failed::LinkLeadsOut { path, target } => Self::LinkLeadsOut { path, target },
            Failed::NameCollision(name) => Self::NameCollision(name),
        }
    }
}
