//! Formulas, fragments, bank conflicts, CuTe's notation and pictures.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tensorbits_graph::{Expr, Language};
use tensorbits_layout::Banks::{Cdna3, Cdna4, Nvidia};
use tensorbits_layout::*;

type Result<T = ()> = std::result::Result<T, LayoutError>;

fn access(layout: &str, bits: u32) -> Result<Access> {
    Access::new(Mapping::from_cute(layout)?.index_map()?, bits)
}

#[test]
fn the_128x4_formula_is_as_short_as_the_manuals() -> Result {
    let formula =
        Layout::NvidiaScales128x4.symbolic(&Expr::symbols(["R", "C"])?, None)?.formula()?;
    assert_eq!(
        formula.to_string(),
        "(((C + 3) >> 2) * (i0 >> 7) + (i1 >> 2)) * 512 + (i0 & 31) * 16 + ((i0 >> 3) & 12) + (i1 & 3)"
    );
    // The manual's has 15, given the padded number of columns.
    assert_eq!(formula.operations(), 15);

    let clash = Layout::Nd.symbolic(&Expr::symbols(["i1", "N"])?, None)?;
    assert!(clash.emit(Language::C, "offset").unwrap_err().to_string().contains(r#""i1" twice"#));
    Ok(())
}

#[test]
fn every_fragment_holds_each_element() -> Result {
    for instruction in Instruction::all() {
        for fragment in [Operand::A, Operand::B, Operand::D]
            .into_iter()
            .flat_map(|it| Fragment::new(instruction, it))
        {
            let map = fragment.index_map();
            map.graph().validate()?;
            let is_doubled =
                instruction.to_string().contains("rdna3") && fragment.operand() != Operand::D;
            let [rows, columns] = fragment.dims();
            assert_eq!(
                map.shape(),
                [
                    instruction.lanes(),
                    (rows * columns) << u8::from(is_doubled) >> instruction.lanes().ilog2()
                ]
            );
            assert_eq!(
                (map.find_out_of_bounds()?, map.find_collision()?.is_some()),
                (None, is_doubled),
                "{fragment}"
            );
        }
    }
    let doubled = Fragment::new("wmma_rdna3_16x16x16_f16".parse()?, Operand::A)?;
    assert_eq!(doubled.index_map().locate(&[3, 9])?, [[3, 9], [19, 9]]);
    // Composable Kernel's table has K80 in the fifth register of lanes 16 to 31.
    let fp8 = Fragment::new("mfma_16x16x128_fp8".parse()?, Operand::A)?;
    assert_eq!(fp8.index_map().locate(&[0, 80])?, [[16, 16]]);
    let d = Fragment::new("mma_m16n8k16_f16".parse()?, Operand::D)?.formulas()?;
    assert_eq!(
        d.map(|it| it.to_string()),
        ["(slot >> 1) * 8 + (lane >> 2)", "(lane & 3) * 2 + (slot & 1)"]
    );
    Ok(())
}

#[test]
fn conflicts_equal_the_makers_examples() -> Result {
    // The CUDA programming guide's strides of one, two and three words, and its broadcast. Then the
    // transpose in its guide to best practices, without and with a padded row.
    for (stride, ways) in [(1, 1), (2, 2), (3, 1), (0, 1), (32, 32), (33, 1)] {
        assert_eq!(access(&format!("32:{stride}"), 32)?.conflicts(Nvidia)?.ways, ways);
    }
    // Composable Kernel's page on bank conflicts, with rows of 64 f16: lanes that write 16 bytes
    // side by side have none, the reads of an MFMA are 4-way, and an XOR removes those.
    let write = access("(64,8):(8,1)", 16)?.writing().conflicts(Cdna3)?;
    assert_eq!((write.ways, write.cycles), (1, 8));
    let read = "((16,4),8):((64,8),1)";
    assert_eq!(
        access(read, 16)?.conflicts(Cdna3)?.to_string(),
        "4-way conflicts, 32 cycles in place of 8: lanes [0, 1, 2, 3] meet in bank 0"
    );
    assert_eq!(
        access(&format!("Sw<3,3,3> o {read}"), 16)?.conflicts(Cdna3)?.to_string(),
        "no conflicts, 8 cycles"
    );
    // The swizzles exist so that 8 rows of 16 bytes, as `ldmatrix` reads them, never meet.
    for (swizzle, row) in [("1,4,3", 16), ("2,4,3", 32), ("3,4,3", 64)] {
        let rows = format!("(32,8):({row},1)");
        assert_eq!(access(&rows, 16)?.conflicts(Nvidia)?.ways, row / 8);
        let swizzled = format!("Sw<{swizzle}> o smem_ptr[16b](unset) o {rows}");
        assert_eq!(access(&swizzled, 16)?.conflicts(Nvidia)?.ways, 1);
    }
    Ok(())
}

/// The lanes of each phase, as they are published.
fn phases(banks: Banks, bytes: u64, is_write: bool) -> Vec<Vec<u64>> {
    let lanes = |ranges: &[Range<u64>], half: u64| {
        ranges.iter().cloned().flatten().map(|lane| lane + half).collect()
    };
    let both_halves = |groups: &[&[Range<u64>]]| {
        groups.iter().flat_map(|group| [lanes(group, 0), lanes(group, 32)]).collect()
    };
    let together = match (banks, bytes, is_write) {
        (Cdna3, 16, false) => {
            return both_halves(&[
                &[0..4, 20..24],
                &[4..8, 16..20],
                &[8..12, 28..32],
                &[12..16, 24..28],
            ]);
        }
        (Cdna4, 16, false) => {
            return both_halves(&[&[0..4, 12..16, 20..28], &[4..12, 16..20, 28..32]]);
        }
        (Cdna4, 8, false) => 32,
        (Cdna4, _, false) => 64,
        (_, 16, _) => 8,
        (_, 8, _) => 16,
        _ => 32,
    };
    Vec::from_iter(0..64).chunks(together).map(Vec::from).collect()
}

#[test]
fn cute_text_is_refused_with_its_position() {
    for (text, expected) in [
        ("(8,8):(8,1", r#"expected ")" at position 10"#),
        ("(8,8):(8,-1)", "a number from 0"),
        ("(8,8):(8,(1,2))", "strides nested as the shape is at position 5"),
        ("(8,0):(1,8)", "a size of at least 1 at position 3"),
        ("8:1 o 2:1", "the end of the layout"),
        ("Sw<3,3,2> o 8:1", "shift is at least its width"),
        ("(4294967296,4294967296)", "found a larger one"),
        (&"(".repeat(100), "16 levels"),
        (&"(".repeat(5000), "4096 bytes"),
    ] {
        let message = Mapping::from_cute(text).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(
        Mapping::from_cute("(4,8)").unwrap().offset_query().unwrap().indexes(&[1, 2]),
        Ok(&[9][..])
    );
}

#[test]
fn pictures_show_lanes_and_banks_and_keep_titles_as_text() -> Result {
    let fragment = Fragment::new("wmma_rdna3_16x16x16_f16".parse()?, Operand::A)?;
    let svg = Picture::by_lane(fragment.index_map())?.with_title("<script>&\0").to_string();
    assert_eq!((svg.matches(">L3+<").count(), svg.matches(">s9<").count()), (16, 16));
    assert!(svg.contains(r"&#60;script&#62;&#38;\u{0}, 16 x 16: lane, and slot<"));

    let svg = Picture::by_bank(&Mapping::row_major([1 << 20, 1 << 20])?, 16, Cdna4)?.to_string();
    assert!(svg.contains("(the first 64 x 256)"));
    assert_eq!(svg.matches(">b63<").count(), 64 * 4);
    for dims in [&[][..], &[5], &[0, 3], &[2, 3, 4]] {
        let squares = Picture::by_bank(&Mapping::row_major(dims as &[u64])?, 8, Nvidia)?
            .to_string()
            .matches(">b")
            .count();
        assert_eq!(squares as u64, dims.iter().rev().take(2).product::<u64>());
    }
    Ok(())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn conflicts_equal_a_count_of_every_byte(
        banks in prop::sample::select(Banks::ALL),
        [size, vector] in [0..3_u32, 0..4].prop_map(|logs| logs.map(|log| 1_u64 << log)),
        [low, high] in [0..40_u64, 0..40],
        swizzle in 0..4_u32,
        is_write: bool,
    ) {
        let strides = [low, high].map(|stride| stride * vector);
        let text = format!("Sw<{swizzle},3,3> o ((16,4),{vector}):(({},{}),1)", strides[0], strides[1]);
        let access = access(&text, 8 * size as u32)?;
        let offsets = access.index_map().table()?.remove(0);
        let width = vector.min(16 / size);
        prop_assert_eq!(access.vector(), width);

        let count = if banks == Cdna4 && !is_write { 64 } else { 32 };
        let mut queues = Vec::new();
        for first in (0..vector).step_by(width as usize) {
            for phase in phases(banks, width * size, is_write) {
                let mut words = BTreeMap::<u64, BTreeSet<u64>>::new();
                for at in phase.iter().flat_map(|lane| (first..first + width).map(move |slot| lane * vector + slot)) {
                    for byte in (0..size).map(|byte| offsets[at as usize] * size + byte) {
                        words.entry(byte / 4 % count).or_default().insert(byte / 4);
                    }
                }
                queues.push(words.values().map(BTreeSet::len).max().unwrap() as u64);
            }
        }
        let found = if is_write { access.writing() } else { access }.conflicts(banks)?;
        let expected = (*queues.iter().max().unwrap(), queues.iter().sum(), queues.len() as u64);
        prop_assert_eq!((found.ways, found.cycles, found.ideal_cycles), expected);
        prop_assert_eq!(found.worst.map_or(1, |worst| worst.lanes.len() as u64), found.ways);
    }

    #[test]
    fn binding_the_symbols_of_a_named_layout_gives_its_mapping(
        layout in prop::sample::select(Layout::ALL),
        sizes in [1..4_u64, 1..300, 1..40, 1..4, 1..4],
        point in any::<u64>(),
    ) {
        let rank = match layout.logical() {
            Layout::Nd => 3,
            plain => plain.name().len(),
        };
        let sizes = &[sizes[0], 2 * sizes[1], sizes[2], sizes[3], sizes[4]][..rank];
        let names = &["A", "B", "C", "D", "E"][..rank];
        let c0 = layout.default_c0(8);
        let symbolic = layout.symbolic(&Vec::from_iter(names.iter().flat_map(|name| Expr::symbol(name))), c0)?;
        let mut values: Vec<_> = names.iter().copied().zip(sizes.iter().copied()).collect();
        let (bound, mapping) = (symbolic.bind(&values)?, layout.mapping(sizes, c0)?);
        prop_assert_eq!(bound.shape(), mapping.shape());
        prop_assert_eq!([symbolic.graph(), bound.graph(), mapping.graph()].map(|graph| graph.validate()), [const { Ok(()) }; 3]);

        let map = mapping.index_map()?;
        prop_assert_eq!((map.find_out_of_bounds()?, map.find_collision()?), (None, None));
        let index = map.point(point);
        let offset = mapping.offset_query()?.indexes(&index)?[0];
        values.extend(["i0", "i1", "i2", "i3", "i4"].into_iter().zip(index.iter().copied()));
        prop_assert_eq!(symbolic.formula()?.evaluate(&values)?, offset);
        prop_assert_eq!(bound.index_map()?.locate(&[offset])?, [index]);
    }
}
