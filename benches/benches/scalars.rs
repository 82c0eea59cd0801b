//! One conversion at a time, beside the float8, float4 and microfloat crates. `black_box` keeps the
//! compiler from turning either side's loop into vector code.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use microfloat::{f4e2m1fn, f6e2m3fn, f8e4m3fn, f8e5m2};
use tensorbits_benches::{normal_values, race};
use tensorbits_minifloat::{F4E2M1Fn, F6E2M3Fn, F8E4M3Fn, F8E5M2};

const COUNT: usize = 16 << 10;

/// Each entrant is a name, a conversion from f32 and one back.
macro_rules! races {
    ($criterion:ident, $format:literal, $ours:ty, $($name:literal: $encode:expr, $decode:expr;)*) => {
        races!(@all $criterion, $format, $ours, "tensorbits": <$ours>::from_f32, <$ours>::to_f32; $($name: $encode, $decode;)*)
    };
    (@all $criterion:ident, $format:literal, $ours:ty, $($name:literal: $encode:expr, $decode:expr;)*) => {{
        let values = normal_values(COUNT);
        let mut group = race($criterion, concat!("scalar encode ", $format), COUNT);
        $(
            let agrees = |&value: &f32| $decode($encode(value)) == <$ours>::from_f32(value).to_f32();
            assert!(values.iter().all(agrees), "{} differs on {}", $name, $format);
            group.bench_function($name, |bencher| bencher.iter(|| one_by_one(&values, $encode)));
        )*
        group.finish();
        let mut group = race($criterion, concat!("scalar decode ", $format), COUNT);
        $(
            let codes: Vec<_> = values.iter().copied().map($encode).collect();
            group.bench_function($name, |bencher| bencher.iter(|| one_by_one(&codes, $decode)));
        )*
    }};
}

fn one_by_one<T: Copy, U>(inputs: &[T], convert: impl Fn(T) -> U) {
    for &input in inputs {
        black_box(convert(input));
    }
}

fn scalars(criterion: &mut Criterion) {
    races!(criterion, "float8_e4m3fn", F8E4M3Fn,
        "float8": float8::F8E4M3::from_f32, f32::from;
        "microfloat": f8e4m3fn::from_f32, f8e4m3fn::to_f32;
    );
    races!(criterion, "float8_e5m2", F8E5M2,
        "float8": float8::F8E5M2::from_f32, f32::from;
        "microfloat": f8e5m2::from_f32, f8e5m2::to_f32;
    );
    races!(criterion, "float6_e2m3fn", F6E2M3Fn, "microfloat": f6e2m3fn::from_f32, f6e2m3fn::to_f32;);
    races!(criterion, "float4_e2m1fn", F4E2M1Fn,
        "float4": float4_from_f32, float4_to_f32;
        "microfloat": f4e2m1fn::from_f32, f4e2m1fn::to_f32;
    );
}

fn float4_from_f32(value: f32) -> float4::F4E2M1 {
    float4::F4E2M1::from_f64(value.into())
}

fn float4_to_f32(code: float4::F4E2M1) -> f32 {
    code.to_f64() as f32
}

criterion_group!(benches, scalars);
criterion_main!(benches);
