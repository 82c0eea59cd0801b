//! Streaming stores and the float mode.

use std::hint::black_box;

use fearless_simd::dispatch;
use tensorbits_simd::*;

#[test]
fn stores_land_in_order_where_they_overlap() {
    let mut buffer = Buffer::default();
    let target = buffer.get(3 * LINE);
    streaming(target, |stream| {
        dispatch!(level(), simd => stream.write_line(simd, LINE, &[1; LINE]));
        stream.write(LINE + 48, &[2; 32]);
    });
    assert_eq!(target, [&[0; LINE][..], &[1; 48], &[2; 32], &[0; 48]].concat());
}

#[test]
#[should_panic = "is_multiple_of"]
fn a_misaligned_store_panics() {
    streaming(Buffer::default().get(LINE), |stream| stream.write(8, &[0; 16]));
}

fn keeps_subnormals() -> bool {
    black_box(black_box(f32::MIN_POSITIVE) / 2.0).to_bits() != 0
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[expect(unsafe_code, reason = "it changes the float mode")]
fn subnormals_are_kept_inside_and_the_mode_returns_even_after_a_panic() {
    let flushed = || {
        assert!(!keeps_subnormals());
        assert!(with_ieee_floats(keeps_subnormals));
        assert!(!keeps_subnormals());
        assert!(std::panic::catch_unwind(|| with_ieee_floats(|| panic!("expected"))).is_err());
        assert!(!keeps_subnormals());
    };
    // SAFETY: no float result is used as an index or a length.
    unsafe { with_flushed_subnormals(flushed) };
    assert!(keeps_subnormals());
}
