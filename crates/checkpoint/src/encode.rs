//! Quantising matrices piece by piece, each in one scheme or several, and measuring the error.

use std::collections::HashMap;

use tensorbits_minifloat::{FloatType, Floats, largest_magnitude};
use tensorbits_quant::{
    Block, ErrorFigures, Parts, QuantError, Quantizer, ScaleRule, Scheme, TensorScale,
};

use tensorbits_simd::pieces;

use crate::config::Config;
use crate::error::{Error, Result};
use crate::retarget::Reusable;
use crate::selection::chosen::Chosen;
use crate::sink::Sink;
use crate::stream::cut::{BLOCK_LIMIT, Cut, Piece, unit_for};
use crate::stream::workers::{PartBuffers, Scratch, Stream};

/// Source bytes per thread in a batch. A scale for a whole tensor takes a first reading, and the
/// second then finds the batch in cache.
const BATCH: usize = 4 << 20;
/// Matrices in a batch, which bounds its bookkeeping when they are tiny.
const MOST_MATRICES: usize = 1024;

/// One way to quantise a matrix.
#[derive(Debug)]
pub(crate) struct Encoding<'a> {
    pub(crate) scheme: Scheme,
    pub(crate) rule: ScaleRule,
    /// `None` only measures.
    pub(crate) sink: Option<Sink<'a>>,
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
                "scale",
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
        Error::invalid_option("scheme", names.join(","), problem)
    })
}

/// Quantises `matrices`, and gives `done` each one's index and the error figures of its encodings.
/// Those are asked for batch by batch, since for many small matrices they outweigh all else.
pub(crate) fn encode<'a>(
    matrices: &'a [Chosen<'a>],
    encodings: impl Fn(usize) -> Vec<Encoding<'a>>,
    stream: &Stream<'_>,
    mut done: impl FnMut(usize, &[ErrorFigures]) -> Result<()>,
) -> Result<()> {
    // Each matrix's group is known by the index of its first member.
    let mut firsts = HashMap::new();
    let group_of = |index: usize| match matrices[index].fused {
        Some(group) => (*firsts.entry(group).or_insert(index), index),
        None => (index, index),
    };
    let mut order: Vec<_> = (0..matrices.len()).map(group_of).collect();
    order.sort_unstable();

    let model_type = matrices.first().and_then(|one| one.matrix.weight.model.config.stated_type());
    let mut batch = Vec::new();
    let mut bytes = 0;
    for (at, &(group, index)) in order.iter().enumerate() {
        batch.push(Job::new(&matrices[index], encodings(index), index, group, model_type)?);
        bytes += matrices[index].matrix.stored_bytes() as usize;
        let full = bytes >= BATCH * rayon::current_num_threads() || batch.len() >= MOST_MATRICES;
        if order.get(at + 1).is_none_or(|next| full && next.0 != group) {
            find_reusable(&mut batch)?;
            find_largest(&mut batch, stream)?;
            for (job, figures) in batch.iter().zip(quantize_batch(&batch, stream)?) {
                done(job.index, &figures)?;
            }
            batch.clear();
            bytes = 0;
        }
    }
    Ok(())
}

/// A matrix of the current batch, with the largest magnitudes that no single piece can tell.
#[derive(Debug)]
struct Job<'a> {
    chosen: &'a Chosen<'a>,
    encodings: Vec<Encoding<'a>>,
    index: usize,
    group: usize,
    cut: Cut,
    /// The type that a loader decodes it to.
    finite_in: FloatType,
    /// Set if its codes are carried over.
    reusable: Option<Reusable<'a>>,
    largest: f32,
    largest_in_group: f32,
    /// Empty unless rows that have a scale each are cut.
    largest_in_rows: Vec<f32>,
}

