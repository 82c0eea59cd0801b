//! What users of the conversions see: shapes, formats, defaults and refusals.

mod common;

use tensorbits_graph::CoordinateEdge::{self, *};
use tensorbits_graph::dimension::Linear;
use tensorbits_graph::{CoordinateGraph, QueryError};
use tensorbits_layout::Layout::*;
use tensorbits_layout::{Conversion, Layout, LayoutError, Mapping, Plan, from_layout, to_layout};
use tensorbits_tensor::{DataType, Format, Tensor, TensorShape};

use crate::common::{WIDTHS, assert_converts, encode};

type Result<T = ()> = std::result::Result<T, LayoutError>;

fn counting(dims: &[i64], format: Format) -> Tensor<'static> {
    let values: Vec<_> = (1..=dims.iter().product::<i64>() as u32).collect();
    Tensor::from_vec("x", dims, values).unwrap().with_format(format)
}

#[test]
fn names_parse_in_any_spelling() {
    for &layout in Layout::ALL {
        assert_eq!(layout.to_string().to_uppercase().replace('_', "-").parse(), Ok(layout));
    }
    assert_eq!(Layout::from_format(Format::ND), Some(Nd));
    assert_eq!(Layout::from_format(Format::FRACTAL_Z.with_sub_format(2)), None);
}

#[test]
fn format_and_shape_follow_the_conversion() -> Result {
    let x = counting(&[2, 4, 5, 3], Format::NHWC);
    let nchw = to_layout(&x, Nchw)?;
    assert_eq!((nchw.name(), nchw.dims(), nchw.format()), ("x", &[2, 3, 4, 5][..], Format::NCHW));
    assert_eq!(nchw.as_slice::<u32>()?[93], 101);
    assert_eq!(from_layout(&nchw, Nchw, x.shape())?, x);

    let blocked = Conversion::new(Nhwc, Nc1hwc0).c0(8).plan(x.shape(), 32)?.apply(&x)?;
    assert_eq!((blocked.dims(), blocked.format().c0()), (&[2, 1, 4, 5, 8][..], Some(8)));
    assert_eq!(from_layout(&blocked, Nc1hwc0, x.shape())?, x);
    assert_eq!(from_layout(&blocked, Nc1hwc0, nchw.shape())?, nchw);
    Ok(())
}

#[test]
fn a_matrix_layout_takes_the_last_axes_as_they_are_stored() -> Result {
    let dims = |source, target, dims: &[i64]| {
        Conversion::new(source, target).plan(dims, 16).unwrap().target_shape().dim_sizes().to_vec()
    };
    assert_eq!(dims(Nhwc, FractalNz, &[2, 3, 17, 33]), [2, 3, 3, 2, 16, 16]);
    assert_eq!(dims(Nd, FractalNz, &[35]), [3, 1, 16, 16]);
    assert_eq!(dims(Nd, NvidiaScales128x4, &[3, 130, 5]), [3, 2048]);
    assert_eq!(dims(Nd, AmdScalesGfx950, &[4, 96, 8]), [512, 8]);
    assert_eq!(dims(NvidiaScales128x4, AmdScalesGfx950, &[130, 5]), [256, 8]);
    assert_converts(&Nd.mapping([35], None)?, &FractalNz.mapping([35], Some(16))?, 6);
    assert_converts(
        &FractalNz.mapping([40, 50], Some(24))?,
        &FractalNz.mapping([40, 50], Some(16))?,
        8,
    );
    Ok(())
}

#[test]
fn scalars_and_empty_tensors_convert() -> Result {
    let scalar = counting(&[], Format::ND);
    assert_eq!(to_layout(&scalar, Nd)?, scalar);
    for dims in [&[0, 5][..], &[5, 0], &[0], &[0, 5, 5]] {
        let empty = Tensor::zeroed("x", "float16".parse::<DataType>().unwrap(), dims)?;
        for layout in [FractalNz, NvidiaScales128x4, AmdScalesGfx950, AmdWeights16x16, Swizzle64B] {
            let stored = to_layout(&empty, layout)?;
            assert_eq!((stored.num_elements(), &from_layout(&stored, layout, dims)?), (0, &empty));
        }
    }
    Ok(())
}

