//! What can go wrong.

use tensorbits_quant::QuantError;

/// A refused call.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum SolverError {
    /// A buffer does not fit the number of inputs.
    #[error("expected {expected}, found {found} values")]
    Length { expected: String, found: usize },
    /// A value cannot be part of a sum of products of inputs.
    #[error("expected {expected} in the moment at [{row}, {column}], found {found}")]
    Moment { expected: &'static str, row: usize, column: usize, found: f32 },
    /// No damping made the moment positive definite.
    #[error("expected a positive semidefinite moment, found one that no damping mends")]
    Indefinite,
    /// The damping is not a positive number.
    #[error("expected a positive and finite damping, found {0}")]
    Damping(f32),
    /// The quantiser refused the weights.
    #[error(transparent)]
    Quant(#[from] QuantError),
}

/// The number of rows of `columns` values in a buffer of `len`.
pub(crate) fn count_rows(what: &str, len: usize, columns: usize) -> Result<usize, SolverError> {
    match len.is_multiple_of(columns) {
        true => Ok(len / columns),
        false => {
            let expected = format!("{what} for a multiple of {columns} inputs");
            Err(SolverError::Length { expected, found: len })
        }
    }
}