impl<'a> Job<'a> {
    fn new(
        chosen: &'a Chosen<'a>,
        encodings: Vec<Encoding<'a>>,
        index: usize,
        group: usize,
        model_type: Option<FloatType>,
    ) -> Result<Self> {
        let mut schemes = encodings.iter().map(|encoding| encoding.scheme);
        let cut = chosen.matrix.cut(common_unit(schemes.clone())?);
        let by_row = cut.splits_rows() && schemes.any(|scheme| scheme.block() == Block::Row);
        let largest_in_rows = vec![0.0; if by_row { chosen.matrix.sides()[0] } else { 0 }];
        let own_type = chosen.matrix.float_type;
        Ok(Self {
            chosen,
            reusable: encodings[0].sink.and_then(|_| Reusable::of(chosen)),
            encodings,
            index,
            group,
            cut,
            finite_in: model_type.filter(|&of| of == FloatType::F16).unwrap_or(own_type),
            largest: 0.0,
            largest_in_group: 0.0,
            largest_in_rows,
        })
    }

    /// Names the first value that is no finite f32.
    fn non_finite(&self, piece: &Piece, values: Floats<'_>) -> Error {
        let is_bad = |&index: &usize| !(0.0..=f32::MAX.into()).contains(&values.value(index).abs());
        let index = (0..values.len()).find(is_bad).unwrap_or_default();
        self.chosen.matrix.bad_value(piece, values, index).suggesting_skip()
    }

