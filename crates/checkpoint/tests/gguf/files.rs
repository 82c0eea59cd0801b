//! Split files, and what may be written where.

use std::fs;
use std::ops::ControlFlow;
use std::path::PathBuf;

use tensorbits_checkpoint::{FindingKind, Monitor, check, inspect, quantize};

use crate::support::*;

fn parts<const N: usize>(bench: &Bench, stem: &str) -> [PathBuf; N] {
    std::array::from_fn(|index| bench.path(&format!("{stem}-{:05}-of-{N:05}.gguf", index + 1)))
}

/// As llama-gguf-split writes it.
fn split(bench: &Bench, model: &Gguf) -> [PathBuf; 2] {
    let paths = parts(bench, "source");
    for (index, path) in paths.iter().enumerate() {
        let keys = if index == 0 { model.keys.clone() } else { Default::default() };
        let tensors = model.tensors.clone().into_iter().skip(index * 3).take(3).collect();
        let part = Gguf { keys, tensors }
            .key("split.no", (2, vec![index as u8, 0]))
            .key("split.count", (2, vec![2, 0]))
            .key("split.tensors.count", (5, number(model.tensors.len()).1));
        fs::write(path, part.to_bytes()).unwrap();
    }
    paths
}

#[test]
fn the_name_of_the_destination_decides_the_files() {
    let bench = Bench::new();
    let model = Gguf::small("llama");
    let options = options("nvfp4");
    let whole = Gguf::read(&bench.quantize(&bench.file(&model), &options).unwrap());
    let sources = split(&bench, &model);
    for source in &sources {
        assert!(Gguf::read(&bench.quantize(source, &options).unwrap()) == whole);
    }

    let outputs = parts::<3>(&bench, "out");
    quantize(&sources[0], &outputs[0], &options).unwrap();
    let mut tensors = Vec::new();
    for (index, part) in outputs.iter().map(|path| Gguf::read(path)).enumerate() {
        assert_eq!(part.keys["split.no"], (2, vec![index as u8, 0]));
        assert_eq!(part.keys["split.tensors.count"], (5, number(7).1));
        assert_eq!(part.keys.len(), if index == 0 { whole.keys.len() + 3 } else { 3 });
        assert!(!part.tensors.is_empty());
        tensors.extend(part.tensors);
    }
    assert!(tensors.into_iter().eq(whole.tensors));
    assert_eq!(inspect(&outputs[0]).unwrap().files.len(), 3);
}

#[test]
fn a_missing_or_misplaced_part_is_named() {
    let bench = Bench::new();
    let [first, second] = split(&bench, &Gguf::small("llama"));
    assert_fails(
        inspect(bench.bytes(&fs::read(&second).unwrap())),
        "must end in -00002-of-00002.gguf",
    );
    let mut fewer = Gguf::read(&second);
    fewer.tensors.pop_last();
    fs::write(&second, fewer.to_bytes()).unwrap();
    assert_fails(inspect(&first), "should have 5 tensors, and its parts hold 4");
    fs::copy(&first, &second).unwrap();
    assert_fails(inspect(&first), "another place than its name");
    fs::remove_file(&second).unwrap();
    assert_fails(bench.quantize(&first, &options("q4_0")), "source-00002-of-00002.gguf");
    assert_eq!(
        check(&first, &Monitor::default()).unwrap().findings[0].kind,
        FindingKind::IndexMismatch
    );
}

#[test]
fn nothing_is_replaced_but_a_gguf_model_and_only_with_force() {
    let bench = Bench::new();
    let sources = split(&bench, &Gguf::small("llama"));
    let outputs = parts::<2>(&bench, "out");
    let mut forced = options("q8_0");
    forced.force = true;
    fs::write(&outputs[1], "notes").unwrap();
    let before = bench.snapshot();
    assert_fails(
        quantize(&sources[0], &outputs[0], &options("q8_0")),
        "00002-of-00002.gguf already exists",
    );
    assert_fails(quantize(&sources[0], &outputs[0], &forced), "only a GGUF file can be replaced");
    assert_fails(quantize(&sources[0], &outputs[1], &forced), "named by its first part");
    assert_fails(quantize(&sources[1], &sources[0], &forced), "the source");
    assert_fails(
        quantize(&sources[0], bench.path("x-00001-of-00009.gguf"), &forced),
        "cannot fill",
    );
    assert_fails(quantize(&sources[0], bench.path("x.safetensors"), &forced), "not safetensors");
    assert!(bench.snapshot() == before);

    fs::remove_file(&outputs[1]).unwrap();
    quantize(&sources[0], &outputs[0], &options("q4_0")).unwrap();
    let before = bench.snapshot();
    let mut cancelled = forced.clone();
    cancelled.monitor = Monitor::new(|progress| match progress.done == progress.total {
        true => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    });
    quantize(&sources[0], &outputs[0], &cancelled).unwrap_err();
    assert!(bench.snapshot() == before);
    assert_eq!(quantize(&sources[0], &outputs[0], &forced).unwrap().files.replaced.len(), 2);
    assert!(bench.snapshot().keys().eq(before.keys()));
    let tensors = inspect(&outputs[0]).unwrap().tensors;
    assert!(tensors.iter().all(|tensor| ["Q8_0", "F32"].contains(&&*tensor.dtype)));
}
