//! Seeded properties: whatever is set on a descriptor, a validated tensor stays within its data.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use tensorbits_tensor::{DataType, Tensor, TensorDesc};

#[derive(Clone, Debug)]
enum Call {
    Dims(Vec<i64>),
    UnknownRank(bool),
    DataType(DataType),
    /// A start and a length in the test's buffer.
    Data(usize, usize),
    DataSize(u64),
    /// The data size that the shape asks for, which makes valid descriptors likely.
    FittingSize,
}

fn any_call() -> impl Strategy<Value = Call> {
    let dim = prop_oneof![8 => 0..4_i64, 1 => -2..0_i64, 1 => any::<i64>()];
    prop_oneof![
        vec(dim, 0..3).prop_map(Call::Dims),
        prop::bool::weighted(0.2).prop_map(Call::UnknownRank),
        select(DataType::ALL).prop_map(Call::DataType),
        (0..8_usize, 0..64_usize).prop_map(|(start, length)| Call::Data(start, length)),
        prop_oneof![0..8_u64, any::<u64>()].prop_map(Call::DataSize),
        Just(Call::FittingSize),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1024,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_order_of_setters_gives_a_view_outside_the_data(calls in vec(any_call(), 1..24)) {
        let buffer = [0_u8; 72];
        let mut desc = TensorDesc::new();
        for call in calls {
            match call {
                Call::Dims(dims) => desc.tensor_shape_mut().set_dim_sizes(dims),
                Call::UnknownRank(flag) => desc.tensor_shape_mut().set_unknown_rank(flag),
                Call::DataType(data_type) => desc.set_data_type(data_type),
                Call::Data(start, length) => desc.set_data(&buffer[start..start + length]),
                Call::DataSize(size) => desc.set_data_size(size),
                Call::FittingSize => desc.set_data_size(desc.calc_data_size_by_shape().unwrap_or(0)),
            }
            let data = desc.data().unwrap_or_default();
            let size = desc.data_size().unwrap_or(data.len() as u64);
            let fits = size <= data.len() as u64 && desc.calc_data_size_by_shape() == Some(size);
            prop_assert_eq!(desc.view().is_ok(), fits);
            let Ok(tensor) = desc.view() else { continue };
            prop_assert_eq!(tensor.bytes().len() as u64, size);
            let last: Vec<_> = tensor.dims().iter().map(|dim| dim - 1).collect();
            prop_assert_eq!(tensor.get_bits(&last).ok(), (size > 0).then_some(0));
            if tensor.data_type() == DataType::Float32 && size > 0 {
                let aligned = data.as_ptr().cast::<f32>().is_aligned();
                prop_assert_eq!(tensor.as_slice::<f32>().is_ok(), aligned);
            }
        }
    }

    #[test]
    fn a_size_is_the_fewest_bytes_that_hold_the_bits(
        data_type in select(DataType::ALL),
        count in any::<u64>(),
        shift in 0..64_u32,
    ) {
        let count = count >> shift;
        let bits = data_type.bits().map(|bits| i128::from(bits) * i128::from(count));
        match data_type.size_in_bytes(count).map(|bytes| i128::from(bytes) * 8) {
            Some(room) => prop_assert!((0..8).contains(&(room - bits.unwrap()))),
            None => prop_assert!(bits.is_none_or(|bits| bits > i128::from(i64::MAX) * 8)),
        }
    }

    #[test]
    fn elements_lie_in_one_little_endian_bit_stream(
        data_type in select(DataType::ALL).prop_filter("no width", |t| t.bits().is_some()),
        (rows, columns) in (1..4_usize, 1..6_usize),
        bytes in vec(any::<u8>(), 240),
    ) {
        let bits = data_type.bits().unwrap() as usize;
        let bytes = &bytes[..(rows * columns * bits).div_ceil(8)];
        let tensor = Tensor::new("x", data_type, [rows as i64, columns as i64], bytes).unwrap();
        let bit = |at: usize| u128::from(bytes[at / 8] >> (at % 8) & 1);
        for position in 0..rows * columns {
            let expected = (0..bits).map(|place| bit(position * bits + place) << place).sum();
            let index = [position / columns, position % columns].map(|at| at as i64);
            prop_assert_eq!(tensor.get_bits(&index), Ok(expected));
        }
    }
}
