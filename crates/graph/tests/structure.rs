//! Editing and walking graphs, the mapper, validation and DOT.

use tensorbits_graph::CoordinateEdge::*;
use tensorbits_graph::Direction::{Forward, Reverse};
use tensorbits_graph::dimension::*;
use tensorbits_graph::*;

fn nodes<const N: usize>(graph: &mut CoordinateGraph) -> [CoordinateTag; N] {
    [(); N].map(|()| graph.add_node(Linear::sized(4)))
}

#[test]
fn tags_are_never_reused_and_edges_outlive_their_nodes() -> Result<(), GraphError> {
    let mut graph = CoordinateGraph::new();
    let [a, b, c, out] = nodes(&mut graph);
    let edge = graph.add_edge(Flatten, &[a, b, a, c], &[out])?;
    assert_eq!(graph.parents(edge)?, [a, b, c]);
    assert_eq!(graph.delete(b)?, Element::Node(Linear::sized(4).into()));
    assert_eq!(graph.delete(b), Err(GraphError::Missing { tag: 2 }));
    let added = graph.add_attached_node(Lane::default(), &[], &[edge])?;
    assert_eq!((added.number(), graph.len()), (6, 5));
    assert_eq!(graph.parents(out)?, [a, c, added]);

    *graph.edge_mut(edge)? = Join;
    assert_eq!((graph.edge(edge)?, graph.children(edge)?), (&Join, vec![out]));
    Ok(())
}

#[test]
fn a_refused_edit_changes_nothing() -> Result<(), GraphError> {
    let mut graph = ControlGraph::new();
    let [a, b] = [Operation::Kernel, Operation::NOP].map(|operation| graph.add_node(operation));
    let body = graph.add_edge(ControlEdge::Body, &[a], &[b])?;
    let too_many = Err(GraphError::TooManyOperands { most: 1, found: 2 });
    assert_eq!(graph.add_edge(ControlEdge::Body, &[a], &[a, b]), too_many);
    assert_eq!(graph.add_attached_node(Operation::NOP, &[body], &[]), too_many);
    assert_eq!(
        graph.add_edge(ControlEdge::Body, &[a], &[body]),
        Err(GraphError::NotANode { tag: 3 })
    );
    assert_eq!(
        graph.add_attached_node(Operation::NOP, &[], &[a]),
        Err(GraphError::NotAnEdge { tag: 1 })
    );
    assert_eq!((graph.len(), graph.neighbours(a, Forward)?), (3, vec![body]));
    Ok(())
}

#[test]
fn edges_are_found_by_kind_and_ends() -> Result<(), GraphError> {
    let mut graph = CoordinateGraph::new();
    let [a, b, out] = nodes(&mut graph);
    graph.add_edge(DataFlow, &[a, b], &[out])?;
    let flatten = graph.add_edge(Flatten, &[a, b], &[out])?;
    assert_eq!(graph.children(a)?, [out]);
    assert_eq!(graph.nodes_across(a, Forward, |_| true)?, [out, out]);
    assert_eq!(graph.depth_first_nodes(out, Reverse, CoordinateEdge::is_transform)?, [out, a, b]);

    let none = GraphError::NoSuchEdge { inputs: vec![1], outputs: vec![3] };
    assert_eq!(graph.delete_edge_between(&[a], &[out], |_| true), Err(none));
    assert_eq!(graph.delete_edge_between(&[b, a], &[out], |edge| *edge == Flatten)?, flatten);
    assert_eq!(graph.depth_first_nodes(out, Reverse, CoordinateEdge::is_transform)?, [out]);
    Ok(())
}

#[test]
fn cycles_are_errors_wherever_an_order_is_needed() -> Result<(), GraphError> {
    let mut graph = CoordinateGraph::new();
    let [apart, a, b] = nodes(&mut graph);
    graph.add_edge(PassThrough, &[a], &[b])?;
    let back = graph.add_edge(PassThrough, &[b], &[a])?;
    let cycle = GraphError::Cycle { tag: 2 };
    assert_eq!(graph.topological_order(Forward), Err(cycle.clone()));
    assert_eq!(graph.forward(&[(apart, 0)], &[a]), Err(cycle.clone().into()));
    assert_eq!(graph.validate(), Err(cycle.into()));
    assert_eq!(graph.depth_first(a, Forward)?.len(), 4);

    *graph.edge_mut(back)? = Alias;
    assert_eq!(graph.validate(), Ok(()));
    Ok(())
}

