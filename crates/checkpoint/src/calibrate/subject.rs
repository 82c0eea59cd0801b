//! The model that is calibrated: its forward pass, and which of its matrices are asked for.

use std::collections::HashMap;
use std::ops::Range;

use rayon::prelude::*;
use tensorbits_minifloat::FloatsMut;
use tensorbits_simd::pieces;
use tensorbits_transformer::{
    Config, Model, Precision, Projection, Rotated, Rotations, Stage, TensorId, Weights,
};

use super::request::{Receiver, Request};
use super::rotation::choose_rotations;
use crate::error::{Error, Result};
use crate::evaluate::decoder::Decoder;
use crate::plain::matrix::Matrix;
use crate::plain::source::Source;

#[derive(Debug)]
pub(super) struct Subject<'a> {
    pub(super) decoder: Decoder<'a>,
    pub(super) requests: &'a [Request<'a>],
    /// The requests for the matrices of the layers' stages.
    pub(super) indexes: HashMap<TensorId, usize>,
    pub(super) rotations: Rotations,
}

/// A requested matrix of a stage.
#[derive(Debug, Clone, Copy)]
pub(super) struct Member<'a> {
    pub(super) id: TensorId,
    /// Its place among the stage's linear layers.
    pub(super) place: usize,
    pub(super) request: &'a Request<'a>,
}

impl<'a> Subject<'a> {
    pub(super) fn new(source: &'a Source<'a>, requests: &'a [Request<'a>]) -> Result<Self> {
        let decoder = Decoder::new(source)?;
        // A stack of experts holds many matrices under one name.
        let place = |matrix: &Matrix<'_>| (matrix.weight.name.clone(), matrix.view.first_row);
        let requested = requests.iter().enumerate();
        let requested: HashMap<_, _> =
            requested.map(|(at, one)| (place(&one.matrix), at)).collect();
        let staged =
            |id: &TensorId| matches!(id, TensorId::Matrix(_, of) if *of != Projection::Router);
        let indexes = decoder.config.tensors().filter(staged).filter_map(|id| {
            let matrix = decoder.matrix(id);
            let &index = requested.get(&place(matrix))?;
            let found = &requests[index].matrix;
            (found.view == matrix.view && found.sides() == matrix.sides()).then_some((id, index))
        });
        let indexes = indexes.collect();
        let rotations = choose_rotations(&decoder, requests, &indexes);
        Ok(Self { decoder, requests, indexes, rotations })
    }

    pub(super) fn config(&self) -> &Config {
        &self.decoder.config
    }

    /// The model after the rotations.
    pub(super) fn model(&self) -> Model<'_, Error> {
        Model { weights: self, ..self.unrotated() }
    }

    pub(super) fn unrotated(&self) -> Model<'_, Error> {
        self.decoder.model(Precision::Fast)
    }

    fn rotated(&self) -> Rotated<'_, Error> {
        Rotated::new(self.config(), &self.decoder, self.rotations)
    }

    /// Panics unless the matrix is a member of a stage.
    pub(super) fn request(&self, id: TensorId) -> &'a Request<'a> {
        &self.requests[self.indexes[&id]]
    }

    pub(super) fn members(&self, layer: usize, stage: Stage) -> Vec<Member<'a>> {
        let member = |(place, projection)| {
            let id = TensorId::Matrix(layer, projection);
            let &index = self.indexes.get(&id)?;
            Some(Member { id, place, request: &self.requests[index] })
        };
        self.config().projections(stage).into_iter().enumerate().filter_map(member).collect()
    }

    /// Gives `receiver` the tensors that stay plain and that the rotations change.
    pub(super) fn deliver_rotated(&self, receiver: &dyn Receiver) -> Result<()> {
        /// Whole runs of any rotation.
        const ROWS: usize = 1024;
        let rotated = self.rotated();
        let is_due = |id: &TensorId| rotated.changes(*id) && !self.indexes.contains_key(id);
        for id in self.config().tensors().filter(is_due) {
            for rows in pieces(0..self.config().dims(id)[0], ROWS) {
                let values = read_rows(self.model(), id, rows.clone())?;
                receiver.plain(self.decoder.matrix(id).weight, rows.start, &values)?;
            }
        }
        Ok(())
    }
}

impl Weights for Subject<'_> {
    type Error = Error;

    fn read(&self, id: TensorId, rows: Range<usize>, out: FloatsMut<'_>) -> Result<()> {
        self.rotated().read(id, rows, out)
    }
}

fn read_rows(model: Model<'_, Error>, id: TensorId, rows: Range<usize>) -> Result<Vec<f32>> {
    /// A reader holds a copy of so many rows.
    const ROWS: usize = 128;
    let [_, columns] = model.config.dims(id);
    let mut values = vec![0.0_f32; rows.len() * columns];
    values.par_chunks_mut(ROWS * columns).enumerate().try_for_each(|(index, out)| {
        let first = rows.start + index * ROWS;
        model.weights.read(id, first..first + out.len() / columns, out.into())
    })?;
    Ok(values)
}

/// The members of a stage with their values.
pub(super) fn read_all<'a>(
    model: Model<'_, Error>,
    members: &[Member<'a>],
) -> Result<Vec<(&'a Request<'a>, Vec<f32>)>> {
    let read = |&Member { id, request, .. }: &Member<'a>| {
        Ok((request, read_rows(model, id, 0..model.config.dims(id)[0])?))
    };
    members.iter().map(read).collect()
}
