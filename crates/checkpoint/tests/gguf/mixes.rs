//! Each tensor gets the type that llama-quantize gives it.

use std::collections::{BTreeMap, HashMap};
use std::fs;

use serde::Deserialize;
use tensorbits_checkpoint::{Calibration, quantize};
use tensorbits_quant::GgufType;

use crate::support::*;

#[derive(Deserialize)]
struct Case {
    architecture: String,
    counts: BTreeMap<String, usize>,
    outer: Vec<(String, Vec<usize>)>,
    layer: Vec<(String, Vec<usize>)>,
    types: BTreeMap<String, String>,
}

#[test]
fn the_mixes_are_those_of_llama_quantize() {
    let cases: Vec<Case> =
        serde_json::from_slice(&fs::read(fixture("mixes.json")).unwrap()).unwrap();
    assert_eq!(cases.len(), 8);
    for Case { architecture, counts, outer: mut tensors, layer, types } in cases {
        for at in 0..counts["block_count"] {
            tensors.extend(
                layer.iter().map(|(name, shape)| (format!("blk.{at}.{name}"), shape.clone())),
            );
        }
        let mut model = Gguf::new(&architecture);
        model.keys.extend(
            counts.iter().map(|(key, &count)| (format!("{architecture}.{key}"), number(count))),
        );
        model
            .tensors
            .extend(tensors.iter().map(|(name, shape)| (name.clone(), Tensor::f32(shape, 1.0))));
        let bench = Bench::new();
        let source = bench.file(&model);
        let width = counts["embedding_length"];
        let imatrix = bench.file(&imatrix_of("blk.0.attn_output.weight", &[vec![1.0; width]]));
        for (target, expected) in &types {
            let mut options = options(target.trim_end_matches(" imatrix"));
            options.calibration =
                target.ends_with(" imatrix").then(|| Calibration::Statistics(imatrix.clone()));
            options.dry_run = true;
            let report = quantize(&source, bench.fresh(), &options).unwrap().result;
            let letters = report.quantized.iter().map(|tensor| {
                let id = GgufType::of(tensor.scheme.unwrap_or(report.scheme)).unwrap().id();
                (tensor.name.trim_end_matches(".0").to_owned(), char::from(b'a' + id as u8))
            });
            let letters: HashMap<_, _> = letters.collect();
            let found: String =
                tensors.iter().map(|(name, _)| letters.get(name).unwrap_or(&'a')).collect();
            assert_eq!(found, *expected, "{target} of {architecture} with {counts:?}");
        }
    }
}
