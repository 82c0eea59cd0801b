//! Fragments, CuTe layouts, bank conflicts and named layouts against outside tools. The cases are
//! in `oracles.json`, which `make_oracles.py` writes.

use std::collections::BTreeSet;

use serde_json::Value;
use tensorbits_graph::IndexMap;
use tensorbits_layout::{Access, Banks, Conversion, Fragment, Instruction, Layout, Mapping};

fn cases(section: &str) -> Vec<Value> {
    let all: Value = serde_json::from_str(include_str!("oracles.json")).unwrap();
    let cases = all[section].as_array().unwrap().clone();
    assert!(cases.len() > 10);
    cases
}

fn dims(case: &Value) -> Vec<u64> {
    case["dims"].as_array().unwrap().iter().map(|dim| dim.as_u64().unwrap()).collect()
}

/// Of the wanted indexes at one point after another.
fn digest(map: &IndexMap) -> u64 {
    let table = map.table().unwrap();
    let indexes =
        (0..table[0].len()).flat_map(|point| table.iter().map(move |column| column[point]));
    indexes.fold(0, |digest, index| (digest * 1_000_003 + index + 1) % 2_147_483_647)
}

#[test]
fn the_fragments_that_are_marked_as_checked_equal_the_makers() {
    let mut checked = BTreeSet::new();
    for case in cases("fragments") {
        let instruction: Instruction = case["instruction"].as_str().unwrap().parse().unwrap();
        for operand in ["A", "B", "D"] {
            let fragment = Fragment::new(instruction, operand.parse().unwrap()).ok();
            let found = fragment.map(|fragment| digest(fragment.index_map()));
            assert_eq!(found, case[operand].as_u64(), "{operand} of {instruction}");
        }
        checked.insert(instruction.to_string());
    }
    let marked = Instruction::all().filter(|instruction| instruction.is_checked());
    assert_eq!(checked, marked.map(|instruction| instruction.to_string()).collect());
}

#[test]
fn cute_layouts_equal_pycutes() {
    for case in cases("cute_layouts") {
        let mapping = Mapping::from_cute(case["text"].as_str().unwrap()).unwrap();
        let map = mapping.index_map().unwrap();
        assert_eq!(
            (mapping.dims(), Some(digest(&map))),
            (&*dims(&case), case["offsets"].as_u64()),
            "{case}"
        );
        assert_eq!(
            (mapping.graph().validate(), map.find_out_of_bounds()),
            (Ok(()), Ok(None)),
            "{case}"
        );
    }
}

#[test]
fn conflicts_within_one_phase_equal_those_of_tensor_layouts() {
    for case in cases("bank_conflicts") {
        let map = Mapping::from_cute(case["text"].as_str().unwrap()).unwrap().index_map().unwrap();
        let access = Access::new(map, case["bits"].as_u64().unwrap() as u32).unwrap();
        assert_eq!(access.conflicts(Banks::Nvidia).unwrap().ways, case["ways"], "{case}");
    }
}

#[test]
fn named_layouts_equal_aiters_and_cutes() {
    for case in cases("named_layouts") {
        let conversion =
            Conversion::new(Layout::Nd, case["layout"].as_str().unwrap().parse().unwrap());
        let [_, mapping] =
            conversion.mappings(dims(&case), case["bits"].as_u64().unwrap() as u32).unwrap();
        assert_eq!(mapping.shape().num_elements(), case["places"].as_i64(), "{case}");
        assert_eq!(digest(&mapping.index_map().unwrap()), case["offsets"], "{case}");
    }
}
