//! Block quantising and dequantising.

use std::hint::black_box;

use tensorbits::quant::{Quantizer, Rounding, ScaleRule, Scheme};
use tensorbits_benches::IN_CACHE;

use crate::{Buffer, SIZES, Sweep, variants};

const SQUARE: [usize; 2] = [256, 256];

fn quantize(quantizer: Quantizer, dims: [usize; 2], values: Buffer, measure: bool) -> impl FnMut() {
    let mut parts = quantizer.quantize_values(values.floats(), dims).unwrap().into_parts();
    move || {
        let (values, parts) = (values.floats(), parts.slices_mut());
        match measure {
            true => {
                _ = black_box(quantizer.quantize_parts_measured_into(values, dims, parts).unwrap())
            }
            false => _ = black_box(quantizer.quantize_parts_into(values, dims, parts).unwrap()),
        }
    }
}

fn dequantize(quantizer: Quantizer, dims: [usize; 2], mut values: Buffer) -> impl FnMut() {
    let quantized = quantizer.quantize_values(values.floats(), dims).unwrap();
    move || quantized.dequantize_into(values.floats_mut()).unwrap()
}

/// The cases that quantising and dequantising have in common.
fn shapes_and_sources<Run: FnMut()>(
    sweep: &mut Sweep,
    work: &str,
    quantizer: Quantizer,
    prepare: impl Fn(Quantizer, [usize; 2], Buffer) -> Run,
) {
    let single = quantizer.single_threaded();
    sweep.tuned(work, prepare(single, SQUARE, Buffer::normal(IN_CACHE)));
    for (name, values) in variants() {
        sweep.case(&name, IN_CACHE, || prepare(single, SQUARE, values));
    }
    let mut shape = |name: &str, quantizer: Quantizer, dims: [usize; 2]| {
        let count = dims[0] * dims[1];
        if quantizer.scheme().storage(&dims, None).is_ok() {
            sweep.case(name, count, || prepare(quantizer, dims, Buffer::normal(count)));
        }
    };
    for columns in [33, 576, 14336] {
        shape(&format!("rows of {columns}"), single, [IN_CACHE.div_ceil(columns), columns]);
    }
    if single.axis(0).quantize_values(&[0.0_f32], [1, 1]).is_ok() {
        shape("leading axis", single.axis(0), SQUARE);
        shape("leading axis, rows of 2048", single.axis(0), [32, 2048]);
    }
    for size in SIZES {
        let dims = if size > IN_CACHE + 1 { [size / 6400, 6400] } else { [1, size] };
        shape(&format!("{size} values"), single, dims);
        if size > IN_CACHE + 1 {
            shape(&format!("{size} values, all threads"), quantizer, dims);
        }
    }
}

pub(crate) fn sweep(sweep: &mut Sweep) {
    let plain = |quantizer, dims, values| quantize(quantizer, dims, values, false);
    let normal = || Buffer::normal(IN_CACHE);
    for scheme in Scheme::named() {
        let quantizer = Quantizer::new(scheme);
        shapes_and_sources(sweep, &format!("quantize {scheme}"), quantizer, plain);
        for rule in scheme
            .rules()
            .filter(|&rule| rule != scheme.standard_rule() && rule != ScaleRule::Search)
        {
            sweep.case(rule.name(), IN_CACHE, || plain(quantizer.rule(rule), SQUARE, normal()));
        }
        for &rounding in Rounding::ALL[1..].iter().filter(|_| scheme.extras().codebook.is_none()) {
            sweep.case(rounding.name(), IN_CACHE, || {
                plain(quantizer.rounding(rounding), SQUARE, normal())
            });
        }
        sweep.case("with error figures", IN_CACHE, || quantize(quantizer, SQUARE, normal(), true));
        if scheme.supports(ScaleRule::Search) && scheme.standard_rule() != ScaleRule::Search {
            shapes_and_sources(
                sweep,
                &format!("search {scheme}"),
                quantizer.rule(ScaleRule::Search),
                plain,
            );
        }
        shapes_and_sources(sweep, &format!("restore {scheme}"), quantizer, dequantize);
    }
}
