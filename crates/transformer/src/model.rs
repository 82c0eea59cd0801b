//! A model, of which one layer at a time is in memory, and the tokens that go through it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use crate::config::Config;
use crate::head::Head;
use crate::layer::Layer;
use crate::linear::Linear;
use crate::matrix::MatrixView;
use crate::pass::{Buffers, Pass, Span, groups};
use crate::product::{Packed, Precision};
use crate::vector;
use crate::weights::{Projection, TensorId, Weights};

/// Is told the share of a call's work that is done, from 0 to 1. An error stops the call.
pub type Progress<'a, E> = &'a mut dyn FnMut(f64) -> Result<(), E>;

/// A decoder whose weights are read when they are needed. Its calls use the threads of the
/// caller's rayon pool, and their results do not depend on how many there are.
pub struct Model<'a, E> {
    /// Its settings, which have passed [`Config::check`].
    pub config: &'a Config,
    /// Its weights.
    pub weights: &'a dyn Weights<Error = E>,
    /// The precision of its products.
    pub precision: Precision,
}

impl<E> Clone for Model<'_, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Copy for Model<'_, E> {}

impl<E> fmt::Debug for Model<'_, E> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Model");
        fields.field("config", self.config).field("precision", &self.precision);
        fields.finish_non_exhaustive()
    }
}

impl<'a, E: Send> Model<'a, E> {
    /// The stream before the first layer. Each sequence starts at position 0 and sees only itself.
    /// Panics if a token is not in the vocabulary.
    pub fn embed(&self, sequences: &[Vec<u32>]) -> Result<Stream, E> {
        let width = self.config.hidden_size;
        let tokens = sequences.concat();
        let mut residual = vec![0.0; tokens.len() * width];
        residual.par_chunks_mut(width).zip(tokens).try_for_each(|(row, token)| {
            let token = token as usize;
            assert!(token < self.config.vocabulary, "token {token} is not in the vocabulary");
            self.weights.read(TensorId::Embedding, token..token + 1, (&mut *row).into())?;
            vector::scale(row, self.config.embedding_factor);
            Ok(())
        })?;
        Ok(Stream::new(residual, width, sequences.iter().map(Vec::len).collect()))
    }

    /// Reads a layer. Panics if the model has fewer.
    pub fn layer(&self, index: usize) -> Result<Layer<'a>, E> {
        let config = self.config;
        let settings = &config.layers[index];
        let linear = |projection| {
            let id = TensorId::Matrix(index, projection);
            let bias = config.has_bias(projection).then_some(TensorId::Bias(index, projection));
            let bias = bias.map(|bias| self.vector(bias)).transpose()?;
            Ok(Linear { bias, ..self.linear(id, 0..config.dims(id)[0])? })
        };
        let stage = |stage| config.projections(stage).into_par_iter().map(linear).collect();
        let gains = |norm| Ok((norm, self.gains(TensorId::Gains(index, norm))?));
        Ok(Layer {
            config,
            settings,
            float_type: self.precision.float_type(),
            stages: config.stages(index).into_par_iter().map(stage).collect::<Result<_, E>>()?,
            router: settings.experts.map(|_| linear(Projection::Router)).transpose()?,
            gains: config.norms().into_iter().map(gains).collect::<Result<_, E>>()?,
        })
    }

    /// The stream after the last layer. Panics if a token is not in the vocabulary.
    pub fn forward(&self, sequences: &[Vec<u32>], progress: Progress<'_, E>) -> Result<Stream, E> {
        let mut stream = self.embed(sequences)?;
        let count = self.config.layers.len();
        for index in 0..count {
            stream.run(&self.layer(index)?);
            progress((index + 1) as f64 / count as f64)?;
        }
        stream.release_buffers();
        Ok(stream)
    }

    /// The logits of a stream that has been through every layer, with a row for each token.
    pub fn logits(&self, stream: &Stream) -> Result<Vec<f32>, E> {
        let head = Head::read(self, 0..self.config.vocabulary)?;
        Ok(head.logits(self.head_inputs(stream)?.view()))
    }

    /// Some rows of a matrix, without its bias.
    pub(crate) fn linear(&self, id: TensorId, rows: Range<usize>) -> Result<Linear, E> {
        let dims = [rows.len(), self.config.dims(id)[1]];
        let weights = Packed::read(self.precision.float_type(), dims, |piece, out| {
            self.weights.read(id, rows.start + piece.start..rows.start + piece.end, out)
        })?;
        let input_quantizer = self.weights.input_quantizer(id);
        Ok(Linear { id, weights: Arc::new(weights), bias: None, input_quantizer })
    }

    fn vector(&self, id: TensorId) -> Result<Vec<f32>, E> {
        let mut values = vec![0.0; self.config.dims(id)[1]];
        self.weights.read(id, 0..1, values.as_mut_slice().into())?;
        Ok(values)
    }

    pub(crate) fn gains(&self, id: TensorId) -> Result<Vec<f32>, E> {
        Ok(self.vector(id)?.into_iter().map(|gain| gain + self.config.gain_offset).collect())
    }
}

/// The residual stream of some sequences, between two layers.
#[derive(Debug)]
pub struct Stream {
    pub(crate) residual: Vec<f32>,
    width: usize,
    lengths: Vec<usize>,
    buffers: Buffers,
}

impl Clone for Stream {
    fn clone(&self) -> Self {
        Self::new(self.residual.clone(), self.width, self.lengths.clone())
    }
}

impl Stream {
    /// A stream with the given rows of `width` values, as when one is resumed from a file. Panics
    /// unless there is a row for each token of sequences of these `lengths`.
    pub fn new(residual: Vec<f32>, width: usize, lengths: Vec<usize>) -> Self {
        assert_eq!(residual.len(), lengths.iter().sum::<usize>() * width, "the size of a stream");
        Self { residual, width, lengths, buffers: Buffers::default() }
    }

    /// Its values in f32, with a row for each token.
    pub fn residual(&self) -> MatrixView<'_> {
        MatrixView::new(&self.residual, self.width)
    }

    /// Starts on a layer. The pass holds a stage's inputs for all the tokens, and the stream keeps
    /// that memory for the next pass.
    pub fn enter(&mut self, layer: &Layer<'_>) -> Pass<'_> {
        Pass::new(layer, &mut self.residual, whole_sequences(&self.lengths), &mut self.buffers)
    }

    /// Frees the memory that is kept for the next pass.
    pub fn release_buffers(&mut self) {
        self.buffers = Buffers::default();
    }

    /// Goes through a whole layer, a few thousand tokens at a time.
    pub fn run(&mut self, layer: &Layer<'_>) {
        // Enough to give each of 16 threads a block of rows, and each of 128 experts a good one.
        const TOKENS: usize = 4096;
        let mut residual = self.residual.as_mut_slice();
        for (rows, lengths) in groups(&mut self.lengths, TOKENS, |&length| length) {
            let (part, rest) = residual.split_at_mut(rows.len() * self.width);
            Pass::new(layer, part, whole_sequences(lengths), &mut self.buffers).finish(layer);
            residual = rest;
        }
    }
}

fn whole_sequences(lengths: &[usize]) -> Vec<Span<'static>> {
    lengths.iter().map(|&tokens| Span { tokens, cache: None }).collect()
}
