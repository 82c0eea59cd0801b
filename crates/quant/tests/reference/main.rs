//! The engine against a plain model, for any scheme, shape, axis and source.

mod model;

use model::Case;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tensorbits_minifloat::{SimdLevel, bf16, convert, f16};
use tensorbits_quant::*;

fn schemes() -> impl Strategy<Value = Scheme> {
    let sizes = || select(vec![1, 2, 7, 8, 16, 24, 32, 48, 128, 1001, 5000, usize::MAX]);
    let blocks = prop_oneof![
        Just(Block::Tensor),
        Just(Block::Row),
        sizes().prop_map(Block::Run),
        (sizes(), sizes()).prop_map(|(rows, columns)| Block::Tile { rows, columns }),
    ];
    let named = || select([&Scheme::ALL[..], &Scheme::INTEGERS].concat());
    let narrow_scales = (named(), select(vec![FloatType::F16, FloatType::Bf16]));
    prop_oneof![
        4 => named(),
        3 => (named(), blocks).prop_map(|(scheme, block)| scheme.with_block(block).unwrap()),
        1 => narrow_scales.prop_map(|(scheme, of)| scheme.with_scale_type(ScaleType::Float(of)).unwrap()),
    ]
}

fn dims() -> impl Strategy<Value = Vec<usize>> {
    let dim = prop_oneof![1..70_usize, select(vec![16, 32, 64, 96, 128, 130, 257])];
    prop_oneof![
        12 => prop::collection::vec(dim, 1..3),
        4 => prop::collection::vec(1..40_usize, 3),
        1 => select(vec![vec![3, 4100], vec![2, 9000], vec![40, 600], vec![600, 33], vec![2, 3, 4, 5]]),
    ]
}

/// Values in stretches of very different sizes, with zeros and ties among them.
fn draw(count: usize, source: FloatType, seed: u64) -> Vec<u8> {
    let mut rng = StdRng::seed_from_u64(seed);
    let centre = if source == FloatType::F16 { 0 } else { [0, 0, -132, 110][seed as usize % 4] };
    let mut size = 0.0;
    let value = |_| {
        if rng.random_ratio(1, 40) {
            size = if rng.random_ratio(1, 6) {
                0.0
            } else {
                2_f64.powi(centre + rng.random_range(-12..12))
            };
        }
        let fine = rng.random_range(-1.0..1.0_f64);
        (size * if seed & 4 == 0 { fine } else { (fine * 64.0).round() / 64.0 }) as f32
    };
    let mut bytes = vec![0; count * source.size()];
    convert(
        &Vec::from_iter((0..count).map(value)),
        FloatsMut::from_bytes(source, &mut bytes).unwrap(),
    )
    .unwrap();
    bytes
}

