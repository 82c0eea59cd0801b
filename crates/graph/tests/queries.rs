//! Queries where rocRoller has defects, at the limits of their numbers, and on random graphs.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tensorbits_graph::CoordinateEdge::*;
use tensorbits_graph::Direction::{Forward, Reverse};
use tensorbits_graph::dimension::Linear;
use tensorbits_graph::*;

fn graph_of<const N: usize>(sizes: [u64; N]) -> (CoordinateGraph, [CoordinateTag; N]) {
    let mut graph = CoordinateGraph::new();
    let tags = sizes.map(|size| graph.add_node(Linear::sized(size).with_stride(2)));
    (graph, tags)
}

#[test]
fn split_and_join_run_backward_where_their_strides_nest() -> Result<(), QueryError> {
    let (mut graph, [from, row, column, to]) = graph_of([64, 5, 3, 64]);
    graph.node_mut(row)?.set_stride(7);
    let edge = graph.add_edge(Split, &[from], &[column, row])?;
    graph.add_edge(Join, &[row, column], &[to])?;
    assert_eq!(graph.forward(&[(from, 18)], &[row, column])?, [2, 2]);
    assert_eq!(graph.reverse(&[(to, 18)], &[from])?, [18]);
    for found in [15, 20] {
        assert_eq!(
            graph.forward(&[(from, found)], &[row]),
            Err(QueryError::Padding { edge, found })
        );
    }

    graph.node_mut(row)?.set_stride(4);
    assert!(matches!(graph.forward(&[(from, 4)], &[row]), Err(QueryError::Undefined { .. })));
    Ok(())
}

#[test]
fn a_missing_index_is_named_by_its_kind() -> Result<(), QueryError> {
    let (mut graph, [tensor, tile]) = graph_of([1024, 256]);
    let group = graph.add_node(dimension::Workgroup::sized(4));
    let lane = graph.add_node(dimension::Lane::sized(64));
    let wave = graph.add_node(dimension::Wavefront::sized(4).with_dim(1));
    graph.add_edge(Tile, &[tensor], &[group, tile])?;
    graph.add_edge(Tile, &[tile], &[wave, lane])?;
    let message = |result: Result<_, QueryError>| result.unwrap_err().to_string();
    assert_eq!(
        message(graph.reverse(&[(group, 0), (wave, 0)], &[tensor])),
        "expected an index for Lane{64} (dimension 4), which dimension 1 needs, found none"
    );
    assert!(
        message(graph.reverse(&[(lane, 0)], &[tensor]))
            .contains("Workgroup{0, 4} (dimension 3) and Wavefront{1, 4}")
    );
    assert!(
        message(graph.forward(&[(lane, 0)], &[tensor]))
            .contains("leads to Linear{1024} (dimension 1) in this direction")
    );
    assert_eq!(
        graph.forward(&[(tensor, -1)], &[lane]),
        Err(QueryError::Negative { dimension: tensor })
    );
    Ok(())
}

#[test]
fn two_producers_must_agree() -> Result<(), QueryError> {
    let (mut graph, [a, b, dimension]) = graph_of([9; 3]);
    graph.add_edge(PassThrough, &[a], &[dimension])?;
    graph.add_edge(PassThrough, &[b], &[dimension])?;
    let conflict = |first, second| Err(QueryError::Conflict { dimension, first, second });
    assert_eq!(graph.forward(&[(b, 2)], &[dimension])?, [2]);
    assert_eq!(graph.forward(&[(a, 2), (b, 2)], &[dimension])?, [2]);
    assert_eq!(graph.forward(&[(a, 1), (b, 2)], &[dimension]), conflict(1, 2));
    assert_eq!(graph.strides(Forward, &[(a, 2), (b, 2)], (b, 1), &[dimension]), conflict(0, 1));
    Ok(())
}

#[test]
fn a_given_index_is_never_overwritten() -> Result<(), QueryError> {
    let (mut graph, [x, high, low]) = graph_of([20, 4, 5]);
    graph.add_edge(Tile, &[x], &[high, low])?;
    let given = [(x, 13), (low, 0)];
    assert_eq!(graph.forward(&given, &[high, low])?, [2, 0]);
    assert_eq!(graph.strides(Forward, &given, (x, 6), &[x, high, low])?, [6, 1, 0]);
    assert_eq!(
        graph.forward(&[(x, 1), (x, 2)], &[low]),
        Err(QueryError::GivenTwice { dimension: x })
    );
    Ok(())
}

#[test]
fn an_abandoned_branch_hides_nothing_from_a_later_one() -> Result<(), QueryError> {
    let (mut graph, [start, shared, unknown, end]) = graph_of([4; 4]);
    let first = graph.add_edge(PassThrough, &[start], &[shared])?;
    graph.add_edge(Flatten, &[shared, unknown], &[end])?;
    let second = graph.add_edge(PassThrough, &[shared], &[end])?;
    assert_eq!(
        graph.path(&[start], &[end], Forward, |_| true)?,
        [start, first, shared, second, end]
    );
    assert_eq!(graph.forward(&[(start, 3)], &[end])?, [3]);
    Ok(())
}