#[test]
fn validation_finds_edges_that_cannot_be_evaluated() -> Result<(), GraphError> {
    let message = |edge, inputs: &[Linear], outputs: &[Linear]| {
        let mut graph = CoordinateGraph::new();
        let [inputs, outputs] = [inputs, outputs]
            .map(|side| side.iter().map(|node| graph.add_node(node.clone())).collect::<Vec<_>>());
        graph.add_edge(edge, &inputs, &outputs).unwrap();
        graph.validate().map_or_else(|error| error.to_string(), |()| "valid".into())
    };
    let (n, free) = (Linear::sized, Linear::default);
    for (found, expected) in [
        (message(Tile, &[free()], &[free(), n(2)]), "valid"),
        (message(Tile, &[n(4)], &[n(2), free()]), "expected a size on dimension 3"),
        (message(Tile, &[n(4)], &[n(2), n(0)]), "a size above 0"),
        (message(Split, &[n(4)], &[n(2).with_stride(1), n(2)]), "expected a stride on dimension 3"),
        (message(Sunder, &[free(), n(2), n(2)], &[free()]), "expected a size on dimension 1"),
        (message(Flatten, &[n(2)], &[n(2), n(1)]), "found none for 1 inputs and 2 outputs"),
        (
            message(Pad { left: 2 }, &[n(4)], &[n(5)]),
            "at least 6, for 4 and the left padding, found 5",
        ),
        (message(Xor, &[n(4), n(3)], &[n(4), n(3)]), "a power of two, found 3"),
        (message(Swizzle { bits: 3, base: 0, shift: -2 }, &[n(4)], &[n(4)]), "found 2"),
        (message(Swizzle { bits: 3, base: 59, shift: 3 }, &[n(4)], &[n(4)]), "found 65"),
        (
            message(Flatten, &[n(4), n(32)], &[n(64)]),
            "Flatten 4: expected dimension 3 to have a size of at least 97, for parts of 4 x 32, found 64",
        ),
        (
            message(Tile, &[n(64)], &[n(4), n(8)]),
            "a size of 25 to 32, for parts of 4 x 8, found 64",
        ),
        (message(Tile, &[n(64)], &[n(4), n(32)]), "a size of 97 to 128"),
        (message(Tile, &[n(130)], &[n(9), n(16)]), "valid"),
        (message(Flatten, &[n(9), n(16)], &[n(130)]), "valid"),
        (message(Flatten, &[n(9), n(16)], &[n(256)]), "valid"),
        (message(Split, &[n(18)], &[n(3).with_stride(1), n(5).with_stride(4)]), "at least 19"),
        (message(Join, &[n(3).with_stride(1), n(5).with_stride(4)], &[n(18)]), "at least 19"),
        (message(Join, &[n(3).with_stride(1), n(5).with_stride(4)], &[n(19)]), "valid"),
        (message(Sunder, &[n(40), n(7), n(2)], &[n(46)]), "a size of 47, for parts of 40 + 7"),
        (message(Sunder, &[n(48)], &[n(40), n(7), n(2)]), "a size of 47"),
        (message(PassThrough, &[n(4)], &[n(8)]), "a size of 4, like its input, found 8"),
        (message(Inherit, &[n(4), n(3)], &[n(3), n(4)]), "like its input"),
        (message(MakeOutput, &[n(4)], &[n(3)]), "like its input"),
        (message(Xor, &[n(4), n(8)], &[n(4), n(4)]), "like its input"),
        (message(Swizzle { bits: 1, base: 1, shift: 1 }, &[n(5)], &[n(5)]), "at least 7"),
        (message(Swizzle { bits: 1, base: 0, shift: -3 }, &[n(8)], &[n(8)]), "at least 16"),
        (message(Swizzle { bits: 3, base: 3, shift: 3 }, &[n(192)], &[n(192)]), "valid"),
    ] {
        assert!(found.contains(expected), "{found}");
    }
    Ok(())
}

