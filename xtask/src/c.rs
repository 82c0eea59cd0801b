//! `cargo xtask c`: installs the C library, tests it from outside the checkout, or writes its header.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::cargo::{artifacts, capture, cargo, execute, root};

const PACKAGE: [&str; 2] = ["--package", "tensorbits-c"];
/// What Rust's standard library needs from the system when it is linked statically.
const SYSTEM_LIBRARIES: &str =
    if cfg!(target_os = "linux") { "-lpthread -ldl -lm -lrt -lutil" } else { "-lpthread -lm" };

pub(crate) fn run(arguments: &[OsString]) -> Result<()> {
    match arguments {
        [action, prefix] if action == "install" => install(Path::new(prefix), "release"),
        [action] if action == "test" => test(),
        [action] if action == "header" => {
            execute(cargo(["test", "--lib"]).args(PACKAGE).env("TENSORBITS_WRITE_HEADER", "1"))
        }
        _ => bail!("expected `install PREFIX`, `test` or `header`, found {arguments:?}"),
    }
}

/// Every file finds the others by its own place, so the prefix can be moved afterwards.
fn install(prefix: &Path, profile: &str) -> Result<()> {
    ensure!(
        cfg!(unix),
        "installing needs Linux or macOS; elsewhere, build tensorbits-c with cargo"
    );
    let built = artifacts(cargo(["build", "--profile", profile]).args(PACKAGE))?;
    let ours = built.iter().filter(|artifact| artifact.target.name == "tensorbits_c");
    let mut files = Vec::new();
    for library in ours.flat_map(|artifact| &artifact.filenames).map(Path::new) {
        if let Some(ending @ ("a" | "so" | "dylib")) = library.extension().and_then(OsStr::to_str) {
            files.push((format!("lib/libtensorbits.{ending}"), fs::read(library)?));
        }
    }
    ensure!(files.len() == 2, "expected a static and a shared library, found {}", files.len());

    let source = root().join("crates/c");
    files.push(("include/tensorbits.h".into(), fs::read(source.join("include/tensorbits.h"))?));
    for (folder, name) in [
        ("pkgconfig", "tensorbits.pc"),
        ("cmake/tensorbits", "tensorbitsConfig.cmake"),
        ("cmake/tensorbits", "tensorbitsConfigVersion.cmake"),
    ] {
        let text = fs::read_to_string(source.join("package").join(name))?
            .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
            .replace("@SYSTEM_LIBRARIES@", SYSTEM_LIBRARIES);
        files.push((format!("lib/{folder}/{name}"), text.into()));
    }
    for (name, bytes) in files {
        let path = prefix.join(name);
        replace(&path, &bytes).with_context(|| format!("cannot write {}", path.display()))?;
        println!("{}", path.display());
    }
    Ok(())
}

/// Writes beside `path` and renames, so that a program which has the old library mapped goes on.
fn replace(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    fs::create_dir_all(path.parent().expect("the path is inside the prefix"))?;
    let staged = path.with_added_extension("new");
    fs::write(&staged, bytes)?;
    fs::rename(staged, path)
}

/// Builds a C99 and a C++17 program through CMake and through pkg-config, and runs them.
fn test() -> Result<()> {
    // Nothing here depends on speed, and this build also checks for overflow.
    let profile = "dev";
    let folder = tempfile::tempdir()?;
    let [prefix, project] = ["prefix", "project"].map(|name| folder.path().join(name));
    install(&prefix, profile)?;
    fs::create_dir(&project)?;
    for file in
        ["tests/consumer/CMakeLists.txt", "tests/consumer/calls.c", "examples/kernel_test.cpp"]
    {
        let file = root().join("crates/c").join(file);
        fs::copy(&file, project.join(file.file_name().expect("it has a name")))?;
    }
    let tool = |program: &str| {
        let mut command = Command::new(program);
        command.current_dir(&project).env("CMAKE_PREFIX_PATH", &prefix);
        command.env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"));
        command
    };
    execute(tool("cmake").args(["-S", ".", "-B", "build"]))?;
    execute(tool("cmake").args(["--build", "build"]))?;
    let flags = capture(tool("pkg-config").args(["--cflags", "--libs", "tensorbits"]))?;
    let rpath = format!("-Wl,-rpath,{}", prefix.join("lib").display());
    for (compiler, arguments) in [
        ("cc", ["-std=c99", "calls.c", "-o", "calls"]),
        ("c++", ["-std=c++17", "kernel_test.cpp", "-o", "kernel_test"]),
    ] {
        execute(tool(compiler).args(arguments).args(flags.split_whitespace()).arg(&rpath))?;
    }

    let mut checksums = cargo(["run", "--quiet", "--profile", profile, "--example", "checksums"]);
    let expected = capture(checksums.args(PACKAGE))?;
    let run = |program: &str| Command::new(project.join(program));
    let mut flushing = run("calls");
    flushing.arg("flush-to-zero");
    let mut watched = tool("valgrind");
    watched.args(["--quiet", "--error-exitcode=9", "--leak-check=full", "./calls"]);
    for mut command in [run("build/calls"), run("calls"), flushing, watched] {
        let found = capture(&mut command)?;
        ensure!(found == expected, "{command:?} printed\n{found}where Rust printed\n{expected}");
    }
    execute(&mut run("build/kernel_test"))?;
    let mut watched = tool("valgrind");
    capture(watched.args(["--quiet", "--error-exitcode=9", "--leak-check=full", "./kernel_test"]))?;
    println!("C and C++ give the bytes of Rust");
    Ok(())
}
