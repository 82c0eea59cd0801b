//! `cargo xtask python`: builds the wheel, tests it in a virtual environment, and lints all Python.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::{capture, execute, root};

const PACKAGE: &str = "crates/python";
const NATIVE_MODULES: [&str; 2] = ["tensorbits._native", "tensorbits._graph"];

/// The virtual environment in `target/python`. Peers that are installed there stay.
pub(crate) struct Environment {
    interpreter: PathBuf,
}

impl Environment {
    /// Makes the environment if there is none, with the interpreter in `PYTHON` if that is set, and
    /// installs the tools.
    pub(crate) fn prepare() -> Result<Self> {
        let folder = root().join("target/python");
        let (inside, default) = if cfg!(windows) {
            ("Scripts/python.exe", "python")
        } else {
            ("bin/python", "python3")
        };
        let environment = Self { interpreter: folder.join(inside) };
        if !environment.interpreter.exists() {
            let system = std::env::var_os("PYTHON").unwrap_or_else(|| default.into());
            execute(Command::new(system).args(["-m", "venv", "--clear"]).arg(folder))?;
        }
        let requirements = Path::new(PACKAGE).join("requirements-dev.txt");
        execute(environment.pip_install().arg("--requirement").arg(requirements))?;
        Ok(environment)
    }

    /// Builds the wheel with optimisations and installs it, so that what runs is what users get.
    pub(crate) fn install_package(&self) -> Result<()> {
        let wheels = tempfile::tempdir()?;
        let mut build = self.module("maturin");
        build.args(["build", "--release", "--out"]).arg(wheels.path());
        execute(build.current_dir(root().join(PACKAGE)))?;
        let wheel = wheels.path().read_dir()?.next().context("expected a wheel, found none")??;
        execute(self.pip_install().args(["--force-reinstall", "--no-deps"]).arg(wheel.path()))
    }

    /// The environment's interpreter, in the workspace's directory.
    pub(crate) fn python(&self) -> Command {
        let mut command = Command::new(&self.interpreter);
        command.current_dir(root());
        command
    }

    fn module(&self, name: &str) -> Command {
        let mut command = self.python();
        command.args(["-m", name]);
        command
    }

    fn pip_install(&self) -> Command {
        let mut command = self.module("pip");
        command.args(["install", "--quiet", "--disable-pip-version-check"]);
        command
    }
}

pub(crate) fn run(pytest_arguments: &[OsString]) -> Result<()> {
    let environment = Environment::prepare()?;
    eprintln!("== ruff");
    execute(environment.module("ruff").args(["format", "--check"]))?;
    execute(environment.module("ruff").arg("check"))?;
    eprintln!("== wheel");
    environment.install_package()?;
    eprintln!("== mypy");
    check_types(&environment)?;
    eprintln!("== pytest");
    let mut pytest = environment.module("pytest");
    execute(pytest.arg("--quiet").args(pytest_arguments).current_dir(root().join(PACKAGE)))
}

/// Runs mypy on all that ruff sees but the tests, and holds the stubs to the built module.
fn check_types(environment: &Environment) -> Result<()> {
    let files = capture(environment.module("ruff").args(["check", "--show-files"]))?;
    // Scripts in different folders may share a name, which one run of mypy would refuse.
    let mut folders: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for file in files.lines().map(Path::new) {
        let folder = file.parent().filter(|folder| !folder.ends_with("tests"));
        folder.inspect(|&folder| folders.entry(folder).or_default().push(file));
    }
    for files in folders.values() {
        execute(environment.module("mypy").args(files))?;
    }
    let mut stubtest = environment.module("mypy.stubtest");
    execute(stubtest.args(["--mypy-config-file", ".mypy.ini"]).args(NATIVE_MODULES))
}
