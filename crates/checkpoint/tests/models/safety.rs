//! However a run ends, nothing is lost and nothing partial is left.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Arc, Mutex};

use tensorbits_checkpoint::{Error, Monitor, QuantizeOptions, QuantizeReport, quantize};
use tensorbits_quant::Scheme;

use crate::support::*;

fn forced(source: &Path, destination: &Path, monitor: Monitor) -> Result<QuantizeReport, Error> {
    let mut options = QuantizeOptions::new(Scheme::MXFP4);
    (options.force, options.follow_links, options.bare) = (true, true, true);
    options.monitor = monitor;
    quantize(source, destination, &options)
}

#[test]
fn nothing_but_a_model_is_replaced() {
    let bench = Bench::new();
    let (source, earlier) = (bench.llama(), bench.llama());
    put(&source, &["tokenizer.json"]);
    let file = bench.file(&llama(32).1);
    let [papers, project, words] =
        ["papers", "project", "words"].map(|name| bench.0.path().join(name));
    put(&papers, &["config.json"]);
    put(&project, &["runs/1/log"]);
    fs::copy(source.join("config.json"), project.join("config.json")).unwrap();
    fs::copy(&file, project.join("lora.safetensors")).unwrap();
    fs::create_dir(&words).unwrap();
    fs::write(words.join("tokenizer.json"), "another").unwrap();
    let letter = papers.join("config.json");
    let before = snapshot(bench.0.path());

    assert_fails(
        quantize(&source, &earlier, &QuantizeOptions::new(Scheme::MXFP4)),
        &["exists", "--force"],
    );
    for (source, destination, cause) in [
        (&source, source.clone(), "it is the source"),
        (&source, source.join("new/.."), "it is the source"),
        (&source, source.join("new/deeper"), "inside the source"),
        (&source, bench.0.path().into(), "holds the source"),
        (&source, papers.clone(), "config.json is in the way"),
        (&source, project, "config.json is in the way"),
        (&source, words, "tokenizer.json is in the way"),
        (&source, letter.clone(), "is a folder"),
        (&file, file.clone(), "it is the source"),
        (&file, letter.clone(), "only a safetensors file"),
        (&file, earlier.clone(), "it is a folder"),
    ] {
        assert_fails(forced(source, &destination, Monitor::default()), &[cause]);
    }
    assert!(snapshot(bench.0.path()) == before);
}

#[test]
fn force_replaces_the_files_of_the_earlier_model_and_keeps_the_rest() {
    let (bench, (config, tensors)) = (Bench::new(), llama(32));
    let (source, earlier) = (bench.llama(), bench.sharded(&config, &tensors));
    put(&source, &["README.md", "LICENSE", "tokenizer.json", "runs/new"]);
    let stale = ["tokenizer.model", "hf_quant_config.json", "additional_chat_templates/a.jinja"];
    let added = [
        ".git",
        "NOTES.md",
        "evals.json",
        "eval.py",
        "q4.gguf",
        "adapter_config.json",
        "adapter_model.safetensors",
        "model_old.safetensors",
        "runs/old",
    ];
    put(&earlier, &[&stale[..], &added].concat());
    fs::write(earlier.join("README.md"), "edited").unwrap();
    fs::write(earlier.join("tokenizer.json"), "another").unwrap();
    let before = snapshot(&earlier);

    let mut options = QuantizeOptions::new(Scheme::MXFP4);
    (options.force, options.dry_run) = (true, true);
    let planned = quantize(&source, &earlier, &options).unwrap().files;
    assert!(snapshot(&earlier) == before);
    assert_eq!(planned.replaced.len(), stale.len() + 6);
    let stays = ["README.md", "adapter_model.safetensors", "model_old.safetensors", "q4.gguf"];
    assert_eq!(planned.left_in_place, stays);

    forced(&source, &earlier, Monitor::default()).unwrap();
    let mut expected = snapshot(&bench.quantize(&source, Scheme::MXFP4).unwrap().0);
    for name in added.into_iter().chain(["README.md", "runs"]).map(Path::new) {
        expected.insert(name.into(), before[name].clone());
    }
    assert_eq!(Vec::from_iter(snapshot(&earlier).keys()), Vec::from_iter(expected.keys()));
    assert!(snapshot(&earlier) == expected);
}

#[cfg(unix)]
#[test]
fn a_clone_or_a_link_is_written_into_and_permissions_never_widen() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

    let bench = Bench::new();
    let mode = |path: &Path| fs::metadata(path).unwrap().mode() & 0o777;
    let set_mode =
        |path: &Path, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    let source = bench.llama();
    put(&source, &["vocab.txt"]);
    set_mode(&source.join("model.safetensors"), 0o600);
    set_mode(&source.join("vocab.txt"), 0o400);
    set_mode(&source, 0o700);
    let (fresh, _) = bench.quantize(&source, Scheme::MXFP4).unwrap();
    let modes = ["", "model.safetensors", "vocab.txt"].map(|name| mode(&fresh.join(name)));
    assert_eq!(modes, [0o700, 0o600, 0o400]);

    let [clone, link] = ["clone", "link"].map(|name| bench.0.path().join(name));
    put(&clone, &[".git/HEAD", ".gitattributes"]);
    set_mode(&clone, 0o710);
    symlink("clone", &link).unwrap();
    let inode = fs::metadata(&clone).unwrap().ino();
    quantize(&source, &link, &QuantizeOptions::new(Scheme::MXFP4)).unwrap();
    set_mode(&clone.join("config.json"), 0o600);
    set_mode(&clone.join("model.safetensors"), 0o400);
    forced(&source, &link, Monitor::default()).unwrap();
    assert!(link.is_symlink() && read(&clone) == read(&fresh) && clone.join(".git/HEAD").exists());
    assert_eq!(fs::metadata(&clone).unwrap().ino(), inode);
    let modes = ["", "config.json", "model.safetensors"].map(|name| mode(&clone.join(name)));
    assert_eq!(modes, [0o710, 0o600, 0o400]);
}

