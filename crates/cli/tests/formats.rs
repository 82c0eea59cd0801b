//! `tensorbits formats` as a user runs it.

use std::process::Command;

/// The exit status, and the lines of standard output with single spaces between their cells.
fn formats(arguments: &[&str]) -> (i32, Vec<String>) {
    let output = Command::new(env!("CARGO_BIN_EXE_tensorbits"))
        .arg("formats")
        .args(arguments)
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    (output.status.code().unwrap(), lines.collect())
}

fn assert_shows(arguments: &[&str], expected: &[&str]) {
    let (status, lines) = formats(arguments);
    assert_eq!((status, lines.len()), (0, 14));
    for line in expected {
        assert!(lines.iter().any(|found| found == line), "{line:?} is not in {lines:#?}");
    }
}

#[test]
fn lists_every_format() {
    assert_shows(
        &[],
        &["float6_e2m3fn 6 2 3 1 7.5 0.125 -0", "float8_e8m0fnu 8 8 0 127 2^127 2^-127 NaN"],
    );
}

#[test]
fn shows_how_a_number_is_stored() {
    let expected = [
        "float8_e4m3fn 0xfd 11111101 -416 -3.70%",
        "float4_e2m1fn 0x0f 1111 -6 -98.61% saturated",
        "float8_e8m0fnu 0xff 11111111 NaN - has no sign",
    ];
    assert_shows(&["-431.99999999999994"], &expected);
    assert_shows(&["0.125"], &["float6_e2m3fn 0x01 000001 0.125 exact subnormal"]);
    assert_shows(&["nan"], &["float4_e2m1fn - - - - has no NaN"]);
}

#[test]
fn text_that_is_no_number_is_wrong_usage() {
    assert_eq!(formats(&["many"]), (2, vec![]));
}
