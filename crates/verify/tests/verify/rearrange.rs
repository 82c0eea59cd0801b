use tensorbits_quant::{Block, Quantized, Quantizer, Scheme};
use tensorbits_verify::{Rearrange, Target};

use crate::support::*;

fn along(axis: usize, scheme: Scheme, dims: &[usize]) -> Option<Quantized<'static>> {
    Quantizer::new(scheme).axis(axis).quantize(&normal(&mut seeded(0), dims)).ok()
}

fn decoded(quantized: &Quantized<'_>) -> Vec<f32> {
    quantized.to_vec().unwrap()
}

fn schemes() -> impl Iterator<Item = Scheme> {
    let oblong = Scheme::FP8_BLOCK.with_block(Block::Tile { rows: 32, columns: 8 }).unwrap();
    Scheme::ALL.into_iter().chain([oblong, Scheme::INT4_G32.with_zero_points().unwrap()])
}

#[test]
fn a_transpose_keeps_every_value() {
    for original in schemes()
        .flat_map(|scheme| (0..3).filter_map(move |axis| along(axis, scheme, &[2, 37, 45])))
    {
        let turned = original.transposed().unwrap();
        assert_eq!(turned.dims(), [2, 45, 37]);
        let values = decoded(&original);
        let want =
            (0..values.len()).map(|at| values[at / 1665 * 1665 + at % 37 * 45 + at % 1665 / 37]);
        assert_eq!(decoded(&turned), want.collect::<Vec<_>>(), "{}", original.scheme());
    }
}

#[test]
fn a_slice_keeps_every_value() {
    let dims = [200, 135];
    for original in
        schemes().flat_map(|scheme| (0..2).filter_map(move |axis| along(axis, scheme, &dims)))
    {
        let corner = original.sliced(0, 128..199).unwrap().sliced(1, 128..133).unwrap();
        let values = decoded(&original);
        let want = (0..71 * 5).map(|at| values[(128 + at / 5) * 135 + 128 + at % 5]);
        assert_eq!(decoded(&corner), want.collect::<Vec<_>>(), "{}", original.scheme());
        assert_eq!(original.sliced(1, 0..0).unwrap().dims(), [200, 0]);
    }
    let with_sub_blocks = along(1, Scheme::Q4_K, &[1, 512]).unwrap();
    assert_eq!(
        decoded(&with_sub_blocks.sliced(1, 256..512).unwrap()),
        decoded(&with_sub_blocks)[256..]
    );
    let error = along(1, Scheme::MXFP4, &dims).unwrap().sliced(1, 8..64).unwrap_err();
    assert_eq!(
        error.to_string(),
        "a slice: expected a start on the edge of a block of 32, found 8"
    );
    assert!(with_sub_blocks.sliced(1, 0..513).is_err() && with_sub_blocks.sliced(2, 0..1).is_err());
}

#[test]
fn codes_leave_out_the_padding_of_rows() {
    let ragged =
        Quantized::from_parts(Scheme::MXFP4, [2, 3], &[0x21, 0x03, 0x54, 0x06], &[0, 0], None);
    assert_eq!(ragged.unwrap().codes(), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn each_target_gets_its_makers_order() {
    // The blocks run down the columns, so the result is that of the transpose.
    let weight = along(0, Scheme::MXFP4, &[160, 130]).unwrap();
    let turned = weight.transposed().unwrap();
    let scale_at = |row: usize, column: usize| turned.scales()[row * 5 + column];

    let [data, scales] = weight.arranged_for(Target::Blackwell).unwrap();
    assert_eq!((data.dims(), data.bytes()), (&[130, 80][..], turned.data()));
    let places = [((1, 0), 16), ((32, 0), 4), ((0, 4), 512), ((129, 4), 1552)];
    assert!(places.iter().all(|&((row, column), at)| scales.bytes()[at] == scale_at(row, column)));

    let [data, scales] = weight.arranged_for(Target::Gfx950Preshuffled).unwrap();
    assert_eq!(data.bytes()[16..32], turned.data()[80..96]);
    assert_eq!(
        scales.bytes()[..5],
        [(0, 0), (16, 0), (0, 4), (16, 4), (1, 0)].map(|(r, c)| scale_at(r, c))
    );
    assert_eq!(weight.arranged_for(Target::Gfx950).unwrap()[0].bytes(), turned.data());

    let error =
        along(1, Scheme::NVFP4, &[2, 32]).unwrap().arranged_for(Target::Gfx950).unwrap_err();
    assert_eq!(error.to_string(), "gfx950: expected MX, found nvfp4");
}