#[test]
fn rows_that_start_on_bytes_give_the_codes_of_a_stream() -> Result {
    for (bits, rows, columns) in
        [4, 6].into_iter().flat_map(|bits| (0..36).map(move |n| (bits, n % 5, n)))
    {
        let codes: Vec<_> =
            (0..rows * columns).map(|at| (at as u64 * 7 + 3) % (1 << bits)).collect();
        let stream = encode(&codes, bits);
        let in_rows: Vec<_> =
            codes.chunks(columns.max(1)).flat_map(|row| encode(row, bits)).collect();
        let run = |plan: Plan, source: &[u8]| {
            let mut target = vec![0xA5; plan.target_len()];
            plan.run(source, &mut target).map(|()| target)
        };
        let there =
            Conversion::new(Nd, FractalNz).c0(32).fill(5).plan([rows, columns], bits as u32)?;
        let back =
            Conversion::new(FractalNz, Nd).c0(32).fill(5).plan([rows, columns], bits as u32)?;
        let tiles = run(there.clone(), &stream)?;
        assert_eq!(run(there.source_rows_on_bytes(), &in_rows)?, tiles, "{rows} x {columns}");
        assert_eq!(run(back.target_rows_on_bytes(), &tiles)?, in_rows, "{rows} x {columns}");
    }
    let plan = Conversion::new(Nd, Nd).plan([3, 33], 6)?.source_rows_on_bytes();
    assert_eq!(
        plan.apply(&Tensor::zeroed("x", DataType::Float6E2M3Fn, [3, 33])?),
        Err(LayoutError::RowsOnBytes)
    );
    Ok(())
}

#[test]
fn four_bit_fractals_get_the_formats_of_the_ascend_950() -> Result {
    let codes = Tensor::new("x", DataType::Float4E2M1Fn, [2, 40], Vec::from_iter(1..=40_u8))?;
    for (c0, layout, code) in [(16, FractalNzC0x16, 50), (32, FractalNzC0x32, 51)] {
        let tiles = Conversion::new(Nd, FractalNz).c0(c0).plan([2, 40], 4)?.apply(&codes)?;
        assert_eq!(
            (tiles.format().code(), Layout::from_format(tiles.format())),
            (code, Some(layout))
        );
        assert_eq!(to_layout(&codes, layout)?, tiles);
        // The C0 may also stand in the format's bit field.
        let with_field = tiles.clone().with_format(Format::FRACTAL_NZ.with_c0(c0).unwrap());
        for (tiles, layout) in [(&tiles, layout), (&tiles, FractalNz), (&with_field, FractalNz)] {
            assert_eq!(from_layout(tiles, layout, [2, 40])?, codes);
        }
    }
    Ok(())
}

#[test]
fn planning_does_not_depend_on_the_element_count() -> Result {
    let plan = Conversion::new(Nd, AmdScalesGfx950).plan([(1 << 28) + 1, (1 << 28) + 1], 8)?;
    assert_eq!(plan.target_len(), ((1 << 28) + 256) * ((1 << 28) + 8));
    assert!(Conversion::new(Nd, Swizzle128B).plan([1 << 28; 2], 16)?.is_strided());
    Ok(())
}

