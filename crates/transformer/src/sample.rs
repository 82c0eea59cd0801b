//! Text that a model writes itself, many sequences at a time.

use std::ops::Range;

use rayon::prelude::*;
use tensorbits_simd::pieces;

use crate::attention::Cache;
use crate::config::Config;
use crate::head::Head;
use crate::layer::Layer;
use crate::model::{Model, Progress};
use crate::pass::{Buffers, Pass, Span};
use crate::product::Precision;
use crate::vector;
use crate::weights::TensorId;

/// The ids from which a sequence's first free token is drawn, so that the sequences differ in
/// subject. In most vocabularies they are common pieces of words, after the bytes and the special
/// tokens.
const OPENING_IDS: Range<usize> = 1000..8000;
/// The most sequences in a batch. More are no faster, since the caches then take most of the time.
const MOST_BATCH: usize = 64;
/// What the caches of a batch may take if the weights take less.
const CACHE_BYTES: usize = 512 << 20;

/// What to sample. Each sequence is the prefix, one random common token, and then the model's own
/// choices at temperature 1. It goes on past any end-of-text token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// The number of sequences.
    pub sequences: usize,
    /// The tokens in each, with the prefix.
    pub length: usize,
    /// What each starts with, such as the token that the tokenizer puts before every text.
    pub prefix: Vec<u32>,
    /// The seed of the random choices.
    pub seed: u64,
}

impl Sampling {
    /// About how much memory it takes. Every layer is needed for every token, so all the weights
    /// are held at once.
    pub fn bytes(&self, config: &Config, precision: Precision) -> usize {
        let caches = self.batch(config, precision) * self.cache_bytes(config, precision);
        weight_bytes(config, precision).saturating_add(caches)
    }

    /// What the caches of one sequence take.
    fn cache_bytes(&self, config: &Config, precision: Precision) -> usize {
        let token = 2 * config.key_size() * config.layers.len() * precision.float_type().size();
        token.saturating_mul(self.length).max(1)
    }

    fn batch(&self, config: &Config, precision: Precision) -> usize {
        let room = CACHE_BYTES.max(weight_bytes(config, precision) / 2);
        let most = (room / self.cache_bytes(config, precision)).clamp(1, MOST_BATCH);
        self.sequences.div_ceil(self.sequences.div_ceil(most).max(1)).max(1)
    }

    /// A number in [0, 1) that depends on nothing but the seed and the token's place.
    fn uniform(&self, sequence: usize, position: usize) -> f64 {
        let place = (sequence * self.length + position) as u64;
        f64::from(tensorbits_minifloat::seeded_bits(self.seed, place)) / 2_f64.powi(32)
    }

    fn opening(&self, sequence: usize, vocabulary: usize) -> Vec<u32> {
        let ids = if vocabulary >= OPENING_IDS.end { OPENING_IDS } else { 0..vocabulary };
        let offset = self.uniform(sequence, self.prefix.len()) * ids.len() as f64;
        let first = (ids.start + offset as usize) as u32;
        self.prefix.iter().copied().chain([first]).take(self.length).collect()
    }
}

fn weight_bytes(config: &Config, precision: Precision) -> usize {
    let held = config.tensors().filter(|&tensor| tensor != TensorId::Embedding);
    let values = held.map(|tensor| config.dims(tensor).iter().product());
    values.fold(0, usize::saturating_add).saturating_mul(precision.float_type().size())
}

impl<E: Send> Model<'_, E> {
    /// Samples sequences of tokens. Panics if the prefix is not in the vocabulary.
    pub fn sample(
        &self,
        sampling: &Sampling,
        progress: Progress<'_, E>,
    ) -> Result<Vec<Vec<u32>>, E> {
        let config = self.config;
        let layers = (0..config.layers.len()).map(|index| self.layer(index));
        let layers = layers.collect::<Result<Vec<_>, E>>()?;
        let head = Head::read(self, 0..config.vocabulary)?;
        let openings = (0..sampling.sequences).map(|at| sampling.opening(at, config.vocabulary));
        let mut sequences: Vec<_> = openings.collect();
        let mut buffers = Buffers::default();
        for batch in pieces(0..sampling.sequences, sampling.batch(config, self.precision)) {
            let sequences = &mut sequences[batch.clone()];
            let caches_of = |layer: &Layer<'_>| -> Vec<_> {
                batch.clone().map(|_| Cache::new(layer, sampling.length)).collect()
            };
            let mut caches: Vec<_> = layers.par_iter().map(caches_of).collect();
            for position in 1..sampling.length {
                let last = sequences.iter().map(|tokens| vec![tokens[position - 1]]);
                let mut stream = self.embed(&last.collect::<Vec<_>>())?;
                for (layer, caches) in layers.iter().zip(&mut caches) {
                    let spans = caches.iter_mut().map(|c| Span { tokens: 1, cache: Some(c) });
                    Pass::new(layer, &mut stream.residual, spans.collect(), &mut buffers)
                        .finish(layer);
                }
                let mut logits = head.logits(self.head_inputs(&stream)?.view());
                let rows = logits.par_chunks_mut(config.vocabulary).zip(&mut *sequences);
                rows.zip(batch.clone()).for_each(|((logits, tokens), sequence)| {
                    if tokens.len() == position {
                        tokens.push(draw(logits, sampling.uniform(sequence, position)));
                    }
                });
                let done = batch.start * sampling.length + batch.len() * (position + 1);
                progress(done as f64 / (sampling.sequences * sampling.length) as f64)?;
            }
        }
        Ok(sequences)
    }
}

/// The token at which the running sum of the probabilities passes `uniform`.
fn draw(logits: &mut [f32], uniform: f64) -> u32 {
    /// The search goes by runs of this many tokens, and then inside one run.
    const RUN: usize = 256;
    let top = vector::largest(logits);
    let runs: Vec<_> = logits.chunks_mut(RUN).map(|run| vector::exponentiate(run, top)).collect();
    let mut rest = uniform * runs.iter().copied().map(f64::from).sum::<f64>();
    let mut find = |weights: &[f32]| {
        let passes = |&weight: &f32| {
            let passes = rest < f64::from(weight);
            if !passes {
                rest -= f64::from(weight);
            }
            passes
        };
        // Rounding can leave a little over, which goes to the last possible token.
        let last = || weights.iter().rposition(|&weight| weight > 0.0);
        weights.iter().position(passes).or_else(last).unwrap_or(0)
    };
    let first = find(&runs) * RUN;
    (first + find(&logits[first..logits.len().min(first + RUN)])) as u32
}