#[test]
fn validation_checks_the_control_graph_and_the_mapper() -> Result<(), GraphError> {
    let mut kernel = KernelGraph::new();
    let [root, outer, inner, beside] = [
        Operation::Kernel,
        Operation::SetCoordinate(0),
        Operation::SetCoordinate(1),
        Operation::SetCoordinate(1),
    ]
    .map(|operation| kernel.control.add_node(operation));
    assert_eq!(kernel.validate(), Err(ValidationError::Roots { found: 4 }));
    for (parent, child) in [(root, outer), (outer, inner), (outer, beside)] {
        kernel.control.add_edge(ControlEdge::Body, &[parent], &[child])?;
    }
    let tag = kernel.add_dimension(outer, (), Unroll::sized(2));
    kernel.connect::<Unroll>(inner, (), tag);
    kernel.connect::<Unroll>(beside, (), tag);
    assert_eq!(kernel.validate(), Ok(()));

    *kernel.control.node_mut(inner)? = Operation::SetCoordinate(0);
    assert_eq!(kernel.validate(), Err(ValidationError::SetTwice { control: inner, tag, value: 0 }));
    let spec = ConnectionSpec::TypeAndSubDimension(DimensionKind::Lane, 0);
    kernel.mapper.connect(root, tag, spec);
    let wrong_kind = ValidationError::WrongKind { control: root, spec, tag, found: "Unroll" };
    assert_eq!(kernel.validate(), Err(wrong_kind));
    kernel.coordinates.delete(tag)?;
    assert_eq!(kernel.validate(), Err(ValidationError::Dangling { control: root, spec, tag }));
    kernel.control.add_edge(ControlEdge::Sequence, &[inner], &[outer])?;
    assert!(matches!(kernel.validate(), Err(ValidationError::Control(GraphError::Cycle { .. }))));
    Ok(())
}

#[test]
fn a_second_dimension_never_replaces_the_first_unasked() -> Result<(), LookupError> {
    let mut kernel = KernelGraph::new();
    let load = kernel.control.add_node(Operation::LoadTiled);
    let x = kernel.add_dimension(load, (), Workitem::sized(64));
    let y = kernel.add_dimension(load, (), Workitem::sized(4).with_dim(1));
    assert_eq!(kernel.get_dimension::<Workitem>(load, ())?.0, x);
    assert_eq!(kernel.get_dimension::<Workitem>(load, 1)?.0, y);

    let spec = ConnectionSpec::TypeAndSubDimension(DimensionKind::Workitem, 1);
    let taken = kernel.try_add_dimension(load, 1, Workitem::sized(2));
    assert_eq!(
        (taken, kernel.coordinates.len()),
        (Err(KeyTaken { control: load, spec, tag: y }), 2)
    );
    let other = kernel.replace_dimension(load, 1, Workitem::sized(2));
    assert_eq!(kernel.get_dimension_of_kind(DimensionKind::Workitem, load, 1)?.0, other);
    Ok(())
}

#[test]
#[should_panic = "connection Lane: (0): expected a free key, found coordinate 1"]
fn add_dimension_refuses_a_key_that_is_taken() {
    let mut kernel = KernelGraph::new();
    let load = kernel.control.add_node(Operation::LoadTiled);
    kernel.add_dimension(load, (), Lane::sized(64));
    kernel.add_dimension(load, (), Lane::sized(32));
}

#[test]
fn the_mapper_tracks_each_connection_to_a_coordinate() {
    let (mut mapper, control) = (Mapper::default(), ControlTag::new(7).unwrap());
    let [a, b] = [1, 2].map(|number| CoordinateTag::new(number).unwrap());
    let [lhs, rhs] = [NaryArgument::Lhs, NaryArgument::Rhs].map(ConnectionSpec::Argument);
    let specs = |mapper: &Mapper, to| mapper.connections_to(to).map(|c| c.spec).collect::<Vec<_>>();
    assert_eq!((mapper.connect(control, a, rhs), mapper.connect(control, a, lhs)), (None, None));
    assert_eq!((specs(&mapper, a), mapper.controls().count()), (vec![lhs, rhs], 1));
    assert_eq!((mapper.disconnect(control, lhs), mapper.disconnect(control, lhs)), (Some(a), None));
    assert_eq!(specs(&mapper, a), [rhs]);

    assert_eq!(mapper.connect(control, b, rhs), Some(a));
    mapper.connect(control, b, lhs);
    assert_eq!((specs(&mapper, a), specs(&mapper, b)), (vec![], vec![lhs, rhs]));
    mapper.purge_to(b);
    assert_eq!(mapper.connections().len(), 0);
}

