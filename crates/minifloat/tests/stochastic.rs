//! Stochastic rounding is unbiased and its bits are independent. Each bound is five standard
//! deviations, and the seeds are fixed.

use tensorbits_minifloat::*;

const DRAWS: usize = 1 << 16;

fn rounded(format: FloatFormat, value: f32, seed: u64) -> Vec<f64> {
    let encoder = Encoder::new(format).rounding(Rounding::Stochastic { seed });
    Decoder::new(format).decode(&encoder.encode(&vec![value; DRAWS]).unwrap(), DRAWS).unwrap()
}

/// The count of `hits` in [`DRAWS`] fits the probability `odds`.
fn is_likely(hits: usize, odds: f64) -> bool {
    let draws = DRAWS as f64;
    (hits as f64 - draws * odds).abs() <= 5.0 * (draws * odds * (1.0 - odds)).sqrt()
}

#[test]
fn the_mean_is_the_value_in_the_subnormal_range_and_across_binades() {
    let mut seed = 0;
    for &format in FloatFormat::ALL {
        let values = (0..=u8::MAX >> (8 - format.bits())).map(|code| format.decode(code));
        let mut values: Vec<_> =
            values.filter(|value| value.is_finite() && value.is_sign_positive()).collect();
        values.sort_by(f32::total_cmp);
        // The lowest gaps are subnormal. The others end or start a binade.
        let at_edge = |(at, gap): &(usize, &[f32])| {
            *at < 3 || gap.iter().any(|&end| end == 1.0 || end == 2.0)
        };
        for (_, gap) in values.windows(2).enumerate().filter(at_edge) {
            for (share, sign) in [(0.0, 1.0), (0.01, 1.0), (0.3, -1.0), (0.5, 1.0), (0.95, -1.0)] {
                let sign = if format.has_sign() { sign } else { 1.0 };
                let value = sign * (gap[0] + (gap[1] - gap[0]) * share);
                seed += 1;
                let results = rounded(format, value, seed);
                let count = |end: f32| {
                    results.iter().filter(|&&result| result == f64::from(sign * end)).count()
                };
                assert_eq!(count(gap[0]) + count(gap[1]), DRAWS, "{format} {value}");
                assert!(
                    is_likely(count(gap[1]), share.into()),
                    "{format} {value}: {}",
                    count(gap[1])
                );
            }
        }
    }
}

#[test]
fn neighbours_columns_and_seeds_are_independent() {
    let heads = |seed: u64, index: usize| seeded_bits(seed, index as u64) >> 31;
    for seed in 0..8 {
        for lag in [1, 2, 3, 16, 32, 576, 4096, 1 << 16, 1 << 31, 1 << 32] {
            let equal = (0..DRAWS).filter(|&index| heads(seed, index) == heads(seed, index + lag));
            assert!(is_likely(equal.count(), 0.5), "seed {seed}, lag {lag}");
            assert!(is_likely(
                (0..DRAWS).filter(|index| heads(seed, index * lag) == 1).count(),
                0.5
            ));
        }
        let equal = (0..DRAWS).filter(|&index| heads(seed, index) == heads(seed + 1, index));
        assert!(is_likely(equal.count(), 0.5), "seeds {seed} and the next");
    }
    assert!(is_likely((0..DRAWS).filter(|&seed| heads(seed as u64, 0) == 1).count(), 0.5));
}

#[cfg(feature = "rand")]
#[test]
fn a_generator_gives_its_words_in_order() {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    let (values, encoder) = (vec![2.25_f32; 3000], Encoder::new(FloatFormat::E2M1));
    let mut rng = StdRng::seed_from_u64(7);
    let expected: Vec<u8> =
        values.iter().map(|_| if rng.next_u32() >= 3 << 30 { 5 } else { 4 }).collect();
    let mut found = vec![0; values.len()];
    encoder.encode_with_rng_into(&values, &mut StdRng::seed_from_u64(7), &mut found).unwrap();
    assert_eq!(found, expected);
    let mut rng = StdRng::seed_from_u64(7);
    assert!(
        expected.iter().all(|&code| F4E2M1Fn::from_f64_with_rng(2.25, &mut rng).to_bits() == code)
    );
}
