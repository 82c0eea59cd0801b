//! Through every layer: quantises a matrix to MXFP6, lays its scales out for AMD and for NVIDIA,
//! and plays a kernel whose lanes each load one block from the packed bytes. Then it writes
//! out the scales' offset for a real kernel, and frees a tile in shared memory of bank conflicts.

use std::error::Error;

use tensorbits::graph::dimension::{
    ElementNumber, Lane, MacroTile, MacroTileNumber, SubDimension, User,
};
use tensorbits::graph::{
    ControlTag, CoordinateEdge, CoordinateTag, Direction, Expr, KernelGraph, Language, Operation,
};
use tensorbits::layout::{Banks, Fragment, Layout, Mapping, Operand, SymbolicMapping, to_layout};
use tensorbits::minifloat::{F6E2M3Fn, F8E8M0Fnu, PackedSlice};
use tensorbits::quant::{Quantizer, Scheme};
use tensorbits::tensor::{Tensor, TensorShape};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The values that share a scale.
const BLOCK: u64 = 32;

/// A load of a row-major matrix in tiles of 16 rows by 4 blocks, one block to each of 64 lanes.
fn describe_load([rows, columns]: [u64; 2]) -> Result<(KernelGraph, ControlTag)> {
    let mut kernel = KernelGraph::new();
    let load = kernel.control.add_node(Operation::LoadTiled);
    let tile = MacroTile::with_sizes([16, 4 * BLOCK]);
    let inside = |dim| tile.index(dim).ok_or("a tile has two axes");
    let (tile_row, tile_column) = (inside(0)?, inside(1)?);
    let tiles = |dim: u32, size: u64| {
        MacroTileNumber::sized(size.div_ceil(tile.sizes[dim as usize])).with_dim(dim)
    };

    let user = kernel.add_dimension(load, (), User::sized(rows * columns));
    let row = kernel.add_dimension(load, 0, SubDimension::sized(rows).with_stride(columns));
    let column = SubDimension::sized(columns).with_dim(1).with_stride(1);
    let column = kernel.add_dimension(load, 1, column);
    let down = kernel.add_dimension(load, 0, tiles(0, rows));
    let across = kernel.add_dimension(load, 1, tiles(1, columns));
    let lane = kernel.add_dimension(load, (), Lane::sized(64));
    let element = kernel.add_dimension(load, (), ElementNumber::sized(BLOCK));
    let tile = kernel.add_dimension(load, (), tile);

    let graph = &mut kernel.coordinates;
    let (tile_row, tile_column) = (graph.add_node(tile_row), graph.add_node(tile_column));
    graph.add_edge(CoordinateEdge::Split, &[user], &[row, column])?;
    graph.add_edge(CoordinateEdge::Tile, &[row], &[down, tile_row])?;
    graph.add_edge(CoordinateEdge::Tile, &[column], &[across, tile_column])?;
    graph.add_edge(CoordinateEdge::Flatten, &[tile_row, tile_column], &[tile])?;
    graph.add_edge(CoordinateEdge::Tile, &[tile], &[lane, element])?;
    kernel.validate()?;
    Ok((kernel, load))
}

