//! Only what a model needs goes along with it.

use std::fs;
use std::path::Path;

use serde_json::json;
use tensorbits_checkpoint::{DequantizeOptions, QuantizeOptions, dequantize, inspect};
use tensorbits_quant::Scheme;

use crate::support::*;

fn files_in(folder: &Path) -> Vec<String> {
    let files = snapshot(folder).into_keys().filter(|file| folder.join(file).is_file());
    sorted(files.map(|file| file.to_string_lossy().into_owned()))
}

fn sorted(names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let mut names = Vec::from_iter(names.into_iter().map(|name| name.as_ref().replace('\\', "/")));
    names.sort();
    names
}

const REWRITTEN: [&str; 3] = ["config.json", "model.safetensors", "tensorbits.json"];

#[test]
fn what_loaders_and_readers_need_goes_along_and_all_else_is_named() {
    let (bench, (mut config, tensors)) = (Bench::new(), llama(32));
    config["auto_map"] =
        json!({"AutoModel": "owner/name--net.Model", "AutoTokenizer": [null, "words.T"]});
    let model = bench.folder(&config, &tensors);
    let needed = [
        "tokenizer.json",
        "chat_template.jinja",
        "additional_chat_templates/tools.jinja",
        "preprocessor_config.json",
        "LICENSE",
        "README.md",
        "assets/é 1.png",
        "logo.svg",
        "net.py",
        "words.py",
        "words.bpe",
        "parts/rope.py",
        "helper.py",
        "modules.json",
        "2_Dense/config.json",
        "2_Dense/model.safetensors",
    ];
    let private = [
        ".env",
        ".huggingface/token",
        "wandb/run/config.json",
        "train.jsonl",
        "train.py",
        "train_config.json",
        "license.key",
        "training_args.bin",
        "zero_optim_states.pt",
        "final/config.json",
        "final/model.safetensors",
        "adapter_model.safetensors",
        "consolidated.safetensors",
        "pytorch_model.bin",
        "assets/passport.png",
        "2_Dense/notes.txt",
        "2_Dense/pytorch_model.bin",
    ];
    put(&model, &[&needed[..], &private, &[".git/HEAD"]].concat());
    put(bench.0.path(), &["outside.png"]);
    let card =
        "![a](./assets/%C3%A9%201.png) <img src=\"logo.svg\"> ![](../outside.png) passport.png";
    for (name, text) in [
        ("README.md", card),
        ("net.py", "import os\nfrom .parts.rope import turn\n# train.py made this"),
        ("parts/rope.py", "from .. import (\n    helper,\n)"),
        ("words.py", r#"NAMES = {"vocab_file": "words.bpe"}"#),
        ("modules.json", r#"[{"path": ""}, {"path": "2_Dense"}, {"path": ".."}]"#),
    ] {
        fs::write(model.join(name), text).unwrap();
    }

    let mut options = QuantizeOptions::new(Scheme::MXFP4);
    let (output, report) = bench.quantize_with(&model, &options).unwrap();
    assert_eq!(files_in(&output), sorted(needed.iter().chain(&REWRITTEN)));
    assert!(
        needed
            .iter()
            .all(|name| fs::read(output.join(name)).ok() == fs::read(model.join(name)).ok())
    );
    assert_eq!(sorted(&report.left_out), sorted(private.iter().chain(&[".git"])));
    options.dry_run = true;
    assert_eq!(bench.quantize_with(&model, &options).unwrap().1.left_out, report.left_out);
    assert_eq!(
        files_in(&bench.decode_to(&output, None).unwrap()),
        sorted(needed.iter().chain(&REWRITTEN[..2]))
    );
}

#[test]
fn copy_adds_what_a_shell_would_match() {
    let bench = Bench::new();
    let model = bench.llama();
    put(
        &model,
        &["a.csv", ".b.csv", "logs/c.csv", "evals/d/e.txt", "evals/.token", ".gitattributes"],
    );
    let mut options = QuantizeOptions::new(Scheme::MXFP4);
    options.copy = ["*.csv", "evals/", ".gitattributes"].map(String::from).into();
    let (output, _) = bench.quantize_with(&model, &options).unwrap();
    let added = ["a.csv", "evals/d/e.txt", ".gitattributes"];
    assert_eq!(files_in(&output), sorted(added.iter().chain(&REWRITTEN)));
    options.copy = vec!["*.tsv".into()];
    assert_fails(bench.quantize_with(&model, &options), &["--copy *.tsv", "matches no file"]);

    // Not even a pattern brings a description of quantisation into a plain model.
    put(&output, &["hf_quant_config.json"]);
    let (plain, mut options) = (bench.fresh(), DequantizeOptions::default());
    options.copy = vec!["*".into()];
    dequantize(&output, &plain, &options).unwrap();
    assert!(plain.join("a.csv").exists() && !plain.join("hf_quant_config.json").exists());
}

#[test]
fn a_pointer_in_place_of_a_needed_file_is_an_error() {
    let bench = Bench::new();
    let model = bench.llama();
    fs::write(model.join("tokenizer.json"), "version https://git-lfs.github.com/spec/v1\n")
        .unwrap();
    assert_fails(bench.quantize(&model, Scheme::MXFP4), &["tokenizer.json", "git lfs pull"]);
}

#[cfg(unix)]
#[test]
fn links_are_followed_only_inside_the_model_and_its_cache_entry() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let bench = Bench::new();
    let entry = bench.0.path().join("models--owner--name");
    let (blobs, model) = (entry.join("blobs"), entry.join("snapshots/abc"));
    put(&model, &["real/merges"]);
    fs::rename(bench.llama(), &blobs).unwrap();
    put(&blobs, &["vocab.txt"]);
    for name in ["config.json", "model.safetensors", "vocab.txt"] {
        fs::set_permissions(blobs.join(name), fs::Permissions::from_mode(0o444)).unwrap();
        symlink(Path::new("../../blobs").join(name), model.join(name)).unwrap();
    }
    let private = bench.llama();
    put(&private, &["key", "a.jinja"]);
    symlink("real/merges", model.join("merges.txt")).unwrap();
    symlink(".", model.join("circle")).unwrap();
    symlink(private.join("key"), model.join("tokenizer.model")).unwrap();
    symlink(&private, model.join("additional_chat_templates")).unwrap();

    let mut options = QuantizeOptions::new(Scheme::MXFP4);
    options.copy = vec!["tokenizer.*".into()];
    let (output, report) = bench.quantize_with(&model, &options).unwrap();
    assert_eq!(
        files_in(&output),
        sorted(["README.md", "merges.txt", "vocab.txt"].iter().chain(&REWRITTEN))
    );
    assert!(
        ["circle", "tokenizer.model"]
            .iter()
            .all(|name| report.left_out.contains(&name.to_string()))
    );
    let vocabulary = fs::symlink_metadata(output.join("vocab.txt")).unwrap();
    assert!(vocabulary.is_file() && !vocabulary.permissions().readonly());

    for name in ["model.safetensors", "config.json"] {
        fs::remove_file(model.join(name)).unwrap();
        symlink(private.join(name), model.join(name)).unwrap();
        assert_fails(
            bench.quantize_with(&model, &options),
            &["outside the model", "--follow_links"],
        );
    }
    options.follow_links = true;
    assert!(bench.quantize_with(&model, &options).unwrap().0.join("tokenizer.model").exists());

    fs::remove_file(private.join("model.safetensors")).unwrap();
    for source in [model.join("model.safetensors"), model] {
        assert_fails(inspect(source), &["is a link to", "which does not exist"]);
    }
}
