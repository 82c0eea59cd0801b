//! The planner against index-by-index evaluation, on named layouts and on random graphs.

mod common;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tensorbits_graph::dimension::Linear;
use tensorbits_graph::{CoordinateEdge, CoordinateGraph, CoordinateTag};
use tensorbits_layout::{Conversion, Layout, LayoutError, Mapping, Plan};

use crate::common::{WIDTHS, assert_converts, offsets};

/// A graph made by applying random edges to the dimensions that are not yet used up.
struct RandomGraph {
    graph: CoordinateGraph,
    live: Vec<(CoordinateTag, u64)>,
}

type Move = (u8, usize, usize, u64);

impl RandomGraph {
    fn take(&mut self, choice: usize) -> (CoordinateTag, u64) {
        self.live.remove(choice % self.live.len())
    }

    fn add(&mut self, edge: CoordinateEdge, inputs: &[CoordinateTag], sizes: &[u64]) {
        let outputs: Vec<_> =
            sizes.iter().map(|&n| self.graph.add_node(Linear::sized(n))).collect();
        self.graph.add_edge(edge, inputs, &outputs).unwrap();
        self.live.extend(outputs.into_iter().zip(sizes.iter().copied()));
    }

    fn apply(&mut self, (kind, first, second, number): Move) {
        let (tag, size) = self.take(first);
        match kind {
            0 | 1 => self.add(CoordinateEdge::Tile, &[tag], &[size.div_ceil(number), number]),
            2 => self.add(CoordinateEdge::Tile, &[tag], &[size.div_ceil(2 * number), 2, number]),
            3 => {
                let left = second as u64 % 4;
                self.add(CoordinateEdge::Pad { left }, &[tag], &[size + left + number % 3]);
            }
            4 | 5 if !self.live.is_empty() => {
                let (low, low_size) = self.take(second);
                self.add(CoordinateEdge::Flatten, &[tag, low], &[size * low_size]);
            }
            6 if !self.live.is_empty() => {
                let (low, low_size) = self.take(second);
                let pitch = 2 * low_size + number % 3;
                *self.graph.node_mut(low).unwrap() = Linear::sized(low_size).with_stride(2).into();
                *self.graph.node_mut(tag).unwrap() = Linear::sized(size).with_stride(pitch).into();
                self.add(CoordinateEdge::Join, &[low, tag], &[size * pitch]);
            }
            _ => self.add(CoordinateEdge::PassThrough, &[tag], &[size]),
        }
    }
}

/// The buffer is `slack` places longer than the final Flatten spans, or shorter.
fn random_mapping(dims: &[u64], moves: &[Move], slack: i64) -> Result<Mapping, LayoutError> {
    let mut graph = CoordinateGraph::new();
    let axes: Vec<_> = dims.iter().map(|&size| graph.add_node(Linear::sized(size))).collect();
    let mut random = RandomGraph { graph, live: axes.iter().copied().zip(dims.to_vec()).collect() };
    for &step in moves {
        if random.live.iter().map(|live| live.1).product::<u64>() < 20_000 {
            random.apply(step);
        }
    }
    let (last, sizes): (Vec<_>, Vec<_>) = random.live.drain(..).rev().unzip();
    let places = sizes.iter().product::<u64>().saturating_add_signed(slack);
    random.add(CoordinateEdge::Flatten, &last, &[places]);
    Mapping::new(random.graph, &axes, random.live[0].0)
}

/// The axes stored in `order`, slowest first.
fn permuted(dims: &[u64], order: impl Iterator<Item = usize>) -> Mapping {
    let mut graph = CoordinateGraph::new();
    let axes: Vec<_> = dims.iter().map(|&size| graph.add_node(Linear::sized(size))).collect();
    let buffer = graph.add_node(Linear::sized(dims.iter().product::<u64>()));
    let stored: Vec<_> = order.map(|axis| axes[axis]).collect();
    graph.add_edge(CoordinateEdge::Flatten, &stored, &[buffer]).unwrap();
    Mapping::new(graph, &axes, buffer).unwrap()
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let number = prop_oneof![1..7_u64, Just(8), Just(16), Just(32)];
    prop::collection::vec((0..8_u8, 0..64_usize, 0..64_usize, number), 0..7)
}

