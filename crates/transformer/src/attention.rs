//! Causal attention with grouped heads, over a cache of keys and values.
//!
//! A whole sequence and one sampled token take the same path: the new tokens' keys and values join
//! the cache, and then their queries attend to it.

use std::ops::Range;

use rayon::prelude::*;
use tensorbits_minifloat::FloatsMut;
use tensorbits_simd::pieces;

use crate::layer::Layer;
use crate::matrix::{Matrix, MatrixView, copy, split};
use crate::product::{PANEL, Packed, Product, Words};
use crate::rope::Rotor;
use crate::vector;
use crate::weights::Norm;

/// The tokens whose scores are held at a time. More would waste products above the diagonal.
const QUERY_BLOCK: usize = 32;

/// What one layer remembers of one sequence.
#[derive(Debug)]
pub(crate) struct Cache {
    rotor: Rotor,
    tokens: usize,
    heads: Vec<CachedHead>,
}

/// Both matrices are packed as right operands, so positions are the outputs of `keys` and the
/// inputs of `values`.
#[derive(Debug)]
struct CachedHead {
    keys: Packed,
    values: Packed,
}

impl Cache {
    /// An empty cache for a sequence that will have `length` tokens.
    pub(crate) fn new(layer: &Layer<'_>, length: usize) -> Self {
        let size = layer.config.head_size;
        let heads = (0..layer.config.key_value_heads).map(|_| CachedHead {
            keys: Packed::zeros(layer.float_type, [length, size]),
            values: Packed::zeros(layer.float_type, [size, length]),
        });
        Self { rotor: Rotor::new(&layer.settings.rope, length), tokens: 0, heads: heads.collect() }
    }

    /// Takes the next tokens' queries, keys and values, side by side in each row of `projected`,
    /// and writes the heads' outputs to `out`.
    pub(crate) fn attend(&mut self, layer: &Layer<'_>, projected: &mut [f32], out: FloatsMut<'_>) {
        let config = layer.config;
        let width = config.query_size() + 2 * config.key_size();
        let first = self.tokens;
        projected.chunks_exact_mut(width).for_each(|token| self.append(layer, token));

        let projected = MatrixView::new(&*projected, width);
        let blocks: Vec<_> = pieces(0..projected.rows(), QUERY_BLOCK).collect();
        let outs = split(out, blocks.iter().map(|block| block.len() * config.query_size()));
        blocks.into_par_iter().zip(outs).for_each_init(Vec::new, |scores, (block, mut out)| {
            let positions = first + block.start..first + block.end;
            for (index, head) in self.heads.iter().enumerate() {
                let queries = projected.slice(block.clone());
                let group = config.query_size() / config.key_value_heads;
                let columns = index * group..(index + 1) * group;
                let mixed = head.mix(layer, queries, columns.clone(), positions.clone(), scores);
                for (token, mixed) in mixed.chunks_exact(group).enumerate() {
                    let start = token * config.query_size() + columns.start;
                    copy(mixed, out.slice(start..start + group));
                }
            }
        });
    }

    fn append(&mut self, layer: &Layer<'_>, token: &mut [f32]) {
        let config = layer.config;
        let size = config.head_size;
        let (turned, values) = token.split_at_mut(config.query_size() + config.key_size());
        let (queries, keys) = turned.split_at_mut(config.query_size());
        layer.normalize(Norm::Queries, queries);
        layer.normalize(Norm::Keys, keys);
        self.rotor.turn_next(turned, size);
        let keys = turned[config.query_size()..].chunks_exact(size);
        for ((head, key), value) in self.heads.iter_mut().zip(keys).zip(values.chunks_exact(size)) {
            head.keys.set_output(self.tokens, key.into());
            head.values.set_inputs(self.tokens, MatrixView::new(value, size));
        }
        self.tokens += 1;
    }
}

impl CachedHead {
    /// The outputs of the query heads in `columns`, which share this head: a row for each head of
    /// each token.
    fn mix(
        &self,
        layer: &Layer<'_>,
        tokens: MatrixView<'_>,
        columns: Range<usize>,
        positions: Range<usize>,
        scores: &mut Vec<f32>,
    ) -> Vec<f32> {
        let config = layer.config;
        let size = config.head_size;
        let group = columns.len() / size;
        let rows = positions.len() * group;
        let mut queries = Matrix::zeros(layer.float_type, [tokens.rows(), columns.len()]);
        for token in 0..tokens.rows() {
            copy(tokens.row(token).slice(columns.clone()), queries.row_mut(token));
        }
        let queries = Words::of(MatrixView::new(queries.view().values(), size), layer.float_type);

        let window = layer.settings.window.unwrap_or(usize::MAX);
        let oldest_seen = |position: usize| (position + 1).saturating_sub(window);
        let seen = oldest_seen(positions.start) / PANEL * PANEL..positions.end;
        // Whole vectors spare the loops below their tails.
        let width = seen.len().next_multiple_of(vector::LANES);
        scores.resize(rows * width, 0.0);
        let mut score_rows: Vec<_> = scores.chunks_exact_mut(width).collect();
        let keys = seen.start..seen.start + width;
        Product::new(queries.left(), &self.keys, keys, 0..size).run(&mut score_rows);

        let mut totals = Vec::with_capacity(rows);
        for (row, scores) in score_rows.into_iter().enumerate() {
            let position = positions.start + row / group;
            if let Some(cap) = config.attention_cap {
                vector::soft_cap(scores, cap / config.attention_factor);
            }
            scores[..oldest_seen(position) - seen.start].fill(f32::NEG_INFINITY);
            scores[position + 1 - seen.start..].fill(f32::NEG_INFINITY);
            totals.push(vector::softmax_weights(scores, config.attention_factor));
        }

        let weights = Words::of(MatrixView::new(&*scores, width), layer.float_type);
        let mut mixed = vec![0.0; rows * size];
        let mut mixed_rows: Vec<_> = mixed.chunks_exact_mut(size).collect();
        Product::new(weights.left(), &self.values, 0..size, seen).run(&mut mixed_rows);
        for (row, total) in mixed_rows.into_iter().zip(totals) {
            vector::scale(row, total.recip());
        }
        mixed
    }
}
