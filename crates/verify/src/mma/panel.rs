//! Operands staged for the kernels. A *panel* is 32 rows of an operand over a short stretch of K,
//! turned so that one value of each row lies side by side. Two panels make one *tile* of results.

use std::ops::Range;

use fearless_simd::dispatch;
use tensorbits_simd::{level, pieces};

use super::arithmetic::{GROUP, power_of_two};
use super::jobs::Job;
use super::plan::Plan;
use super::source::Source;

/// The rows in a panel.
pub(crate) const SIDE: usize = 32;
/// The most values of a row in a panel: a whole number of steps and of bytes.
const DEPTH: usize = 256;
const F64_EXPONENT: u64 = 0x7FF << 52;

/// One value for each row of a panel, or one row of a tile.
#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
pub(crate) struct Lanes<T>(pub(crate) [T; SIDE]);

pub(crate) type Tile<T> = [Lanes<T>; SIDE];

/// Makes `lanes` as long as `len`. What it holds is left to be overwritten.
fn resize<T: Copy + Default>(lanes: &mut Vec<Lanes<T>>, len: usize) {
    lanes.resize(len, Lanes([T::default(); SIDE]));
}

#[derive(Debug, Default)]
pub(crate) struct Panel {
    /// The rows that are in use. The others hold zeros.
    pub(crate) rows: usize,
    /// The elements, without their scales, and zeros to fill the last step.
    pub(crate) elements: Vec<Lanes<f32>>,
    /// The block scale of each group of elements.
    scales: Vec<Lanes<f32>>,
    least_exponent: i32,
    least_scale_exponent: i32,
    narrow: Narrow,
    has_narrow: bool,
    /// What [`widen`](Self::widen) has made.
    pub(crate) wide: Wide,
    has_wide: bool,
}

/// A panel in 32-bit lanes, which is right only if its exponents are moderate.
#[derive(Debug, Default)]
pub(crate) struct Narrow {
    /// The elements times their scales.
    pub(crate) values: Vec<Lanes<f32>>,
    /// The exponents of two consecutive values in each lane. The sum of one from each panel is the
    /// top half of an f32 with the product's exponent, or is negative if the product is zero.
    pub(crate) exponent_pairs: Vec<Lanes<u32>>,
    /// The least and the greatest exponent of the values other than zero.
    pub(crate) least_exponent: i32,
    pub(crate) greatest_exponent: i32,
}

/// A panel in 64-bit lanes, which hold any operand.
#[derive(Debug, Default)]
pub(crate) struct Wide {
    /// The elements times their scales.
    pub(crate) values: Vec<Lanes<f64>>,
    /// What [`WideForm`] asks for.
    pub(crate) weights: Vec<Lanes<f64>>,
    /// For [`WideForm::Groups`], a bit for each value of a group that is not zero.
    pub(crate) occupied: Vec<Lanes<u64>>,
}

/// What a kernel needs beside the values. A *unit* is 2 to the power of an exponent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WideForm {
    /// The unit of each value, or 0 for a zero.
    Units,
    /// An entry for each group in place of each value: its scale, and that scale's unit.
    Groups,
    /// For each value but zero, the greater of its magnitude and any unit that aligns it.
    Magnitudes,
}

/// A finite unit even for a NaN or an infinity, so that they pass through an alignment.
#[inline(always)]
fn unit_of(value: f64, least: f64) -> f64 {
    let unit = f64::from_bits(value.to_bits() & F64_EXPONENT);
    let unit = if unit < least { least } else { unit };
    if unit > power_of_two(127) { power_of_two(127) } else { unit }
}

impl Panel {
    fn load(
        &mut self,
        source: &Source<'_>,
        matrix: usize,
        rows: Range<usize>,
        along: Range<usize>,
        step: usize,
    ) {
        let depth = along.len().next_multiple_of(step);
        if rows.len() < SIDE || along.len() < depth {
            self.elements.clear();
            self.scales.clear();
        }
        resize(&mut self.elements, depth);
        self.scales.resize(depth.div_ceil(GROUP), Lanes([1.0; SIDE]));
        let mut line = [0.0; DEPTH];
        let line = &mut line[..along.len()];
        for (lane, row) in (0..SIDE).zip(rows.clone()) {
            source.read(matrix, row, along.clone(), line);
            for (lanes, &value) in self.elements.iter_mut().zip(&*line) {
                lanes.0[lane] = value;
            }
            if source.operand_type.scales.is_some() {
                for (lanes, k) in self.scales.iter_mut().zip(along.clone().step_by(GROUP)) {
                    lanes.0[lane] = source.block_scale(matrix, row, k);
                }
            }
        }
        self.rows = rows.len();
        self.least_exponent = source.least_exponent;
        self.least_scale_exponent = source.least_scale_exponent();
        self.has_narrow = false;
        self.has_wide = false;
    }

    pub(crate) fn narrow(&mut self) -> &Narrow {
        if !std::mem::replace(&mut self.has_narrow, true) {
            dispatch!(level(), _simd => self.fill_narrow());
        }
        &self.narrow
    }

    /// Every call between two loads must ask for the same form.
    pub(crate) fn widen(&mut self, form: WideForm) -> &Wide {
        match form {
            _ if self.has_wide => {}
            WideForm::Groups => dispatch!(level(), _simd => self.fill_groups()),
            _ => dispatch!(level(), _simd => self.fill_wide(form)),
        }
        self.has_wide = true;
        &self.wide
    }

