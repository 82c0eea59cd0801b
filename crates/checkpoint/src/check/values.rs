//! Whether the values are numbers, and could be those of a trained model.

use std::collections::HashSet;

use tensorbits_container::Container;
use tensorbits_minifloat::{FloatType, Floats, largest_magnitude};

use crate::error::{Error, Result};
use crate::finding::{Finding, FindingKind};
use crate::monitor::Monitor;
use crate::plain::matrix::Matrix;
use crate::plain::source::{Source, Weight};
use crate::stream::workers::Stream;

/// A matrix with no value this large is as good as zero. MX scales of 0 give about 1e-38.
const LEAST_LARGEST: f64 = 1e-30;
/// Most weights of a trained matrix are under 1. Inverting a tensor scale multiplies them by 1e5
/// or more. A bare file may hold any data, so there the bound is the largest f16.
const MOST_TYPICAL_WEIGHT: f64 = 1e3;
const MOST_TYPICAL_VALUE: f64 = 65504.0;
/// How many values of each piece stand for it.
const SAMPLES: usize = 61;

#[derive(Debug, Clone, Copy, Default)]
struct Sizes {
    largest: f64,
    sampled: usize,
    /// How many of the samples are over the bound.
    over: usize,
    has_fault: bool,
}

impl Sizes {
    fn of(values: Floats<'_>, bound: f64) -> Self {
        let samples = (0..values.len()).step_by((values.len() / SAMPLES) | 1);
        let over = samples.clone().filter(|&index| values.value(index).abs() > bound).count();
        Self { largest: largest_magnitude(values), sampled: samples.len(), over, has_fault: false }
    }

    fn problem(&self) -> Option<String> {
        let Self { largest, sampled, over, has_fault } = *self;
        match largest {
            _ if has_fault || sampled == 0 => None,
            0.0 => Some("decodes to all zeros".into()),
            ..LEAST_LARGEST => Some(format!("decodes to nearly all zeros, {largest:.1e} at most")),
            _ if 2 * over > sampled => {
                Some(format!("decodes to absurdly large values, up to {largest:.1e}"))
            }
            _ => None,
        }
    }
}

pub(super) fn faults(source: &Source<'_>, monitor: &Monitor) -> Result<Vec<Finding>> {
    let scales: Vec<_> = source.dropped.iter().map(|e| Weight::stored(source.model, e)).collect();
    let matrices: Vec<_> = source.weights.iter().chain(&scales).filter_map(Matrix::whole).collect();
    let is_bare = source.model.container == Container::BareFile;
    let bound = if is_bare { MOST_TYPICAL_VALUE } else { MOST_TYPICAL_WEIGHT };
    let stream = Stream::start(monitor, matrices.iter().map(Matrix::stored_bytes).sum())?;
    let pieces = matrices.iter().enumerate();
    let pieces = pieces.flat_map(|(at, matrix)| matrix.cut(matrix.stored_unit()).pieces(at));

    let mut sizes = vec![Sizes::default(); matrices.len()];
    let mut findings = Vec::new();
    let mut subjects = HashSet::new();
    stream.run(
        pieces,
        |&at, piece, scratch| {
            let matrix = &matrices[at];
            let read = matrix.read(piece, &mut scratch.reading).and_then(|values| {
                matrix.ensure_finite(piece, values)?;
                Ok(matrix.weight.encoded.as_ref().map(|_| Sizes::of(values, bound)))
            });
            match read {
                Ok(sizes) => Ok(Ok(sizes.unwrap_or_default())),
                Err(Error::Damaged(finding)) => Ok(Err(finding)),
                Err(Error::Overflow { tensor, position, dtype, .. }) => {
                    Ok(Err(overflow(&tensor, &position, dtype)))
                }
                Err(error) => Err(error),
            }
        },
        |&at, _, found| match found {
            Ok(found) => {
                sizes[at].largest = sizes[at].largest.max(found.largest);
                sizes[at].sampled += found.sampled;
                sizes[at].over += found.over;
            }
            Err(finding) => {
                sizes[at].has_fault = true;
                findings.extend(subjects.insert(finding.subject.clone()).then_some(finding));
            }
        },
    )?;
    stream.finish()?;
    let is_scaled =
        |matrix: &Matrix<'_>| matrix.weight.encoded.as_ref().and_then(|e| e.scaling()).is_some();
    for (matrix, sizes) in matrices.iter().zip(sizes).filter(|(matrix, _)| is_scaled(matrix)) {
        findings.extend(
            sizes.problem().map(|text| FindingKind::ImplausibleWeight.about(&matrix.name, text)),
        );
    }
    Ok(findings)
}

fn overflow(tensor: &str, position: &[usize], of: FloatType) -> Finding {
    let message = format!("decodes to a value beyond the range of {of} at {position:?}");
    FindingKind::NonFiniteWeight.about(tensor, message)
}
