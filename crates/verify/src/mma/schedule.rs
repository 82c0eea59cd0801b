//! What a kernel does around its instructions: promotions, the sum over a split K, and the epilogue.

use fearless_simd::dispatch;
use tensorbits_minifloat::{FloatType, FloatsMut, Rounding, bf16, convert, f16};
use tensorbits_simd::level;

use super::jobs::{self, Job};
use super::panel::{Lanes, Panels, SIDE, Tile};
use super::plan::Plan;
use super::{kernel, reference};

/// The side of a job. Its accumulators take 1 MiB.
const LARGEST_JOB: usize = 512;

#[derive(Default)]
struct Scratch {
    panels: Panels,
    accumulators: Vec<Tile<f32>>,
    registers: Vec<Tile<f32>>,
    totals: Vec<Tile<f32>>,
}

/// Fills `out`, which has the result's length, by the vector kernels or by the scalar reference.
pub(super) fn run(plan: &Plan<'_>, rounding: Rounding, by_reference: bool, out: FloatsMut<'_>) {
    let output_type = out.float_type();
    jobs::run(plan, LARGEST_JOB, out.into_bytes(), |job, scratch: &mut Scratch, out| {
        if !by_reference {
            sum_tiles(plan, job, scratch);
        }
        let [rows, columns] = job.ranges.clone();
        let [a_factors, b_factors] = job.epilogue_factors(plan);
        let mut sums = vec![0.0; columns.len()];
        // Adding −0 changes nothing, not even a zero's sign.
        let mut c = vec![-0.0; columns.len()];
        for (offset, (row, out)) in rows.zip(out).enumerate() {
            if by_reference {
                sum_by_reference(plan, job, row, &mut sums);
            } else {
                for (sums, tile) in sums.chunks_mut(SIDE).zip(&scratch.totals[job.tiles_of(offset)])
                {
                    sums.copy_from_slice(&tile[offset % SIDE].0[..sums.len()]);
                }
            }
            if !plan.starts_from_c {
                plan.read_c(job.batch, row, columns.start, &mut c);
                let a_factor = a_factors[offset];
                dispatch!(level(), _simd => scale_and_add(&mut sums, a_factor, &b_factors, &c));
            }
            write(&mut sums, output_type, rounding, out);
        }
    });
}

fn sum_by_reference(plan: &Plan<'_>, job: &Job, row: usize, sums: &mut [f32]) {
    sums.fill(0.0);
    if plan.starts_from_c {
        plan.read_c(job.batch, row, job.ranges[1].start, sums);
    }
    for (sum, column) in sums.iter_mut().zip(job.ranges[1].clone()) {
        *sum = reference::sum(plan, job.matrices, [row, column], *sum);
    }
}

/// Leaves the job's sums in `scratch.totals`.
fn sum_tiles(plan: &Plan<'_>, job: &Job, scratch: &mut Scratch) {
    let Scratch { panels, accumulators, registers, totals } = scratch;
    // The last job's memory is used again.
    if accumulators.capacity() < totals.capacity() {
        std::mem::swap(accumulators, totals);
    }
    totals.clear();
    for runs in plan.pieces() {
        for run in runs {
            accumulators.clear();
            accumulators.resize(job.tile_count(), [Lanes([0.0; SIDE]); SIDE]);
            if plan.starts_from_c {
                job.for_each_c(plan, |tile, row, c| accumulators[tile][row] = Lanes(c));
            }
            panels.sweep(plan, job, run.clone(), |a, b, tile| {
                kernel::accumulate(plan, a, b, &mut accumulators[tile]);
            });
            match plan.has_promotion_factors() {
                true => promote_scaled(plan, job, run.start, accumulators, registers),
                false => move_into(accumulators, registers),
            }
        }
        move_into(registers, totals);
    }
}

/// Adds `parts` to `sums` and empties it. Empty `sums` stand for sums of nothing.
fn move_into(parts: &mut Vec<Tile<f32>>, sums: &mut Vec<Tile<f32>>) {
    if sums.is_empty() {
        return std::mem::swap(parts, sums);
    }
    for (sums, parts) in sums.as_flattened_mut().iter_mut().zip(parts.as_flattened()) {
        sums.0.iter_mut().zip(parts.0).for_each(|(sum, part)| *sum += part);
    }
    parts.clear();
}

/// Adds each accumulator, times the float scales of its blocks at `k`, to its register.
fn promote_scaled(
    plan: &Plan<'_>,
    job: &Job,
    k: usize,
    accumulators: &[Tile<f32>],
    registers: &mut Vec<Tile<f32>>,
) {
    registers.resize(accumulators.len(), [Lanes([-0.0; SIDE]); SIDE]);
    let [a_factors, b_factors] = job.promotion_factors(plan, k);
    for (index, (registers, accumulators)) in registers.iter_mut().zip(accumulators).enumerate() {
        let a_factors = &a_factors[index / job.tiles_across()].0;
        let b_factors = &b_factors[index % job.tiles_across()].0;
        dispatch!(level(), _simd => add_scaled(accumulators, a_factors, b_factors, registers));
    }
}

#[inline(always)]
fn add_scaled(tile: &Tile<f32>, by_row: &[f32; SIDE], by_column: &[f32; SIDE], to: &mut Tile<f32>) {
    for ((sums, parts), a) in to.iter_mut().zip(tile).zip(by_row) {
        for ((sum, part), b) in sums.0.iter_mut().zip(&parts.0).zip(by_column) {
            *sum = part.mul_add(a * b, *sum);
        }
    }
}

#[inline(always)]
fn scale_and_add(sums: &mut [f32], a_factor: f64, b_factors: &[f64], c: &[f32]) {
    for ((sum, b_factor), &c) in sums.iter_mut().zip(b_factors).zip(c) {
        *sum = sum.mul_add((a_factor * b_factor) as f32, c);
    }
}

/// Rounds `sums` to the output's type. A NaN gets every bit but the sign, as on NVIDIA's hardware.
fn write(sums: &mut [f32], output_type: FloatType, rounding: Rounding, out: &mut [u8]) {
    for sum in sums.iter_mut() {
        *sum = if sum.is_nan() { f32::from_bits(i32::MAX as u32) } else { *sum };
    }
    FloatsMut::from_bytes(output_type, out)
        .and_then(|out| convert(&*sums, out))
        .expect("the lengths are equal");
    let widen = match output_type {
        FloatType::F16 => |bits| f16::from_bits(bits).to_f32(),
        FloatType::Bf16 => |bits| bf16::from_bits(bits).to_f32(),
        FloatType::F32 | FloatType::F64 => return,
    };
    for (out, &sum) in out.as_chunks_mut().0.iter_mut().zip(&*sums) {
        let nearest = u16::from_le_bytes(*out);
        if sum.is_nan() {
            *out = i16::MAX.to_le_bytes();
        } else if rounding == Rounding::TowardZero && widen(nearest).abs() > sum.abs() {
            *out = (nearest - 1).to_le_bytes();
        }
    }
}
