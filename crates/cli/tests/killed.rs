//! Runs among random foreign files, links and modes, which are killed at random points.
#![cfg(unix)]

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Instant;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use walkdir::WalkDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_tensorbits");
const SECRET: &str = "not for publishing";
const FOREIGN: &[&str] = &[
    ".env",
    ".git/HEAD",
    ".cache/token",
    "NOTES.md",
    "evals.json",
    "train.py",
    "runs/1/log",
    "runs/config.json",
    "best/model.safetensors",
    "q4.gguf",
    "adapter_model.safetensors",
    "a b/é.png",
];
const MODES: &[u32] = &[0o400, 0o600, 0o640, 0o644, 0o755];

/// Each file with its mode, and its bytes or where it links to.
type Files = BTreeMap<PathBuf, (u32, Vec<u8>)>;

fn files(folder: &Path) -> Files {
    let is_staging = |name: &str| name.starts_with(".tensorbits-partial-");
    let walk = WalkDir::new(folder).into_iter();
    let entries = walk.filter_entry(|entry| !is_staging(&entry.file_name().to_string_lossy()));
    let entries = entries.map(Result::unwrap).filter(|entry| !entry.file_type().is_dir());
    let read = |entry: walkdir::DirEntry| {
        let link = fs::read_link(entry.path()).map(|to| to.into_os_string().into_encoded_bytes());
        let content = link.or_else(|_| fs::read(entry.path())).unwrap();
        let mode = entry.metadata().unwrap().mode() & 0o777;
        (entry.path().strip_prefix(folder).unwrap().into(), (mode, content))
    };
    entries.map(read).collect()
}

fn write(file: &Path, bytes: impl AsRef<[u8]>, rng: &mut StdRng) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, bytes).unwrap();
    fs::set_permissions(file, PermissionsExt::from_mode(*MODES.choose(rng).unwrap())).unwrap();
}

/// A Llama with a layer in each of its shards.
fn write_model(folder: &Path, shards: usize, rng: &mut StdRng) {
    let mut weight_map = BTreeMap::new();
    for shard in 0..shards {
        let name = format!("model.layers.{shard}.self_attn.o_proj.weight");
        let entry = json!({"dtype": "F32", "shape": [2, 32], "data_offsets": [0, 256]});
        let header = json!({&name: entry}).to_string();
        let mut bytes = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
        bytes.extend((0..64).flat_map(|_| rng.random::<f32>().to_le_bytes()));
        let file = format!("model-{:05}-of-{shards:05}.safetensors", shard + 1);
        write(&folder.join(&file), bytes, rng);
        weight_map.insert(name, file);
    }
    let index = json!({"weight_map": weight_map}).to_string();
    write(&folder.join("model.safetensors.index.json"), index, rng);
    write(
        &folder.join("config.json"),
        json!({"model_type": "llama", "n": shards}).to_string(),
        rng,
    );
    write(&folder.join("tokenizer.json"), rng.random::<u64>().to_string(), rng);
}

fn scatter(folder: &Path, text: &str, outside: &Path, rng: &mut StdRng) {
    for file in FOREIGN.iter().map(|name| folder.join(name)) {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        match rng.random_range(0..4) {
            0 => symlink(outside, file).unwrap(),
            1 => {}
            _ => write(&file, text, rng),
        }
    }
}

fn quantize(source: &Path, destination: &Path) -> Command {
    let mut command = Command::new(PROGRAM);
    command
        .arg("quantize")
        .args([source, destination])
        .args(["--to", "mxfp4", "--force", "--json"]);
    command
}

fn succeed(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn no_foreign_file_changes_or_leaks_and_no_model_is_mixed_or_lost() {
    let mut unloadable = 0;
    for seed in 0..24 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let scratch = tempfile::tempdir().unwrap();
        let [source, other, destination, fresh, outside] =
            ["source", "other", "destination", "fresh", "outside"].map(|n| scratch.path().join(n));
        write(&outside, SECRET, rng);
        write_model(&source, 12, rng);
        scatter(&source, SECRET, &outside, rng);
        symlink(&outside, source.join("tokenizer.model")).unwrap();
        write_model(&other, *[1, 12, 20].choose(rng).unwrap(), rng);
        succeed(&mut quantize(&other, &destination));
        let old = files(&destination);
        scatter(&destination, "the user's", &outside, rng);
        let mut foreign = files(&destination);
        foreign.retain(|name, _| !old.contains_key(name));
        let started = Instant::now();
        let report = succeed(&mut quantize(&source, &fresh));
        let (whole_run, new) = (started.elapsed(), files(&fresh));
        assert!(report["left_out"].as_array().unwrap().contains(&json!("tokenizer.model")));

        let contents =
            |files: &Files| Vec::from_iter(files.iter().map(|(n, f)| (n.clone(), f.1.clone())));
        let model_in_destination = || {
            let (kept, model): (Files, Files) =
                files(&destination).into_iter().partition(|(name, _)| foreign.contains_key(name));
            assert_eq!(kept, foreign);
            model
        };
        let config = destination.join("config.json");
        for _ in 0..3 {
            let mut child = quantize(&source, &destination).stdout(Stdio::null()).spawn().unwrap();
            if rng.random() {
                thread::sleep(whole_run.mul_f64(rng.random()));
            } else {
                // The moves take a small part of a run, so half of the kills wait for them.
                while config.exists() && child.try_wait().unwrap().is_none() {}
            }
            child.kill().and_then(|()| child.wait()).unwrap();
            let found = contents(&model_in_destination());
            assert!(found == contents(&old) || found == contents(&new) || !config.exists());
            unloadable += usize::from(!config.exists());
        }
        if !config.exists() {
            // A run that may replace nothing still puts the earlier model back.
            let mut timid = Command::new(PROGRAM);
            timid.arg("quantize").args([&source, &destination]).args(["--to", "mxfp4"]);
            assert_eq!(timid.output().unwrap().status.code(), Some(1));
            let found = contents(&model_in_destination());
            assert!(found == contents(&old) || found == contents(&new));
        }

        succeed(&mut quantize(&source, &destination));
        let model = model_in_destination();
        assert_eq!(contents(&model), contents(&new));
        let source_files = files(&source);
        for (name, (mode, bytes)) in &model {
            // The record of the recipe has no counterpart in the source.
            let mode_in = |files: &Files| files.get(name).map_or(0o777, |file| file.0);
            let allowed = mode_in(&source_files) & mode_in(&old);
            assert_eq!(mode & !allowed, 0, "{name:?}");
            assert!(!String::from_utf8_lossy(bytes).contains(SECRET));
        }
        let mut everything = WalkDir::new(&scratch).into_iter().map(Result::unwrap);
        assert!(!everything.any(|entry| entry.file_name().to_string_lossy().contains("partial")));
        assert_eq!(fs::read(&outside).unwrap(), SECRET.as_bytes());
    }
    println!("{unloadable} kills fell between the two configs");
}

#[test]
fn the_working_folder_takes_more_shards_than_may_be_open() {
    let scratch = tempfile::tempdir().unwrap();
    let [source, here] = ["source", "here"].map(|name| scratch.path().join(name));
    write_model(&source, 163, &mut StdRng::seed_from_u64(1));
    fs::create_dir(&here).unwrap();
    let mut limited = Command::new("sh");
    let line = "ulimit -n 100; exec \"$0\" quantize ../source . --to mxfp4 --json";
    let report = succeed(limited.args(["-c", line, PROGRAM]).current_dir(&here));
    assert_eq!(report["quantized"].as_array().unwrap().len(), 163);
    assert!(here.join("model-00163-of-00163.safetensors").exists());
}
