//! Random graphs over the symbols M and N, made by applying edges to the dimensions not yet used.

use proptest::prelude::*;
use tensorbits_graph::CoordinateEdge::*;
use tensorbits_graph::dimension::Linear;
use tensorbits_graph::*;

/// The kind of edge, which dimension it takes, and a number for it.
pub(crate) type Move = (u8, usize, u64);

pub(crate) fn moves() -> impl Strategy<Value = Vec<Move>> {
    let number = prop_oneof![1..7_u64, Just(4), Just(8)];
    prop::collection::vec((0..13_u8, 0..64_usize, number), 0..7)
}

pub(crate) struct RandomGraph {
    pub(crate) graph: CoordinateGraph,
    /// Of the sizes M, N and 4.
    pub(crate) starts: [CoordinateTag; 3],
    pub(crate) ends: Vec<CoordinateTag>,
}

impl RandomGraph {
    /// Some of its edges overlap or overhang, so that there are faults to find.
    pub(crate) fn new(moves: &[Move]) -> Self {
        let [m, n] = Expr::symbols(["M", "N"]).unwrap();
        let mut graph = CoordinateGraph::new();
        let starts = [&m, &n, &4.into()].map(|size| graph.add_node(Linear::sized(size)));
        let mut ends = starts.to_vec();
        for &(kind, choice, number) in moves {
            let size_of = |tag| graph.node(tag).unwrap().size_expr().unwrap();
            let first = ends.remove(choice % ends.len());
            let size = size_of(first);
            let second = ends.last().map(|&tag| (tag, size_of(tag)));
            let (edge, inputs, sizes) = match (kind, second) {
                (0, _) => (Tile, vec![first], vec![size.div_ceil(number), number.into()]),
                (1, _) => {
                    (Tile, vec![first], vec![size.div_ceil(2 * number), 2.into(), number.into()])
                }
                (2, _) => (Tile, vec![first], vec![size.div_ceil(&n), n.clone()]),
                (3, _) => (Pad { left: number }, vec![first], vec![size + number + 1]),
                (4 | 5, Some((low, count))) => (Flatten, vec![first, low], vec![size * count]),
                (6, Some((low, count))) if count.constant().is_some_and(u64::is_power_of_two) => {
                    (Xor, vec![first, low], vec![size, count])
                }
                (7, _) => (
                    Swizzle { bits: 2, base: 0, shift: 2 },
                    vec![first],
                    vec![size.div_ceil(4) * 4],
                ),
                (8, _) => (Swizzle { bits: 1, base: 1, shift: -2 }, vec![first], vec![size]),
                (9 | 10, Some((low, count))) => {
                    let pitch = if kind == 9 { &count * 2 + number } else { number.into() };
                    graph.node_mut(low).unwrap().set_stride(2);
                    graph.node_mut(first).unwrap().set_stride(&pitch);
                    (Join, vec![low, first], vec![size * pitch + count])
                }
                (11, Some((other, count))) => {
                    let comparisons =
                        [Comparison::Equal, Comparison::Less, Comparison::LessOrEqual];
                    let condition = Condition {
                        operand: 0,
                        comparison: comparisons[choice % 3],
                        value: number / 2,
                    };
                    let then = Affine { strides: vec![number, 1], constant: 0 };
                    let otherwise = Affine { strides: vec![1, 3], constant: number };
                    (
                        Piecewise { condition, then, otherwise }.into(),
                        vec![first, other],
                        vec![size * count],
                    )
                }
                _ => (PassThrough, vec![first], vec![size]),
            };
            ends.retain(|tag| !inputs.contains(tag));
            let outputs: Vec<_> =
                sizes.iter().map(|size| graph.add_node(Linear::sized(size))).collect();
            graph.add_edge(edge, &inputs, &outputs).unwrap();
            ends.extend(outputs);
        }
        Self { graph, starts, ends }
    }
}

/// Every index below `sizes`, the last one fastest.
pub(crate) fn points(sizes: &[u64]) -> Vec<Vec<u64>> {
    sizes.iter().fold(vec![Vec::new()], |points, &size| {
        points
            .iter()
            .flat_map(|point| (0..size).map(move |index| [&point[..], &[index]].concat()))
            .collect()
    })
}

/// Whether the query at `point` has an answer, with every dimension below its size.
pub(crate) fn is_in_bounds(
    graph: &CoordinateGraph,
    direction: Direction,
    given: &[CoordinateTag],
    point: &[u64],
) -> bool {
    let given: Vec<_> = given.iter().copied().zip(point.iter().copied()).collect();
    let (tags, sizes): (Vec<_>, Vec<_>) =
        graph.nodes().map(|(tag, node)| (tag, node.size().unwrap())).unzip();
    let indexes = graph.indexes(direction, &given, &tags);
    indexes.is_ok_and(|indexes| indexes.iter().zip(sizes).all(|(&index, size)| index < size))
}