/// The values of `weights` as the lanes see them, with the scales stored in `layout`.
pub fn load_through(weights: &Tensor<'_>, layout: Layout) -> Result<Vec<f32>> {
    weights.require_shape([-1, -1])?;
    let [rows, columns] = [0, 1].map(|axis| weights.dims()[axis] as u64);
    let quantized = Quantizer::new(Scheme::MXFP6_E2M3).quantize(weights)?;
    let codes = PackedSlice::<F6E2M3Fn>::new(quantized.data(), weights.num_elements())?;
    let scale_shape = TensorShape::new([rows, columns / BLOCK]);
    let scales =
        to_layout(&Tensor::from_slice("scales", &scale_shape, quantized.scales())?, layout)?;
    let mut scale_offset = layout.mapping(scale_shape, None)?.offset_query()?;

    // From here on, the operation is all that is known of the graph.
    let (kernel, load) = describe_load([rows, columns])?;
    let (_, tile) = kernel.get_dimension::<MacroTile>(load, ())?;
    let (down, _) = kernel.get_dimension::<MacroTileNumber>(load, 0)?;
    let (across, _) = kernel.get_dimension::<MacroTileNumber>(load, 1)?;
    let (lane, lanes) = kernel.get_dimension::<Lane>(load, ())?;
    let (element, _) = kernel.get_dimension::<ElementNumber>(load, ())?;
    let wanted: [CoordinateTag; 3] = [
        kernel.get_dimension::<User>(load, ())?.0,
        kernel.get_dimension::<SubDimension>(load, 0)?.0,
        kernel.get_dimension::<SubDimension>(load, 1)?.0,
    ];
    let mut place =
        kernel.coordinates.compile(Direction::Reverse, &[down, across, lane, element], &wanted)?;

    let mut values = vec![f32::NAN; weights.num_elements()];
    let [tiles_down, tiles_across] =
        [rows.div_ceil(tile.sizes[0]), columns.div_ceil(tile.sizes[1])];
    for tile_number in 0..tiles_down * tiles_across {
        for lane in 0..lanes.size.ok_or("a wave has a size")? {
            let at = [tile_number / tiles_across, tile_number % tiles_across, lane, 0];
            let [first, row, column] = place.indexes(&at)?.try_into()?;
            if row >= rows || column >= columns {
                continue; // The tile overhangs the matrix.
            }
            let scale = scales.bytes()[scale_offset.indexes(&[row, column / BLOCK])?[0] as usize];
            let stride = place.strides(&at, (element, 1))?[0];
            for offset in (0..BLOCK).map(|element| (first + element * stride) as usize) {
                let code = codes.get(offset).ok_or("the offset lies outside the tensor")?;
                values[offset] = code.to_f32() * F8E8M0Fnu::from_bits(scale).to_f32();
            }
        }
    }
    Ok(values)
}

fn main() -> Result<()> {
    let waves = (0..130 * 160).map(|i| (i as f32 * 0.37).sin() * (1 + i / 32 % 29) as f32);
    let weights = Tensor::from_vec("weights", [130, 160], waves.collect())?;
    let expected = Quantizer::new(Scheme::MXFP6_E2M3).quantize(&weights)?.to_vec::<f32>()?;
    for layout in [Layout::AmdScalesGfx950, Layout::NvidiaScales128x4] {
        let values = load_through(&weights, layout)?;
        assert_eq!(values, expected);
        println!("{layout}: the lanes read all {} values right", values.len());
    }

    println!("\nWhere a kernel finds scale (i0, i1) of R x C:\n");
    let scales = Layout::NvidiaScales128x4.symbolic(&Expr::symbols(["R", "C"])?, None)?;
    println!("{}", scales.emit(Language::C, "scale_offset")?);
    remove_conflicts()
}

/// A wave reads the A of an MFMA from a tile with rows of 64 f16 values, which is 128 bytes.
fn remove_conflicts() -> Result<()> {
    let fragment = Fragment::new("mfma_16x16x16_f16".parse()?, Operand::A)?;
    let plain = Mapping::row_major([16, 64])?;
    // Each lane reads 4 values, so the swizzle keeps those together and XORs the row into the rest.
    let swizzled = Mapping::from_cute("Sw<4,2,4> o (16,64):(64,1)")?;
    for (name, tile, ways) in [("row-major", &plain, 16), ("swizzled", &swizzled, 1)] {
        let conflicts = fragment.access(tile, fragment.bits())?.conflicts(Banks::Cdna3)?;
        assert_eq!(conflicts.ways, ways);
        println!("{fragment}, {name}: {conflicts}");
    }
    print!("\n{}", SymbolicMapping::from(&swizzled).emit(Language::C, "tile_offset")?);
    Ok(())
}