#[test]
fn lookup_errors_name_the_control_the_spec_and_both_kinds() -> Result<(), GraphError> {
    let mut kernel = KernelGraph::new();
    let load = kernel.control.add_node(Operation::LoadTiled);
    let [a, gone] = nodes(&mut kernel.coordinates);
    let edge = kernel.coordinates.add_edge(Offset, &[a], &[gone])?;
    kernel.coordinates.delete(gone)?;
    for (number, tag) in (1..).zip([gone, edge, a]) {
        kernel.connect::<Lane>(load, number, tag);
    }
    let found = [
        "no such connection",
        "nothing at coordinate 2",
        "the edge Offset at coordinate 3",
        "a Linear at coordinate 1",
    ];
    for (number, found) in (0..).zip(found) {
        assert_eq!(
            kernel.get_dimension::<Lane>(load, number).unwrap_err().to_string(),
            format!("control 1, connection Lane: ({number}): expected a Lane, found {found}")
        );
    }
    Ok(())
}

#[test]
fn tiles_give_their_parts() {
    let mut tile = MacroTile::with_sizes([64, 32]);
    assert_eq!(tile.index(0), Some(MacroTileIndex::sized(64).with_stride(32)));
    assert_eq!((tile.index(2), tile.wave_tile(), tile.thread_tile()), (None, None, None));
    tile.sub_tile_sizes = vec![Some(4), Some(2)];
    assert_eq!(tile.thread_tile().unwrap().counts, [16, 16]);

    (tile.sub_tile_sizes, tile.pad_bytes) = (vec![Some(32), Some(16), Some(8)], vec![4, 1]);
    assert_eq!(tile.padding(), None);
    tile.layout = LayoutType::MatrixB;
    assert_eq!(tile.padding(), Some(4 * 32 + 64));
    let wave = tile.wave_tile().unwrap();
    assert_eq!(
        (wave.size, &wave.sizes[..], &wave.counts[..]),
        (Some(128), &[8, 16][..], &[8, 2][..])
    );
    assert_eq!((wave.number(1).unwrap().size, wave.index(0).unwrap().stride), (Some(2), Some(16)));
    let label = "MacroTile{2048}(2/None/MatrixB){64,32}-(32,16,8)";
    assert_eq!((Dimension::from(tile).to_string(), DimensionKind::ALL.len()), (label.into(), 25));
}

#[test]
fn dot_keeps_slot_order_and_escapes_text() -> Result<(), GraphError> {
    let mut kernel = KernelGraph::new();
    let load = kernel.control.add_node(Operation::LoadLinear);
    let user = kernel.add_dimension(load, (), User::default());
    kernel.connect::<User>(load, NaryArgument::Dest, user);
    let graph = &mut kernel.coordinates;
    let odd = graph.add_node(Adhoc { name: "a\"]\\N\n&lt;\0".into(), ..Adhoc::sized(2) });
    let axis = graph.add_node(SubDimension::sized(64).with_dim(1));
    graph.add_edge(Split, &[user], &[axis, odd])?;
    let expected = r#"digraph {
"1"[label="User{NA}(1)"];
"2"[label="Adhoc.a\"]\\N\n&amp;lt;\\u{0}{2}(2)"];
"3"[label="SubDimension{1, 64}(3)"];
"4"[label="Split(4)",shape=box];
"1" -> "4"
"4" -> "3"
"4" -> "2"
{
rank=same
"3"->"2"[style=invis]
rankdir=LR
}
}
"#;
    assert_eq!(graph.to_dot(), expected);

    let dot = kernel.to_dot_with_connections(Some("a \"title\""));
    for line in [
        r#"label="a \"title\"";"#,
        r#""coord1" -> "coord4""#,
        r#""cntrl1"[label="LoadLinear(1)"];"#,
        r#""cntrl1" -> "to_coord_1_1""#,
        r#""to_cntrl_1_1"[label="1->1: DEST, User: (0)", shape=cds]"#,
    ] {
        assert!(dot.lines().any(|found| found == line), "{line} is not in {dot}");
    }
    assert!(!kernel.to_dot(None).contains("cds"));
    Ok(())
}
