//! How far one model's predictions are from another's.
//!
//! No row of logits is ever whole in memory, nor is a head. The vocabulary goes by in slabs, and
//! each token keeps running sums. With logits p and q, and Z for the sum of their exponentials,
//!
//! KL = Σ eᵖ·(p − q) / Zp − ln Zp + ln Zq.
//!
//! The sums are kept relative to the largest logit so far, and are rescaled when a larger one comes.

use std::ops::Range;

use rayon::prelude::*;
use tensorbits_simd::pieces;

use crate::head::Head;
use crate::model::{Model, Progress, Stream};
use crate::vector;

/// The token ids in a slab and the tokens in a block. Their logits stay in the L2 cache.
const SLAB: usize = 1024;
const BLOCK: usize = 96;
/// Neighbouring tokens' losses are alike, so the standard error comes from the means of this many
/// runs of tokens.
const ERROR_RUNS: usize = 32;

/// How a model predicts some tokens, beside the original.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scores {
    /// The mean over all positions of the KL divergence of its predictions from the original's, in
    /// nats. It is NaN if a model's logits are not finite.
    pub kl: f64,
    /// The standard error of that mean.
    pub kl_standard_error: f64,
    /// Its perplexity on all tokens but the first of each sequence.
    pub perplexity: f64,
    /// The share of positions at which its likeliest token is the original's.
    pub top_token_agreement: f64,
}

/// The result of [`Model::compare`].
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    /// The original's perplexity.
    pub perplexity: f64,
    /// The scores of the other models.
    pub models: Vec<Scores>,
}

/// The running sums of one model at one position.
#[derive(Clone, Copy, Debug)]
struct Tally {
    top_logit: f32,
    top_id: usize,
    /// Σ e^(logit − `top_logit`).
    mass: f64,
    /// Σ eᵖ·(p − q), on the scale of the original's `mass`.
    gap: f64,
    /// The logit of the token that really follows.
    next_logit: f32,
}

impl Tally {
    const EMPTY: Self =
        Self { top_logit: f32::MIN, top_id: 0, mass: 0.0, gap: 0.0, next_logit: f32::NAN };

    /// Takes in the logits of `ids` and replaces them by their exponentials. Returns the factor by
    /// which earlier sums shrink.
    fn add(&mut self, logits: &mut [f32], ids: &Range<usize>, next: Option<usize>) -> f64 {
        if let Some(next) = next.filter(|next| ids.contains(next)) {
            self.next_logit = logits[next - ids.start];
        }
        let top = vector::largest(logits);
        let mut shrink = 1.0;
        if top > self.top_logit {
            shrink = (f64::from(self.top_logit) - f64::from(top)).exp();
            self.top_logit = top;
            self.top_id = ids.start + logits.iter().position(|&logit| logit == top).unwrap_or(0);
        }
        self.mass = self.mass * shrink + f64::from(vector::exponentiate(logits, self.top_logit));
        shrink
    }

    fn log_mass(&self) -> f64 {
        f64::from(self.top_logit) + self.mass.ln()
    }
}