fn width() -> impl Strategy<Value = u32> {
    prop::sample::select(&WIDTHS[..])
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn random_graphs_convert_as_their_indexes_say(
        dims in prop::collection::vec(1..26_u64, 1..4),
        from in moves(),
        to in moves(),
        slack in 0..3_i64,
        bits in width(),
    ) {
        let source = random_mapping(&dims, &from, 0)?;
        let target = random_mapping(&dims, &to, slack)?;
        prop_assert!(Plan::new(&source, &target, bits)?.is_strided());
        assert_converts(&source, &target, bits);
    }

    #[test]
    fn a_short_buffer_is_refused_exactly_if_an_element_falls_outside(
        dims in prop::collection::vec(1..12_u64, 1..4),
        moves in moves(),
        slack in -9..0_i64,
    ) {
        let roomy = random_mapping(&dims, &moves, 0)?;
        let places = roomy.shape().dim_sizes()[0] + slack;
        let fits = offsets(&roomy).iter().all(|&offset| (offset as i64) < places);
        let short = random_mapping(&dims, &moves, slack)
            .and_then(|short| Plan::new(&roomy, &short, 8).map(|_| short));
        prop_assert_eq!(short.is_ok(), fits);
        if let Ok(short) = short {
            assert_converts(&roomy, &short, 8);
            assert_converts(&short, &roomy, 6);
        }
    }

    /// Powers of two decide how vectors are transposed, and how many at once.
    #[test]
    fn permuted_axes_convert_as_their_indexes_say(
        axes in prop::collection::vec((0..8_u32, prop::sample::select(&[1_u64, 1, 1, 3, 5][..])), 2..7),
        order in Just(Vec::from_iter(0..6_usize)).prop_shuffle(),
        bits in prop::sample::select(&[4, 8, 16, 32][..]),
    ) {
        let mut room = 1 << 16;
        let dims = Vec::from_iter(axes.into_iter().map(|(twos, odd)| {
            let size = if odd << twos <= room { odd << twos } else { room.min(2) };
            room /= size;
            size
        }));
        let order = order.into_iter().filter(|&axis| axis < dims.len());
        assert_converts(&permuted(&dims, 0..dims.len()), &permuted(&dims, order), bits);
    }

    #[test]
    fn named_layouts_convert_as_their_indexes_say(
        target in prop::sample::select(Layout::ALL),
        partner in any::<prop::sample::Index>(),
        sizes in (1..40_i64, 1..70_i64, 1..4_i64, 1..5_i64, 1..8_i64),
        c0 in prop::sample::select(&[3, 4, 8, 16, 32, 64][..]),
        bits in width(),
    ) {
        let (n, c, d, h, w) = sizes;
        let dims = match target.logical() {
            Layout::Nchw => vec![n, c, h, w],
            Layout::Ncdhw => vec![n, c, d, h.min(2), w],
            _ => vec![d.min(2), 2 * n * h, c],
        };
        let partners = Layout::ALL.iter().filter(|layout| layout.logical() == target.logical());
        let source = **partner.get(&partners.collect::<Vec<_>>());
        let c0_of = |layout: Layout| if layout.name().starts_with("swizzle") { c0.max(8) } else { c0 };
        let mapping = |layout: Layout| layout.mapping(&dims[..], layout.has_c0().then(|| c0_of(layout)));
        assert_converts(&mapping(source)?, &mapping(target)?, bits);
    }
}

/// Large enough for several tiles, slabs and threads, with a remainder of each.
#[test]
fn large_ragged_tensors_convert_as_their_indexes_say() {
    use Layout::*;
    for (source, target, dims) in [
        (Nd, FractalNz, &[301, 2101][..]),
        (Nd, NvidiaScales128x4, &[1301, 487]),
        (Nd, AmdScalesGfx950, &[1301, 487]),
        (Nd, Swizzle64B, &[301, 1101]),
        (Nchw, Nhwc, &[1, 531, 31, 37]),
        (Nchw, Nhwc, &[1, 3, 431, 437]),
        (Nchw, Nhwc, &[1, 1046, 30, 37]),
        (Nchw, Nc1hwc0, &[3, 67, 53, 59]),
        (Nchw, Hwcn, &[261, 259, 3, 3]),
        (Nchw, FractalZ, &[261, 259, 3, 3]),
    ] {
        for bits in [4, 6, 8, 16, 64] {
            let c0 = target.has_c0().then_some(32);
            let [source, target] =
                Conversion::new(source, target).c0(c0).mappings(dims, bits).unwrap();
            assert_converts(&source, &target, bits);
            assert_converts(&target, &source, bits);
        }
    }
}

/// Targets of over 12 MiB have tiles of their own, and are written past the cache where that pays.
#[test]
fn tensors_beyond_the_cache_convert_as_their_indexes_say() {
    use Layout::*;
    for (source, target, dims) in [
        (Nd, FractalNz, &[1301, 1222][..]),
        (Nchw, Nhwc, &[2, 262, 54, 57]),
        (Nchw, Nhwc, &[3, 264, 40, 56]),
        (Nchw, Nc1hwc0, &[3, 67, 89, 91]),
    ] {
        let c0 = target.has_c0().then_some(4);
        let [source, target] = Conversion::new(source, target).c0(c0).mappings(dims, 64).unwrap();
        assert_converts(&source, &target, 64);
        assert_converts(&target, &source, 64);
    }
}

/// Too large to unpack at once, with runs that start and end at every bit that they can.
#[test]
fn long_runs_of_packed_elements_convert_as_their_indexes_say() {
    for (c0, bits) in [(34, 4), (37, 4), (64, 4), (23, 6), (171, 6)] {
        let conversion = Conversion::new(Layout::Nhwc, Layout::Nc1hwc0).c0(c0);
        let [source, target] = conversion.mappings([3, 27, 29, 251], bits).unwrap();
        assert_converts(&source, &target, bits);
        assert_converts(&target, &source, bits);
    }
}
