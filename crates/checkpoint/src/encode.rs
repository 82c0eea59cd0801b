//! Quantising matrices piece by piece, each in one scheme or several, and measuring the error.

use std::collections::HashMap;

use tensorbits_minifloat::{Floats, kernel, largest_magnitude};
use tensorbits_quant::{
    Block, ErrorFigures, QuantError, Quantizer, ScaleRule, Scheme, TensorScale,
};

use crate::convention::storage::element_bits;
use crate::error::{Error, Result};
use crate::file::{Buffer, Region};
use crate::model::dtype::floats;
use crate::model::{Model, position_in};
use crate::names::fused_group;
use crate::selection::Matrix;
use crate::stream::{BLOCK_LIMIT, Cut, Piece, Scratch, Stream, block_extent, non_finite, unit_for};

/// Source bytes per thread in a batch. A scale for a whole tensor takes a first reading, and the
/// second then finds the batch in cache.
const BATCH: usize = 4 << 20;
/// Jobs in a batch, which bounds its bookkeeping when they are tiny.
const MOST_JOBS: usize = 1024;

#[derive(Debug)]
struct Job<'a> {
    matrix: &'a Matrix<'a>,
    targets: Vec<Target<'a>>,
}

#[derive(Debug)]
pub(crate) struct Target<'a> {
    pub(crate) scheme: Scheme,
    pub(crate) rule: ScaleRule,
    /// `None` only measures.
    pub(crate) sink: Option<Sink<'a>>,
}

#[derive(Debug)]
pub(crate) struct Sink<'a> {
    pub(crate) codes: Region<'a>,
    pub(crate) scales: Region<'a>,
    pub(crate) tensor_scale: Option<Region<'a>>,
}

/// The rule to use: `rule` if the scheme has it, and by default the best.
pub(crate) fn choose_rule(scheme: Scheme, rule: Option<ScaleRule>) -> Result<ScaleRule> {
    use ScaleRule::Search;
    match rule {
        None => Ok(if scheme.supports(Search) { Search } else { scheme.standard_rule() }),
        Some(rule) if scheme.supports(rule) => Ok(rule),
        Some(rule) => {
            let rules: Vec<_> = scheme.rules().map(ScaleRule::name).collect();
            Err(Error::invalid_option(
                "--scale",
                rule,
                format!("{scheme} takes {}", rules.join(", ")),
            ))
        }
    }
}

/// The least piece that suits all of `schemes`.
pub(crate) fn common_unit(schemes: impl Iterator<Item = Scheme> + Clone) -> Result<[usize; 2]> {
    unit_for(schemes.clone()).ok_or_else(|| {
        let names: Vec<_> = schemes.map(|scheme| scheme.to_string()).collect();
        let problem = format!("whole blocks take more than {BLOCK_LIMIT} values");
        Error::invalid_option("--to", names.join(","), problem)
    })
}

impl Job<'_> {
    fn read<'b>(&self, model: &Model, piece: &Piece, into: &'b mut Buffer) -> Result<Floats<'b>> {
        let Matrix { tensor, start, float_type, .. } = *self.matrix;
        let data = model.data(tensor).skip(start * float_type.size());
        Ok(floats(float_type, data.read_window(&piece.elements(float_type.size() * 8), into)?))
    }

    /// Names the first value that is no finite f32.
    fn non_finite(&self, piece: &Piece, values: Floats<'_>) -> Error {
        let Matrix { tensor, start, .. } = *self.matrix;
        let is_bad = |&index: &usize| !(0.0..=f32::MAX.into()).contains(&values.value(index).abs());
        let index = (0..values.len()).find(is_bad).unwrap_or_default();
        let position = position_in(&tensor.shape, start + piece.index_in_matrix(index));
        non_finite(&tensor.name, &position, values.value(index)).suggesting_skip()
    }
}