#[test]
fn a_piecewise_stride_is_that_of_the_piece() -> Result<(), QueryError> {
    let (mut graph, [die, unit, group]) = graph_of([8, 56, 443]);
    let mut pieces = Piecewise {
        condition: Condition { operand: 0, comparison: Comparison::Less, value: 4 },
        then: Affine { strides: vec![56, 1], constant: 0 },
        otherwise: Affine { strides: vec![55, 1], constant: 3 },
    };
    let edge = graph.add_edge(pieces.clone().into(), &[die, unit], &[group])?;
    let mut query = graph.compile(Forward, &[die, unit], &[group])?;
    assert_eq!(query.strides(&[3, 0], (die, 1))?, [56]);
    assert_eq!(query.strides(&[4, 0], (die, 1))?, [55]);
    assert_eq!(query.strides(&[4, 0], (unit, 2))?, [2]);
    assert_eq!(query.indexes(&[4]), Err(QueryError::GivenCount { expected: 2, found: 1 }));

    pieces.otherwise.strides.pop();
    *graph.edge_mut(edge)? = pieces.into();
    assert!(matches!(graph.validate(), Err(QueryError::Parameter { found: 1, .. })));
    Ok(())
}

#[test]
fn overflow_is_an_error() -> Result<(), QueryError> {
    let (mut graph, [high, low, flat, padded]) = graph_of([1 << 32; 4]);
    let flatten = graph.add_edge(Flatten, &[high, low], &[flat])?;
    let pad = graph.add_edge(Pad { left: 1 }, &[flat], &[padded])?;
    let most = u64::from(u32::MAX);
    let given = [(high, most), (low, most)];
    assert_eq!(graph.forward(&given, &[flat])?, [u64::MAX]);
    assert_eq!(graph.forward(&given, &[padded]), Err(QueryError::Overflow { edge: pad }));
    let given = [(high, most + 1), (low, 0)];
    assert_eq!(graph.forward(&given, &[flat]), Err(QueryError::Overflow { edge: flatten }));
    Ok(())
}

#[test]
fn a_negative_swizzle_shift_moves_bits_up() -> Result<(), QueryError> {
    let (mut graph, [from, to]) = graph_of([256; 2]);
    graph.add_edge(Swizzle { bits: 2, base: 1, shift: -3 }, &[from], &[to])?;
    assert_eq!(graph.forward(&[(from, 0b01_0111)], &[to])?, [0b10_0111]);
    Ok(())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn reverse_undoes_forward(
        axes in prop::collection::vec((1..50_u64, any::<u64>()), 1..5),
        moves in prop::collection::vec((0..7_u8, 0..64_usize, 1..9_u64), 0..12),
    ) {
        let mut graph = CoordinateGraph::new();
        let mut live: Vec<_> = axes.iter().map(|&(size, _)| (graph.add_node(Linear::sized(size)), size)).collect();
        let starts: Vec<_> = live.iter().map(|&(tag, _)| tag).collect();
        for (kind, choice, number) in moves {
            let (tag, size) = live.remove(choice % live.len());
            let other = live.last().copied();
            let (edge, inputs, sizes) = match (kind, other) {
                (0, _) => (Tile, vec![tag], vec![size.div_ceil(number), number]),
                (1, _) => (Pad { left: number }, vec![tag], vec![size + number + 1]),
                (2, Some((low, n))) => (Flatten, vec![tag, low], vec![size * n]),
                (3, Some((b, n))) if n.is_power_of_two() => (Xor, vec![tag, b], vec![size, n]),
                (4, Some((b, n))) => (Inherit, vec![tag, b], vec![size, n]),
                (5, _) => (Swizzle { bits: 1, base: 1, shift: 2 }, vec![tag], vec![size.next_multiple_of(4)]),
                _ => (PassThrough, vec![tag], vec![size]),
            };
            live.retain(|(tag, _)| !inputs.contains(tag));
            let outputs: Vec<_> = sizes.iter().map(|&size| graph.add_node(Linear::sized(size))).collect();
            graph.add_edge(edge, &inputs, &outputs)?;
            live.extend(outputs.into_iter().zip(sizes));
        }
        graph.validate()?;
        let ends: Vec<_> = live.iter().map(|&(tag, _)| tag).collect();
        let index: Vec<_> = axes.iter().map(|(size, seed)| seed % size).collect();
        let (mut there, mut back) = (graph.compile(Forward, &starts, &ends)?, graph.compile(Reverse, &ends, &starts)?);
        prop_assert_eq!(back.indexes(there.indexes(&index)?)?, index);
    }
}
