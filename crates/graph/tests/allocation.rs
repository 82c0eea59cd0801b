//! The calls that promise not to allocate.

use allocation_counter::measure;
use tensorbits_graph::dimension::{Linear, MacroTile};
use tensorbits_graph::{CoordinateEdge, Direction, KernelGraph, Operation, QueryError};

#[test]
fn lookups_and_compiled_queries_do_not_allocate() -> Result<(), QueryError> {
    let mut kernel = KernelGraph::new();
    let load = kernel.control.add_node(Operation::LoadTiled);
    let tile = kernel.add_dimension(load, (), MacroTile::with_sizes([4, 5]));
    let parts = [4, 5].map(|size| kernel.coordinates.add_node(Linear::sized(size)));
    kernel.coordinates.add_edge(CoordinateEdge::Tile, &[tile], &parts)?;
    let mut query = kernel.coordinates.compile(Direction::Forward, &[tile], &parts)?;

    let allocations = measure(|| {
        assert_eq!(kernel.get_dimension::<MacroTile>(load, ()).unwrap().1.sizes, [4, 5]);
        assert_eq!(query.indexes(&[13]).unwrap(), [2, 3]);
        assert_eq!(query.strides(&[13], (tile, 5)).unwrap(), [1, 0]);
    });
    assert_eq!(allocations.count_total, 0);
    assert!(measure(|| drop(query.clone())).count_total > 0);
    Ok(())
}
