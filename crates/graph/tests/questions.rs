//! The questions about a whole map, against trying every point.

mod random;

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tensorbits_graph::CoordinateEdge::*;
use tensorbits_graph::Direction::{Forward, Reverse};
use tensorbits_graph::dimension::{Linear, SubDimension};
use tensorbits_graph::*;

use crate::random::{RandomGraph, is_in_bounds, moves, points};

type Result<T = ()> = std::result::Result<T, QueryError>;

/// Rows of 64 elements at this pitch, swizzled in runs of `2^base`.
fn tile(rows: u64, pitch: u64, base: u32) -> Result<IndexMap> {
    let mut graph = CoordinateGraph::new();
    let axes = [(rows, pitch), (64, 1)]
        .map(|(size, stride)| graph.add_node(Linear::sized(size).with_stride(stride)));
    let [plain, swizzled] =
        [rows * pitch.max(64); 2].map(|size| graph.add_node(Linear::sized(size)));
    graph.add_edge(Join, &axes, &[plain])?;
    graph.add_edge(Swizzle { bits: 2, base, shift: 3 }, &[plain], &[swizzled])?;
    graph.index_map(Forward, &axes, &[swizzled])
}

#[test]
fn a_vector_is_as_wide_as_the_swizzle_and_the_pitch_leave_it() -> Result {
    let width = |map: IndexMap| map.vector_width(map.given()[1]).map(|width| width.to_string());
    assert_eq!(width(tile(8, 64, 6)?)?, "vectors of 64");
    assert_eq!(
        width(tile(8, 64, 1)?)?,
        "vectors of 2, since the slots from [0, 16] have the offsets 18, 19, 16, 17"
    );
    assert_eq!(
        width(tile(8, 65, 6)?)?,
        "vectors of 1, since the slots from [1, 0] have the offsets 65, 66"
    );
    Ok(())
}

#[test]
fn sizes_alone_settle_a_map_of_any_size() -> Result {
    let huge = tile(1 << 40, 64, 3)?;
    assert_eq!((huge.find_out_of_bounds()?, huge.find_collision()?), (None, None));
    assert_eq!(huge.locate(&[(1_u64 << 45) + 72])?, [[(1 << 39) + 1, 0]]);

    let overlapping = tile(1 << 40, 63, 3)?;
    assert!(matches!(overlapping.find_collision(), Err(QueryError::TooManyPoints { .. })));
    let row = overlapping.given()[0];
    assert_eq!(overlapping.fix(row, 5)?.find_collision()?, None);
    assert_eq!(
        tile(4, 63, 6)?.find_collision()?.unwrap().to_string(),
        "[0, 63] and [1, 0] both give [63]"
    );
    Ok(())
}

#[test]
fn an_overhang_is_found_at_any_size() -> Result {
    let mut graph = CoordinateGraph::new();
    let row = graph.add_node(SubDimension::sized((1_u64 << 40) + 2));
    let parts = [(1_u64 << 36) + 1, 16].map(|size| graph.add_node(Linear::sized(size)));
    graph.add_edge(Tile, &[row], &parts)?;
    let load = graph.index_map(Reverse, &parts, &[row])?;
    assert_eq!(load.find_out_of_bounds()?.unwrap().point, [1 << 36, 15]);
    assert_eq!(load.clone().fix(parts[0], 7)?.find_out_of_bounds()?, None);
    assert_eq!(
        load.clone().fix(parts[0], 1_u64 << 36)?.find_out_of_bounds()?.unwrap().to_string(),
        "[68719476736, 2] gives index 1099511627778 of SubDimension{0, 1099511627778} (dimension 1)"
    );
    assert!(matches!(load.fix(parts[1], 16), Err(QueryError::Range { size: 16, found: 16, .. })));
    Ok(())
}

#[test]
fn columns_report_overflow_and_mark_padding() -> Result {
    let mut graph = CoordinateGraph::new();
    let [inner, outer] = [3, 6].map(|size| graph.add_node(Linear::sized(size)));
    let edge = graph.add_edge(Pad { left: 2 }, &[inner], &[outer])?;
    let mut found = [0; 3];
    graph
        .compile(Reverse, &[outer], &[inner])?
        .indexes_of_many(&[&[1, 2, 5]], &mut [&mut found])?;
    assert_eq!(found, [CompiledQuery::PADDING, 0, CompiledQuery::PADDING]);

    let mut query = graph.compile(Forward, &[inner], &[outer])?;
    query.indexes_of_many(&[&[0, 1, u64::MAX - 3]], &mut [&mut found])?;
    assert_eq!(found, [2, 3, u64::MAX - 1]);
    assert_eq!(
        query.indexes_of_many(&[&[0, 1, u64::MAX]], &mut [&mut found]),
        Err(QueryError::Overflow { edge })
    );
    assert!(matches!(
        query.indexes_of_many(&[&[0, 1]], &mut [&mut found]),
        Err(QueryError::Columns { .. })
    ));
    Ok(())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn answers_equal_those_of_trying_every_point(
        moves in moves(),
        [m, n] in [1..7_u64, 1..7],
        drops_an_end: bool,
        choice in 0..1000_usize,
    ) {
        let RandomGraph { graph, starts, ends } = RandomGraph::new(&moves);
        let graph = graph.bind(&[("M", m), ("N", n)])?;
        let points = points(&[m, n, 4]);
        let outside = points.iter().find(|point| !is_in_bounds(&graph, Forward, &starts, point));
        let fault = graph.index_map(Forward, &starts, &ends)?.find_out_of_bounds()?;
        prop_assert_eq!(fault.as_ref().map(|fault| &fault.point), outside);

        let ends = &ends[usize::from(drops_an_end && ends.len() > 1)..];
        let map = graph.index_map(Forward, &starts, ends)?;
        let mut query = graph.compile(Forward, &starts, ends)?;
        let answers: Vec<_> = points.iter().map(|point| query.indexes(point).unwrap().to_vec()).collect();
        for (axis, column) in map.table()?.into_iter().enumerate() {
            prop_assert_eq!(column, Vec::from_iter(answers.iter().map(|answer| answer[axis])));
        }
        let mut seen = HashMap::new();
        let repeat = points.iter().zip(&answers).find_map(|(point, answer)| Some((seen.insert(answer, point)?.clone(), point.clone())));
        prop_assert_eq!(map.find_collision()?.map(|it| (it.first, it.second)), repeat);

        let mut sought = answers[choice % answers.len()].clone();
        sought[0] += choice as u64 / 500;
        let holders = points.iter().zip(&answers).filter(|(_, answer)| **answer == sought);
        prop_assert_eq!(map.locate(&sought)?, Vec::from_iter(holders.map(|(point, _)| point.clone())));

        let first = graph.index_map(Forward, &starts, &ends[..1])?;
        let is_vector = |run: &[Vec<u64>]| {
            run[0][0].is_multiple_of(run.len() as u64) && run.windows(2).all(|pair| pair[1][0] == pair[0][0] + 1)
        };
        let widest = [4, 2, 1].into_iter().find(|&width| answers.chunks(width).all(is_vector));
        prop_assert_eq!(Some(first.vector_width(starts[2])?.elements as usize), widest);
    }
}