/// Quantises `matrices`, and gives `done` each one's index and the error figures of its targets.
/// Those are asked for batch by batch, since for many small matrices they outweigh all else.
pub(crate) fn encode<'a>(
    model: &Model,
    matrices: &'a [Matrix<'a>],
    targets: impl Fn(usize) -> Vec<Target<'a>>,
    stream: &Stream<'_>,
    mut done: impl FnMut(usize, &[ErrorFigures]) -> Result<()>,
) -> Result<()> {
    // Each matrix's group is known by the index of its first member.
    let mut firsts = HashMap::new();
    let group_of = |index: usize| match fused_group(&matrices[index].name) {
        Some(group) => (*firsts.entry(group).or_insert(index), index),
        None => (index, index),
    };
    let mut order: Vec<_> = (0..matrices.len()).map(group_of).collect();
    order.sort_unstable();

    let (mut jobs, mut bytes) = (Vec::new(), 0);
    for (at, &(group, index)) in order.iter().enumerate() {
        jobs.push((Job { matrix: &matrices[index], targets: targets(index) }, index, group));
        bytes += matrices[index].source_bytes();
        let full = bytes >= BATCH * rayon::current_num_threads() || jobs.len() >= MOST_JOBS;
        if order.get(at + 1).is_none_or(|next| full && next.0 != group) {
            let batch = jobs.iter().map(|(job, index, group)| Active::new(job, *index, *group));
            let mut batch = batch.collect::<Result<Vec<_>>>()?;
            find_largest(model, &mut batch, stream)?;
            for (active, figures) in batch.iter().zip(quantize_batch(model, &batch, stream)?) {
                done(active.index, &figures)?;
            }
            jobs.clear();
            bytes = 0;
        }
    }
    Ok(())
}

/// A job of the current batch, with the largest magnitudes that no single piece can tell.
#[derive(Debug)]
struct Active<'a> {
    job: &'a Job<'a>,
    index: usize,
    group: usize,
    cut: Cut,
    largest: f32,
    largest_in_group: f32,
    /// Empty unless rows that have a scale each are cut.
    largest_in_rows: Vec<f32>,
}

impl<'a> Active<'a> {
    fn new(job: &'a Job<'a>, index: usize, group: usize) -> Result<Self> {
        let (sides, schemes) = (job.matrix.sides(), job.targets.iter().map(|t| t.scheme));
        let cut = Cut::new(sides, common_unit(schemes.clone())?, job.matrix.float_type.size() * 8);
        let by_row = cut.splits_rows() && schemes.into_iter().any(|s| s.block() == Block::Row);
        let largest_in_rows = vec![0.0; if by_row { sides[0] } else { 0 }];
        Ok(Self { job, index, group, cut, largest: 0.0, largest_in_group: 0.0, largest_in_rows })
    }

    fn needs_first_reading(&self) -> bool {
        let needs = |&Target { scheme, .. }: &Target<'_>| {
            scheme.block() == Block::Tensor
                || scheme.has_tensor_scale() && !self.job.matrix.unit_tensor_scale
        };
        !self.largest_in_rows.is_empty() || self.job.targets.iter().any(needs)
    }

    fn tensor_scale(&self) -> TensorScale {
        match self.job.matrix.unit_tensor_scale {
            true => TensorScale::Divisor(1.0),
            false => TensorScale::divisor_for(self.largest_in_group),
        }
    }

    fn quantize(
        &self,
        target: &Target<'_>,
        piece: &Piece,
        values: Floats<'_>,
        [codes, scales]: [&mut Buffer; 2],
    ) -> Result<ErrorFigures> {
        let (scheme, shape @ [rows, columns]) = (target.scheme, piece.shape());
        let codes = codes.get(scheme.data_bytes(shape));
        let scales = scales.get(scheme.scale_bytes(shape));
        let quantizer = |scheme| Quantizer::new(scheme).rule(target.rule).single_threaded();
        let measured = match scheme.block() {
            Block::Row if !self.largest_in_rows.is_empty() => {
                // Each cut row is quantised as a part of a tensor whose largest value is known.
                let codes = codes.chunks_mut(scheme.row_bytes(columns));
                let mut outputs =
                    codes.zip(scales.chunks_mut(scheme.scale_type().size())).enumerate();
                outputs.try_fold(ErrorFigures::default(), |mut sum, (row, (codes, scale))| {
                    let (_, figures) = quantizer(scheme.with_block(Block::Tensor)?)
                        .largest_magnitude(self.largest_in_rows[piece.rows.start + row])
                        .quantize_measured_into(
                            values.slice(row * columns..(row + 1) * columns),
                            [1, columns],
                            codes,
                            scale,
                        )?;
                    sum.merge(figures);
                    Ok(sum)
                })
            }
            block => {
                let mut quantizer = quantizer(scheme);
                if scheme.has_tensor_scale() {
                    quantizer = quantizer.tensor_scale(self.tensor_scale());
                } else if block == Block::Tensor {
                    quantizer = quantizer.largest_magnitude(self.largest);
                }
                quantizer
                    .quantize_measured_into(values, [rows, columns], codes, scales)
                    .map(|(_, figures)| figures)
            }
        };
        let figures = measured.map_err(|source| match source {
            QuantError::NonFinite { .. } | QuantError::BeyondF32 { .. } => {
                self.job.non_finite(piece, values)
            }
            source => Error::Quant { tensor: self.job.matrix.name.to_string(), source },
        })?;

        if let Some(sink) = &target.sink {
            sink.codes.write_window(&piece.elements(element_bits(scheme)), codes)?;
            // Of the pieces that share a scale, the first writes it.
            let [height, width] = block_extent(scheme);
            if piece.rows.start.is_multiple_of(height) && piece.columns.start.is_multiple_of(width)
            {
                sink.scales.write_window(&piece.scales(scheme), scales)?;
            }
            if let (Some(region), 0) = (sink.tensor_scale, piece.index_in_matrix(0)) {
                region.write(&self.tensor_scale().value().to_le_bytes())?;
            }
        }
        Ok(figures)
    }
}

