//! Which tokens go to which experts.

use rayon::prelude::*;
use tensorbits_simd::pieces;

use crate::config::Experts;
use crate::linear::{Linear, project};
use crate::matrix::MatrixView;
use crate::product::ROW_BLOCK;
use crate::vector;

/// A token that an expert gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Routed {
    /// Its row in the residual stream.
    pub token: usize,
    /// The factor on the expert's output for it.
    pub weight: f32,
}

/// The choices of one layer's router.
#[derive(Debug, Default)]
pub(crate) struct Routing {
    /// The experts of each token.
    choices: Vec<Vec<usize>>,
    /// The tokens of each expert, in ascending order.
    pub(crate) experts: Vec<Vec<Routed>>,
}

impl Routing {
    /// With a `leader`, tokens go to its experts, but with the weights that this router gives.
    pub(crate) fn new(
        router: &Linear,
        experts: Experts,
        x: MatrixView<'_>,
        leader: Option<&Self>,
    ) -> Self {
        let blocks: Vec<_> = pieces(0..x.rows(), ROW_BLOCK).collect();
        let score = |block| project(std::slice::from_ref(router), x.slice(block));
        let mut scores = blocks.into_par_iter().map(score).collect::<Vec<_>>().concat();
        let mut routing = Self { choices: Vec::new(), experts: vec![Vec::new(); experts.count] };
        for (token, scores) in scores.chunks_exact_mut(experts.count).enumerate() {
            let choice = match leader {
                Some(leader) => leader.choices[token].clone(),
                None => best(scores, experts.chosen),
            };
            let mut total = vector::softmax_weights(scores, 1.0);
            if experts.normalized {
                total = choice.iter().map(|&expert| scores[expert]).sum();
            }
            for &expert in &choice {
                routing.experts[expert].push(Routed { token, weight: scores[expert] / total });
            }
            routing.choices.push(choice);
        }
        routing
    }
}

/// The places of the `count` highest scores, in ascending order. Ties go to the first.
fn best(scores: &[f32], count: usize) -> Vec<usize> {
    let mut places: Vec<_> = (0..scores.len()).collect();
    places.select_nth_unstable_by(count - 1, |&a, &b| {
        scores[b].total_cmp(&scores[a]).then(a.cmp(&b))
    });
    let mut best = places[..count].to_vec();
    best.sort_unstable();
    best
}
