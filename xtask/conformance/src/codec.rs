//! Holding the scalar function and the kernels of every level to expected codes and values.

use std::fmt::Display;
use std::thread;

use tensorbits::minifloat::{
    self, Decoder, Encoder, Float, FloatFormat, Overflow, Rounding, SimdLevel, bf16, f16, unpack,
};

use crate::Recorder;
use crate::run_list::RunList;

/// Runs `check` at every instruction-set level of this CPU, the best last.
pub(crate) fn at_each_level(mut check: impl FnMut(SimdLevel)) {
    for level in SimdLevel::available().collect::<Vec<_>>().into_iter().rev() {
        level.select();
        check(level);
    }
}

/// Whether a source of expected codes speaks for NaN inputs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Nans {
    Covered,
    Skipped,
}

/// The conversion of the scalar type that does what `encoder` does, if there is one.
fn scalar_type(encoder: Encoder) -> Option<fn(f64) -> u8> {
    macro_rules! among {
        ($($name:ident),*) => {
            [$((minifloat::$name::FORMAT, (|value| minifloat::$name::from_f64(value).to_bits()) as fn(f64) -> u8)),*]
        };
    }
    let types = among!(
        F8E4M3Fn,
        F8E5M2,
        F8E4M3Fnuz,
        F8E5M2Fnuz,
        F8E4M3B11Fnuz,
        F8E4M3,
        F8E3M4,
        F8E8M0Fnu,
        HiFloat8,
        F6E2M3Fn,
        F6E3M2Fn,
        F4E2M1Fn,
        F4E1M2
    );
    types
        .into_iter()
        .find_map(|(format, convert)| (Encoder::new(format) == encoder).then_some(convert))
}

/// Encodes `values` singly, in bulk and packed.
pub(crate) fn check_encoding<T: Float>(
    case: impl Display,
    encoder: Encoder,
    values: &[T],
    expected: &[u8],
    recorder: &mut Recorder,
) {
    let mut compare = |path: &dyn Display, found: Vec<u8>| {
        let wrong = (0..values.len()).filter(|&at| found.get(at) != Some(&expected[at]));
        let wrong: Vec<_> = wrong.collect();
        recorder.pass((values.len() - wrong.len()) as u64);
        for at in wrong {
            let (value, found): (f64, _) = (values[at].into(), found.get(at));
            let (source, expected) = (T::TYPE, expected[at]);
            recorder.fail(format_args!(
                "{case}, {path}, {source} {value:e}: expected {expected:#04x}, found {found:x?}"
            ));
        }
    };
    compare(
        &"singly",
        values.iter().map_while(|&value| encoder.encode_one(value.into()).ok()).collect(),
    );
    if let Some(convert) = scalar_type(encoder) {
        compare(&"scalar type", values.iter().map(|&value| convert(value.into())).collect());
    }
    at_each_level(|level| {
        compare(&level, encoder.encode(values).unwrap_or_default());
        let bits = encoder.format().bits();
        if bits < 8 {
            let codes = encoder
                .packed()
                .encode(values)
                .and_then(|bytes| unpack(&bytes, bits, values.len()));
            compare(&format_args!("{level} packed"), codes.unwrap_or_default());
        }
    });
}

/// Every step of `list` with both neighbours, as f32 and f64, and every f16 and bf16.
pub(crate) fn check_run_list(
    case: impl Display,
    encoder: Encoder,
    list: &RunList,
    nans: Nans,
    recorder: &mut Recorder,
) {
    fn with<T: Float>(
        values: impl Iterator<Item = (T, f32)>,
        list: &RunList,
        nans: Nans,
    ) -> (Vec<T>, Vec<u8>) {
        let values = values.filter(|(_, exact)| nans == Nans::Covered || !exact.is_nan());
        values.map(|(value, exact)| (value, list.code_at(exact.to_bits()))).unzip()
    }
    let probes = || list.probes().map(f32::from_bits);
    let (values, codes) = with(probes().map(|value| (value, value)), list, nans);
    check_encoding(&case, encoder, &values, &codes, recorder);
    let (values, codes) = with(probes().map(|value| (f64::from(value), value)), list, nans);
    check_encoding(&case, encoder, &values, &codes, recorder);
    let halves = (0..=u16::MAX).map(f16::from_bits);
    let (values, codes) = with(halves.map(|value| (value, value.into())), list, nans);
    check_encoding(&case, encoder, &values, &codes, recorder);
    let halves = (0..=u16::MAX).map(bf16::from_bits);
    let (values, codes) = with(halves.map(|value| (value, value.into())), list, nans);
    check_encoding(&case, encoder, &values, &codes, recorder);
}