#[test]
fn a_run_clears_away_what_killed_runs_left_with_or_without_a_lock() {
    let bench = Bench::new();
    let (source, earlier) = (bench.llama(), bench.llama());
    for folder in [bench.0.path(), &earlier] {
        put(folder, &[".tensorbits-partial-a/output/config.json", ".tensorbits-partial-b/lock"]);
    }
    put(&earlier, &[".tensorbits-partial-live/lock"]);
    let live = fs::File::open(earlier.join(".tensorbits-partial-live/lock")).unwrap();
    live.lock().unwrap();
    forced(&source, &earlier, Monitor::default()).unwrap();
    let mut left = snapshot(bench.0.path());
    left.retain(|path, _| path.to_str().unwrap().contains("partial"));
    assert!(left.len() == 2 && left.keys().all(|path| path.to_str().unwrap().contains("live")));
}

#[test]
fn force_replaces_a_file_that_was_cut_short() {
    let bench = Bench::new();
    let (source, earlier) = (bench.file(&llama(32).1), bench.fresh());
    fs::write(&earlier, &fs::read(&source).unwrap()[..10_000]).unwrap();
    forced(&source, &earlier, Monitor::default()).unwrap();
    assert!(read(&earlier).contains_key("lm_head.weight_packed"));
}

#[cfg(unix)]
#[test]
fn links_do_not_hide_the_source() {
    use std::os::unix::fs::symlink;

    let bench = Bench::new();
    let real = bench.llama();
    // Each of these holds links to the files of the one before.
    let [links, more_links] = ["links", "more"].map(|name| bench.0.path().join(name));
    for (target, folder) in [(&real, &links), (&links, &more_links)] {
        fs::create_dir(folder).unwrap();
        for name in ["config.json", "model.safetensors"] {
            symlink(target.join(name), folder.join(name)).unwrap();
        }
    }
    let alias = bench.fresh();
    symlink(&real, &alias).unwrap();
    for destination in [&real, &links] {
        assert_fails(
            forced(&more_links, destination, Monitor::default()),
            &["links to files in it"],
        );
    }
    let file = more_links.join("model.safetensors");
    let result = forced(&file, &links.join("model.safetensors"), Monitor::default());
    assert_fails(result, &["it is the source"]);
    assert_fails(forced(&real, &alias, Monitor::default()), &["it is the source"]);
    assert_fails(forced(&real, &alias.join("out"), Monitor::default()), &["inside the source"]);
}

fn large_file(bench: &Bench) -> std::path::PathBuf {
    bench.file(&tensors([("w", Tensor::random(&[2048, 1024], 1.0, 1))]))
}

#[test]
fn progress_is_heard_and_any_report_can_cancel() {
    let bench = Bench::new();
    let (source, earlier) = (large_file(&bench), bench.file(&llama(32).1));
    let before = snapshot(bench.0.path());
    for stop_at in [0, 2 << 20, 4 << 20] {
        let monitor = Monitor::new(move |progress| match progress.done >= stop_at {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        });
        assert!(matches!(forced(&source, &earlier, monitor), Err(Error::Cancelled)));
        assert!(snapshot(bench.0.path()) == before);
    }
    let heard = Arc::new(Mutex::new(Vec::new()));
    let listener = heard.clone();
    let monitor = Monitor::new(move |progress| {
        listener.lock().unwrap().push((progress.done >> 20, progress.total));
        ControlFlow::Continue(())
    });
    forced(&source, &earlier, monitor).unwrap();
    heard.lock().unwrap().sort_unstable();
    assert_eq!(*heard.lock().unwrap(), [0, 1, 2, 3, 4, 4].map(|done| (done, 4 << 20)));
}

#[test]
fn a_source_that_shrinks_ends_the_run() {
    for shrink_at in [1 << 20, 4 << 20] {
        let bench = Bench::new();
        let source = large_file(&bench);
        let file = fs::File::options().write(true).open(&source).unwrap();
        let monitor = Monitor::new(move |progress| {
            if progress.done >= shrink_at {
                file.set_len(1000).unwrap();
            }
            ControlFlow::Continue(())
        });
        assert_fails(forced(&source, &bench.fresh(), monitor), &["shrank"]);
        assert_eq!(fs::read_dir(bench.0.path()).unwrap().count(), 1);
    }
}

#[test]
fn a_destination_that_appears_during_the_run_is_left_alone() {
    let bench = Bench::new();
    let (source, destination) = (bench.llama(), bench.fresh());
    let late = destination.clone();
    let monitor = Monitor::new(move |progress| {
        if progress.done > 0 {
            fs::create_dir_all(late.join("notes")).unwrap();
        }
        ControlFlow::Continue(())
    });
    assert_fails(forced(&source, &destination, monitor), &["appeared"]);
    assert!(destination.join("notes").exists());
}
