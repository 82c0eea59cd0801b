//! `cargo xtask engines`: installs transformers, vLLM and SGLang, and runs `xtask/engines/main.py`.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo::{artifacts, cargo, execute, root};

/// Names a folder that already holds the three environments, each under its engine's name.
const ENVIRONMENTS: &str = "TENSORBITS_ENGINES";
const UV: &str = "uv==0.14.0";

/// Each engine, with what to install. The scripts use private names of just these versions.
const ENGINES: [(&str, &[&str]); 3] = [
    (
        "transformers",
        &["torch==2.16.0", "transformers==5.27.1", "compressed-tensors==0.21.0", "accelerate"],
    ),
    ("vllm", &["--only-binary", "vllm", "vllm==0.36.0"]),
    ("sglang", &["--only-binary", "sglang", "sglang==1.0.1"]),
];
/// SGLang pins versions of these that cannot be installed. Loading needs none of them.
const EXCLUDED: &str = "sgl-deepseek-recipe\nsgl-fa3\nsgl-flash-mla\n";

pub(crate) fn run(arguments: &[OsString]) -> Result<()> {
    ensure!(
        cfg!(all(target_os = "linux", target_arch = "x86_64")),
        "the engines' wheels need x86-64 Linux"
    );
    let work = root().join("target/engines");
    let environments = match std::env::var_os(ENVIRONMENTS) {
        Some(folder) => PathBuf::from(folder),
        None => install(&work.join("environments"))?,
    };
    let built = artifacts(&mut cargo(["build", "--package", "tensorbits-cli"]))?;
    let mut files = built.iter().flat_map(|artifact| &artifact.filenames);
    let program =
        files.find(|file| file.ends_with("/tensorbits")).context("no program was built")?;

    let mut script = Command::new(environments.join("transformers/bin/python"));
    script.arg(root().join("xtask/engines/main.py")).args(["--program", program]);
    execute(script.arg("--environments").arg(environments).arg("--work").arg(work).args(arguments))
}

/// Makes an environment for each engine, about 25 GB in all, and returns their folder.
fn install(folder: &Path) -> Result<PathBuf> {
    let tools = folder.join("tools");
    let uv = tools.join("bin/uv");
    if !uv.exists() {
        let system = std::env::var_os("PYTHON").unwrap_or_else(|| "python3".into());
        execute(Command::new(system).args(["-m", "venv", "--clear"]).arg(&tools))?;
        execute(Command::new(tools.join("bin/pip")).args(["install", "--quiet", UV]))?;
    }
    let excluded = folder.join("excluded.txt");
    fs::write(&excluded, EXCLUDED)?;
    for (engine, packages) in ENGINES {
        eprintln!("== {engine}");
        let environment = folder.join(engine);
        if !environment.exists() {
            execute(Command::new(&uv).args(["venv", "--python", "3.11"]).arg(&environment))?;
        }
        let mut pip = Command::new(&uv);
        pip.args(["pip", "install", "--quiet", "--python"]).arg(environment);
        execute(pip.arg("--excludes").arg(&excluded).args(packages))?;
    }
    Ok(folder.into())
}
