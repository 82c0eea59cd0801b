//! Worked examples of shapes and formats, and the messages for bad ones.

use std::fmt::{Debug, Display};

use tensorbits_shape::{Format, FormatError, ShapeError, TensorShape};

fn shape(text: &str) -> TensorShape {
    text.parse().unwrap()
}

fn message(result: Result<impl Debug, impl Display + Debug>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn scalars_empty_and_unknown_shapes_differ() {
    let kind = |s: TensorShape| (s.is_scalar(), s.is_empty(), s.is_fully_defined(), s.rank());
    assert_eq!(kind(TensorShape::scalar()), (true, false, true, Some(0)));
    assert_eq!(kind(shape("[3,0]")), (false, true, true, Some(2)));
    assert_eq!(kind(shape("[?,0]")), (false, true, false, Some(2)));
    assert_eq!(kind(TensorShape::unknown()), (false, false, false, None));
    assert_eq!(TensorShape::scalar(), TensorShape::new([]));
    assert_eq!(TensorShape::scalar().offset_of(&[]), Ok(0));
}

#[test]
fn only_the_aicpu_default_is_nchw() {
    assert_eq!(TensorShape::default().format(), Format::NCHW);
    assert_eq!(TensorShape::new([1, 2, 3, 4]).format(), Format::ND);
}

#[test]
fn sizes_must_fit() {
    assert_eq!(TensorShape::from_sizes([2, 3]), Ok(shape("2x3")));
    #[cfg(target_pointer_width = "64")]
    assert_eq!(TensorShape::from_sizes([usize::MAX]), Err(ShapeError::Overflow));
}

#[test]
fn offsets_pass_32_bits() {
    assert_eq!(shape("[65537,32768]").offset_of(&[65536, 32767]), Ok(2_147_516_415));
}

#[test]
fn an_empty_shape_holds_no_index_however_large_its_other_dims() {
    let found = TensorShape::new([1_i64 << 62, 1 << 62, 0]).offset_of(&[1_i64 << 61, 5, 0]);
    assert_eq!(found, Err(ShapeError::IndexOutOfBounds { axis: 2, size: 0, found: 0 }));
}

#[test]
fn errors_say_what_was_expected_and_found() {
    let matrix = shape("[2,3]");
    let cases = [
        (message(matrix.offset_of(&[1])), "expected an index with 2 coordinates, found 1"),
        (message(matrix.offset_of(&[1, -1])), "expected an index in 0..3 on axis 1, found -1"),
        (message(shape("[2,?]").offset_of(&[0, 0])), "expected a known size on axis 1, found -1"),
        (message(shape("[*]").strides()), "expected a known rank, found an unknown one"),
        (message(matrix.require(&shape("[2]"))), "expected rank 1, found rank 2"),
        (message(matrix.merge(&shape("[?,4]"))), "expected size 3 on axis 1, found 4"),
        (message(matrix.broadcast(&shape("[2]"))), "axis 1: expected equal sizes or a 1, found 3"),
        (message(matrix.reshape([7])), "expected dims that hold 6 elements, found 7"),
        (message(matrix.reshape([4, -1])), "divide 6 elements, found their product to be 4"),
        (message(matrix.reshape([-1, -1])), "expected a known size on axis 1, found -1"),
        (message(shape("[0]").reshape([-1, 0])), "cannot infer axis 0"),
    ];
    for (found, expected) in cases {
        assert!(found.contains(expected), "{found:?} lacks {expected:?}");
    }
}

#[test]
fn a_format_survives_unless_two_disagree() {
    let (nchw, nhwc) = (shape("[1,2,2,2] NCHW"), shape("[1,2,2,2] NHWC"));
    assert_eq!(nchw.merge(&shape("[*]")), Ok(nchw.clone()));
    assert_eq!(nchw.merge(&nhwc), Ok(shape("[1,2,2,2]")));
    assert_eq!(nchw.broadcast(&shape("[2] NHWC")), Ok(nchw.clone()));
    assert_eq!(nchw.broadcast(&shape("[3,1,1,1,1]")), Ok(shape("[3,1,2,2,2]")));
}

#[test]
fn shapes_are_read_as_people_write_them() {
    for text in ["[2,3]", " [ 2, 3 ] ", "(2, 3)", "(2,3,)", "2,3", "2x3", "2 × 3", "[2,3] nd"] {
        assert_eq!(shape(text), TensorShape::new([2, 3]), "{text}");
    }
    assert_eq!(shape("(3,)"), TensorShape::new([3]));
    assert_eq!(shape("()"), TensorShape::scalar());
    assert_eq!(shape("[?,-1]"), TensorShape::new([-1, -1]));
}

#[test]
fn other_text_is_refused() {
    let huge = "[9223372036854775808]";
    for text in ["", "[2,3", "[2,3)", "[,]", "2,,3", "2 3", "2x", "1,024x768", "[2.5]", huge] {
        assert!(text.parse::<TensorShape>().is_err(), "{text}");
    }
    let found = message("[2,n]".parse::<TensorShape>());
    assert_eq!(found, r#"expected a 64-bit integer or ? on axis 1, found "n""#);
    assert!(message("[2] NHCW".parse::<TensorShape>()).ends_with(r#"found "NHCW""#));
}

#[test]
fn shapes_are_written_compactly() {
    let partial = TensorShape::new([2, -1, -3]);
    assert_eq!(format!("{partial}|{partial:#}|{partial:>9}"), "[2,?,-3]|[2,?,-3] ND| [2,?,-3]");
    assert_eq!(format!("{} {}", TensorShape::scalar(), TensorShape::unknown()), "[] [*]");
}

#[test]
fn a_bit_field_is_replaced_and_never_masked() {
    let format = Format::FRACTAL_Z.with_sub_format(0xFFFF).with_c0(16384).unwrap();
    assert_eq!(format.with_sub_format(2).with_c0(32).map(Format::code), Ok(0x0600_0204));
    for c0 in [0, 24, 32768] {
        assert_eq!(format.with_c0(c0), Err(FormatError::C0(c0)));
    }
    assert_eq!("Format_C1HWNCoC0".parse(), Ok(Format::C1HWNCoC0));
    for text in ["", "ND:", "ND:sub=65536", "ND:c0=3", "ND:groups=2"] {
        assert!(text.parse::<Format>().is_err(), "{text}");
    }
}

#[cfg(feature = "serde")]
#[test]
fn serde_keeps_all_that_was_set() {
    let mut flagged = shape("[2,?] FRACTAL_NZ:c0=16");
    flagged.set_unknown_rank(true);
    let json = r#"{"dims":[2,-1],"unknown_rank":true,"format":"FRACTAL_NZ:c0=16"}"#;
    let read = serde_json::from_str::<TensorShape>;
    assert_eq!(serde_json::to_string(&flagged).unwrap(), json);
    assert_eq!(read(json).unwrap(), flagged);
    assert_eq!(read(r#"{"dims":[2,3]}"#).unwrap(), shape("[2,3]"));
    assert!(message(read(r#"{"dims":[],"format":"NHCW"}"#)).contains("expected a format"));
    assert!(message(read(r#"{"dims":[],"unknownRank":true}"#)).contains("unknown field"));
}
