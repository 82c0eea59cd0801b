//! Dimension lookups beside a std `HashMap`, and how building and querying grow with a graph.

use std::collections::HashMap;
use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use tensorbits::graph::dimension::Linear;
use tensorbits::graph::{CoordinateEdge, CoordinateGraph, CoordinateTag, KernelGraph, Operation};
use tensorbits::layout::{Layout, Mapping};
use tensorbits_benches::race;

fn lookups(criterion: &mut Criterion) {
    for count in [16, 1000, 1_000_000] {
        let (mut kernel, mut map) = (KernelGraph::new(), HashMap::new());
        let mut controls: Vec<_> =
            (0..count).map(|_| kernel.control.add_node(Operation::LoadTiled)).collect();
        for (size, &control) in (0..).zip(&controls) {
            kernel.add_dimension(control, (), Linear::sized(size));
            map.insert(control.number(), size);
        }
        controls.shuffle(&mut StdRng::seed_from_u64(1));
        let size = |control| kernel.get_dimension::<Linear>(control, ()).unwrap().1.size.unwrap();
        assert!(controls.iter().all(|&control| size(control) == map[&control.number()]));

        let mut race = race(criterion, &format!("get_dimension, {count} connections"), count);
        race.bench_function("tensorbits", |bencher| {
            bencher.iter(|| black_box(&controls).iter().map(|&control| size(control)).sum::<u64>())
        });
        race.bench_function("std HashMap", |bencher| {
            bencher.iter(|| black_box(&controls).iter().map(|tag| map[&tag.number()]).sum::<u64>())
        });
    }
}

/// A graph of about `elements` elements whose last dimension is half that when its first is 1.
type Shape = fn(elements: usize) -> (CoordinateGraph, [CoordinateTag; 2]);

fn chain(elements: usize) -> (CoordinateGraph, [CoordinateTag; 2]) {
    let mut graph = CoordinateGraph::new();
    let nodes: Vec<_> = (0..elements / 2).map(|_| graph.add_node(Linear::default())).collect();
    for pair in nodes.windows(2) {
        graph.add_edge(CoordinateEdge::Pad { left: 1 }, &pair[..1], &pair[1..]).unwrap();
    }
    (graph, [nodes[0], nodes[nodes.len() - 1]])
}

fn fan(elements: usize) -> (CoordinateGraph, [CoordinateTag; 2]) {
    let mut graph = CoordinateGraph::new();
    let ends = [(); 2].map(|()| graph.add_node(Linear::default()));
    let part = |_| graph.add_node(Linear::default().with_stride(1));
    let parts: Vec<_> = (0..elements / 2).map(part).collect();
    for &part in &parts {
        graph.add_edge(CoordinateEdge::PassThrough, &ends[..1], &[part]).unwrap();
    }
    graph.add_edge(CoordinateEdge::Join, &parts, &ends[1..]).unwrap();
    (graph, ends)
}

fn growth(criterion: &mut Criterion) {
    for (name, shape) in [("chain", chain as Shape), ("fan", fan)] {
        for elements in [10_000, 100_000, 1_000_000] {
            let (graph, [first, last]) = shape(elements);
            let query = || graph.forward(&[(first, 1)], &[last]).unwrap();
            assert_eq!(query(), [elements as u64 / 2]);
            race(criterion, &format!("build a {name} of {elements} elements"), elements)
                .bench_function("tensorbits", |bencher| bencher.iter(|| shape(elements)));
            race(criterion, &format!("query a {name} of {elements} elements"), elements)
                .bench_function("tensorbits", |bencher| bencher.iter(query));
        }
    }
}

fn compiled(criterion: &mut Criterion) {
    let mapping = Layout::NvidiaScales128x4.mapping([130, 5], None).unwrap();
    let mut query = mapping.offset_query().unwrap();
    assert_eq!(query.indexes(&[129, 4]).unwrap(), [1552]);
    race(criterion, "compiled query, one 128x4 offset", 1)
        .bench_function("tensorbits", |bencher| {
            bencher.iter(|| query.indexes(black_box(&[129, 4])).unwrap()[0])
        });

    let tile = Mapping::from_cute("Sw<3,3,3> o (1024,1024):(1024,1)").unwrap().index_map().unwrap();
    assert_eq!(tile.table().unwrap()[0][64], 72);
    race(criterion, "every offset of a swizzled tile", 1 << 20)
        .bench_function("tensorbits", |bencher| bencher.iter(|| tile.table()));
}

criterion_group!(benches, lookups, growth, compiled);
criterion_main!(benches);