fn check(mut case: Case, source: FloatType, seed: u64) {
    let (count, element) = (case.dims.iter().product(), case.scheme.element());
    let bytes = draw(count, source, seed);
    let floats = Floats::from_bytes(source, &bytes).unwrap();
    let values: Vec<f32> = (0..count).map(|at| floats.value(at) as f32).collect();
    let amax = |indexes: &[usize]| indexes.iter().map(|&at| values[at].abs()).fold(0.0, f32::max);
    let mut quantizer =
        Quantizer::new(case.scheme).rule(case.rule).rounding(case.rounding).axis(case.axis);
    if case.scheme.has_tensor_scale() {
        let largest = amax(&Vec::from_iter(0..count));
        case.tensor_scale = Some(TensorScale::multiplier_for(largest));
        if seed & 8 == 0 {
            case.tensor_scale = Some(TensorScale::divisor_for(largest));
            quantizer = quantizer.tensor_scale(TensorScale::divisor_for(largest));
        }
    }
    let (found, figures) = quantizer.quantize_values_measured(floats, &case.dims).unwrap();
    assert_eq!(found.tensor_scale(), case.tensor_scale);

    let (mut scales, mut codes, mut exact) = (Vec::new(), vec![0; count], vec![0.0; count]);
    let mut saturated = 0;
    for (number, block) in case.blocks().iter().enumerate() {
        let mut scale = case.scale(amax(block));
        if case.rule == ScaleRule::Search {
            scale = best_scale(&case, block, &values, scale.0[0], found.scales()[number]);
        }
        for &at in block {
            codes[at] = case.code(at, values[at], scale.1, case.rounding);
            exact[at] = f64::from(element.decode(codes[at])) * f64::from(scale.1);
            let range = element.lowest() * scale.1..=element.largest() * scale.1;
            saturated += usize::from(!range.contains(&values[at]));
        }
        scales.extend(scale.0);
    }
    assert!(found.scales() == scales, "scales of {case:?}");
    assert!(found.data() == case.packed_rows(&codes), "codes of {case:?}");
    let storage = found.storage();
    assert_eq!(
        storage.scale_dims.iter().product::<usize>() * case.scheme.scale_type().size(),
        scales.len()
    );
    assert_eq!(storage.data_dims.iter().product::<usize>(), found.data().len());

    let singles: Vec<f32> = exact.iter().map(|&value| value as f32).collect();
    let errors =
        || values.iter().zip(&singles).map(|(&value, &single)| f64::from(value - single).abs());
    let close = |found: f64, expected: f64| (found - expected).abs() <= expected * 1e-4;
    assert!(close(figures.noise(), errors().map(|error| error * error).sum()), "{case:?}");
    assert!(close(figures.signal(), values.iter().map(|&value| f64::from(value).powi(2)).sum()));
    assert_eq!(figures.largest_error(), errors().fold(0.0, f64::max));
    let flushed =
        values.iter().zip(&singles).filter(|&(&value, &single)| value != 0.0 && single == 0.0);
    assert_eq!(figures.flushed_share(), flushed.count() as f64 / count as f64);
    assert_eq!(figures.saturated_share(), saturated as f64 / count as f64);

    for level in SimdLevel::available() {
        level.select();
        assert!(
            quantizer.quantize_values_measured(floats, &case.dims).unwrap()
                == (found.clone(), figures),
            "{level} {case:?}"
        );
        assert!(
            quantizer.quantize_values(floats, &case.dims).unwrap() == found,
            "{level} {case:?}"
        );
        assert!(found.to_vec::<f64>().unwrap() == exact, "{level} {case:?}");
        assert!(found.to_vec::<f32>().unwrap() == singles, "{level} {case:?}");
        assert!(
            found
                .to_vec::<bf16>()
                .unwrap()
                .into_iter()
                .eq(singles.iter().copied().map(bf16::from_f32)),
            "{level} {case:?}"
        );
        assert!(
            found
                .to_vec::<f16>()
                .unwrap()
                .into_iter()
                .eq(singles.iter().copied().map(f16::from_f32)),
            "{level} {case:?}"
        );
    }
}

/// Accepts the `chosen` byte if no candidate is clearly better and it beats or is the standard one.
fn best_scale(
    case: &Case,
    block: &[usize],
    values: &[f32],
    standard: u8,
    chosen: u8,
) -> model::Scale {
    let element = case.scheme.element();
    let error = |byte| -> f64 {
        let multiplier = case.scale_of_byte(byte).1;
        let decoded = |at: usize| {
            element.decode(case.code(at, values[at], multiplier, Rounding::NearestEven))
        };
        block
            .iter()
            .map(|&at| {
                (f64::from(values[at]) - f64::from(decoded(at)) * f64::from(multiplier)).powi(2)
            })
            .sum()
    };
    let candidates = match case.scheme.scale_type() {
        ScaleType::E4M3FN => standard.saturating_sub(2).max(1)..=(standard + 6).min(0x7E),

        _ => standard.saturating_sub(1)..=standard + 1,
    };
    let slack = 1e-6 * block.iter().map(|&at| f64::from(values[at]).powi(2)).sum::<f64>();
    assert!(candidates.contains(&chosen), "{case:?}");
    assert!(candidates.clone().all(|byte| error(chosen) <= error(byte) + slack), "{case:?}");
    assert!(chosen == standard || error(chosen) != error(standard), "{case:?}");
    case.scale_of_byte(chosen)
}

// The level is selected for the whole process, so this file has a single test.
proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..Default::default() })]

    #[test]
    fn the_engine_matches_the_model(
        (scheme, dims, source) in (schemes(), dims(), select(FloatType::ALL.to_vec())),
        (rule, mode, axis, seed) in (0..60_usize, 0..12_usize, 0..12_usize, any::<u64>()),
    ) {
        // The search for integers has no closed definition; tests/schemes.rs checks its properties.
        let has_model = |&rule: &ScaleRule| rule != ScaleRule::Search || !scheme.element().is_integer();
        let rules: Vec<_> = scheme.rules().filter(has_model).collect();
        let rounding = Rounding::ALL.get(mode).copied().unwrap_or(Rounding::NearestEven);
        let axis = if matches!(scheme.block(), Block::Tile { .. }) { dims.len() - 1 } else { axis % dims.len() };
        check(Case { scheme, rule: rules[rule % rules.len()], rounding, dims, axis, tensor_scale: None }, source, seed);
    }
}