impl<E: Send> Model<'_, E> {
    /// Scores `others` against this model. Each comes with its stream of `sequences` after the
    /// last layer, and `stream` is this model's. Panics if their vocabularies differ in size.
    pub fn compare(
        &self,
        stream: &Stream,
        others: &[(Model<'_, E>, &Stream)],
        sequences: &[Vec<u32>],
        progress: Progress<'_, E>,
    ) -> Result<Comparison, E> {
        let vocabulary = self.config.vocabulary;
        let mut models = vec![*self];
        let mut inputs = vec![self.head_inputs(stream)?];
        for (model, stream) in others {
            assert_eq!(model.config.vocabulary, vocabulary, "the sizes of the vocabularies");
            models.push(*model);
            inputs.push(model.head_inputs(stream)?);
        }
        let nexts = sequences.iter().flat_map(|tokens| {
            (1..=tokens.len()).map(|next| tokens.get(next).map(|&token| token as usize))
        });
        let nexts: Vec<_> = nexts.collect();

        let mut tallies = vec![Tally::EMPTY; nexts.len() * models.len()];
        for ids in pieces(0..vocabulary, SLAB) {
            let heads = models.par_iter().map(|model| Head::read(model, ids.clone()));
            let heads = heads.collect::<Result<Vec<_>, E>>()?;
            let blocks = tallies.par_chunks_mut(BLOCK * models.len()).zip(nexts.par_chunks(BLOCK));
            blocks.enumerate().for_each(|(block, (tallies, nexts))| {
                let rows = block * BLOCK..block * BLOCK + nexts.len();
                let logits = heads.iter().zip(&inputs);
                let logits = logits.map(|(head, x)| head.logits(x.view().slice(rows.clone())));
                tally_block(logits.collect(), &ids, nexts, tallies);
            });
            progress(ids.end as f64 / vocabulary as f64)?;
        }
        Ok(summarize(&tallies, &nexts, models.len()))
    }
}

/// `logits` holds each model's, and `tallies` each token's for each model. The original is first.
fn tally_block(
    mut logits: Vec<Vec<f32>>,
    ids: &Range<usize>,
    nexts: &[Option<usize>],
    tallies: &mut [Tally],
) {
    let mut weights = vec![0.0; ids.len()];
    for (token, tallies) in tallies.chunks_exact_mut(logits.len()).enumerate() {
        let row = token * ids.len()..(token + 1) * ids.len();
        let (original, others) = logits.split_at_mut(1);
        let original = &original[0][row.clone()];
        weights.copy_from_slice(original);
        let shrink = tallies[0].add(&mut weights, ids, nexts[token]);
        for (tally, logits) in tallies[1..].iter_mut().zip(others) {
            let logits = &mut logits[row.clone()];
            let gap = vector::weighted_difference(&weights, original, logits);
            tally.gap = tally.gap * shrink + f64::from(gap);
            tally.add(logits, ids, nexts[token]);
        }
    }
}

fn summarize(tallies: &[Tally], nexts: &[Option<usize>], models: usize) -> Comparison {
    let of_model = |model: usize| tallies.iter().skip(model).step_by(models);
    let perplexity = |model| {
        let followed = of_model(model).zip(nexts).filter(|(_, next)| next.is_some());
        mean(followed.map(|(tally, _)| tally.log_mass() - f64::from(tally.next_logit))).exp()
    };
    let scores = (1..models).map(|model| {
        let pairs = of_model(0).zip(of_model(model));
        let kls = pairs.clone().map(|(p, q)| q.gap / p.mass - p.log_mass() + q.log_mass());
        let kls: Vec<_> = kls.collect();
        let kl = mean(kls.iter().copied());
        Scores {
            // Rounding can leave a KL of nearly zero below it. `max` would also hide a NaN.
            kl: if kl < 0.0 { 0.0 } else { kl },
            kl_standard_error: standard_error(&kls),
            perplexity: perplexity(model),
            top_token_agreement: mean(pairs.map(|(p, q)| f64::from(p.top_id == q.top_id))),
        }
    });
    Comparison { perplexity: perplexity(0), models: scores.collect() }
}

fn mean(values: impl Iterator<Item = f64> + Clone) -> f64 {
    values.clone().sum::<f64>() / values.count() as f64
}

fn standard_error(values: &[f64]) -> f64 {
    let overall = mean(values.iter().copied());
    let runs = values.chunks(values.len().div_ceil(ERROR_RUNS).max(1));
    let count = runs.len() as f64;
    let excesses = runs.map(|run| run.iter().map(|value| value - overall).sum::<f64>());
    let squares: f64 = excesses.map(|excess| excess * excess).sum();
    (squares * count / (count - 1.0)).sqrt() / values.len() as f64
}
