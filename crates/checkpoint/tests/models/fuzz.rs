//! Seeded fuzzing of headers, indexes and configs. `FUZZ_SEEDS=0..100000` runs more of it.
//!
//! Each case damages a small sound model in a few places and runs every call on it. No call may
//! panic or leave anything behind when it fails, and what one writes the others must accept.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{env, fs, panic};

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use safetensors::Dtype::*;
use safetensors::SafeTensors;
use serde_json::{Value, json};
use tensorbits_checkpoint::{CompareOptions, FindingKind, Monitor, check, compare, inspect};
use tensorbits_minifloat::FloatType;
use tensorbits_quant::Scheme;

use crate::conventions::{deepseek, gpt_oss, mixed, modelopt, quark};
use crate::support::*;

const SIZES: &[usize] = &[0, 0, 1, 1, 2, 3, 16, 32, 33, 64, 1 << 21, 1 << 32, 1 << 53, usize::MAX];
const ENDINGS: &[&str] = &[
    "_packed",
    "_scale",
    "_scale_2",
    "_scale_inv",
    "_global_scale",
    "_blocks",
    "_scales",
    ".weight",
    ".",
    "é",
];
const WORDS: &[&str] = &[
    "",
    "float",
    "int",
    "tensor",
    "channel",
    "group",
    "block",
    "fp8",
    "mxfp4",
    "quark",
    "NVFP4",
    "MIXED_PRECISION",
    "re:(",
    "re:(?!x)",
    "re:.*",
    "**[",
    "Linear",
    "..",
    "config.json",
    "F4",
    "U8",
    "F6_E3M2",
    "F64",
    "float16",
    "qwen3_moe",
    "nvfp4",
    "fp8_block",
    "\0",
    "{\"w\":[0,3]}",
];

fn seed_model(rng: &mut StdRng) -> (Value, Tensors) {
    match rng.random_range(0..8) {
        0 => deepseek(130, 4),
        1 => gpt_oss([2, 3, 64]),
        2 => mixed(),
        3 => modelopt(),
        4 => quark("fp6_e3m2"),
        _ => {
            let shapes: [(_, &[_]); 5] = [
                ("self_attn.q_proj.weight", &[2, 32]),
                ("self_attn.k_proj.weight", &[1, 32]),
                ("mlp.experts.gate_up_proj", &[2, 4, 32]),
                ("mlp.experts.0.down_proj.weight", &[2, 32]),
                ("norm.weight", &[3]),
            ];
            let named = shapes.map(|(name, shape)| {
                (format!("model.layers.0.{name}"), Tensor::random(shape, 0.1, 1))
            });
            (
                json!({"model_type": "qwen3_moe", "hidden_size": 32, "dtype": "bfloat16"}),
                named.into(),
            )
        }
    }
}

/// Changes a tensor and keeps the file valid, so that the damage gets past the header's checks.
fn damage_tensors(tensors: &mut Tensors, rng: &mut StdRng) {
    let Some((name, mut tensor)) = tensors.clone().into_iter().choose(rng) else { return };
    let mut new_name = name.clone();
    match rng.random_range(0..8) {
        0 => return drop(tensors.remove(&name)),
        1 => new_name += *ENDINGS.choose(rng).unwrap(),
        2 => new_name = name.rsplit_once(['_', '.']).unwrap_or_default().0.into(),
        3 => {
            tensor.dtype = *[F4, F6_E2M3, U8, I8, F8_E4M3, F8_E5M2FNUZ, F8_E8M0, F16, F32, F64, I32]
                .choose(rng)
                .unwrap()
        }
        4 => tensor.shape.insert(0, *SIZES.choose(rng).unwrap()),
        5 => drop(tensor.shape.pop()),
        6 => tensor.bytes = (0..7).map(|_| rng.random()).collect(),
        _ => tensor
            .shape
            .iter_mut()
            .for_each(|dim| *dim = *[*dim, *SIZES.choose(rng).unwrap()].choose(rng).unwrap()),
    }
    let bits = tensor.shape.iter().try_fold(1, |n: usize, &dim| n.checked_mul(dim));
    let bits = bits.and_then(|count| count.checked_mul(tensor.dtype.bitsize()));
    if bits.is_some_and(|bits| bits % 8 == 0 && bits < 1 << 18) {
        tensor.bytes.push(0x38);
        tensors.insert(new_name, Tensor::filled(tensor.dtype, &tensor.shape, &tensor.bytes));
    }
}

fn damage_json(value: &mut Value, rng: &mut StdRng) {
    let child = match value {
        _ if rng.random_ratio(1, 10) => None,
        Value::Object(members) => members.values_mut().choose(rng),
        Value::Array(items) => items.iter_mut().choose(rng),
        _ => None,
    };
    if let Some(child) = child {
        return damage_json(child, rng);
    }
    let (size, word) = (SIZES.choose(rng), WORDS.choose(rng));
    let others = [
        json!(null),
        json!(-1),
        json!(0.5),
        json!(true),
        json!([]),
        json!({}),
        json!([value]),
        json!([size, size]),
    ];
    *value = [json!(size), json!(word), others.choose(rng).unwrap().clone()]
        .choose(rng)
        .unwrap()
        .clone();
}

