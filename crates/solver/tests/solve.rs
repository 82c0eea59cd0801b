//! The solver against losses that are worked out here in f64, from decoded bytes and raw tokens.

use tensorbits_quant::{
    Block, FloatFormat, FloatType, Quantized, Quantizer, ScaleRule, ScaleType, Scheme, TensorScale,
};
use tensorbits_simd::SimdLevel;
use tensorbits_solver::{Solver, SolverError};

/// Bell-shaped numbers with a variance of 1.
fn noise(seed: u64, len: usize) -> Vec<f32> {
    let value = |at| {
        let bytes = tensorbits_minifloat::seeded_bits(seed, at as u64).to_le_bytes();
        (bytes.map(f32::from).iter().sum::<f32>() - 510.0) / 147.8
    };
    (0..len).map(value).collect()
}

/// Rows of `width` inputs of unequal size that share a few causes, as a model's do.
fn tokens(seed: u64, count: usize, width: usize) -> Vec<f32> {
    const CAUSES: usize = 12;
    let loadings = noise(1, width * CAUSES);
    let causes = noise(seed + 100, count * CAUSES);
    let input = |(at, own): (usize, f32)| {
        let causes = &causes[at / width * CAUSES..][..CAUSES];
        let shared = dot(causes, &loadings[at % width * CAUSES..]) as f32;
        (own + shared * 0.6) * (1 + at % width % 5) as f32
    };
    noise(seed, count * width).into_iter().enumerate().map(input).collect()
}

fn dot(left: &[f32], right: &[f32]) -> f64 {
    left.iter().zip(right).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// XᵀY for matrices of `count` rows.
fn cross(x: &[f32], y: &[f32], count: usize) -> Vec<f32> {
    let columns = |of: &[f32]| -> Vec<Vec<f32>> {
        let width = of.len() / count;
        (0..width).map(|at| of.iter().skip(at).step_by(width).copied().collect()).collect()
    };
    let right = columns(y);
    columns(x).iter().flat_map(|a| right.iter().map(|b| dot(a, b) as f32)).collect()
}

fn outputs(x: &[f32], weights: &[f32], width: usize) -> Vec<f32> {
    x.chunks(width).flat_map(|x| weights.chunks(width).map(|row| dot(x, row) as f32)).collect()
}

fn difference(left: &[f32], right: &[f32]) -> Vec<f32> {
    left.iter().zip(right).map(|(a, b)| a - b).collect()
}

fn output_error(x: &[f32], quantized: &Quantized<'_>, wanted: &[f32]) -> f64 {
    let found = outputs(x, &quantized.to_vec().unwrap(), quantized.dims()[1]);
    let errors = difference(&found, wanted);
    dot(&errors, &errors)
}

fn best(scheme: Scheme) -> Quantizer {
    let quantizer = Quantizer::new(scheme);
    if scheme.supports(ScaleRule::Search) { quantizer.rule(ScaleRule::Search) } else { quantizer }
}

fn schemes() -> impl Iterator<Item = Scheme> {
    let unnamed = [
        Scheme::INT4_G32.with_zero_points(),
        Scheme::INT8.with_element(FloatFormat::INT4),
        Scheme::INT4_G32.with_scale_type(ScaleType::Float(FloatType::Bf16)),
        Scheme::INT4.with_block(Block::Run(24)),
        Scheme::FP8_CHANNEL.with_element(FloatFormat::HIFLOAT8),
        Scheme::FP8_BLOCK.with_block(Block::Tile { rows: 3, columns: 40 }),
    ];
    Scheme::named().chain(unnamed.map(Result::unwrap))
}

/// A matrix of 256 inputs, and the moment of 256 tokens.
struct Case {
    weights: Vec<f32>,
    x: Vec<f32>,
    moment: Vec<f32>,
}

const WIDTH: usize = 256;

impl Case {
    fn new(rows: usize) -> Self {
        let x = tokens(2, WIDTH, WIDTH);
        let weights = noise(3, rows * WIDTH).iter().map(|value| value * 0.02).collect();
        Self { weights, moment: cross(&x, &x, WIDTH), x }
    }

    fn solver(&self, schemes: &[Scheme]) -> Solver {
        Solver::new(self.moment.clone(), schemes, 0.01).unwrap()
    }
}

#[test]
fn every_scheme_loses_far_less_and_reports_the_loss_of_its_bytes() {
    let case = Case::new(7);
    let wanted = outputs(&case.x, &case.weights, WIDTH);
    for scheme in schemes() {
        let solver = Solver::new(case.moment.clone(), &[scheme], 1e-4).unwrap();
        let solution = solver.solve(&case.weights, best(scheme)).unwrap();
        let plain = best(scheme).quantize_values(&case.weights, [7, WIDTH]).unwrap();
        let plain = output_error(&case.x, &plain, &wanted);
        let found = output_error(&case.x, &solution.quantized, &wanted);
        assert!(found < 0.3 * plain, "{scheme}: {found} against {plain}");
        // The reported losses also count the damping.
        assert!((0.999..1.01).contains(&(solution.plain_loss / plain)), "{scheme}");
        assert!(
            (0.999..1.2).contains(&(solution.loss / found)),
            "{scheme}: {}",
            solution.loss / found
        );
    }
}

#[test]
fn the_bytes_depend_on_neither_threads_nor_instruction_set() {
    let case = Case::new(70);
    let halves = [noise(4, 70 * WIDTH), noise(4, 70 * WIDTH)];
    let solve = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        [Scheme::NVFP4, Scheme::Q4_K, Scheme::IQ4_NL, Scheme::FP8_BLOCK].map(|scheme| {
            pool.install(|| {
                let solver = case.solver(&[scheme]);
                let repair = solver.repair([&halves[0], &halves[1]]).unwrap();
                let solution =
                    solver.solve_repairing(&case.weights, best(scheme), &repair).unwrap();
                (solution.quantized, solution.loss)
            })
        })
    };
    let expected = solve(1);
    // The other tests hold at any level, so they do not mind the change.
    for level in SimdLevel::available().collect::<Vec<_>>().into_iter().rev() {
        level.select();
        assert!(solve(3) == expected, "{level}");
    }
}

