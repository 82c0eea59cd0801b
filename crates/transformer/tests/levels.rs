//! Products and logits at every instruction set. The choice holds for the whole process, so these
//! tests are a program of their own.

#[path = "forward/tiny.rs"]
mod tiny;

use tensorbits_minifloat::{SimdLevel, bf16};
use tensorbits_transformer::{MatrixView, Packed, Precision, add_cross_moment, add_moment};

use crate::tiny::{Tiny, sqnr_db, tokens, values};

/// Sizes on both sides of a tile, a panel, a word, a block and a run.
const DIMS: [[usize; 3]; 6] =
    [[1, 1, 1], [5, 63, 7], [6, 64, 32], [259, 65, 3], [7, 130, 2051], [200, 197, 9]];

/// The values have so few bits that every sum is exact, in any order and precision.
fn coarse(name: &str, count: usize) -> Vec<f32> {
    values(name, count).iter().map(|value| (value * 64.0).round()).collect()
}

fn table([rows, columns]: [usize; 2], entry: impl Fn(usize, usize) -> f32) -> Vec<f32> {
    (0..rows * columns).map(|at| entry(at / columns, at % columns)).collect()
}

fn check_products() {
    for precision in [Precision::Fast, Precision::Exact] {
        for [m, n, k] in DIMS {
            let x = coarse("x", m * k);
            let w = coarse("w", n * k);
            let want = table([m, n], |i, j| (0..k).map(|at| x[i * k + at] * w[j * k + at]).sum());
            let packed = Packed::new(MatrixView::new(&w, k), precision);
            let narrow: Vec<_> = x.iter().copied().map(bf16::from_f32).collect();
            for x in [MatrixView::new(&x, k), MatrixView::new(&narrow, k)] {
                let mut got = vec![f32::NAN; m * n];
                packed.apply(x, &mut got);
                assert!(got == want, "{m} {n} {k}");
            }

            let y = coarse("y", k * n);
            let moment = |x: &[f32], m| {
                table([m, n], |i, j| (0..k).map(|t| x[t * m + i] * y[t * n + j]).sum::<f32>() + 1.0)
            };
            let mut got = vec![1.0; m * n];
            add_cross_moment(
                MatrixView::new(&narrow, m),
                MatrixView::new(&y, n),
                precision,
                &mut got,
            );
            assert!(got == moment(&x, m), "{m} {n} {k}");
            let mut got = vec![1.0; n * n];
            add_moment(MatrixView::new(&y, n), precision, &mut got);
            assert!(got == moment(&y, n), "{n} {k}");
        }
    }
}

#[test]
fn every_level_agrees() {
    let tiny = Tiny::named("gemma2");
    let best = tiny.logits(&[tokens(90)], Precision::Exact);
    for level in SimdLevel::available() {
        level.select();
        check_products();
        assert!(sqnr_db(&tiny.logits(&[tokens(90)], Precision::Exact), &best) > 100.0, "{level}");
    }
}

#[test]
fn no_tokens_add_nothing() {
    let mut moment = [2.0; 4];
    add_moment(MatrixView::new(&[0.0_f32; 0], 2), Precision::Fast, &mut moment);
    assert_eq!(moment, [2.0; 4]);
}
