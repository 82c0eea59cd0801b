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
    (options.force, options.monitor) = (true, monitor);
    quantize(source, destination, &options)
}

#[test]
fn force_replaces_a_model_and_nothing_else() {
    let bench = Bench::new();
    let (source, earlier, repository) = (bench.llama(), bench.llama(), bench.llama());
    let file = source.join("model.safetensors");
    let (papers, letter) =
        (bench.0.path().join("papers"), bench.0.path().join("papers/config.json"));
    fs::create_dir(&papers).unwrap();
    fs::write(&letter, "Dear reader").unwrap();
    fs::create_dir(repository.join(".git")).unwrap();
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
        (&source, papers.clone(), "only a model folder"),
        (&source, repository.clone(), ".git"),
        (&source, letter.clone(), "is a folder"),
        (&file, file.clone(), "it is the source"),
        (&file, letter.clone(), "only a safetensors file"),
        (&file, earlier.clone(), "it is a folder"),
    ] {
        assert_fails(forced(source, &destination, Monitor::default()), &[cause]);
    }
    assert!(snapshot(bench.0.path()) == before);

    fs::write(earlier.join("stale.txt"), "").unwrap();
    forced(&source, &earlier, Monitor::default()).unwrap();
    assert!(snapshot(&earlier) == snapshot(&bench.quantize(&source, Scheme::MXFP4).unwrap().0));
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
    let (real, links) = (bench.llama(), bench.fresh());
    fs::create_dir(&links).unwrap();
    for name in ["config.json", "model.safetensors"] {
        symlink(real.join(name), links.join(name)).unwrap();
    }
    let alias = bench.fresh();
    symlink(&real, &alias).unwrap();
    assert_fails(forced(&links, &real, Monitor::default()), &["the source links to files in it"]);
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
    let monitor = Monitor::new(move |_| {
        fs::create_dir_all(late.join("notes")).unwrap();
        ControlFlow::Continue(())
    });
    assert_fails(forced(&source, &destination, monitor), &["only a model folder"]);
    assert!(destination.join("notes").exists());
}