fn find_largest(model: &Model, batch: &mut [Active<'_>], stream: &Stream<'_>) -> Result<()> {
    let wanted = batch.iter().enumerate().filter(|(_, active)| active.needs_first_reading());
    let pieces: Vec<_> = wanted
        .map(|(at, active)| {
            active.cut.uncounted().pieces((at, active.job, !active.largest_in_rows.is_empty()))
        })
        .collect();
    let work =
        |&(_, job, by_row): &(usize, &Job<'_>, bool), piece: &Piece, scratch: &mut Scratch| {
            let values = job.read(model, piece, &mut scratch.values)?;
            let run = if by_row { piece.columns.len() } else { values.len() };
            let runs = kernel::pieces(0..values.len(), run).map(|run| values.slice(run));
            let largest: Vec<_> = runs.map(|run| largest_magnitude(run) as f32).collect();
            if largest.iter().all(|value| value.is_finite()) {
                Ok(largest)
            } else {
                Err(job.non_finite(piece, values))
            }
        };
    stream.run(pieces.into_iter().flatten(), work, |&(at, ..), piece, found| {
        let active = &mut batch[at];
        active.largest = found.iter().copied().fold(active.largest, f32::max);
        for (row, found) in active.largest_in_rows.iter_mut().skip(piece.rows.start).zip(found) {
            *row = row.max(found);
        }
    })?;
    for group in batch.chunk_by_mut(|a, b| a.group == b.group) {
        let largest = group.iter().map(|active| active.largest).fold(0.0, f32::max);
        group.iter_mut().for_each(|active| active.largest_in_group = largest);
    }
    Ok(())
}

fn quantize_batch(
    model: &Model,
    batch: &[Active<'_>],
    stream: &Stream<'_>,
) -> Result<Vec<Vec<ErrorFigures>>> {
    let no_error = |active: &Active<'_>| vec![ErrorFigures::default(); active.job.targets.len()];
    let mut sums: Vec<_> = batch.iter().map(no_error).collect();
    let pieces = batch.iter().enumerate().flat_map(|(at, active)| active.cut.pieces(at));
    let work = |&at: &usize, piece: &Piece, scratch: &mut Scratch| {
        let Scratch { values, codes, scales, .. } = scratch;
        let values = batch[at].job.read(model, piece, values)?;
        let targets = batch[at].job.targets.iter();
        targets.map(|target| batch[at].quantize(target, piece, values, [codes, scales])).collect()
    };
    stream.run(pieces, work, |&at, _, figures: Vec<_>| {
        sums[at].iter_mut().zip(figures).for_each(|(sum, figures)| sum.merge(figures));
    })?;
    Ok(sums)
}
