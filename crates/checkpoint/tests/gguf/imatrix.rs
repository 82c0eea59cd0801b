//! llama-imatrix's files as statistics.

use std::path::Path;

use tensorbits_checkpoint::{Calibration, Error, compare_against, quantize};

use crate::support::*;

const EXPERTS: &str = "blk.0.ffn_up_exps.weight";

/// Sums in which every eighth input, from `first` on, is all that counts.
fn peaked(first: usize, width: usize) -> Vec<f32> {
    (0..width).map(|at| if at % 8 == first { 1e4 } else { 1.0 }).collect()
}

fn in_older_format(weight: &str, rows: &[Vec<f32>]) -> Vec<u8> {
    let values = rows.concat();
    let head =
        [number(1).1, number(weight.len()).1, weight.into(), number(1).1, number(values.len()).1];
    head.concat().into_iter().chain(values.into_iter().flat_map(f32::to_le_bytes)).collect()
}

fn weighted(bench: &Bench, source: &Path, target: &str, imatrix: &[u8]) -> Result<Gguf, Error> {
    let mut options = options(target);
    options.calibration = Some(Calibration::Statistics(bench.bytes(imatrix)));
    bench.decode(&bench.quantize(source, &options)?)
}

#[test]
fn each_expert_favours_its_own_inputs() {
    let bench = Bench::new();
    let tensor = Tensor::random(&[3, 16, 256], 0.1);
    let source = bench.file(&Gguf::small("llama").with(EXPERTS, tensor.clone()));
    let rows = [peaked(1, 256), vec![0.0; 256], peaked(5, 256)];
    for target in ["q4_0", "q4_k_s", "iq4_xs", "nvfp4"] {
        let plain = bench.decode(&bench.quantize(&source, &options(target)).unwrap()).unwrap();
        let found =
            weighted(&bench, &source, target, &imatrix_of(EXPERTS, &rows).to_bytes()).unwrap();
        assert!(
            found == weighted(&bench, &source, target, &in_older_format(EXPERTS, &rows)).unwrap()
        );
        let values =
            [&tensor, &plain.tensors[EXPERTS], &found.tensors[EXPERTS]].map(Tensor::values);
        let gain = |expert: usize, first: usize| {
            let [exact, plain, found] = values.each_ref().map(|all| {
                Vec::from_iter(all[expert * 4096..][first..4096].iter().copied().step_by(8))
            });
            sqnr_db(&exact, &found) - sqnr_db(&exact, &plain)
        };
        assert!(gain(0, 1) > 1.0 && gain(2, 5) > 1.0, "{target}: {} {}", gain(0, 1), gain(2, 5));
        assert!(gain(0, 5) < 0.1 && gain(2, 1) < 0.1 && gain(1, 1) == 0.0, "{target}");
    }
}

#[test]
fn an_imatrix_serves_a_model_folder() {
    let bench = Bench::new();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/samples/tiny-llama");
    let mut options = options("nvfp4");
    let plain = quantize(folder, bench.path("plain"), &options).unwrap().result;
    let name = "model.layers.0.mlp.down_proj.weight";
    let width = plain.quantized.iter().find(|tensor| tensor.name == name).unwrap().shape[1];
    let imatrix = bench.file(&imatrix_of("blk.0.ffn_down.weight", &[peaked(0, width)]));
    options.calibration = Some(Calibration::Statistics(imatrix));
    quantize(folder, bench.path("weighted"), &options).unwrap();
    let report = compare_against(bench.path("plain"), bench.path("weighted"), &Default::default());
    let mut changed = report.unwrap().quantized;
    changed.retain(|tensor| tensor.largest_error > 0.0);
    assert_eq!(Vec::from_iter(changed.iter().map(|tensor| &*tensor.name)), [name]);
}

#[test]
fn an_imatrix_that_does_not_fit_is_refused() {
    let bench = Bench::new();
    let source = bench.file(&Gguf::small("llama"));
    let refuses =
        |imatrix: &[u8], words| assert_fails(weighted(&bench, &source, "q4_0", imatrix), words);
    let query = "blk.0.attn_q.weight";
    refuses(&Gguf::small("llama").to_bytes(), "no imatrix");
    refuses(&imatrix_of("blk.7.attn_q.weight", &[peaked(0, 256)]).to_bytes(), "another model");
    refuses(&imatrix_of(query, &[peaked(0, 512)]).to_bytes(), "another model");
    refuses(&imatrix_of(EXPERTS, &[peaked(0, 256), peaked(0, 256)]).to_bytes(), "another model");
    refuses(&imatrix_of(query, &[vec![f32::NAN; 256]]).to_bytes(), "holds NaN");
    refuses(&in_older_format(query, &[peaked(0, 512)]), "another model");
    refuses(&in_older_format(query, &[peaked(0, 256)])[..500], "damaged imatrix");
}
