//! The heap that a model of many small tensors takes. It is the only test in this program, since
//! the allocator counts for all threads.

#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "models/support.rs"]
mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::Serialize;
use serde_json::json;
use tensorbits_checkpoint::{CompareOptions, Monitor, check, compare, inspect};
use tensorbits_quant::Scheme;

use crate::support::{Bench, Tensor};

const TENSORS: usize = 12_000;
/// At this rate 100,000 tensors take 119 MiB.
const MOST_BYTES_EACH: usize = 1250;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[allow(unsafe_code, reason = "an allocator cannot be written without it")]
// SAFETY: every request goes to the system's allocator unchanged, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's duties are those of the system's allocator.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `pointer` came from the system's allocator, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[track_caller]
fn lean<T: Serialize>(work: impl FnOnce() -> T) -> T {
    let before = LIVE.load(Relaxed);
    PEAK.store(before, Relaxed);
    let result = work();
    serde_json::to_writer(io::sink(), &result).unwrap();
    let each = (PEAK.load(Relaxed) - before) / TENSORS;
    assert!(each <= MOST_BYTES_EACH, "{each} bytes for each tensor");
    result
}

#[test]
fn each_tensor_takes_about_a_kilobyte() {
    let (bench, weight) = (Bench::new(), Tensor::random(&[1, 32], 1.0, 1));
    let name = |layer| format!("model.layers.{layer}.self_attn.o_proj.weight");
    let source = (0..TENSORS).map(|layer| (name(layer), weight.clone())).collect();
    let model = bench.sharded(&json!({"model_type": "llama"}), &source);
    // Each scheme adds the figures of each tensor, so they are not all taken here.
    let mut options = CompareOptions::default();
    options.schemes = Scheme::ALL[..6].into();
    lean(|| compare(&model, &options).unwrap());
    let (output, _) = lean(|| bench.quantize(&model, Scheme::NVFP4).unwrap());
    lean(|| inspect(&output).unwrap());
    lean(|| check(&output, &Monitor::default()).unwrap());
    lean(|| bench.decode_to(&output, None).unwrap());
}
