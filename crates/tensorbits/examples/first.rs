//! A shape, FP6 values and a coordinate graph: what lane 5 of workgroup 2 loads.

use tensorbits::graph::dimension::{Lane, User, Workgroup};
use tensorbits::graph::{CoordinateEdge, KernelGraph, Operation};
use tensorbits::minifloat::{Encoder, F6E2M3Fn, FloatFormat, PackedSlice};
use tensorbits::shape::TensorShape;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A 4 × 8 tensor, rounded to FP6 and packed at six bits a value.
    let count = TensorShape::new([4, 8]).try_num_elements()? as usize;
    let values: Vec<f32> = (0..count).map(|i| i as f32 * 0.2).collect();
    let bytes = Encoder::new(FloatFormat::E2M3).packed().encode(&values)?;

    // A load that gives each workgroup a row, and each lane a value.
    let mut kernel = KernelGraph::new();
    let load = kernel.control.add_node(Operation::LoadTiled);
    let tensor = kernel.add_dimension(load, (), User::sized(count as u64));
    let group = kernel.add_dimension(load, (), Workgroup::sized(4));
    let lane = kernel.add_dimension(load, (), Lane::sized(8));
    kernel.coordinates.add_edge(CoordinateEdge::Tile, &[tensor], &[group, lane])?;

    // Find the load's tensor by its type, and follow one lane's index back to it.
    let (tensor, _) = kernel.get_dimension::<User>(load, ())?;
    let offset = kernel.coordinates.reverse(&[(group, 2), (lane, 5)], &[tensor])?[0];
    let value = PackedSlice::<F6E2M3Fn>::new(&bytes, count)?.get(offset as usize);
    assert_eq!((bytes.len(), offset, value.map(f32::from)), (24, 21, Some(4.0))); // from 4.2
    Ok(())
}
