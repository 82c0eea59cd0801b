//! Batch dims, broadcast as in NumPy.

use crate::VerifyError;

/// The dims that both `left` and `right` broadcast to, if there are any.
fn common_dims(left: &[usize], right: &[usize]) -> Option<Vec<usize>> {
    let rank = left.len().max(right.len());
    let dim =
        |dims: &[usize], axis: usize| (axis + dims.len()).checked_sub(rank).map(|at| dims[at]);
    (0..rank)
        .map(|axis| match (dim(left, axis).unwrap_or(1), dim(right, axis).unwrap_or(1)) {
            (1, size) | (size, 1) => Some(size),
            (left, right) => (left == right).then_some(left),
        })
        .collect()
}

/// Finds, for an element of a broadcast tensor, the element of the original.
#[derive(Clone, Debug)]
pub(crate) struct Broadcast {
    /// Each broadcast dim with the original's stride along it, innermost first.
    axes: Vec<(usize, usize)>,
}

impl Broadcast {
    /// `None` unless `original` broadcasts to `dims`.
    pub(crate) fn new(original: &[usize], dims: &[usize]) -> Option<Self> {
        if common_dims(original, dims)? != dims {
            return None;
        }
        let mut stride = 1;
        let axes = dims.iter().rev().zip(original.iter().rev()).map(|(&dim, &size)| {
            let axis = (dim, if size == 1 { 0 } else { stride });
            stride *= size;
            axis
        });
        Some(Self { axes: axes.collect() })
    }

    /// Both indexes are in row-major order.
    pub(crate) fn original_index(&self, mut index: usize) -> usize {
        let mut original = 0;
        for &(dim, stride) in &self.axes {
            original += index % dim * stride;
            index /= dim;
        }
        original
    }

    /// The original's stride along the last axis: 1, or 0 if it is repeated there.
    pub(crate) fn last_stride(&self) -> usize {
        self.axes.first().map_or(0, |&(_, stride)| stride)
    }
}

/// The sizes of a batched product, and the matrix of each operand that each result takes.
#[derive(Clone, Debug)]
pub(crate) struct Product {
    /// The result's dims: the batch, then M and N.
    pub(crate) dims: Vec<usize>,
    pub(crate) m: usize,
    pub(crate) n: usize,
    pub(crate) k: usize,
    batches: [Broadcast; 2],
}

impl Product {
    /// For a left operand `[…, M, K]` and a right one `[…, K, N]`, or `[…, N, K]` if `transposed`.
    pub(crate) fn new(
        names: [&'static str; 2],
        left: &[usize],
        right: &[usize],
        transposed: bool,
    ) -> Result<Self, VerifyError> {
        let Some((left_batch, &[m, k])) = left.split_last_chunk() else {
            return Err(VerifyError::of_dims(names[0], "[..., M, K]", left));
        };
        let (right_batch, n) = match (right.split_last_chunk(), transposed) {
            (Some((batch, &[n, depth])), true) | (Some((batch, &[depth, n])), false)
                if depth == k =>
            {
                (batch, n)
            }
            _ => {
                let form = if transposed { "[..., N, K]" } else { "[..., K, N]" };
                return Err(VerifyError::of_dims(names[1], format!("{form} with K = {k}"), right));
            }
        };
        let Some(mut dims) = common_dims(left_batch, right_batch) else {
            let expected = format!("batch dims that broadcast with {left_batch:?}");
            return Err(VerifyError::of_dims(names[1], expected, right));
        };
        let batches = [left_batch, right_batch]
            .map(|batch| Broadcast::new(batch, &dims).expect("these are the common dims"));
        dims.extend([m, n]);
        // The limit leaves room for a few f64 for each result.
        let extent = dims.iter().try_fold(32_usize, |size, &dim| size.checked_mul(dim.max(1)));
        if extent.is_none_or(|extent| extent > isize::MAX as usize) {
            return Err(VerifyError::of_dims("the result", "a size that fits in memory", &dims));
        }
        Ok(Self { dims, m, n, k, batches })
    }

    /// The matrix of each operand that the result's matrix `batch` takes.
    pub(crate) fn matrices(&self, batch: usize) -> [usize; 2] {
        self.batches.each_ref().map(|broadcast| broadcast.original_index(batch))
    }

    /// The number of results.
    pub(crate) fn len(&self) -> usize {
        self.dims.iter().product()
    }
}
