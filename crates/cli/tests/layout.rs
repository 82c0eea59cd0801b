//! `tensorbits layout` as a user runs it.

use std::process::Command;

/// The exit status, standard output and standard error.
fn layout(arguments: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tensorbits"));
    let output = command.arg("layout").args(arguments.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn shows_shape_padding_and_offsets() {
    let expected = "\
layout   nvidia_scales_128x4, 8-bit elements
logical  [130,5], 650 bytes
storage  [2048] ND, 2048 bytes
padding  1398 of 2048 places (68.3%), fill 0x00

Offsets in elements, with the last index (*) across:
            0     1     3     4
[0,*]       0     1     3   512
[1,*]      16    17    19   528
[31,*]    496   497   499  1008
[32,*]      4     5     7   516
[127,*]   508   509   511  1020
[128,*]  1024  1025  1027  1536
[129,*]  1040  1041  1043  1552
";
    assert_eq!(layout("NVIDIA-scales-128x4 130x5"), (0, expected.into(), String::new()));
}

#[test]
fn takes_a_width_and_a_c0() {
    let (status, out, _) = layout("nc1hwc0 2,19,3,5 --bits 32 --c0 8");
    assert_eq!(status, 0);
    assert!(out.contains("storage  [2,3,3,5,8] NC1HWC0:c0=8, 2880 bytes"), "{out}");
}

#[test]
fn handles_empty_scalar_and_huge_tensors() {
    for arguments in ["fractal_nz 0x5", "nd []", "fractal_nz 7", "fractal_nz 100000000x1000000"] {
        assert_eq!(layout(arguments).0, 0, "{arguments}");
    }
}

#[test]
fn prints_the_graph() {
    let (status, out, _) = layout("fractal_nz 19x35 --dot");
    assert_eq!(status, 0);
    assert!(out.starts_with("digraph {\n") && out.contains("label=\"Tile("), "{out}");
}

#[test]
fn emits_a_function_of_the_named_dims() {
    let expected = "def offset(R, i0, i1):\n    return i0 * 64 + i1\n";
    assert_eq!(layout("nd Rx64 --emit python"), (0, expected.into(), String::new()));
    let (_, c, _) = layout("nvidia_scales_128x4 RxC --emit c");
    assert!(c.replace("unsigned long long ", "").contains("offset(R, C, i0, i1) {"), "{c}");
    let (_, summary, _) = layout("fractal_nz rows,max");
    assert!(summary.contains("storage  [(max + 15) >> 4, (rows + 15) >> 4, 16, 16]"), "{summary}");
    assert!(layout("mma_m16n8k16_f16 A --emit python").1.contains("def column(lane, slot):"));
}

#[test]
fn counts_conflicts_and_finds_overlaps() {
    let (_, plain, _) = layout("nd 16x64 --read-as mfma_16x16x16_f16:A");
    assert!(plain.contains("vectors of 4\nbanks    on cdna3: 16-way conflicts"), "{plain}");
    let (_, swizzled, _) = layout("Sw<4,2,4>o(16,64):(64,1) --read-as mfma_16x16x16_f16:A");
    assert!(swizzled.contains("no conflicts, 4 cycles"), "{swizzled}");
    assert!(layout("(4,4):(3,1)").1.contains("overlap  [0, 3] and [1, 0] both give [3]"));
}

#[test]
fn draws_tiles_and_fragments() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tile.svg");
    for (arguments, label) in [("swizzle_128b 8x64", ">b31<"), ("mfma_32x32x8_f16 D", ">L63<")] {
        assert_eq!(layout(&format!("{arguments} --svg {}", path.display())).0, 0);
        assert!(std::fs::read_to_string(&path).unwrap().contains(label), "{arguments}");
    }
}

#[test]
fn explains_what_is_wrong() {
    for (arguments, message) in [
        ("zigzag 2x2", "one of nd, nchw, nhwc"),
        ("nd 2x3q", "on axis 1"),
        ("nd", "DIMS: expected dims such as"),
        ("nd Rx);abort( --emit c", "a size or a name on axis 1"),
        ("nd Rxint --emit c", "does not reserve"),
        ("nd Rxi0 --emit python", "twice"),
        ("nd RxC --svg tile.svg", "--svg: expected none for dims with names"),
        ("nd 2x2 --svg model.safetensors", "must end in .svg"),
        ("mfma_1x1 A", "one of mfma_16x16x4_f32"),
        ("wgmma_m64n8k16_f16 B", "stays in shared memory"),
        ("mma_m16n8k16_f16", "one of A, B, D"),
        ("(8,8):(8,1", "at position 10"),
        ("nd 8x8 --read-as mma_m16n8k16_f16:A", "at least [16, 16]"),
        ("nc1hwc0 2x3", "expected 4 dims, found 2"),
        ("fractal_nz 2x3 --bits 32", "no default for 32-bit elements"),
        ("fractal_nz 2x3 --bits 5", "found 5"),
        ("fractal_nz ?x3", "known size on axis 0"),
        ("fractal_nz 9223372036854775807x1", "found a larger one"),
    ] {
        let (found, out, error) = layout(arguments);
        assert_eq!((found, &*out), (2, ""), "{arguments}");
        assert!(error.contains(message), "{arguments}: {error}");
    }
}