#[test]
fn bad_requests_are_explained() {
    let nz = Conversion::new(Nd, FractalNz);
    let nhwc = counting(&[1, 2, 2, 2], Format::NHWC);
    let from_nchw = Conversion::new(Nchw, Hwcn).plan([1, 2, 2, 2], 32).unwrap();
    let errors = [
        (nz.plan([2, 2], 32).err(), "fractal_nz: expected a C0, which has no default for 32-bit"),
        (nz.plan([2, 2], 6).err(), "no default for 6-bit"),
        (nz.plan([2, 2], 7).err(), "found 7"),
        (nz.c0(0).plan([2, 2], 8).err(), "a C0 of at least 1"),
        (nz.fill(16).plan([2, 2], 4).err(), "fits in 4 bits, found 0x10"),
        (
            Conversion::new(Nd, AmdScalesGfx950GateUp).plan([3, 8], 8).err(),
            "an even number of rows, found 3",
        ),
        (
            Conversion::new(Nd, Swizzle128B).c0(4).plan([8, 8], 8).err(),
            "a power of two of at least 8",
        ),
        (nz.plan([2, -1], 8).err(), "known size on axis 1"),
        (nz.plan(TensorShape::scalar(), 8).err(), "at least 1 dim, found 0"),
        (nz.plan([1_i64 << 59, 1], 8).err(), "found a larger one"),
        (nz.plan([1 << 30, 1 << 30], 16).err(), "found a larger one"),
        (Conversion::new(Nchw, Nhwc).c0(4).plan([1; 4], 8).err(), "nhwc: expected no C0"),
        (Conversion::new(Nchw, Nc1hwc0).plan([1; 3], 8).err(), "expected 4 dims, found 3"),
        (Conversion::new(Nd, Nc1hwc0).plan([1; 4], 8).err(), "one of nchw, nhwc, hwcn, found nd"),
        (Conversion::new(Ncdhw, FractalZ).plan([1; 5], 8).err(), "found ncdhw"),
        (to_layout(&counting(&[4], Format::FRACTAL_NZ), Nd).err(), "found one in FRACTAL_NZ"),
        (from_nchw.apply(&nhwc).err(), "expected a tensor in NCHW, found one in NHWC"),
        (from_nchw.apply(&counting(&[2, 2, 2, 1], Format::ND)).err(), "on axis 0"),
        (nz.plan([2, 2], 8).unwrap().apply(&counting(&[2, 2], Format::ND)).err(), "found 32"),
        (from_nchw.run(&[0; 32], &mut [0; 31]).err(), "expected a target of 32 bytes"),
        (from_nchw.run(&[0; 33], &mut [0; 32]).err(), "expected a source of 32 bytes"),
    ];
    for (error, expected) in errors {
        let message = error.expect(expected).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

/// Rows and columns with these strides go through `edges`, each with the sizes of its outputs.
fn own(dims: [(u64, u64); 2], edges: &[(CoordinateEdge, &[u64])]) -> Result<Mapping> {
    let mut graph = CoordinateGraph::new();
    let axes = dims.map(|(size, stride)| graph.add_node(Linear::sized(size).with_stride(stride)));
    let mut live = axes.to_vec();
    for (edge, sizes) in edges {
        let next: Vec<_> = sizes.iter().map(|&size| graph.add_node(Linear::sized(size))).collect();
        graph.add_edge(edge.clone(), &live, &next)?;
        live = next;
    }
    Mapping::new(graph, &axes, live[0])
}

#[test]
fn swizzles_run_from_a_table() -> Result {
    let dims = [(301, 0), (128, 0)];
    let xor = own(dims, &[(Xor, &[301, 128]), (Flatten, &[40_000])])?;
    let swizzle = Swizzle { bits: 3, base: 4, shift: 3 };
    let swizzled = own(dims, &[(Flatten, &[301 * 128]), (swizzle, &[301 * 128])])?;
    let in_vectors =
        own(dims, &[(Flatten, &[301 * 128]), (Swizzle { bits: 2, base: 3, shift: 4 }, &[40_000])])?;
    let (plain, blocked) =
        (Mapping::row_major([301, 128])?, FractalNz.mapping([301, 128], Some(8))?);
    assert!(!Plan::new(&plain, &xor, 8)?.is_strided());
    for bits in WIDTHS {
        for (source, target) in [
            (&plain, &xor),
            (&xor, &swizzled),
            (&swizzled, &blocked),
            (&blocked, &in_vectors),
            (&in_vectors, &plain),
        ] {
            assert_converts(source, target, bits);
        }
    }
    Ok(())
}

#[test]
fn a_graph_must_give_each_element_a_place_of_its_own() -> Result {
    let plain = Mapping::row_major([3, 5])?;
    let plan =
        |target: Result<Mapping>| Plan::new(&plain, &target?, 8).map(|plan| plan.is_strided());
    let joined =
        |strides: [u64; 2], places| own([(3, strides[0]), (5, strides[1])], &[(Join, &[places])]);
    assert_eq!(plan(joined([1, 4], 19)), Ok(true));
    assert_eq!(plan(joined([5, 3], 23)), Ok(false));
    assert_eq!(plan(joined([1, 4], 18)), Err(LayoutError::OutOfBounds { len: 18, found: 18 }));
    assert_eq!(plan(joined([5, 3], 22)), Err(LayoutError::OutOfBounds { len: 22, found: 22 }));
    assert_eq!(
        plan(joined([1, 3], 14)),
        Err(LayoutError::TooFewPlaces { elements: 15, found: 14 })
    );
    let collision = LayoutError::Collision { offset: 4, first: 4, second: 5 };
    assert_eq!(plan(joined([4, 1], 15)), Err(collision.clone()));
    assert_eq!(Plan::new(&joined([4, 1], 15)?, &plain, 8).err(), Some(collision));
    assert_eq!(plan(joined([5, 3], 1 << 32)), Err(LayoutError::TooManyIndexes { found: 1 << 32 }));
    assert!(matches!(plan(Mapping::row_major([5, 3])), Err(LayoutError::Dims { .. })));
    let forgotten = own([(3, 0), (5, 0)], &[(Forget, &[15])]);
    assert!(matches!(forgotten, Err(LayoutError::Query(QueryError::Undefined { .. }))));
    Ok(())
}
