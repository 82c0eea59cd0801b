//! `tensorbits diff` as a user runs it.

use std::process::Command;

use serde_json::{Map, Value, json};

/// A name, safetensors' type, the dims and the bytes.
type Stored<'a> = (&'a str, &'a str, &'a [usize], &'a [u8]);

fn file_of(tensors: &[Stored<'_>]) -> Vec<u8> {
    let mut header = Map::new();
    let mut data = Vec::new();
    for &(name, dtype, shape, bytes) in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        header.insert(
            name.into(),
            json!({ "dtype": dtype, "shape": shape, "data_offsets": offsets }),
        );
        data.extend(bytes);
    }
    let header = Value::from(header).to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

/// The exit status and standard output. The files are called a, b and c.
fn diff(files: &[&[Stored<'_>]], options: &[&str]) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    for (name, tensors) in ["a", "b", "c"].iter().zip(files) {
        std::fs::write(folder.path().join(format!("{name}.safetensors")), file_of(tensors))
            .unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_tensorbits"));
    command.current_dir(&folder).args(["diff", "a.safetensors", "b.safetensors"]).args(options);
    let output = command.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

const SCALES: Stored<'_> = ("scales", "F8_E8M0", &[2], &[127, 128]);
const CODES: Stored<'_> = ("codes", "U8", &[2, 2], &[0x21, 0x43, 0x65, 0x77]);
const SWAPPED: Stored<'_> = ("codes", "U8", &[2, 2], &[0x12, 0x34, 0x56, 0x77]);

#[test]
fn equal_files_pass_in_any_order() {
    let expected = "Compared 2 tensors and found 2 equal\n";
    assert_eq!(diff(&[&[CODES, SCALES], &[SCALES, CODES]], &[]), (0, expected.into()));
}

#[test]
fn a_difference_is_explained() {
    let expected = "\
codes
  3 of 4 values differ: the worst by 15 steps
    where: everywhere
    [0, 0], byte 0: got 18 (0x12), want 33 (0x21)
    [0, 1], byte 1: got 52 (0x34), want 67 (0x43)
    [1, 0], byte 2: got 86 (0x56), want 101 (0x65)
  likely cause: swapped_nibbles (the first code of each byte is in the other half)
Compared 2 tensors and found 1 equal
";
    assert_eq!(diff(&[&[SWAPPED, SCALES], &[CODES, SCALES]], &[]), (1, expected.into()));

    let (status, out) = diff(&[&[SWAPPED], &[CODES, SCALES]], &["--json"]);
    let report: Value = serde_json::from_str(&out).unwrap();
    assert_eq!((status, &report["only_in_b"]), (1, &json!(["scales"])));
    assert_eq!(report["differing"][0]["count"], 3);
    assert_eq!(report["differing"][0]["causes"], json!(["swapped_nibbles"]));
}

#[test]
fn other_types_dims_and_names_count_as_differences() {
    let got: &[Stored<'_>] = &[
        ("scales", "U8", &[2], &[127, 128]),
        ("codes", "U8", &[3], &[1, 2, 3]),
        ("\x1b[2J", "U8", &[1], &[0]),
    ];
    let (status, out) = diff(&[got, &[CODES, SCALES]], &[]);
    assert_eq!(status, 1);
    assert!(out.contains("scales\n  got uint8 [2], want float8_e8m0fnu [2]\n"), "{out}");
    assert!(out.contains("codes\n  got uint8 [3], want uint8 [2, 2]\n"), "{out}");
    assert!(out.contains("Only in A:\n") && !out.contains('\x1b'), "{out}");
}

#[test]
fn a_source_shows_the_rounding() {
    // 1.0625 lies halfway between the codes 0x38 and 0x39.
    let source = 1.0625_f32.to_le_bytes();
    let files: [&[Stored<'_>]; 3] = [
        &[("w", "F8_E4M3", &[1], &[0x39])],
        &[("w", "F8_E4M3", &[1], &[0x38])],
        &[("w", "F32", &[1], &source)],
    ];
    assert!(diff(&files, &[]).1.contains("no known cause fits"));
    assert!(diff(&files, &["--source", "c.safetensors"]).1.contains("rounding (only ties differ"));
}
