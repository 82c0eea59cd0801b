//! Making up for the errors that reach a layer from those before it.
//!
//! Let m be what the layer's outputs lack when it has its true weights but the inputs x of the
//! quantised model. The change of weights that best supplies m is H⁻¹·Σ x mᵀ, and R times that
//! change is the *aim* a = R⁻ᵀ·Σ x mᵀ. Much of m is noise that these tokens happen to explain, and
//! fitting it harms all other text. So the sum comes in two halves. What they share is signal and
//! their difference is noise, and each part of the aim keeps the share of it that is signal.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use rayon::prelude::*;
use tensorbits_simd::{level, pieces, with_ieee_floats};

use crate::factor::Factor;
use crate::wide::{Wide, task};

/// The positions that share an estimate of the signal.
const BAND: usize = 16;

/// What a matrix should do beside being close to its weights. See [`Solver::repair`].
///
/// [`Solver::repair`]: crate::Solver::repair
#[derive(Clone, Debug, Default)]
pub struct Repair {
    /// For each row of the matrix, a value for each position. It is empty for no repair.
    pub(crate) aim: Vec<f32>,
}

impl Repair {
    /// Each of `halves` has a row of `outputs` values for each input.
    pub(crate) fn new(factor: &Factor, halves: [&[f32]; 2], outputs: usize) -> Self {
        let size = factor.order.len();
        let mut aim = vec![0.0; outputs * size];
        let bands = size.div_ceil(BAND);
        let mut energies = vec![[0.0; 2]; outputs * bands];
        dispatch!(level(), simd => whiten(simd, factor, halves, &mut aim, &mut energies));

        let share_of_signal = |band: usize| {
            let energies = energies.iter().skip(band).step_by(bands);
            let sum =
                |which: usize| energies.clone().map(|pair| f64::from(pair[which])).sum::<f64>();
            // `max` also takes the NaN of a band without energy to zero.
            (1.0 - sum(1) / sum(0)).max(0.0) as f32
        };
        let shares: Vec<_> = (0..bands).map(share_of_signal).collect();
        aim.par_chunks_mut(size).for_each(|row| {
            with_ieee_floats(|| {
                for (band, &share) in row.chunks_mut(BAND).zip(&shares) {
                    band.iter_mut()
                        .for_each(|aim| *aim = if share > 0.0 { *aim * share } else { 0.0 });
                }
            });
        });
        Self { aim }
    }
}

/// Fills `aim`, and for each band of each row the sums of squares of the aim and of its noise.
fn whiten<S: Simd>(
    simd: S,
    factor: &Factor,
    halves: [&[f32]; 2],
    aim: &mut [f32],
    energies: &mut [[f32; 2]],
) {
    let lanes = Wide::<S>::LANES;
    let size = factor.order.len();
    let outputs = aim.len() / size;
    let bands = size.div_ceil(BAND);
    let panels = aim.par_chunks_mut(lanes * size).zip(energies.par_chunks_mut(lanes * bands));
    panels.enumerate().for_each(|(index, (aim, energies))| {
        let rows = index * lanes..index * lanes + aim.len() / size;
        task(
            simd,
            #[inline(always)]
            || {
                let mut parts = [Vec::with_capacity(size), Vec::with_capacity(size)];
                for &column in &factor.order {
                    let first = Wide::load(simd, &halves[0][column * outputs..][rows.clone()]);
                    let second = Wide::load(simd, &halves[1][column * outputs..][rows.clone()]);
                    parts[0].push((first + second) / factor.unit);
                    parts[1].push((first - second) / factor.unit);
                }
                for (which, part) in parts.iter_mut().enumerate() {
                    factor.triangle.substitute(simd, part, 0..size);
                    for (band, positions) in pieces(0..size, BAND).enumerate() {
                        let energy = Wide::sum_of_squares(simd, &part[positions]);
                        for (lane, row) in energies.chunks_exact_mut(bands).enumerate() {
                            row[band][which] = energy.lane(lane);
                        }
                    }
                }
                Wide::scatter(&parts[0], 0..size, aim);
            },
        );
    });
}