/// Decodes every code to every wide type. Any NaN stands for another.
pub(crate) fn check_decoding(
    case: impl Display,
    decoder: Decoder,
    values: &[f32],
    recorder: &mut Recorder,
) {
    fn bits<T: Float>(values: impl IntoIterator<Item = T>) -> Vec<u64> {
        let wide = values.into_iter().map(Into::<f64>::into);
        wide.map(|value| if value.is_nan() { u64::MAX } else { value.to_bits() }).collect()
    }
    let codes: Vec<u8> = (0..values.len()).map(|code| code as u8).collect();
    let values = || values.iter().copied();
    at_each_level(|level| {
        macro_rules! check {
            ($($target:ty: $narrow:expr),*) => {$(
                let found = decoder.decode::<$target>(&codes, codes.len()).unwrap_or_default();
                let case = format_args!("{case}, {level}, to {}", <$target>::TYPE);
                recorder.equal_slices(case, &bits(found), &bits(values().map($narrow)));
            )*};
        }
        check!(f32: |value| value, f16: f16::from_f32, bf16: bf16::from_f32);
        // An f32 that overflowed says nothing of the f64.
        if decoder == Decoder::new(decoder.format()) {
            check!(f64: f64::from);
        }
    });
}

/// Decoding, and every deterministic mode with both overflow rules, from the codes' `values` alone.
pub(crate) fn check_format(
    format: FloatFormat,
    values: &[f32],
    exhaustive: bool,
    recorder: &mut Recorder,
) {
    let scalar: Vec<_> = (0..values.len()).map(|code| format.decode(code as u8)).collect();
    check_decoding(format, Decoder::new(format), values, recorder);
    check_decoding(format_args!("{format} singly"), Decoder::new(format), &scalar, recorder);
    for &rounding in &Rounding::ALL[..5] {
        for overflow in [Overflow::Saturate, Overflow::NonFinite] {
            let encoder = Encoder::new(format).rounding(rounding).overflow(overflow);
            let list = RunList::from_values(values, rounding, overflow);
            let case = format!("{format} {rounding} {overflow:?}");
            check_run_list(&case, encoder, &list, Nans::Skipped, recorder);
            if exhaustive && encoder == Encoder::new(format) {
                check_every_f32(&case, encoder, &list, recorder);
            }
        }
    }
}

/// All 2^32 inputs, through the scalar type and at the best level. A NaN must stay NaN, or be refused.
fn check_every_f32(case: &str, encoder: Encoder, list: &RunList, recorder: &mut Recorder) {
    const CHUNK: u32 = 1 << 14;
    let format = encoder.format();
    let convert = scalar_type(encoder).expect("each format has a scalar type");
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let share = |thread: usize| {
        let mut recorder = Recorder::default();
        let (mut values, mut codes) = ([0.0; CHUNK as usize], [0; CHUNK as usize]);
        for first in (0..=u32::MAX).step_by(CHUNK as usize).skip(thread).step_by(threads) {
            values
                .iter_mut()
                .zip(0..CHUNK)
                .for_each(|(value, at)| *value = f32::from_bits(first + at));
            let numbers = values.partition_point(|value| !value.is_nan());
            let (numbers, nans) = values.split_at(numbers);
            let (of_numbers, of_nans) = codes.split_at_mut(numbers.len());
            let mut right = encoder.encode_into(numbers, of_numbers).is_ok();
            right &= numbers
                .iter()
                .zip(&*of_numbers)
                .all(|(&value, &code)| convert(value.into()) == code);
            if let Some(last) = numbers.last() {
                right &= list.within(first..=last.to_bits()).all(|(run, code)| {
                    let run = (run.start() - first) as usize..=(run.end() - first) as usize;
                    of_numbers[run].iter().fold(true, |same, &found| same & (found == code))
                });
            }
            right &= match encoder.encode_into(nans, of_nans) {
                Ok(()) => of_nans.iter().all(|&code| format.decode(code).is_nan()),
                Err(_) => !format.has_nan(),
            };
            match right {
                true => recorder.pass(CHUNK.into()),
                false => recorder.fail(format_args!(
                    "{case}: a difference among the {CHUNK} f32s from {first:#010x}"
                )),
            }
        }
        recorder
    };
    thread::scope(|scope| {
        let workers: Vec<_> =
            (0..threads).map(|thread| scope.spawn(move || share(thread))).collect();
        workers
            .into_iter()
            .for_each(|worker| recorder.merge(worker.join().expect("a check panicked")));
    });
}
