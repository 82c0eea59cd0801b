//! Seeded properties of shapes, against plain models that count in 128 bits or enumerate.

use std::hash::{BuildHasher, RandomState};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tensorbits_shape::{Format, ShapeError, TensorShape};

/// Any `i64`, with the small ones and those next to a power of two much more likely.
fn any_dim() -> impl Strategy<Value = i64> {
    prop_oneof![
        1 => any::<i64>(),
        1 => prop::sample::select(&[i64::MIN, -3, -2, -1, i64::MAX][..]),
        6 => 0..5_i64,
        4 => (0..63_u32, -1..2_i64).prop_map(|(power, step)| (1 << power) + step),
    ]
}

fn any_format() -> impl Strategy<Value = Format> {
    (0..55, prop_oneof![Just(0), 0..0x1_0000], 0..16)
        .prop_map(|(primary, sub, c0)| Format::from_code(primary | sub << 8 | c0 << 24).unwrap())
}

fn shape_of(dims: impl Strategy<Value = Vec<i64>>) -> impl Strategy<Value = TensorShape> {
    (dims, prop::bool::weighted(0.1)).prop_map(|(dims, unknown_rank)| {
        let mut shape = TensorShape::new(dims);
        shape.set_unknown_rank(unknown_rank);
        shape
    })
}

fn any_shape() -> impl Strategy<Value = TensorShape> {
    (shape_of(vec(any_dim(), 0..11)), any_format()).prop_map(|(shape, f)| shape.with_format(f))
}

/// Shapes from so few dims that two of them often go together.
fn partial_shape() -> impl Strategy<Value = TensorShape> {
    shape_of(vec(-1..3_i64, 0..3))
}

/// The exact product of known dims, if it fits.
fn product(dims: &[i64]) -> Option<i64> {
    dims.iter().fold(1_i128, |product, &dim| product.saturating_mul(dim.into())).try_into().ok()
}

/// All shapes up to rank 2 and size 3 that a [`partial_shape`] could turn out to be.
fn completions(shape: &TensorShape) -> Vec<Vec<i64>> {
    let pairs = (0..16).map(|pair| vec![pair / 4, pair % 4]);
    let all = [vec![]].into_iter().chain((0..4).map(|dim| vec![dim])).chain(pairs);
    let known = shape.dim_sizes();
    let fits = |dims: &Vec<i64>| {
        known.len() == dims.len() && known.iter().zip(dims).all(|(&a, &b)| a == -1 || a == b)
    };
    all.filter(|dims| shape.unknown_rank() || fits(dims)).collect()
}

