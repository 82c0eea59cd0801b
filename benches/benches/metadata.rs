//! Making, querying and indexing shapes and tensors, beside ndarray's `IxDyn` and `ArrayD`.
//!
//! Inputs pass through `black_box`, so neither side knows the rank when it is compiled.

use std::fmt::Debug;
use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use ndarray::{ArrayD, ArrayViewD, Dimension, IxDyn};
use tensorbits_benches::{OUT_OF_CACHE, normal_values, race};
use tensorbits_tensor::{DataType, Tensor, TensorShape};

/// `IxDyn` is inline up to rank 4 and `TensorShape` up to rank 6; at rank 8 both allocate.
const SHAPES: [&[i64]; 5] =
    [&[4096], &[64, 48], &[4, 3, 16, 20], &[2, 3, 4, 5, 6, 7], &[2, 3, 2, 3, 4, 3, 2, 5]];

/// Races two ways to handle `values` values, once `agree` has accepted their results.
fn duel<A, B>(
    criterion: &mut Criterion,
    work: &str,
    values: usize,
    mut ours: impl FnMut() -> A,
    mut theirs: impl FnMut() -> B,
    agree: impl FnOnce(A, B),
) {
    agree(ours(), theirs());
    let mut race = race(criterion, work, values);
    // By reference, so that each result is built and dropped but not moved once more.
    race.bench_function("tensorbits", |bencher| bencher.iter(|| _ = black_box(&ours())));
    race.bench_function("ndarray", |bencher| bencher.iter(|| _ = black_box(&theirs())));
}

fn sizes(dims: &[i64]) -> Vec<usize> {
    dims.iter().map(|&dim| dim as usize).collect()
}

fn equal<T: PartialEq + Debug>(ours: T, theirs: T) {
    assert_eq!(ours, theirs);
}

fn shapes(criterion: &mut Criterion) {
    for dims in SHAPES {
        let (rank, sizes_of_dims) = (dims.len(), &*sizes(dims));
        let (ours, theirs) = (TensorShape::new(dims), IxDyn(sizes_of_dims));
        let same_dims = |a: TensorShape, b: IxDyn| equal(&*sizes(a.dim_sizes()), b.slice());
        duel(
            criterion,
            &format!("make shape, rank {rank}"),
            1,
            || TensorShape::new(black_box(dims)),
            || IxDyn(black_box(sizes_of_dims)),
            same_dims,
        );
        duel(
            criterion,
            &format!("clone shape, rank {rank}"),
            1,
            || black_box(&ours).clone(),
            || black_box(&theirs).clone(),
            same_dims,
        );
        duel(
            criterion,
            &format!("count elements, rank {rank}"),
            1,
            || black_box(&ours).num_elements(),
            || black_box(&theirs).size_checked(),
            |a, b| equal(a, b.map(|count| count as i64)),
        );
        duel(
            criterion,
            &format!("last dim, rank {rank}"),
            1,
            || black_box(&ours).dim_size(rank - 1),
            || black_box(&theirs).slice().get(rank - 1).copied(),
            |a, b| equal(a, b.map(|size| size as i64)),
        );
        duel(
            criterion,
            &format!("strides, rank {rank}"),
            1,
            || black_box(&ours).strides(),
            || black_box(&theirs).default_strides(),
            |a, b| equal(&*sizes(&a.unwrap()), b.slice()),
        );
    }
}

fn tensors(criterion: &mut Criterion) {
    for dims in SHAPES {
        let (rank, shape) = (dims.len(), &*sizes(dims));
        let values = &*normal_values(shape.iter().product());
        duel(
            criterion,
            &format!("borrow tensor, rank {rank}"),
            1,
            || Tensor::from_slice("x", black_box(dims), black_box(values)),
            || ArrayViewD::from_shape(black_box(shape), black_box(values)),
            |a, b| equal(a.unwrap().as_slice().ok(), b.unwrap().as_slice()),
        );
        duel(
            criterion,
            &format!("zeroed tensor, rank {rank}"),
            1,
            || Tensor::zeroed("x", DataType::Float32, black_box(dims)),
            || ArrayD::<f32>::zeros(black_box(shape)),
            |a, b| equal(a.unwrap().as_slice().ok(), b.as_slice()),
        );

        let ours = Tensor::from_vec("x", dims, values.to_vec()).unwrap();
        let theirs = ArrayD::from_shape_vec(shape, values.to_vec()).unwrap();
        duel(
            criterion,
            &format!("query tensor, rank {rank}"),
            1,
            || (black_box(&ours).rank(), black_box(&ours).num_elements()),
            || (black_box(&theirs).ndim(), black_box(&theirs).len()),
            equal,
        );

        let their_indexes: Vec<usize> =
            ndarray::indices(shape).into_iter().flat_map(|index| index.slice().to_vec()).collect();
        let our_indexes: Vec<i64> = their_indexes.iter().map(|&index| index as i64).collect();
        let mix = |sum: u32, value: &f32| sum.rotate_left(1) ^ value.to_bits();
        duel(
            criterion,
            &format!("index, rank {rank}"),
            values.len(),
            || {
                let tensor = black_box(&ours);
                our_indexes.chunks_exact(rank).fold(0, |sum, at| mix(sum, &tensor.get(at).unwrap()))
            },
            || {
                let array = black_box(&theirs);
                their_indexes.chunks_exact(rank).fold(0, |sum, at| mix(sum, array.get(at).unwrap()))
            },
            equal,
        );
    }
}

/// The way that code is usually written: the number of coordinates is known when it is compiled.
fn nested_loops(criterion: &mut Criterion) {
    const EDGE: i64 = 16;
    let values = normal_values(EDGE.pow(3) as usize);
    let ours = Tensor::from_slice("x", [EDGE; 3], &values).unwrap();
    let theirs = ArrayD::from_shape_vec(sizes(ours.dims()), values.clone()).unwrap();
    fn visit(element: impl Fn([i64; 3]) -> f32) -> u32 {
        let (edge, mut sum) = (black_box(EDGE), 0_u32);
        for i in 0..edge {
            for j in 0..edge {
                for k in 0..edge {
                    sum = sum.wrapping_add(element([k, i, j]).to_bits());
                }
            }
        }
        sum
    }
    let (ours, theirs) = (black_box(&ours), black_box(&theirs));
    duel(
        criterion,
        "index in nested loops",
        values.len(),
        || visit(|at| ours.get(&at).unwrap()),
        || visit(|at| theirs[at.map(|coordinate| coordinate as usize)]),
        equal,
    );
}

/// What a call that allocates its result pays before any arithmetic: mostly page faults.
fn first_write(criterion: &mut Criterion) {
    let ours = || {
        let mut tensor = Tensor::zeroed("x", DataType::Float32, [OUT_OF_CACHE as i64]).unwrap();
        tensor.as_mut_slice().unwrap().fill(1.0_f32);
        tensor
    };
    let theirs = || {
        let mut array = ArrayD::<f32>::zeros(&[OUT_OF_CACHE][..]);
        array.fill(1.0);
        array
    };
    duel(criterion, "fill a large zeroed tensor", OUT_OF_CACHE, ours, theirs, |a, b| {
        assert!(a.as_slice().ok() == b.as_slice());
    });
}

criterion_group!(benches, shapes, tensors, nested_loops, first_write);
criterion_main!(benches);
