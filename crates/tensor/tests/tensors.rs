//! Worked examples of the validated tensor and the descriptor.

use std::borrow::Cow;
use std::fmt::Debug;

use tensorbits_tensor::{
    Data, DataType, Format, Tensor, TensorDesc, TensorError, TensorErrorKind, TensorShape, bf16,
};

const VALUES: [i32; 6] = [10, 11, 12, 20, 21, 22];
const NO_BYTES: &[u8] = &[];

fn matrix() -> Tensor<'static> {
    Tensor::from_slice("m", [2, 3], &VALUES).unwrap()
}

#[track_caller]
fn assert_refused(result: Result<impl Debug, TensorError>, expected: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.to_string(), format!("tensor \"m\": {expected}"));
    assert_eq!(error.tensor_name(), "m");
}

#[test]
fn a_tensor_describes_itself() {
    let tensor = matrix();
    assert_eq!((tensor.name(), tensor.rank(), tensor.num_elements()), ("m", 2, 6));
    assert_eq!((tensor.format(), tensor.data_type()), (Format::ND, DataType::Int32));
    assert_eq!(tensor.shape_text(), "[2,3]");
    assert_eq!(tensor.with_format(Format::NC).with_name("n").view().format(), Format::NC);
}

#[test]
fn bad_shapes_types_and_lengths_are_refused() {
    let new = |data_type, dims: &[i64]| Tensor::new("m", data_type, dims, &[0_u8; 3]);
    assert_refused(new(DataType::Int8, &[3, -1]), "expected a known size on axis 1, found -1");
    assert_refused(new(DataType::Int8, &[-2]), "expected a known rank, found an unknown one");
    assert_refused(
        new(DataType::Int8, &[1 << 32, 1 << 32]),
        "expected dims whose product is at most 9223372036854775807, found a larger one",
    );
    assert_refused(new(DataType::Int4, &[3]), "expected 2 bytes for 3 elements of int4, found 3");
    assert_refused(
        new(DataType::String, &[3]),
        "expected a data type with a fixed width, found string",
    );
    // The first size overflows, and the second is more than any allocator has.
    for (data_type, name) in [(DataType::Float32, "float32"), (DataType::Int8, "int8")] {
        assert_refused(
            Tensor::zeroed("m", data_type, [1_i64 << 62]),
            &format!(
                "expected a size that fits in memory, found {} elements of {name}",
                1_i64 << 62
            ),
        );
    }
}

#[test]
fn only_the_strict_constructor_refuses_an_empty_tensor() {
    let mut empty = Tensor::new("m", DataType::Float64, [3, 0], NO_BYTES).unwrap();
    assert_eq!(empty.as_slice::<f64>(), Ok(&[][..]));
    assert_eq!(empty.as_mut_slice::<f64>(), Ok(&mut [][..]));
    assert_refused(
        Tensor::new_strict("m", DataType::Float64, [3, 0], NO_BYTES),
        "expected a size of at least 1 on axis 1, found 0",
    );
    assert_eq!(Tensor::new_strict("m", DataType::Int32, [2, 3], &VALUES), Ok(matrix()));
}

#[test]
fn a_wrong_rank_is_told_from_a_wrong_size() {
    assert_eq!(matrix().require_shape([-1, 3]), Ok(()));
    assert_refused(
        matrix().require_shape([6]),
        "expected shape [6] of rank 1, found [2,3] of rank 2",
    );
    assert_refused(matrix().require_shape([2, 2]), "expected size 2 on axis 1, found 3");
}

