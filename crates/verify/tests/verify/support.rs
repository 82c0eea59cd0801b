//! Random operands for every unit.

use rand::prelude::*;
use tensorbits_minifloat::FloatFormat;
use tensorbits_quant::{Quantized, Quantizer, Scheme, cast};
use tensorbits_tensor::{DataType, Tensor};
use tensorbits_verify::{Mma, Operand, Unit};

pub(crate) fn seeded(seed: u64) -> StdRng {
    StdRng::seed_from_u64(seed)
}

/// Roughly normal values.
pub(crate) fn normal(rng: &mut StdRng, dims: &[usize]) -> Tensor<'static> {
    values(dims, |_| (0..3).map(|_| rng.random_range(-1.0..1.0)).sum())
}

pub(crate) fn values(dims: &[usize], value: impl FnMut(usize) -> f32) -> Tensor<'static> {
    Tensor::from_vec("", dims, (0..dims.iter().product()).map(value).collect()).unwrap()
}

pub(crate) fn to_f32(tensor: &Tensor<'_>) -> Vec<f32> {
    cast(tensor, DataType::Float32).unwrap().into_vec().unwrap()
}

pub(crate) fn quantize(values: &Tensor<'_>, scheme: Scheme) -> Quantized<'static> {
    Quantizer::new(scheme).quantize(values).unwrap()
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Encoding {
    Plain(DataType),
    Quantized(Scheme),
}

pub(crate) enum Owned {
    Plain(Tensor<'static>),
    Quantized(Quantized<'static>),
}

impl Encoding {
    pub(crate) fn of(self, values: &Tensor<'_>) -> Owned {
        match self {
            Self::Plain(data_type) => Owned::Plain(cast(values, data_type).unwrap()),
            Self::Quantized(scheme) => Owned::Quantized(quantize(values, scheme)),
        }
    }
}

impl<'a> From<&'a Owned> for Operand<'a> {
    fn from(owned: &'a Owned) -> Self {
        match owned {
            Owned::Plain(tensor) => tensor.into(),
            Owned::Quantized(quantized) => quantized.into(),
        }
    }
}

/// Each unit with each pair of encodings that it takes.
pub(crate) fn units_and_encodings() -> Vec<(Unit, [Encoding; 2])> {
    use DataType::*;
    use Encoding::{Plain, Quantized};
    let fnuz_blocks = Scheme::FP8_BLOCK.with_element(FloatFormat::E4M3FNUZ).unwrap();
    let pairs = [
        [Plain(Float16); 2],
        [Plain(BFloat16); 2],
        [Plain(Float32); 2],
        [Plain(Float8E4M3Fn), Plain(Float8E5M2)],
        [Plain(Float8E5M2Fnuz), Plain(Float8E4M3Fnuz)],
        [Plain(Float4E2M1Fn), Plain(Float6E3M2Fn)],
        [Quantized(Scheme::MXFP8_E4M3), Quantized(Scheme::MXFP6_E2M3)],
        [Plain(Float8E4M3Fn), Quantized(Scheme::MXFP4)],
        [Quantized(Scheme::MXFP4); 2],
        [Quantized(Scheme::NVFP4); 2],
        [Quantized(Scheme::FP8_CHANNEL), Quantized(Scheme::FP8_TENSOR)],
        [Quantized(Scheme::FP8_CHANNEL), Quantized(Scheme::FP8_BLOCK)],
        [Quantized(fnuz_blocks); 2],
    ];
    let one = values(&[1, 1], |_| 1.0);
    let takes = |&(unit, [a, b]): &(Unit, [Encoding; 2])| {
        Mma::new(unit).run(&a.of(&one), &b.of(&one), None).is_ok()
    };
    Unit::ALL.iter().flat_map(|&unit| pairs.map(|pair| (unit, pair))).filter(takes).collect()
}

/// A schedule that suits every instruction, and blocks of 128.
pub(crate) fn any_schedule(rng: &mut StdRng, mma: Mma) -> Mma {
    let promote_every = *[None, None, Some(64), Some(128)].choose(rng).unwrap();
    let tile_k = *[None, Some(128)].choose(rng).unwrap();
    mma.promote_every(promote_every).tile_k(tile_k).split_k(*[1, 1, 2, 3, 50].choose(rng).unwrap())
}

/// Operands that are ordinary, or that strain the alignment, the range or the accumulator.
pub(crate) fn any_values(rng: &mut StdRng, dims: &[usize]) -> Tensor<'static> {
    let plain = to_f32(&normal(rng, dims));
    let depth = dims[dims.len() - 1];
    let style = rng.random_range(0..6);
    values(dims, |at| match style {
        0 => plain[at].abs(),
        1 => plain[at] * 2_f32.powi(rng.random_range(-12..5)),
        2 if rng.random_bool(0.8) => 0.0,
        3 => plain[at] * 2_f32.powi(-66),
        // The sum climbs, and then falls back.
        4 => plain[at].abs() * if at % depth < depth / 2 { 8.0 } else { -8.0 },
        _ => plain[at],
    })
}

/// No c, or one in f32, or one in f16 if the unit has such an accumulator for the operands.
pub(crate) fn any_c(
    rng: &mut StdRng,
    mma: Mma,
    [a, b]: [&Owned; 2],
    dims: &[usize],
) -> Option<Tensor<'static>> {
    let data_type = *[None, Some(DataType::Float32), Some(DataType::Float16)].choose(rng)?;
    let c = cast(&any_values(rng, dims), data_type?).unwrap();
    mma.result_shape(a, b, Some(&c)).is_ok().then_some(c)
}