fn damage_file(path: &Path, rng: &mut StdRng) {
    let mut bytes = fs::read(path).unwrap();
    if let Ok(mut value) = serde_json::from_slice(&bytes) {
        damage_json(&mut value, rng);
        bytes = value.to_string().into();
    } else if let Ok(file) = SafeTensors::deserialize(&bytes) {
        let (length, header) = SafeTensors::read_metadata(&bytes).unwrap();
        if rng.random() {
            let mut header = serde_json::from_slice(&bytes[8..8 + length]).unwrap();
            damage_json(&mut header, rng);
            let text = header.to_string();
            bytes = [&(text.len() as u64).to_le_bytes(), text.as_bytes(), &bytes[8 + length..]]
                .concat();
        } else if !file.is_empty() {
            let (mut tensors, mut metadata) = (read(path), header.metadata().clone());
            damage_tensors(&mut tensors, rng);
            let shapes =
                metadata.as_mut().and_then(|m: &mut HashMap<_, _>| m.get_mut("tensorbits.shapes"));
            if let Some(shapes) = shapes.filter(|_| rng.random())
                && let Ok(mut value) = serde_json::from_str(shapes)
            {
                damage_json(&mut value, rng);
                *shapes = value.to_string();
            }
            bytes = serialize(&tensors, metadata);
        }
    }
    if !bytes.is_empty() && rng.random_ratio(1, 8) {
        let at = rng.random_range(0..bytes.len().min(400));
        if rng.random() { bytes[at] = rng.random() } else { bytes.truncate(at) }
    }
    fs::write(path, bytes).unwrap();
}

fn damaged_model(bench: &Bench, rng: &mut StdRng) -> PathBuf {
    let (config, mut tensors) = seed_model(rng);
    (0..rng.random_range(0..3)).for_each(|_| damage_tensors(&mut tensors, rng));
    let mut model = match rng.random_range(0..3) {
        0 => bench.file(&tensors),
        1 => bench.folder(&config, &tensors),
        _ => bench.sharded(&config, &tensors),
    };
    if rng.random()
        && let Ok((output, _)) = bench.quantize(&model, *Scheme::ALL.choose(rng).unwrap())
    {
        model = output;
    }
    let files: Vec<_> =
        snapshot(&model).into_keys().map(|name| model.join(name)).filter(|f| f.is_file()).collect();
    for _ in 0..rng.random_range(0..3) {
        damage_file(files.choose(rng).unwrap_or(&model), rng);
    }
    model
}

/// Returns whether `quantize` and `dequantize` succeeded.
fn run_case(seed: u64) -> [bool; 2] {
    let (bench, rng) = (Bench::new(), &mut StdRng::seed_from_u64(seed));
    let model = damaged_model(&bench, rng);
    let scheme = *Scheme::ALL.choose(rng).unwrap();
    let before = snapshot(bench.0.path());
    let checked = check(&model, &Monitor::default());
    let listed = inspect(&model);
    assert!(checked.is_ok() || listed.is_err());
    let mut options = CompareOptions::default();
    options.schemes = vec![scheme, Scheme::FP8_BLOCK];
    let _ = compare(&model, &options);

    let quantized = bench.quantize(&model, scheme);
    let decoded = bench.decode_to(&model, FloatType::ALL.choose(rng).copied());
    if let Ok((output, _)) = &quantized {
        let findings = check(output, &Monitor::default()).unwrap().findings;
        // The source's own faults carry over, wide values may not fit f32, and weights may be zero.
        let sound = checked.is_ok_and(|report| report.findings.is_empty());
        let mut new = findings.iter().filter(|finding| {
            ![FindingKind::NonFiniteWeight, FindingKind::ImplausibleWeight].contains(&finding.kind)
        });
        assert!(!sound || new.next().is_none(), "{findings:?}");
        read(output);
        assert_eq!(inspect(output).unwrap().parameters, listed.as_ref().unwrap().parameters);
    }
    if let Ok(output) = &decoded {
        read(output);
        let plain = inspect(output).unwrap();
        assert_eq!((plain.parameters, plain.conventions), (listed.unwrap().parameters, vec![]));
    } else if quantized.is_err() {
        assert!(snapshot(bench.0.path()) == before);
    }
    [quantized.is_ok(), decoded.is_ok()]
}

#[test]
fn damaged_models_fail_cleanly() {
    let range = env::var("FUZZ_SEEDS").unwrap_or("0..600".into());
    let (start, end) = range.split_once("..").expect("FUZZ_SEEDS is a range, such as 0..1000");
    let seeds = start.parse::<u64>().unwrap()..end.parse().unwrap();
    let outcomes: Vec<_> =
        seeds.clone().map(|seed| panic::catch_unwind(|| run_case(seed)).ok()).collect();
    let failed: Vec<_> =
        seeds.zip(&outcomes).filter(|(_, o)| o.is_none()).map(|(seed, _)| seed).collect();
    assert!(failed.is_empty(), "seeds {failed:?} failed");
    // Were nearly all cases refused at the door, the fuzzing would show little.
    for outcome in [[true, false], [false, true], [false, false]] {
        assert!(outcomes.iter().filter(|&&o| o == Some(outcome)).count() >= outcomes.len() / 50);
    }
}
