//! Layout conversions on one thread, beside ndarray's strided copy and a plain one; and planning.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use ndarray::{ArrayViewD, ArrayViewMutD};
use tensorbits::layout::{Conversion, Layout};
use tensorbits_benches::{IN_CACHE, MOVE_BYTES, OUT_OF_CACHE, race};

/// A conversion without padding, which is therefore a reshape to `parts` and a transposition.
struct Case {
    layouts: [Layout; 2],
    dims: Vec<usize>,
    parts: Vec<usize>,
    order: &'static [usize],
}

/// Cases of `count` elements with `bits` bits each.
fn cases(count: usize, bits: usize) -> Vec<Case> {
    use Layout::*;
    let case = |layouts, dims: &[usize], parts: &[usize], order| Case {
        layouts,
        dims: dims.into(),
        parts: parts.into(),
        order,
    };
    let rows = 1 << (count.ilog2() / 2);
    let (columns, c0, half) = (count / rows, 256 / bits, 128 / bits);
    let [n, c, side] = if count > IN_CACHE { [32, 256, 64] } else { [1, 64, 32] };
    let (matrix, pixels) = (&[rows, columns], side * side);
    vec![
        case([Nd, FractalNz], matrix, &[rows, columns / c0, c0], &[1, 0, 2]),
        case(
            [Nd, NvidiaScales128x4],
            matrix,
            &[rows / 128, 4, 32, columns / 4, 4],
            &[0, 3, 2, 1, 4],
        ),
        case(
            [Nd, AmdScalesGfx950],
            matrix,
            &[rows / 32, 2, 16, columns / 8, 2, 4],
            &[0, 3, 5, 2, 4, 1],
        ),
        case([Nd, AmdWeights16x16], matrix, &[rows / 16, 16, columns / half, half], &[0, 2, 1, 3]),
        case([Nchw, Nhwc], &[n, c, side, side], &[n, c, pixels], &[0, 2, 1]),
        case([Nchw, Nc1hwc0], &[n, c, side, side], &[n * c / c0, c0, pixels], &[0, 2, 1]),
        case([Nhwc, Nc1hwc0], &[n, side, side, c], &[n, pixels, c / c0, c0], &[0, 2, 1, 3]),
        case(
            [Nchw, FractalZ],
            &[rows / 4, columns / 4, 4, 4],
            &[rows / 4, columns / 4 / c0, c0, 16],
            &[1, 3, 0, 2],
        ),
    ]
}

/// Races each case in both directions on elements of `SIZE` bytes.
fn conversions<const SIZE: usize>(criterion: &mut Criterion, count: usize) {
    let bits = 8 * SIZE;
    let noise = |at: usize| (at.wrapping_mul(0x9E37_79B9) >> 13) as u8;
    let source: Vec<_> = (0..count * SIZE).map(noise).collect();
    let (mut ours, mut theirs) = (vec![0; source.len()], vec![0; source.len()]);
    for Case { layouts: [plain, stored], dims, parts, order } in cases(count, bits) {
        let dims: Vec<_> = dims.iter().map(|&dim| dim as i64).collect();
        let moved: Vec<_> = order.iter().map(|&axis| parts[axis]).collect();
        let back: Vec<_> =
            (0..order.len()).flat_map(|at| order.iter().position(|&axis| axis == at)).collect();
        let c0 =
            stored.has_c0().then(|| stored.default_c0(bits as u32).unwrap_or(256 / bits as u32));
        for (from, to, parts, order) in
            [(plain, stored, &parts, order), (stored, plain, &moved, &back)]
        {
            let conversion = Conversion::new(from, to).c0(c0);
            let plan = match from == plain {
                true => conversion.plan(&dims[..], bits as u32).unwrap(),
                false => conversion.plan_for_target(&dims[..], bits as u32).unwrap(),
            };
            let view = ArrayViewD::from_shape(&parts[..], source.as_chunks::<SIZE>().0).unwrap();
            let view = view.permuted_axes(order);
            let assign = |target: &mut [u8]| {
                ArrayViewMutD::from_shape(view.shape(), target.as_chunks_mut().0)
                    .unwrap()
                    .assign(&view);
            };
            plan.run(&source, &mut ours).unwrap();
            assign(&mut theirs);
            assert!(ours == theirs, "{from} to {to} differs from ndarray");

            let work = format!("{from} to {to}, {bits} bits, {count} values");
            let mut race = race(criterion, &work, count);
            race.bench_function("tensorbits", |bencher| {
                bencher.iter(|| plan.run(&source, &mut ours))
            });
            race.bench_function("ndarray", |bencher| bencher.iter(|| assign(&mut theirs)));
            race.bench_function(MOVE_BYTES, |bencher| {
                bencher.iter(|| black_box(&mut theirs).copy_from_slice(&source))
            });
        }
    }
}

fn on_one_thread(criterion: &mut Criterion) {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build().unwrap();
    conversions::<1>(criterion, IN_CACHE);
    conversions::<2>(criterion, IN_CACHE);
    conversions::<4>(criterion, IN_CACHE);
    conversions::<2>(criterion, OUT_OF_CACHE);
    planning(criterion);
    drop(pool);
}

/// Planning from nothing, graphs included, beside running the plan.
fn planning(criterion: &mut Criterion) {
    let conversion = Conversion::new(Layout::Nd, Layout::FractalNz);
    for side in [1 << 10, 1 << 20] {
        race(criterion, &format!("plan fractal_nz, {side} by {side}"), 1)
            .bench_function("tensorbits", |bencher| bencher.iter(|| conversion.plan([side; 2], 8)));
    }
    let plan = conversion.plan([1024; 2], 8).unwrap();
    let (source, mut target) = (vec![1; plan.source_len()], vec![0; plan.target_len()]);
    race(criterion, "run that plan, 1024 by 1024, 8 bits", 1)
        .bench_function("tensorbits", |bencher| bencher.iter(|| plan.run(&source, &mut target)));
}

criterion_group!(benches, on_one_thread);
criterion_main!(benches);