#[test]
fn reading_checks_the_type_the_rank_and_the_bounds() {
    let mut tensor = matrix();
    assert_eq!(tensor.get(&[1, 2]), Ok(22_i32));
    assert_refused(tensor.get::<u32>(&[0, 0]), "expected elements of type uint32, found int32");
    assert_refused(tensor.as_slice::<f32>(), "expected elements of type float32, found int32");
    assert_refused(tensor.get::<i32>(&[0, 3]), "expected an index in 0..3 on axis 1, found 3");
    assert_refused(tensor.get::<i32>(&[0]), "expected an index with 2 coordinates, found 1");
    assert_refused(tensor.get_1d::<i32>(0), "expected shape [?] of rank 1, found [2,3] of rank 2");

    assert!(tensor.reshape([4]).is_err() && tensor == matrix());
    tensor.reshape([-1]).unwrap();
    assert_eq!(tensor.get_1d(3), Ok(20_i32));
    assert_refused(tensor.get_1d::<i32>(-1), "expected an index in 0..6 on axis 0, found -1");
    assert_refused(tensor.get_1d::<i32>(6), "expected an index in 0..6 on axis 0, found 6");
}

#[test]
fn elements_of_every_kind_are_read() {
    let scalar = Tensor::new("m", DataType::BFloat16, [], &[0x3FC0_u16]).unwrap();
    assert_eq!(scalar.get(&[]), Ok(bf16::from_f32(1.5)));
    let flags = Tensor::new("m", DataType::Bool, [3], &[0_u8, 1, 0x80]).unwrap();
    assert_eq!([0, 1, 2].map(|at| flags.get_1d::<bool>(at).unwrap()), [false, true, true]);
    let complex = Tensor::new("m", DataType::Complex64, [2], &[1_f32, 2.0, 3.0, 4.0]).unwrap();
    assert_eq!(complex.get_1d(1), Ok([3_f32, 4.0]));
    // ONNX's packing of the E2M3 values 1, 2, 3 and 4.
    let fp6 = Tensor::new("m", DataType::Float6E2M3Fn, [4], &[0x08_u8, 0x44, 0x61]).unwrap();
    assert_eq!([0, 1, 2, 3].map(|at| fp6.get_bits(&[at]).unwrap()), [8, 16, 20, 24]);
}

#[test]
fn misaligned_data_is_read_but_never_viewed_as_a_slice() {
    let mut words = [0_i32; 7];
    let bytes = &mut bytemuck::cast_slice_mut::<_, u8>(&mut words)[1..25];
    bytes.copy_from_slice(bytemuck::cast_slice(&VALUES));
    let mut tensor = Tensor::new("m", DataType::Int32, [2, 3], bytes).unwrap();
    let message = "expected data aligned to 4 bytes, found it 1 past such an address";
    assert_refused(tensor.as_slice::<i32>(), message);
    assert_refused(tensor.as_mut_slice::<i32>(), message);
    assert_eq!(tensor.get(&[1, 0]), Ok(20_i32));
    assert!(matches!(tensor.elements::<i32>(), Ok(Cow::Owned(copy)) if copy == VALUES));
    assert_eq!(tensor.clone().as_slice(), Ok(&VALUES[..]));
    assert_eq!(tensor.into_owned().as_slice(), Ok(&VALUES[..]));
}

const READ_ONLY: &str = "expected writable data, found a shared borrow; lend the data mutably, or \
                         copy it with make_mut";

#[test]
fn writes_reach_an_exclusive_borrow_and_are_refused_on_a_shared_one() {
    let mut values = VALUES;
    let mut shared = Tensor::from_slice("m", [6], &values).unwrap();
    assert_refused(shared.as_mut_slice::<i32>(), READ_ONLY);
    assert_refused(shared.try_bytes_mut(), READ_ONLY);
    assert_refused(shared.set(&[0], -1), READ_ONLY);
    assert_refused(shared.set_bits(&[0], 1), READ_ONLY);
    assert_refused(shared.view_mut(), READ_ONLY);
    shared.make_mut().set(&[0], -1).unwrap();
    assert_eq!((shared.get_1d(0), values), (Ok(-1_i32), VALUES));

    let mut exclusive = Tensor::from_mut_slice("m", [6], &mut values).unwrap();
    assert_refused(exclusive.view().as_mut_slice::<i32>(), READ_ONLY);
    exclusive.make_mut().as_mut_slice::<i32>().unwrap()[0] = -1;
    exclusive.view_mut().unwrap().set(&[1], -2).unwrap();
    assert_eq!(values[..3], [-1, -2, 12]);
}