    #[inline(always)]
    fn fill_narrow(&mut self) {
        /// Half of the f32 bias, at the place of the exponent in the top half of an f32.
        const HALF_BIAS: i32 = 127 << 6;
        const ZERO: i32 = i16::MIN as i32 / 2;
        const NOT_FINITE: i32 = 1000;

        let narrow = &mut self.narrow;
        resize(&mut narrow.values, self.elements.len());
        resize(&mut narrow.exponent_pairs, self.elements.len() / 2);
        let exponent_of = |value: f32| (value.to_bits() >> 23 & 0xFF) as i32 - 127;
        let mut least = [0; SIDE];
        let mut greatest = [0; SIDE];
        for (k, (elements, values)) in self.elements.iter().zip(&mut narrow.values).enumerate() {
            let scales = &self.scales[k / GROUP];
            let pairs = &mut narrow.exponent_pairs[k / 2];
            for lane in 0..SIDE {
                let element = elements.0[lane];
                let value = element * scales.0[lane];
                let exponent =
                    exponent_of(element).max(self.least_exponent) + exponent_of(scales.0[lane]);
                let counted = if element == 0.0 { 0 } else { exponent };
                least[lane] = least[lane].min(counted);
                greatest[lane] =
                    greatest[lane].max(if value.is_finite() { counted } else { NOT_FINITE });
                let half = if element == 0.0 { ZERO } else { (exponent << 7) + HALF_BIAS };
                pairs.0[lane] = pairs.0[lane] << 16 | (half as u32 & 0xFFFF);
                values.0[lane] = value;
            }
        }
        narrow.least_exponent = least.into_iter().fold(0, i32::min);
        narrow.greatest_exponent = greatest.into_iter().fold(0, i32::max);
    }

    #[inline(always)]
    fn fill_wide(&mut self, form: WideForm) {
        let Wide { values, weights, .. } = &mut self.wide;
        let least = power_of_two(self.least_exponent);
        let least_scale = power_of_two(self.least_scale_exponent);
        resize(values, self.elements.len());
        resize(weights, self.elements.len());
        let outputs = values.iter_mut().zip(weights);
        for (k, (elements, (values, weights))) in self.elements.iter().zip(outputs).enumerate() {
            let scales = &self.scales[k / GROUP];
            for lane in 0..SIDE {
                let element = f64::from(elements.0[lane]);
                let scale = f64::from(scales.0[lane]);
                let unit = unit_of(element, least) * unit_of(scale, least_scale);
                let magnitude = (element * scale).abs();
                let is_greater = form == WideForm::Magnitudes && magnitude > unit;
                let weight = if is_greater { magnitude } else { unit };
                values.0[lane] = element * scale;
                weights.0[lane] = if magnitude == 0.0 { 0.0 } else { weight };
            }
        }
    }

    #[inline(always)]
    fn fill_groups(&mut self) {
        let Wide { values, weights, occupied } = &mut self.wide;
        let least_scale = power_of_two(self.least_scale_exponent);
        resize(values, self.scales.len());
        resize(weights, self.scales.len());
        resize(occupied, self.scales.len());
        for (group, (elements, scales)) in self.elements.chunks(GROUP).zip(&self.scales).enumerate()
        {
            let mut bits = [0_u32; SIDE];
            for elements in elements {
                for (bits, &element) in bits.iter_mut().zip(&elements.0) {
                    *bits = *bits << 1 | u32::from(element != 0.0);
                }
            }
            for (lane, (&scale, bits)) in scales.0.iter().zip(bits).enumerate() {
                values[group].0[lane] = scale.into();
                weights[group].0[lane] = unit_of(scale.into(), least_scale);
                occupied[group].0[lane] = if scale == 0.0 { 0 } else { bits.into() };
            }
        }
    }
}

/// The panels of one job: all those of a, and one of b at a time.
#[derive(Debug, Default)]
pub(crate) struct Panels {
    a: Vec<Panel>,
    b: Panel,
}

impl Panels {
    /// Calls `visit` with each pair of panels in `run` and the index of their tile. Each tile sees
    /// its pairs in ascending order of k.
    pub(crate) fn sweep(
        &mut self,
        plan: &Plan<'_>,
        job: &Job,
        run: Range<usize>,
        mut visit: impl FnMut(&mut Panel, &mut Panel, usize),
    ) {
        let [a_rows, b_rows] = job.ranges.clone().map(|rows| pieces(rows, SIDE));
        let step = plan.arithmetic.products;
        self.a.resize_with(a_rows.clone().count(), Panel::default);
        for along in pieces(run, DEPTH) {
            for (panel, rows) in self.a.iter_mut().zip(a_rows.clone()) {
                panel.load(&plan.sources[0], job.matrices[0], rows, along.clone(), step);
            }
            for (across, rows) in b_rows.clone().enumerate() {
                self.b.load(&plan.sources[1], job.matrices[1], rows, along.clone(), step);
                for (down, a) in self.a.iter_mut().enumerate() {
                    visit(a, &mut self.b, down * job.tiles_across() + across);
                }
            }
        }
    }
}
