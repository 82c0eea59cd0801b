//! Graphs of a million elements, on the small stack of a test thread. Anything quadratic would
//! take hours.

use tensorbits_graph::CoordinateEdge::{Join, Pad, PassThrough};
use tensorbits_graph::Direction::{Forward, Reverse};
use tensorbits_graph::dimension::Linear;
use tensorbits_graph::{CoordinateGraph, GraphError, QueryError};

const ELEMENTS: usize = 1_000_000;

#[test]
fn one_long_chain() -> Result<(), QueryError> {
    let mut graph = CoordinateGraph::new();
    let first = graph.add_node(Linear::sized(1));
    let mut last = first;
    for size in 2..ELEMENTS as u64 / 2 + 2 {
        let next = graph.add_node(Linear::sized(size));
        graph.add_edge(Pad { left: 1 }, &[std::mem::replace(&mut last, next)], &[next])?;
    }
    assert_eq!(graph.forward(&[(first, 0)], &[last])?, [500_000]);
    assert_eq!(graph.depth_first(last, Reverse)?.len(), ELEMENTS + 1);
    graph.add_edge(PassThrough, &[last], &[first])?;
    assert!(matches!(graph.topological_order(Forward), Err(GraphError::Cycle { .. })));
    Ok(())
}

#[test]
fn one_hub_and_one_wide_edge() -> Result<(), QueryError> {
    let mut graph = CoordinateGraph::new();
    let [hub, sum] = [(); 2].map(|()| graph.add_node(Linear::default()));
    let parts: Vec<_> =
        (0..ELEMENTS / 2).map(|_| graph.add_node(Linear::default().with_stride(2))).collect();
    let spokes = parts.iter().map(|&part| graph.add_edge(PassThrough, &[hub], &[part]));
    let spokes = spokes.collect::<Result<Vec<_>, _>>()?;
    graph.add_edge(Join, &parts, &[sum])?;
    assert_eq!(graph.forward(&[(hub, 3)], &[sum])?, [3_000_000]);
    assert_eq!(graph.children(hub)?, parts);
    spokes.into_iter().chain(parts).try_for_each(|tag| graph.delete(tag).map(drop))?;
    assert_eq!((graph.len(), graph.children(hub)?), (3, vec![]));
    Ok(())
}
