//! Compares two tensors of one scheme and shape part by part, and tries the causes that involve
//! several parts.

use std::cell::OnceCell;

use tensorbits_minifloat::{FloatType, Floats};
use tensorbits_quant::{Maker, Part, Quantized, Quantizer, TensorScale};

use super::comparison::Comparison;
use super::report::{Cause, Diff, Explanation};
use super::{explain, rounding};
use crate::cells::{Cells, Number, block_dims};

/// Another scale moves no value by more than this share of its block's largest. Clipping 8 to 6 in
/// FP4 takes a quarter, and a scale that is simply wrong by a factor of two takes a half.
const RESCALING_ERROR: f64 = 0.4;

pub(super) fn compare(
    got: &Quantized<'_>,
    want: &Quantized<'_>,
    source: Option<Floats<'_>>,
) -> Diff {
    let [got_parts, want_parts] = [got, want].map(cells_of);
    let pairs = got_parts.into_iter().zip(want_parts);
    let comparisons: Vec<_> =
        pairs.map(|((part, got), (_, want))| Comparison::new(Some(part), got, want)).collect();
    let blocks = Blocks::of(want);
    let mut diff = Diff::default();
    for comparison in comparisons.iter().filter(|comparison| comparison.count > 0) {
        let are_codes = comparison.part == Some(Part::Codes);
        diff.parts.push(comparison.report(|index| are_codes.then(|| blocks.of_element(index))));
        diff.explanations.extend(explain(comparison));
    }
    let values = OnceCell::new();
    let trial = Trial { sides: [got, want], comparisons: &comparisons, blocks, values, source };
    let causes = [trial.scale_rule(), trial.rounding(), transposed(got, want, diff.count())];
    diff.explanations.extend(causes.into_iter().flatten());
    diff
}

/// The codes come first and the scales second. A tensor scale is given as what it multiplies by.
fn cells_of<'a>(quantized: &'a Quantized<'_>) -> Vec<(Part, Cells<'a>)> {
    let multiplier = |scale| {
        let multiplier = match scale {
            TensorScale::Multiplier(value) => value,
            TensorScale::Divisor(value) => 1.0 / value,
        };
        Cells::new(multiplier.to_le_bytes().to_vec(), &[], Number::Wide(FloatType::F32))
    };
    let parts = quantized.parts().map_buffers(|part, bytes| Cells::of_part(quantized, part, bytes));
    let mut all = Vec::new();
    parts.map_tensor_scale(multiplier).map(|part, cells| all.push((part, cells)));
    all
}

/// Finds an element's block.
struct Blocks {
    /// The length of each axis and the extent of a block along it, innermost first.
    axes: Vec<(usize, usize)>,
}

impl Blocks {
    fn of(quantized: &Quantized<'_>) -> Self {
        let axes = quantized.dims().iter().zip(block_dims(quantized)).rev();
        Self { axes: axes.map(|(&dim, extent)| (dim, extent.unwrap_or(dim))).collect() }
    }

    fn of_element(&self, mut index: usize) -> usize {
        let mut block = 0;
        let mut stride = 1;
        for &(dim, extent) in &self.axes {
            block += index % dim / extent * stride;
            stride *= dim.div_ceil(extent);
            index /= dim;
        }
        block
    }

    /// Each block with each run of its elements, in row-major order of the elements.
    fn runs(&self) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> {
        let (row_len, extent) = self.axes.first().copied().unwrap_or((1, 1));
        let rows =
            tensorbits_simd::pieces(0..self.axes.iter().map(|axis| axis.0).product(), row_len);
        rows.flat_map(move |row| {
            (self.of_element(row.start)..).zip(tensorbits_simd::pieces(row, extent))
        })
    }
}

struct Trial<'a> {
    sides: [&'a Quantized<'a>; 2],
    comparisons: &'a [Comparison<'a>],
    blocks: Blocks,
    /// Both sides, dequantised once a trial needs them.
    values: OnceCell<Option<[Vec<f64>; 2]>>,
    source: Option<Floats<'a>>,
}