#[test]
fn scales_chosen_in_the_loop_beat_those_chosen_before() {
    let case = Case::new(16);
    let loss = |prepared: &[Scheme], scheme| {
        case.solver(prepared).solve(&case.weights, best(scheme)).unwrap().loss
    };
    let both = [Scheme::NVFP4, Scheme::Q4_0];
    let other_runs = [Scheme::INT4.with_block(Block::Run(24)).unwrap()];
    for scheme in both {
        let ratio = loss(&both, scheme) / loss(&other_runs, scheme);
        assert!(ratio < 0.97, "{scheme}: {ratio}");
    }
}

#[test]
fn a_diagonal_weights_the_search_for_scales() {
    let weights = noise(5, 16 * 64);
    let importance: Vec<_> = (0..64).map(|at| if at % 16 == 3 { 100.0 } else { 1.0 }).collect();
    let loss = |quantized: &Quantized<'_>| {
        let errors = difference(&quantized.to_vec().unwrap(), &weights);
        errors
            .iter()
            .zip(importance.iter().cycle())
            .map(|(error, by)| error * error * by)
            .sum::<f32>()
    };
    let solver = Solver::from_diagonal(importance.clone()).unwrap();
    let solution = solver.solve(&weights, best(Scheme::NVFP4)).unwrap();
    let plain = best(Scheme::NVFP4).quantize_values(&weights, [16, 64]).unwrap();
    assert!(loss(&solution.quantized) < 0.8 * loss(&plain));
    assert!((solution.loss as f32 / loss(&solution.quantized) - 1.0).abs() < 1e-3);
}

#[test]
fn a_repair_takes_what_both_halves_show_and_leaves_noise_alone() {
    const COUNT: usize = 400;
    let weights = noise(6, 24 * 64);
    let x = tokens(7, COUNT, 64);
    let solver = Solver::new(cross(&x, &x, COUNT), &[Scheme::Q8_0], 0.001).unwrap();
    let repaired = |lack: &[f32]| {
        let halves = x.chunks(x.len() / 2).zip(lack.chunks(lack.len() / 2));
        let halves: Vec<_> = halves.map(|(x, lack)| cross(x, lack, COUNT / 2)).collect();
        let repair = solver.repair([&halves[0], &halves[1]]).unwrap();
        solver.solve_repairing(&weights, best(Scheme::Q8_0), &repair).unwrap().quantized
    };
    let other = tokens(8, 100, 64);
    let exact = outputs(&other, &weights, 64);
    let scaled =
        |values: &[f32], by: f32| values.iter().map(|value| value * by).collect::<Vec<_>>();

    // Earlier layers have shrunk the inputs, so the outputs should be a fifth larger.
    let shrunk = repaired(&scaled(&outputs(&x, &weights, 64), 0.2));
    let unrepaired = 0.04 * dot(&exact, &exact);
    assert!(output_error(&other, &shrunk, &scaled(&exact, 1.2)) < 0.25 * unrepaired);

    // Least squares would add 64/400 of this noise's variance to every output.
    let fitted = 100.0 * 64.0 / 400.0 * exact.len() as f64;
    let noisy = repaired(&scaled(&noise(9, COUNT * 24), 10.0));
    assert!(output_error(&other, &noisy, &exact) < 0.1 * fitted);
}

