//! Element casts and packing.

use std::hint::black_box;

use tensorbits::minifloat::{
    Decoder, Encoder, FloatFormat, Overflow, Rounding, pack_into, packed_len, unpack_into,
};
use tensorbits::quant::parallel;
use tensorbits_benches::IN_CACHE;

use crate::{Buffer, SIZES, Sweep, variants};

fn encode(encoder: Encoder, values: Buffer) -> impl FnMut() {
    let mut codes = vec![0; encoder.encoded_len(values.floats().len())];
    move || encoder.encode_into(values.floats(), black_box(&mut codes)).unwrap()
}

fn decode(format: FloatFormat, packed: bool, mut values: Buffer) -> impl FnMut() {
    let (encoder, decoder) = (Encoder::new(format), Decoder::new(format));
    let (encoder, decoder) =
        if packed { (encoder.packed(), decoder.packed()) } else { (encoder, decoder) };
    let codes = encoder.encode(values.floats()).unwrap();
    move || decoder.decode_into(black_box(&codes), values.floats_mut()).unwrap()
}

pub(crate) fn sweep(sweep: &mut Sweep) {
    let (e4m3, normal) = (FloatFormat::E4M3FN, || Buffer::normal(IN_CACHE));
    let standard = Encoder::new(e4m3);
    let large = SIZES[SIZES.len() - 1];

    sweep.tuned("encode", encode(standard, normal()));
    for &format in FloatFormat::ALL {
        let encoder = Encoder::new(format);
        sweep.case(format.name(), IN_CACHE, || encode(encoder, normal()));
        if format.bits() < 8 {
            sweep
                .case(&format!("{format} packed"), IN_CACHE, || encode(encoder.packed(), normal()));
        }
    }
    for &rounding in &Rounding::ALL[1..] {
        sweep.case(rounding.name(), IN_CACHE, || encode(standard.rounding(rounding), normal()));
    }
    sweep.case("not saturating", IN_CACHE, || {
        encode(standard.overflow(Overflow::NonFinite), normal())
    });
    sweep.case("scaled", IN_CACHE, || encode(standard.scale(120), normal()));
    for (name, values) in variants() {
        sweep.case(&name, IN_CACHE, || encode(standard, values));
    }
    sweep.case("from float8_e5m2", IN_CACHE, || {
        let (codes, mut out) =
            (Encoder::new(FloatFormat::E5M2).encode(normal().floats()).unwrap(), vec![0; IN_CACHE]);
        move || {
            standard
                .transcode_into(&Decoder::new(FloatFormat::E5M2), &codes, IN_CACHE, &mut out)
                .unwrap()
        }
    });
    for size in SIZES {
        sweep.case(&format!("{size} values"), size, || encode(standard, Buffer::normal(size)));
    }
    sweep.case(&format!("{large} values, all threads"), large, || {
        let (values, mut codes) = (Buffer::normal(large), vec![0; large]);
        move || parallel::encode_into(&standard, values.floats(), &mut codes).unwrap()
    });

    for rounding in &Rounding::ALL[1..] {
        let encoder = |format| Encoder::new(format).rounding(*rounding);
        sweep.tuned(&format!("encode {rounding}"), encode(encoder(e4m3), normal()));
        for &format in &FloatFormat::ALL[1..] {
            sweep.case(format.name(), IN_CACHE, || encode(encoder(format), normal()));
        }
    }

    sweep.tuned("decode", decode(e4m3, false, normal()));
    for &format in FloatFormat::ALL {
        sweep.case(format.name(), IN_CACHE, || decode(format, false, normal()));
        if format.bits() < 8 {
            sweep.case(&format!("{format} packed"), IN_CACHE, || decode(format, true, normal()));
        }
    }
    for (name, values) in variants() {
        sweep.case(&name, IN_CACHE, || decode(e4m3, false, values));
    }
    for size in SIZES {
        sweep.case(&format!("{size} values"), size, || decode(e4m3, false, Buffer::normal(size)));
    }
    sweep.case(&format!("{large} values, all threads"), large, || {
        let (mut values, codes) = (Buffer::normal(large), vec![1; large]);
        move || parallel::decode_into(&Decoder::new(e4m3), &codes, values.floats_mut()).unwrap()
    });

    let buffers = |bits| (vec![3; IN_CACHE], vec![0; packed_len(IN_CACHE, bits)]);
    let pack = |bits| {
        let (codes, mut bytes) = buffers(bits);
        move || pack_into(&codes, bits, black_box(&mut bytes)).unwrap()
    };
    let unpack = |bits| {
        let (mut codes, bytes) = buffers(bits);
        move || unpack_into(&bytes, bits, black_box(&mut codes)).unwrap()
    };
    sweep.tuned("pack", pack(4));
    sweep.case("6 bits", IN_CACHE, || pack(6));
    sweep.tuned("unpack", unpack(4));
    sweep.case("6 bits", IN_CACHE, || unpack(6));
}