    fn needs_first_reading(&self) -> bool {
        let needs = |&Encoding { scheme, .. }: &Encoding<'_>| {
            scheme.block() == Block::Tensor
                || scheme.has_tensor_scale() && !self.chosen.unit_tensor_scale
        };
        self.reusable.is_none()
            && (!self.largest_in_rows.is_empty() || self.encodings.iter().any(needs))
    }

    fn tensor_scale(&self) -> TensorScale {
        match self.chosen.unit_tensor_scale {
            true => TensorScale::Divisor(1.0),
            false => TensorScale::divisor_for(self.largest_in_group),
        }
    }

    fn quantize(
        &self,
        encoding: &Encoding<'_>,
        piece: &Piece,
        values: Floats<'_>,
        buffers: &mut PartBuffers,
    ) -> Result<ErrorFigures> {
        let scheme = encoding.scheme;
        let shape @ [_, columns] = piece.shape();
        let failed = |source| match source {
            QuantError::NonFinite { .. } | QuantError::BeyondF32 { .. } => {
                self.non_finite(piece, values)
            }
            source => Error::Quant { tensor: self.chosen.matrix.name.to_string(), source },
        };
        let mut buffers = buffers.parts.iter_mut();
        let mut parts = scheme
            .part_bytes(&shape, None)
            .map_err(failed)?
            .map_buffers(|_, len| buffers.next().expect("there is one for each part").get(len))
            .map_tensor_scale(|_| self.tensor_scale());
        let quantizer = |scheme| {
            Quantizer::new(scheme).rule(encoding.rule).finite_in(self.finite_in).single_threaded()
        };
        let measured = match scheme.block() {
            Block::Row if !self.largest_in_rows.is_empty() => {
                // Each cut row is quantised as a part of a tensor whose largest value is known.
                let Parts { codes, scales, .. } = parts.slices_mut();
                let codes = codes.chunks_mut(scheme.row_bytes(columns));
                let mut outputs =
                    codes.zip(scales.chunks_mut(scheme.scale_type().size())).enumerate();
                outputs.try_fold(ErrorFigures::default(), |mut sum, (row, (codes, scale))| {
                    let (_, figures) = quantizer(scheme.with_block(Block::Tensor)?)
                        .rule(ScaleRule::Max)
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
                    .quantize_parts_measured_into(values, shape, parts.slices_mut())
                    .map(|(_, figures)| figures)
            }
        };
        let figures = measured.map_err(failed)?;
        encoding.sink.map_or(Ok(()), |sink| sink.write(piece, scheme, parts)).map(|()| figures)
    }

    /// The error of each of its encodings.
    fn run(&self, piece: &Piece, scratch: &mut Scratch) -> Result<Vec<ErrorFigures>> {
        // Codes that are carried over are decoded too, since only sound ones may be written.
        let values = self.chosen.matrix.read(piece, &mut scratch.reading)?;
        if let (Some(reusable), [Encoding { scheme, sink: Some(sink), .. }]) =
            (self.reusable, &self.encodings[..])
        {
            reusable.read(piece, *scheme, scratch, |parts| sink.write(piece, *scheme, parts))?;
            return Ok(vec![ErrorFigures::default()]);
        }
        let quantize = |encoding| self.quantize(encoding, piece, values, &mut scratch.encoding);
        self.encodings.iter().map(quantize).collect()
    }
}

/// Fused matrices keep their codes only if all do, under one tensor scale that their engine takes.
fn find_reusable(batch: &mut [Job<'_>]) -> Result<()> {
    let groups = batch.chunk_by_mut(|a, b| a.group == b.group);
    for group in groups.filter(|group| group[0].chosen.form.scheme.has_tensor_scale()) {
        let scale_of = |job: &Job<'_>| job.reusable.map_or(Ok(None), |of| of.blocks.tensor_scale());
        let scales = group.iter().map(scale_of).collect::<Result<Vec<_>>>()?;
        let is_taken =
            |scale: TensorScale| !group[0].chosen.unit_tensor_scale || scale.value() == 1.0;
        if !scales.iter().all(|scale| *scale == scales[0] && scale.is_some_and(is_taken)) {
            group.iter_mut().for_each(|job| job.reusable = None);
        }
    }
    Ok(())
}

fn find_largest(batch: &mut [Job<'_>], stream: &Stream<'_>) -> Result<()> {
    let wanted = batch.iter().enumerate().filter(|(_, job)| job.needs_first_reading());
    let to_read = wanted.flat_map(|(at, job)| job.cut.uncounted().pieces(at));
    let work = |&at: &usize, piece: &Piece, scratch: &mut Scratch| {
        let job = &batch[at];
        let values = job.chosen.matrix.read(piece, &mut scratch.reading)?;
        let run = if job.largest_in_rows.is_empty() { values.len() } else { piece.columns.len() };
        let runs = pieces(0..values.len(), run).map(|run| values.slice(run));
        let largest: Vec<_> = runs.map(|run| largest_magnitude(run) as f32).collect();
        if largest.iter().all(|value| value.is_finite()) {
            Ok(largest)
        } else {
            Err(job.non_finite(piece, values))
        }
    };
    let mut all_found = Vec::new();
    stream.run(to_read, work, |&at, piece, found| all_found.push((at, piece.rows.start, found)))?;
    for (at, first_row, found) in all_found {
        let job = &mut batch[at];
        job.largest = found.iter().copied().fold(job.largest, f32::max);
        for (row, found) in job.largest_in_rows.iter_mut().skip(first_row).zip(found) {
            *row = row.max(found);
        }
    }
    for group in batch.chunk_by_mut(|a, b| a.group == b.group) {
        let largest = group.iter().map(|job| job.largest).fold(0.0, f32::max);
        group.iter_mut().for_each(|job| job.largest_in_group = largest);
    }
    Ok(())
}

fn quantize_batch(batch: &[Job<'_>], stream: &Stream<'_>) -> Result<Vec<Vec<ErrorFigures>>> {
    let no_error = |job: &Job<'_>| vec![ErrorFigures::default(); job.encodings.len()];
    let mut sums: Vec<_> = batch.iter().map(no_error).collect();
    let pieces = batch.iter().enumerate().flat_map(|(at, job)| job.cut.pieces(at));
    let work = |&at: &usize, piece: &Piece, scratch: &mut Scratch| batch[at].run(piece, scratch);
    stream.run(pieces, work, |&at, _, figures: Vec<_>| {
        sums[at].iter_mut().zip(figures).for_each(|(sum, figures)| sum.merge(figures));
    })?;
    Ok(sums)
}
