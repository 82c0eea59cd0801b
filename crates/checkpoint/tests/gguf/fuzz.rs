//! Seeded fuzzing of headers. `FUZZ_SEEDS=0..100000` runs more of it.
//!
//! No call may panic or leave anything behind when it fails, and what one writes the others accept.

use std::{env, panic};

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use tensorbits_checkpoint::{CompareOptions, Monitor, check, compare, inspect};

use crate::support::*;

const NUMBERS: &[u64] =
    &[0, 1, 2, 3, 8, 9, 32, 40, 64, 80, 256, 1 << 16, 1 << 32, 1 << 53, u64::MAX];
const TARGETS: &[&str] = &["q4_0", "q4_k_m", "q5_k_s", "iq4_xs", "mxfp4", "nvfp4"];
const SETTINGS: &[&str] =
    &["block_count", "expert_count", "attention.head_count", "attention.head_count_kv"];
const NAMES: &[&str] = &[
    "blk.0.attn_q.scale",
    "blk.0.attn_q.input_scale",
    "blk.0.ffn_up_exps.scale",
    "blk.0.ffn_up_exps.0.weight",
    "blk.0.ffn_down.weight",
    "blk.0.attn_v.weight",
    "blk.99999999999999999999.ffn_down.weight",
    "weight",
    "",
];

/// Changes that may leave the file well-formed.
fn rearrange(model: &mut Gguf, rng: &mut StdRng) {
    let value = *NUMBERS.choose(rng).unwrap();
    let name = model.tensors.keys().choose(rng).unwrap().clone();
    let other = NAMES.choose(rng).unwrap().to_string();
    match rng.random_range(0..5) {
        0 => {
            let key = format!("llama.{}", SETTINGS.choose(rng).unwrap());
            model.keys.insert(key, (rng.random_range(10..13), value.to_le_bytes().into()));
        }
        1 => {
            let key = ["general.alignment", "split.count", "split.no"].choose(rng).unwrap();
            model.keys.insert(key.to_string(), number(value as usize));
        }
        2 => drop(model.tensors.insert(other, model.tensors[&name].clone())),
        3 => {
            let shape: Vec<_> = (0..rng.random_range(0..5))
                .map(|_| *[0, 1, 2, 3, 64].choose(rng).unwrap())
                .collect();
            let shape = if shape.iter().product::<usize>() > 1 << 14 { vec![] } else { shape };
            model.tensors.insert(if rng.random() { name } else { other }, Tensor::f32(&shape, 0.5));
        }
        _ => {
            let tensor = model.tensors.get_mut(&name).unwrap();
            tensor.shape = vec![value as usize, *[0, 1].choose(rng).unwrap(), 0, 256]
                [..rng.random_range(3..5)]
                .into();
            tensor.bytes.clear();
        }
    }
}

/// Whether the model was quantised, and whether it was decoded.
fn run_case(seed: u64, sound: &[Gguf]) -> [bool; 2] {
    let rng = &mut StdRng::seed_from_u64(seed);
    let mut model = sound.choose(rng).unwrap().clone();
    (0..rng.random_range(0..3)).for_each(|_| rearrange(&mut model, rng));
    let mut bytes = model.to_bytes();
    for _ in 0..rng.random_range(0..2) {
        let at = rng.random_range(0..bytes.len().min(800) - 8);
        let len = *[1, 1, 4, 8].choose(rng).unwrap();
        bytes[at..at + len].copy_from_slice(&NUMBERS.choose(rng).unwrap().to_le_bytes()[..len]);
    }
    if rng.random_ratio(1, 10) {
        bytes.truncate(rng.random_range(0..bytes.len()));
    }
    let bench = Bench::new();
    let source = bench.bytes(&bytes);
    let before = bench.snapshot();
    let listed = inspect(&source);
    assert!(check(&source, &Monitor::default()).is_ok() || listed.is_err());
    let target = TARGETS.choose(rng).unwrap();
    let mut compared = CompareOptions::default();
    compared.targets = vec![target.parse().unwrap(), "q8_0".parse().unwrap()];
    let _ = compare(&source, &compared);

    let quantized = bench.quantize(&source, &options(target));
    let decoded = bench.decode(&source);
    if let Ok(output) = &quantized {
        Gguf::read(output);
        assert_eq!(inspect(output).unwrap().parameters, listed.unwrap().parameters);
        bench.decode(output).unwrap();
    } else if decoded.is_err() {
        assert!(bench.snapshot() == before);
    }
    [quantized.is_ok(), decoded.is_ok()]
}

#[test]
fn damaged_files_fail_cleanly() {
    let bench = Bench::new();
    let plain = Gguf::small("llama");
    let source = bench.file(&plain);
    let quantized = |target| Gguf::read(&bench.quantize(&source, &options(target)).unwrap());
    let sound = [plain, quantized("q4_k_m"), quantized("nvfp4")];

    let range = env::var("FUZZ_SEEDS").unwrap_or("0..250".into());
    let (start, end) = range.split_once("..").expect("FUZZ_SEEDS is a range, such as 0..1000");
    let seeds = start.parse::<u64>().unwrap()..end.parse().unwrap();
    let outcomes: Vec<_> = seeds
        .map(|seed| panic::catch_unwind(|| run_case(seed, &sound)).map_err(|_| seed))
        .collect();
    let failed: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.err()).collect();
    assert_eq!(failed, [0; 0], "these seeds failed");
    for call in 0..2 {
        let passed = outcomes.iter().flatten().filter(|outcome| outcome[call]).count();
        assert!(
            (outcomes.len() / 10..=outcomes.len() * 9 / 10).contains(&passed),
            "{passed} passed"
        );
    }
}