#[test]
#[should_panic = "found a shared borrow"]
fn bytes_mut_never_hands_out_a_copy() {
    matrix().bytes_mut();
}

#[test]
#[allow(unsafe_code, reason = "a ported kernel gets its buffers as pointers")]
fn a_ported_kernel_writes_its_output_or_is_told_why_not() {
    fn describe<'a>(data: impl Into<Data<'a>>) -> TensorDesc<'a> {
        let mut desc = TensorDesc::new();
        desc.set_name("m");
        desc.set_data_type(DataType::Int32);
        desc.set_tensor_shape([2]);
        desc.set_data(data);
        desc
    }
    let mut output = [0_i32; 2];
    let mut desc = describe(&mut output);
    assert_refused(desc.view().unwrap().as_mut_slice::<i32>(), READ_ONLY);
    desc.view_mut().unwrap().as_mut_slice::<i32>().unwrap().fill(7);
    drop(desc);
    assert_eq!(output, [7, 7]);

    let pointer = output.as_mut_ptr().cast::<u8>();
    // SAFETY: `output` has eight bytes, and only this statement uses them meanwhile.
    assert_refused(
        describe(unsafe { Data::from_raw_parts(pointer, 8) }.unwrap()).view_mut(),
        READ_ONLY,
    );
    // SAFETY: as above.
    let data = unsafe { Data::from_raw_parts_mut(pointer, 8) }.unwrap();
    describe(data).view_mut().unwrap().set(&[1], 9).unwrap();
    assert_eq!(output, [7, 9]);
}

#[test]
fn a_slice_of_the_wrong_length_is_counted_in_values() {
    let message = "expected 6 values to fill the shape, found 5";
    assert_refused(Tensor::from_slice("m", [2, 3], &VALUES[..5]), message);
    assert_refused(Tensor::from_vec("m", [2, 3], vec![0.0_f64; 5]), message);
}

#[test]
fn dims_and_indexes_may_be_of_any_integer_type() {
    let [rows, columns] = [2_usize, 3];
    let mut tensor = Tensor::from_vec("m", [rows, columns], VALUES.to_vec()).unwrap();
    assert_eq!((&tensor, tensor.sizes()), (&matrix(), vec![rows, columns]));
    assert_eq!(tensor.require_shape(tensor.sizes()), Ok(()));
    tensor.set(&[rows - 1, columns - 1], -5).unwrap();
    assert_eq!(tensor.get(&vec![1_u64, 2]), Ok(-5));
    assert!(tensor.get::<i32>(&[0, usize::MAX]).is_err());
    assert!(tensor.reshape([usize::MAX]).is_err());
    tensor.reshape([rows * columns]).unwrap();
    assert_eq!(tensor.get_1d(rows), Ok(12));
}

#[test]
fn packed_elements_are_written_without_touching_their_neighbours() {
    let mut codes = Tensor::new("m", DataType::Float6E2M3Fn, [4], vec![0xFF_u8; 3]).unwrap();
    for (at, code) in [(2, 20), (0, 8), (3, 24), (1, 16)] {
        codes.set_bits(&[at], code).unwrap();
    }
    // ONNX's packing of the E2M3 values 1, 2, 3 and 4.
    assert_eq!(codes.bytes(), [0x08, 0x44, 0x61]);
    assert_refused(codes.set_bits(&[0], 64), "expected a code of at most 6 bits, found 0x40");
}

#[test]
fn bools_are_slices_unless_a_byte_is_neither_0_nor_1() {
    let mut mask = Tensor::from_vec("m", [3], vec![true, false, false]).unwrap();
    mask.as_mut_slice::<bool>().unwrap()[1] = true;
    mask.set(&[0], false).unwrap();
    assert_eq!(mask, Tensor::from_slice("m", [3], &[false, true, false]).unwrap());
    mask.bytes_mut()[2] = 0x80;
    assert_refused(
        mask.as_slice::<bool>(),
        "expected 0 or 1 in each bool, found 128 at position 2",
    );
    assert_eq!(*mask.elements::<bool>().unwrap(), [false, true, true]);
    assert_eq!(mask.into_vec(), Ok(vec![false, true, true]));
}