#[test]
fn a_failed_factorisation_raises_the_damping() {
    assert_eq!(Solver::new(vec![2.0, 1.0, 1.0, 2.0], &[], 0.01).unwrap().damping(), Some(0.01));
    // Its eigenvalues are 2.5 and −0.5.
    assert_eq!(Solver::new(vec![1.0, 1.5, 1.5, 1.0], &[], 0.01).unwrap().damping(), Some(0.64));
    let hopeless = Solver::new(vec![1.0, 1e20, 1e20, 1.0], &[], 0.01);
    assert!(matches!(hopeless, Err(SolverError::Indefinite)));
}

#[test]
fn odd_shapes_and_extreme_values_are_never_worse_than_without_statistics() {
    for (rows, width) in [(0, 5), (1, 1), (3, 17), (65, 70), (2, 130)] {
        let mut x = tokens(10, 9, width);
        x.iter_mut().step_by(width).for_each(|dead| *dead = 0.0);
        for size in [0.0, 1e-40, 1e-20, 1.0, 1e18, 1e37] {
            let weights: Vec<_> =
                noise(11, rows * width).iter().map(|value| value * size).collect();
            for scheme in [Scheme::NVFP4, Scheme::MXFP4, Scheme::INT4_G32, Scheme::FP8_TENSOR] {
                let solver = Solver::new(cross(&x, &x, 9), &[scheme], 0.01).unwrap();
                let found = solver.solve(&weights, best(scheme)).unwrap().quantized;
                let plain = best(scheme).quantize_values(&weights, [rows, width]).unwrap();
                let error = |of: &Quantized<'_>| {
                    let errors = difference(&of.to_vec().unwrap(), &weights);
                    let products =
                        x.chunks(width).flat_map(|x| errors.chunks(width).map(|row| dot(x, row)));
                    products.map(|product| product * product).sum::<f64>()
                };
                assert!(error(&found) <= error(&plain) * 1.05, "{scheme} {rows}×{width} at {size}");
            }
        }
    }
}

#[test]
fn a_given_tensor_scale_stays() {
    let case = Case::new(2);
    let quantizer = best(Scheme::NVFP4).tensor_scale(TensorScale::Divisor(3000.0));
    let solution = case.solver(&[Scheme::NVFP4]).solve(&case.weights, quantizer).unwrap();
    assert_eq!(solution.quantized.tensor_scale(), Some(TensorScale::Divisor(3000.0)));
    let found = output_error(&case.x, &solution.quantized, &outputs(&case.x, &case.weights, WIDTH));
    assert!(found < 0.3 * solution.plain_loss);
}

#[test]
fn bad_input_is_named() {
    let refusal = |moment: &[f32], damping| Solver::new(moment.into(), &[], damping).unwrap_err();
    let solver = Solver::new(vec![1.0, 0.0, 0.0, 1.0], &[], 0.01).unwrap();
    let cases = [
        (refusal(&[], 0.01), "at least one input"),
        (refusal(&[1.0; 3], 0.01), "a square moment, found 3 values"),
        (refusal(&[1.0, 0.0, 0.0, -1.0], 0.01), "not negative in the moment at [1, 1], found -1"),
        (refusal(&[1.0, 0.5, 0.0, 1.0], 0.01), "mirror image in the moment at [0, 1], found 0.5"),
        (refusal(&[1.0, f32::NAN, f32::NAN, 1.0], 0.01), "at [0, 1], found NaN"),
        (refusal(&[1.0], 0.0), "damping, found 0"),
        (Solver::from_diagonal(vec![f32::INFINITY]).unwrap_err(), "found inf"),
        (solver.solve(&[1.0; 3], best(Scheme::MXFP4)).unwrap_err(), "multiple of 2 inputs"),
        (solver.solve(&[1.0, f32::NAN], best(Scheme::MXFP4)).unwrap_err(), "index 1, found NaN"),
        (solver.repair([&[1.0; 2], &[1.0; 4]]).unwrap_err(), "a second half of 2 values"),
    ];
    for (error, expected) in cases {
        assert!(error.to_string().contains(expected), "{error}");
    }
}
