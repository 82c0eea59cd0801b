//! `cargo xtask bench`: every benchmark beside its peers, one after the other, and one table.
//!
//! The Rust parts are criterion benchmarks. The Python parts print a JSON line for each
//! measurement. Races of the same name are joined, so the crates are also set beside the peers that
//! only Python can call.

mod table;

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use self::table::Measurement;
use crate::cargo::{capture, cargo, execute};
use crate::python::Environment;

const CRITERION_PARTS: [&str; 5] = ["metadata", "scalars", "codecs", "graph", "layout"];
const SCRIPT_PARTS: [&str; 4] = ["arrays", "conversions", "products", "models"];

pub(crate) fn run(chosen: &[OsString]) -> Result<()> {
    let parts = [&CRITERION_PARTS[..], &SCRIPT_PARTS].concat();
    if let Some(unknown) = chosen.iter().find(|part| parts.iter().all(|name| part != name)) {
        bail!("expected one of the parts {}, found {unknown:?}", parts.join(", "));
    }
    let mut measurements = Vec::new();
    for part in parts.into_iter().filter(|part| chosen.is_empty() || chosen.contains(&part.into()))
    {
        eprintln!("== {part}");
        measurements.extend(if SCRIPT_PARTS.contains(&part) {
            script(part)
        } else {
            criterion(part)
        }?);
    }
    print!("{}", table::render(&measurements));
    Ok(())
}

fn criterion(part: &str) -> Result<Vec<Measurement>> {
    let results = tempfile::tempdir()?;
    let mut command =
        cargo(["bench", "--quiet", "--package", "tensorbits-benches", "--bench", part]);
    capture(command.args(["--", "--noplot", "--quiet"]).env("CRITERION_HOME", results.path()))?;
    let mut found = Vec::new();
    for race in results.path().read_dir()? {
        for entrant in race?.path().read_dir()? {
            let folder = entrant?.path().join("new");
            let finished = fs::metadata(&folder)?.modified()?;
            found.push((finished, read_entrant(&folder)?));
        }
    }
    found.sort_by_key(|(finished, _)| *finished);
    Ok(found.into_iter().map(|(_, measurement)| measurement).collect())
}

/// The best sample, as the Python parts report too.
fn read_entrant(folder: &Path) -> Result<Measurement> {
    #[derive(Deserialize)]
    struct Benchmark {
        group_id: String,
        function_id: String,
        throughput: serde_json::Value,
    }
    #[derive(Deserialize)]
    struct Samples {
        iters: Vec<f64>,
        times: Vec<f64>,
    }
    let benchmark: Benchmark = serde_json::from_slice(&fs::read(folder.join("benchmark.json"))?)?;
    let samples: Samples = serde_json::from_slice(&fs::read(folder.join("sample.json"))?)?;
    let each = samples.times.iter().zip(samples.iters).map(|(time, count)| time * 1e-9 / count);
    Ok(Measurement {
        values: benchmark.throughput["Elements"].as_f64().context("expected a count of values")?,
        seconds: each.fold(f64::INFINITY, f64::min),
        work: benchmark.group_id,
        entrant: benchmark.function_id,
        interface: "Rust",
    })
}

fn script(part: &str) -> Result<Vec<Measurement>> {
    let environment = Environment::prepare()?;
    let interface = if part == "models" {
        execute(&mut cargo(["build", "--quiet", "--release", "--package", "tensorbits-cli"]))?;
        "command line"
    } else {
        environment.install_package()?;
        "Python"
    };
    let arguments: &[&str] = match part {
        "models" => &["benches/python/models.py"],
        "products" => &["benches/python/products.py"],
        "conversions" => &["benches/python/arrays.py", "--conversions"],
        _ => &["benches/python/arrays.py"],
    };
    let lines = capture(environment.python().args(arguments))?;
    lines.lines().map(|line| Ok(Measurement { interface, ..serde_json::from_str(line)? })).collect()
}