#[test]
fn owned_data_comes_back_as_any_vec() {
    let bytes = bytemuck::cast_slice::<_, u8>(&VALUES);
    let tensor = Tensor::new("m", DataType::Int32, [6], bytes.to_vec()).unwrap();
    assert_eq!(tensor.clone().into_bytes(), bytes);
    assert_eq!(tensor.into_vec(), Ok(VALUES.to_vec()));
    assert_eq!(Tensor::zeroed("m", DataType::Int4, [5]).unwrap().into_bytes(), [0; 3]);
}

#[test]
fn bytes_past_the_data_size_belong_to_no_view() {
    let mut desc = TensorDesc::new();
    desc.set_data_type(DataType::Int32);
    desc.set_tensor_shape([2]);
    desc.set_data(VALUES.to_vec());
    assert!(matches!(desc.view().unwrap_err().kind(), TensorErrorKind::DataLength { .. }));
    desc.set_data_size(8);
    let mut tensor = desc.validate().unwrap();
    assert!(tensor.get_1d::<i32>(2).is_err());
    assert_eq!(tensor.bytes_mut().len(), 8);
    assert_eq!(tensor.clone().as_slice(), Ok(&VALUES[..2]));
    assert_eq!(TensorDesc::from(tensor).validate().unwrap().into_vec(), Ok(vec![10_i32, 11]));
}

#[test]
fn a_descriptor_lends_its_data_for_writing_unless_it_is_shared() {
    let mut output = [0_u8; 4];
    let mut desc = TensorDesc::new();
    desc.set_data(&[1_u8; 4]);
    assert_eq!(desc.data_mut(), None);
    desc.set_data(&mut output);
    desc.data_mut().unwrap()[3] = 9;
    assert!(desc.take_data().is_some() && desc.data().is_none());
    drop(desc);
    assert_eq!(output, [0, 0, 0, 9]);
}

#[test]
fn a_descriptor_keeps_its_format_through_validation() {
    let mut desc = TensorDesc::new();
    desc.set_data(&[1_f32]);
    assert_eq!(desc.validate().unwrap().shape(), &TensorShape::default());
}

#[test]
fn data_types_are_read_by_any_of_their_names() {
    for text in ["bfloat16", "BF16", "dt_bfloat16", "DT-BF16"] {
        assert_eq!(text.parse(), Ok(DataType::BFloat16), "{text}");
    }
    assert_eq!(
        ["fp6", "BF6"].map(|name| name.parse().ok()),
        [39, 38].map(DataType::from_aicpu_code)
    );
    assert!("float9".parse::<DataType>().unwrap_err().to_string().ends_with(r#"found "float9""#));
}

#[cfg(feature = "serde")]
mod serde {
    use super::*;

    const SHAPE: &str = r#""shape":{"dims":[3],"unknown_rank":false,"format":"ND"}"#;

    #[test]
    fn a_tensor_is_checked_on_the_way_in() {
        let tensor = Tensor::new("m", DataType::Int4, [3], &[0x21_u8, 7]).unwrap();
        let json = format!(r#"{{"name":"m",{SHAPE},"data_type":"int4","data":[33,7]}}"#);
        assert_eq!(serde_json::to_string(&tensor).unwrap(), json);
        assert_eq!(serde_json::from_reader::<_, Tensor>(json.as_bytes()).unwrap(), tensor);
        let error = serde_json::from_str::<Tensor>(&json.replace("int4", "int8")).unwrap_err();
        assert!(error.to_string().starts_with(r#"tensor "m": expected 3 bytes"#), "{error}");
    }

    #[test]
    fn a_descriptor_travels_without_its_data() {
        let desc = TensorDesc::from(Tensor::zeroed("m", DataType::Int4, [3]).unwrap());
        let json = format!(r#"{{"name":"m",{SHAPE},"data_type":"int4","data_size":2}}"#);
        assert_eq!(serde_json::to_string(&desc).unwrap(), json);
        let read: TensorDesc = serde_json::from_str(&json).unwrap();
        assert_refused(read.validate(), "expected 2 bytes of data, found none set");
    }
}
