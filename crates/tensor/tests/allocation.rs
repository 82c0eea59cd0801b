//! Shapes up to rank 6, and the tensors that borrow their data, stay off the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::io::Write;

use tensorbits_tensor::{Format, Tensor, TensorDesc, TensorShape};

thread_local! {
    /// Per thread, since tests run side by side.
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[allow(unsafe_code, reason = "an allocator cannot be written without it")]
// SAFETY: every request goes to the system's allocator unchanged, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's duties are those of the system's allocator.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from the system's allocator, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations<T>(work: impl FnOnce() -> T) -> usize {
    let before = ALLOCATIONS.get();
    black_box(work());
    ALLOCATIONS.get() - before
}

const DIMS: [i64; 7] = [2; 7];

#[test]
fn a_shape_up_to_rank_6_never_allocates() {
    for rank in 0..=6 {
        let dims = black_box(&DIMS[..rank]);
        let text = format!("{:#}", TensorShape::new(dims).with_format(Format::FRACTAL_NZ));
        let count = allocations(|| {
            let mut shape = TensorShape::default();
            shape.set_unknown_rank(true);
            shape.set_dim_sizes(dims);
            shape.set_unknown_rank(false);
            write!(&mut [0_u8; 64][..], "{shape:#}").unwrap();
            let other: TensorShape = text.parse().unwrap();
            (
                (shape.clone(), dims.iter().copied().collect::<TensorShape>()),
                TensorShape::from_sizes(dims.iter().map(|&dim| dim as usize)).unwrap(),
                (shape.num_elements(), shape.strides().unwrap(), shape.offset_of(dims)),
                (shape.merge(&other).unwrap(), shape.broadcast(&other).unwrap()),
                (shape.reshape([-1]).unwrap(), shape.reshape(dims).unwrap()),
                shape.concatenate(&TensorShape::new(&DIMS[rank..6])),
            )
        });
        assert_eq!(count, 0, "rank {rank}");
    }
}

#[test]
fn rank_7_allocates_once() {
    assert_eq!(allocations(|| TensorShape::new(black_box(DIMS))), 1);
}

#[test]
fn borrowing_and_reading_a_tensor_never_allocates() {
    let values = [1.5_f32; 64];
    let count = allocations(|| {
        let mut desc = TensorDesc::new();
        desc.set_name("x");
        desc.set_tensor_shape(&DIMS[..6]);
        desc.set_data(&values);
        let tensor = desc.validate().unwrap();
        tensor.require_shape(&DIMS[..6]).unwrap();
        (
            tensor.get::<f32>(&[1; 6]).unwrap(),
            tensor.elements::<f32>().unwrap().len(),
            tensor.clone(),
        )
    });
    assert_eq!(count, 0);
}

#[test]
fn a_vec_goes_in_and_out_without_allocating() {
    let values = vec![7_i64; 64];
    let round_trip = || Tensor::from_vec("x", [8, 8], values).unwrap().into_vec::<i64>().unwrap();
    assert_eq!(allocations(round_trip), 0);
}

#[cfg(all(feature = "std", target_os = "linux"))]
#[test]
fn a_large_zeroed_tensor_asks_for_huge_pages() {
    let advised = || {
        let regions = std::fs::read_to_string("/proc/self/smaps").unwrap();
        regions.lines().any(|line| line.starts_with("VmFlags:") && line.contains(" hg"))
    };
    let tensor = Tensor::zeroed("x", tensorbits_tensor::DataType::Float32, [3 << 20]).unwrap();
    assert_eq!(advised(), std::path::Path::new("/sys/kernel/mm/transparent_hugepage").exists());
    assert!(tensor.bytes().iter().all(|&byte| byte == 0));
}
