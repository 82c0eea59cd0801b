//! The tokens that a model is run on: from a file, or sampled by the model itself.

use std::path::Path;

use tensorbits_transformer::{Precision, Progress, Sampling};

use super::decoder::Decoder;
use super::memory::spare_bytes;
use super::text_file::read_tokens;
use super::tokenizer::Tokenizer;
use crate::error::{Error, Result};

const MOST_TOKENS: usize = 1 << 22;
/// The longest sampled sequence. Many short ones cover more subjects, and are sampled faster.
const SAMPLE_LENGTH: usize = 256;

/// Where tokens come from, and how they are cut into windows.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Text<'a> {
    /// Without one, the model samples the tokens.
    pub(crate) file: Option<&'a Path>,
    /// A `tokenizer.json` or its folder, in place of the model's own.
    pub(crate) tokenizer: Option<&'a Path>,
    /// The most tokens in all.
    pub(crate) tokens: usize,
    /// A file that gives fewer than this, and fewer than `tokens`, is refused.
    pub(crate) least_tokens: usize,
    /// The most tokens in a window.
    pub(crate) window: usize,
    /// Whether each window of a file starts with what the tokenizer puts before a text.
    pub(crate) prefixed: bool,
    /// The seed for sampling.
    pub(crate) seed: u64,
}

/// Tokens that are known to be usable, though they may still have to be sampled.
#[derive(Debug)]
pub(crate) enum Windows {
    Read(Vec<Vec<u32>>),
    ToSample { sampling: Sampling, tokens: usize },
}

impl Text<'_> {
    /// Does all that can fail for a user's reason, and nothing that takes long.
    pub(crate) fn prepare(&self, decoder: &Decoder<'_>) -> Result<Windows> {
        for (option, value) in [("tokens", self.tokens), ("window", self.window)] {
            if !(2..=MOST_TOKENS).contains(&value) {
                let problem = format!("must be from 2 to {MOST_TOKENS}");
                return Err(Error::invalid_option(option, value, problem));
            }
        }
        let model_path = &decoder.source.model.path;
        let found = match self.tokenizer {
            Some(place) => Some(Tokenizer::find(place).ok_or_else(|| {
                Error::invalid_option("tokenizer", place.display(), "there is no such tokenizer")
            })?),
            None => Tokenizer::find(model_path).filter(|_| model_path.is_dir()),
        };
        let tokenizer = found.map(Tokenizer::open).transpose()?;
        match (self.file, &tokenizer) {
            (Some(file), Some(tokenizer)) => self.read(file, tokenizer, decoder).map(Windows::Read),
            (Some(_), None) => Err(Error::NoTokenizer(model_path.clone())),
            (None, tokenizer) => self.plan_sampling(tokenizer.as_ref(), decoder),
        }
    }

    fn read(&self, file: &Path, tokenizer: &Tokenizer, of: &Decoder<'_>) -> Result<Vec<Vec<u32>>> {
        let tokens = read_tokens(file, tokenizer, self.tokens)?;
        let least = self.least_tokens.min(self.tokens);
        if tokens.len() < least {
            let found = tokens.len();
            let problem = format!("is too short: it has {found} of the {least} tokens needed");
            return Err(Error::InvalidFile { path: file.into(), problem });
        }
        let prefix = if self.prefixed { tokenizer.prefix()? } else { Vec::new() };
        let room = self.window.saturating_sub(prefix.len()).max(1);
        let windows: Vec<_> = tokens.chunks(room).map(|text| [&prefix, text].concat()).collect();
        windows.iter().try_for_each(|window| require_in_vocabulary(window, tokenizer, of))?;
        Ok(windows)
    }

    fn plan_sampling(&self, tokenizer: Option<&Tokenizer>, of: &Decoder<'_>) -> Result<Windows> {
        let prefix = match tokenizer {
            Some(tokenizer) => {
                let prefix = tokenizer.prefix()?;
                require_in_vocabulary(&prefix, tokenizer, of)?;
                prefix
            }
            None => of.start_token.into_iter().filter(|&token| is_known(token, of)).collect(),
        };
        let length = self.window.min(SAMPLE_LENGTH).min(self.tokens);
        let sequences = self.tokens.div_ceil(length);
        let sampling = Sampling { sequences, length, prefix, seed: self.seed };
        let needed = sampling.bytes(&of.config, Precision::Fast) as u64;
        let spare = spare_bytes();
        if needed > spare {
            return Err(Error::TooLargeToSample {
                path: of.source.model.path.clone(),
                needed,
                spare,
            });
        }
        Ok(Windows::ToSample { sampling, tokens: self.tokens })
    }
}

impl Windows {
    /// The tokens of each window. `progress` hears only of sampling.
    pub(crate) fn get(
        self,
        decoder: &Decoder<'_>,
        progress: Progress<'_, Error>,
    ) -> Result<Vec<Vec<u32>>> {
        match self {
            Self::Read(windows) => Ok(windows),
            Self::ToSample { sampling, tokens } => {
                let mut windows = decoder.model(Precision::Fast).sample(&sampling, progress)?;
                let excess = sampling.sequences * sampling.length - tokens;
                windows.last_mut().expect("there are tokens").truncate(sampling.length - excess);
                Ok(windows)
            }
        }
    }
}

fn is_known(token: u32, decoder: &Decoder<'_>) -> bool {
    (token as usize) < decoder.config.vocabulary
}

fn require_in_vocabulary(tokens: &[u32], from: &Tokenizer, decoder: &Decoder<'_>) -> Result<()> {
    tokens.iter().find(|&&token| !is_known(token, decoder)).map_or(Ok(()), |token| {
        let problem = format!(
            "gives token {token}, but the model's vocabulary has {}, so it is another model's",
            decoder.config.vocabulary
        );
        Err(Error::InvalidFile { path: from.path.clone(), problem })
    })
}
