//! The kinds of file that statistics come from.

use std::path::Path;

use tensorbits_container::{Container, Model};

use super::statistics_file::{StatisticsFile, Summary};
use crate::error::{Error, Result};
use crate::gguf::imatrix::Imatrix;
use crate::plain::matrix::Matrix;

#[derive(Debug)]
pub(super) enum AnyStatistics {
    /// From the Python package's hooks.
    Hooks(Box<StatisticsFile>),
    Imatrix(Imatrix),
}

impl AnyStatistics {
    pub(super) fn open(path: &Path) -> Result<Self> {
        if let Some(imatrix) = Imatrix::open_listed(path) {
            return imatrix.map(Self::Imatrix);
        }
        match Model::open(path)? {
            file if file.container == Container::Gguf => {
                Imatrix::from_gguf(file).map(Self::Imatrix)
            }
            file => StatisticsFile::new(file).map(|file| Self::Hooks(file.into())),
        }
    }

    pub(super) fn fault(&self, problem: String) -> Error {
        match self {
            Self::Hooks(file) => file.fault(problem),
            Self::Imatrix(file) => Error::InvalidFile { path: file.path().into(), problem },
        }
    }

    /// `None` if the file has nothing on `matrix`.
    pub(super) fn summary(&self, matrix: &Matrix<'_>) -> Result<Option<Summary>> {
        let [_, inputs] = matrix.sides();
        match self {
            Self::Hooks(file) => file.summary(&matrix.name),
            Self::Imatrix(file) => {
                Ok(file.importance(&matrix.name, inputs)?.map(|found| Summary {
                    moment: matrix.name.to_string(),
                    inputs,
                    tokens: found.tokens,
                    largest_input: None,
                    weight_norm: None,
                }))
            }
        }
    }

    pub(super) fn moment(&self, summary: &Summary) -> Result<Vec<f32>> {
        match self {
            Self::Hooks(file) => file.moment(summary),
            Self::Imatrix(file) => {
                let found = file.importance(&summary.moment, summary.inputs)?;
                found
                    .map(|found| found.squares)
                    .ok_or_else(|| Error::SourceChanged(file.path().into()))
            }
        }
    }
}