/// NumPy's rule, for known dims.
fn numpy_broadcast(left: &[i64], right: &[i64]) -> Option<Vec<i64>> {
    let from_right = |dims: &[i64], back| *dims.iter().rev().nth(back).unwrap_or(&1);
    let sizes = (0..left.len().max(right.len())).rev().map(|back| {
        let (a, b) = (from_right(left, back), from_right(right, back));
        (a == b || a == 1 || b == 1).then_some(if a == 1 { b } else { a })
    });
    sizes.collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1024,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_count_is_exact_or_absent(dims in vec(any_dim(), 0..11)) {
        let shape = TensorShape::new(&dims);
        let known = dims.iter().all(|&dim| dim >= 0);
        let expected = if known { product(&dims) } else { None };
        prop_assert_eq!(shape.num_elements(), expected);
        prop_assert_eq!(shape.is_fully_defined(), known);
        let overflows = shape.try_num_elements() == Err(ShapeError::Overflow);
        prop_assert_eq!(overflows, known && expected.is_none());
    }

    #[test]
    fn strides_are_exact_or_absent(dims in vec(any_dim().prop_map(|dim| dim.max(0)), 0..11)) {
        let expected: Option<Vec<_>> = (1..=dims.len()).map(|axis| product(&dims[axis..])).collect();
        prop_assert_eq!(TensorShape::new(&dims).strides().ok().map(|s| s.to_vec()), expected);
    }

    #[test]
    fn an_offset_is_exact_or_refused(axes in vec((any_dim(), any_dim(), 0..4), 0..11)) {
        // Most coordinates are folded into their axis, or hardly any index would be in bounds.
        let fold = |&(dim, at, how): &(i64, i64, i32)| {
            if how > 0 && dim > 0 { at.rem_euclid(dim) } else { at }
        };
        let dims: Vec<_> = axes.iter().map(|axis| axis.0).collect();
        let index: Vec<_> = axes.iter().map(fold).collect();
        let inside = index.iter().zip(&dims).all(|(at, &dim)| (0..dim).contains(at));
        let expected = (inside && product(&dims).is_some()).then(|| {
            (0..dims.len()).map(|axis| index[axis] * product(&dims[axis + 1..]).unwrap()).sum()
        });
        prop_assert_eq!(TensorShape::new(dims).offset_of(&index).ok(), expected);
    }

    #[test]
    fn setters_leave_nothing_stale(steps in vec((vec(any_dim(), 0..11), 0..3), 1..6)) {
        let (mut shape, mut dims, mut flag) = (TensorShape::default(), vec![], false);
        for (new_dims, step) in steps {
            if step == 0 {
                shape.set_dim_sizes(&new_dims);
                dims = new_dims;
            } else {
                flag = step == 1;
                shape.set_unknown_rank(flag);
            }
            let ranked = !flag && dims != [-2];
            let known = ranked && dims.iter().all(|&dim| dim >= 0);
            prop_assert_eq!((shape.dim_sizes(), shape.format()), (&*dims, Format::NCHW));
            prop_assert_eq!(shape.rank(), ranked.then_some(dims.len()));
            prop_assert_eq!(shape.num_elements(), product(&dims).filter(|_| known));
            for axis in 0..10 {
                prop_assert_eq!(shape.dim_size(axis), dims.get(axis).copied().filter(|_| ranked));
            }
            let mut fresh = TensorShape::new(&dims).with_format(Format::NCHW);
            fresh.set_unknown_rank(flag);
            let hasher = RandomState::new();
            prop_assert_eq!(hasher.hash_one(&shape), hasher.hash_one(&fresh));
            prop_assert_eq!(shape.clone(), fresh);
        }
    }

    #[test]
    fn any_shapes_combine_alike_in_both_orders(left in any_shape(), right in any_shape()) {
        prop_assert_eq!(left.merge(&right).ok(), right.merge(&left).ok());
        prop_assert_eq!(left.broadcast(&right).ok(), right.broadcast(&left).ok());
        let rank = left.rank().zip(right.rank()).map(|(left, right)| left + right);
        prop_assert_eq!(left.concatenate(&right).rank(), rank);
        prop_assert!(left.merge(&left).unwrap().is_identical_to(&left));
        prop_assert!(left.broadcast(&TensorShape::scalar()).unwrap().is_identical_to(&left));
    }

    #[test]
    fn a_reshape_keeps_the_count(shape in any_shape(), dims in vec(any_dim(), 0..4)) {
        if let Ok(reshaped) = shape.reshape(&dims) {
            prop_assert!(shape.num_elements().is_some());
            prop_assert_eq!(product(reshaped.dim_sizes()), shape.num_elements());
            prop_assert!(reshaped.is_fully_defined() && reshaped.is_compatible_with(&dims.into()));
        }
    }

    #[test]
    fn a_hidden_dim_is_inferred(dims in vec(1..200_i64, 1..9), axis in 0..8_usize) {
        let mut hidden = dims.clone();
        hidden[axis % dims.len()] = -1;
        let flat = TensorShape::new([product(&dims).unwrap()]);
        prop_assert_eq!(flat.reshape(hidden), Ok(dims.into()));
    }

    #[test]
    fn a_merge_stands_for_the_shapes_that_both_do(left in partial_shape(), right in partial_shape()) {
        let mut common = completions(&left);
        common.retain(|dims| completions(&right).contains(dims));
        let expected = (!common.is_empty()).then_some(common);
        prop_assert_eq!(left.is_compatible_with(&right), expected.is_some());
        prop_assert_eq!(left.merge(&right).ok().as_ref().map(completions), expected);
        prop_assert_eq!(left.is_identical_to(&right), completions(&left) == completions(&right));
    }

    #[test]
    fn known_dims_broadcast_as_in_numpy(
        left in vec(prop_oneof![Just(1), 0..3_i64], 0..11),
        right in vec(prop_oneof![Just(1), 0..3_i64], 0..11),
    ) {
        let expected = numpy_broadcast(&left, &right).map(TensorShape::new);
        prop_assert_eq!(TensorShape::new(left).broadcast(&right.into()).ok(), expected);
    }

    #[test]
    fn a_partial_broadcast_covers_every_outcome(left in partial_shape(), right in partial_shape()) {
        let mut outcomes = Vec::new();
        for left in completions(&left) {
            outcomes.extend(completions(&right).iter().filter_map(|r| numpy_broadcast(&left, r)));
        }
        let covered = left.broadcast(&right).ok().as_ref().map(completions);
        prop_assert_eq!(covered.is_some(), !outcomes.is_empty());
        prop_assert!(outcomes.iter().all(|dims| covered.as_ref().unwrap().contains(dims)));
    }

    #[test]
    fn text_reads_back(shape in any_shape()) {
        let read: TensorShape = format!("{shape:#}").parse().unwrap();
        prop_assert_eq!((read.format(), read.rank()), (shape.format(), shape.rank()));
        prop_assert!(shape.unknown_rank() || read == shape);
        prop_assert_eq!(shape.to_string().parse(), Ok(read.with_format(Format::ND)));
    }

    #[test]
    fn any_text_is_read_or_refused(text in r"[\[(]?[-0-9,x×?* é]{0,8}[\])]?( nd| ND:c0=.)?") {
        match text.parse::<TensorShape>() {
            Ok(shape) => prop_assert!(shape.is_identical_to(&shape.to_string().parse().unwrap())),
            Err(error) => prop_assert!(error.to_string().starts_with("expected ")),
        }
    }
}