impl Trial<'_> {
    fn codes(&self) -> &Comparison<'_> {
        &self.comparisons[0]
    }

    fn scales(&self) -> &Comparison<'_> {
        &self.comparisons[1]
    }

    /// `None` if memory cannot hold them.
    fn values(&self) -> Option<&[Vec<f64>; 2]> {
        let [got, want] = self.sides;
        self.values.get_or_init(|| Some([got.to_vec().ok()?, want.to_vec().ok()?])).as_ref()
    }

    fn tensor_scale_differs(&self) -> bool {
        self.comparisons.iter().any(|of| of.part == Some(Part::TensorScale) && of.count > 0)
    }

    /// The codes that differ in blocks whose scales do not.
    fn under_equal_scales(&self) -> impl Iterator<Item = usize> {
        let kept = self.blocks.runs().filter(|(block, _)| !self.scales().differs[*block]);
        kept.flat_map(|(_, run)| run.filter(|&index| self.codes().differs[index]))
    }

    fn rounding(&self) -> Option<Explanation> {
        let codes = Some(self.codes()).filter(|codes| codes.count > 0)?;
        let Some(source) = self.source else {
            return rounding::from_bias(codes, self.under_equal_scales(), Cause::Rounding);
        };
        let [got, want] = self.values()?;
        rounding::from_source(codes, self.under_equal_scales(), source, |at| [got[at], want[at]])
    }

    fn scale_rule(&self) -> Option<Explanation> {
        if self.scales().count == 0 {
            return None;
        }
        let [got, want] = self.sides;
        let recipes =
            self.source.and_then(|source| Some([recipe(got, source)?, recipe(want, source)?]));
        let detail = match recipes {
            Some([got, want]) if got != want => {
                format!("got follows {got}, and want follows {want}")
            }
            _ if self.blocks_keep_their_values()? => {
                "the blocks with other scales hold nearly the same values".into()
            }
            _ => return None,
        };
        let others =
            if self.tensor_scale_differs() { 0 } else { self.under_equal_scales().count() };
        let explained = self.scales().count + self.codes().count - others;
        Some(Explanation::new(Cause::ScaleRule, detail, explained))
    }

    /// Whether the codes changed to make up for the scales, which damage would not do.
    fn blocks_keep_their_values(&self) -> Option<bool> {
        let scales = self.scales();
        let mut recoded = vec![false; scales.differs.len()];
        let rescaled = || self.blocks.runs().filter(|(block, _)| scales.differs[*block]);
        rescaled()
            .for_each(|(block, run)| recoded[block] |= self.codes().differs[run].contains(&true));
        // Under another tensor scale, the block scales make up for it and the codes may stay.
        let recoded = recoded.into_iter().filter(|&recoded| recoded).count();
        if 2 * recoded < scales.count && !self.tensor_scale_differs() {
            return Some(false);
        }
        let [got, want] = self.values()?;
        let mut largest = vec![0.0_f64; scales.differs.len()];
        for (block, run) in rescaled() {
            let both = got[run.clone()].iter().chain(&want[run]);
            largest[block] = both.fold(largest[block], |largest, value| largest.max(value.abs()));
        }
        Some(rescaled().all(|(block, mut run)| {
            run.all(|index| (got[index] - want[index]).abs() <= RESCALING_ERROR * largest[block])
        }))
    }
}

/// The rule or the maker that gives the scales of `quantized` from `source`.
fn recipe(quantized: &Quantized<'_>, source: Floats<'_>) -> Option<&'static str> {
    let scheme = quantized.scheme();
    let plain = Quantizer::new(scheme).axis(quantized.axis());
    let plain = quantized.tensor_scale().map_or(plain, |scale| plain.tensor_scale(scale));
    let rules = scheme.rules().map(|rule| (rule.name(), plain.rule(rule)));
    let makers = Maker::ALL.into_iter().map(|maker| (maker.name(), plain.like(maker)));
    let gives_the_scales = |quantizer: &Quantizer| {
        let chosen = quantizer.quantize_values(source, quantized.dims());
        chosen.is_ok_and(|chosen| chosen.scales() == quantized.scales())
    };
    rules.chain(makers).find(|(_, quantizer)| gives_the_scales(quantizer)).map(|(name, _)| name)
}

/// Whether `got` was quantised from the transpose. Its blocks then hold other values, so the two
/// agree only roughly. Nearly all `differences` must be due to that.
pub(super) fn transposed(
    got: &Quantized<'_>,
    want: &Quantized<'_>,
    differences: usize,
) -> Option<Explanation> {
    let (batch, &[rows, columns]) = want.dims().split_last_chunk()?;
    if got.dims() != [batch, &[columns, rows]].concat() || 4 * differences < want.num_elements() {
        return None;
    }
    let [got, want]: [Vec<f32>; 2] = [got.to_vec().ok()?, want.to_vec().ok()?];
    let sample = (0..want.len()).step_by((want.len() / 4096) | 1);
    let error = |other: &dyn Fn(usize) -> f32| -> f64 {
        sample.clone().map(|index| f64::from(want[index] - other(index)).powi(2)).sum()
    };
    let across = error(&|index| {
        let within = index % (rows * columns);
        got[index - within + within % columns * rows + within / columns]
    });
    let fits = 8.0 * across < error(&|index| got[index]).min(error(&|_| 0.0));
    let detail = "got was quantised from the transposed values";
    fits.then(|| Explanation::new(Cause::Transpose, detail, differences))
}
