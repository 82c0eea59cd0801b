//! `cargo xtask install`: gets the last commit in each way that a user can, and uses it outside the
//! checkout.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cargo::{capture, cargo, execute, root};

const LIBRARIES: [&str; 13] = [
    "tensorbits-simd",
    "tensorbits-shape",
    "tensorbits-tensor",
    "tensorbits-minifloat",
    "tensorbits-graph",
    "tensorbits-quant",
    "tensorbits-layout",
    "tensorbits-verify",
    "tensorbits-solver",
    "tensorbits-transformer",
    "tensorbits-container",
    "tensorbits-checkpoint",
    "tensorbits",
];
const PROGRAM: &str = "tensorbits-cli";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const SAMPLE: &str = "crates/checkpoint/samples/tiny-llama";

pub(crate) fn run(_: &[OsString]) -> Result<()> {
    let outside = tempfile::tempdir()?;
    let (outside, builds) = (outside.path(), root().join("target/install"));
    let user = |arguments: &[&str]| {
        let mut command = cargo(arguments);
        command
            .current_dir(outside)
            .env("CARGO_TARGET_DIR", &builds)
            .env("CARGO_TERM_QUIET", "true");
        command
    };

    eprintln!("== from git");
    let url = format!("file://{}", root().display());
    execute(&mut user(&["install", "--git", &url, PROGRAM, "--root", "from-git"]))?;
    main_job(&outside.join("from-git"))?;

    eprintln!("== from the packages");
    let patches = unpack_packages(&builds, outside)?;
    let source = format!("{PROGRAM}-{VERSION}");
    execute(user(&["install", "--path", &source, "--root", "from-packages"]).args(&patches))?;
    main_job(&outside.join("from-packages"))?;

    let bare = LIBRARIES.map(|name| (name, false));
    for (name, default_features) in bare.into_iter().chain(LIBRARIES.map(|name| (name, true))) {
        eprintln!("== a project that uses {name}, default features {default_features}");
        let manifest = format!(
            "package = {{ name = 'user', edition = '2024' }}\nlib.path = 'lib.rs'\n\
             dependencies.{name} = {{ version = '{VERSION}', default-features = {default_features} }}"
        );
        fs::create_dir_all(outside.join("user"))?;
        fs::write(outside.join("user/Cargo.toml"), manifest)?;
        fs::write(outside.join("user/lib.rs"), format!("pub use {};", name.replace('-', "_")))?;
        execute(user(&["check", "--manifest-path", "user/Cargo.toml"]).args(&patches))?;
    }
    Ok(())
}

/// Returns the options that make cargo take the unpacked libraries for the registry's.
fn unpack_packages(builds: &Path, outside: &Path) -> Result<Vec<String>> {
    let names = || LIBRARIES.into_iter().chain([PROGRAM]);
    let mut package = cargo(["package", "--quiet", "--no-verify", "--target-dir"]);
    execute(package.arg(builds).args(names().map(|name| format!("--package={name}"))))?;
    for name in names() {
        let archive = builds.join(format!("package/{name}-{VERSION}.crate"));
        execute(Command::new("tar").arg("-xzf").arg(archive).current_dir(outside))?;
    }
    let patch = |name| {
        // JSON's strings are TOML's too.
        let path = serde_json::to_string(&outside.join(format!("{name}-{VERSION}")))?;
        Ok(format!("--config=patch.crates-io.{name}.path={path}"))
    };
    LIBRARIES.into_iter().map(patch).collect()
}

/// Calibrates the sample and decodes it again with the program that is installed under `prefix`.
fn main_job(prefix: &Path) -> Result<()> {
    let program = |arguments: [&str; 1], paths: &[PathBuf]| {
        let mut command = Command::new(prefix.join("bin/tensorbits"));
        command.args(arguments).args(paths).current_dir(prefix);
        command
    };
    let mut quantize = program(["quantize"], &[root().join(SAMPLE), "small".into()]);
    execute(quantize.args(["--to", "mxfp6", "--calibrate", "--tokens", "512"]))?;
    capture(&mut program(["dequantize"], &["small".into(), "plain".into()]))?;
    capture(&mut program(["check"], &["plain".into()]))?;
    let size =
        |model| fs::metadata(prefix.join(model).join("model.safetensors")).map(|file| file.len());
    let (small, plain) = (size("small")?, size("plain")?);
    ensure!(2 * small < plain, "expected MXFP6 to halve {plain} bytes, found {small}");
    Ok(())
}
