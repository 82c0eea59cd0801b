//! Quantising as the definitions state it, one value at a time.

use std::collections::BTreeMap;

use tensorbits_minifloat::{Encoder, F8E4M3Fn, bf16, f16, pack};
use tensorbits_quant::*;

#[derive(Debug)]
pub(crate) struct Case {
    pub(crate) scheme: Scheme,
    pub(crate) rule: ScaleRule,
    pub(crate) rounding: Rounding,
    pub(crate) dims: Vec<usize>,
    pub(crate) axis: usize,
    pub(crate) tensor_scale: Option<TensorScale>,
}

/// The stored bytes of a scale, and what it multiplies by.
pub(crate) type Scale = (Vec<u8>, f32);

impl Case {
    /// The indexes of each block's values, in the order of the scales.
    pub(crate) fn blocks(&self) -> Vec<Vec<usize>> {
        let mut sizes = vec![1; self.dims.len()];
        match self.scheme.block() {
            Block::Tensor => sizes.fill(usize::MAX),
            Block::Row => sizes[self.axis] = usize::MAX,
            Block::Run(run) => sizes[self.axis] = run,
            Block::Tile { rows, columns } => {
                sizes.iter_mut().rev().zip([columns, rows]).for_each(|(size, tile)| *size = tile);
            }
        }
        let mut blocks = BTreeMap::<usize, Vec<usize>>::new();
        for index in 0..self.dims.iter().product() {
            let (mut rest, mut block, mut weight) = (index, 0, 1);
            for (dim, size) in self.dims.iter().zip(&sizes).rev() {
                (block, rest, weight) =
                    (block + rest % dim / size * weight, rest / dim, weight * dim);
            }
            blocks.entry(block).or_default().push(index);
        }
        blocks.into_values().collect()
    }

    pub(crate) fn scale_of_byte(&self, byte: u8) -> Scale {
        let multiplier = match self.tensor_scale {
            None => 2_f64.powi(i32::from(byte) - 127) as f32,
            Some(TensorScale::Multiplier(by)) => F8E4M3Fn::from_bits(byte).to_f32() * by,
            Some(TensorScale::Divisor(by)) => F8E4M3Fn::from_bits(byte).to_f32() / by,
        };
        (vec![byte], multiplier)
    }

    /// For `search`, the standard rule's.
    pub(crate) fn scale(&self, amax: f32) -> Scale {
        let largest = self.scheme.element().largest();
        match (self.scheme.scale_type(), self.tensor_scale) {
            (ScaleType::E8M0, _) => self.scale_of_byte(self.power(amax.into())),
            (ScaleType::E4M3FN, tensor_scale) => {
                let wanted = match tensor_scale.unwrap() {
                    _ if amax == 0.0 => 1.0,
                    TensorScale::Multiplier(by) => amax / (largest * by),
                    TensorScale::Divisor(by) => by * (amax / largest),
                };
                self.scale_of_byte(F8E4M3Fn::from_f32(wanted).to_bits().max(1))
            }
            (ScaleType::Float(stored), _) => {
                let wanted = if amax == 0.0 { 1.0 } else { amax / largest };
                let half = f16::from_bits(f16::from_f32(wanted).to_bits().clamp(1, 0x7BFF));
                let brain = bf16::from_bits(bf16::from_f32(wanted).to_bits().max(1));
                let single = f32::from_bits(wanted.to_bits().max(1));
                match stored {
                    FloatType::F16 => (half.to_le_bytes().into(), half.into()),
                    FloatType::Bf16 => (brain.to_le_bytes().into(), brain.into()),
                    _ => (single.to_le_bytes().into(), single),
                }
            }
        }
    }

    fn power(&self, amax: f64) -> u8 {
        let element = self.scheme.element();
        let largest = f64::from(element.largest());
        let binade = 2_f64.powi(largest.log2() as i32);
        let rounds_up_from = 2.0 - 0.5_f64.powi(element.mantissa_bits() as i32 + 1);
        let fits = |&byte: &u8| {
            let scaled = amax / 2_f64.powi(i32::from(byte) - 127);
            match self.rule {
                ScaleRule::Ceil => scaled <= binade,
                ScaleRule::Rceil => scaled <= largest,
                ScaleRule::Even => scaled < rounds_up_from * binade,
                _ => scaled < 2.0 * binade,
            }
        };
        Vec::from_iter(0..254).partition_point(|byte| !fits(byte)) as u8
    }

    pub(crate) fn code(&self, index: usize, value: f32, multiplier: f32, rounding: Rounding) -> u8 {
        let quotient = match self.scheme.scale_type() {
            ScaleType::E8M0 => f64::from(value) / f64::from(multiplier),
            _ => (value / multiplier).into(),
        };
        // A quotient too small for f32 is still not zero.
        let quotient =
            if quotient == 0.0 && value != 0.0 { 1e-300_f64.copysign(quotient) } else { quotient };
        Encoder::new(self.scheme.element())
            .rounding(rounding)
            .skip(index as u64)
            .encode_one(quotient)
            .unwrap()
    }

    pub(crate) fn packed_rows(&self, codes: &[u8]) -> Vec<u8> {
        let rows = codes.chunks(self.dims[self.dims.len() - 1]);
        rows.flat_map(|row| pack(row, self.scheme.element().bits()).unwrap()).collect()
    }
}
