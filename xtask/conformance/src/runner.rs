//! Finds the suites' files, runs them and reports.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use crate::Recorder;

/// A vector file and the code that checks it.
#[derive(Clone, Copy, Debug)]
pub struct Suite {
    /// The file's name without its extension, which is also the suite's.
    name: &'static str,
    check: Check,
}

/// An error means a malformed file.
#[derive(Clone, Copy, Debug)]
enum Check {
    Json(fn(&str, bool, &mut Recorder) -> Result<()>),
    Recorded(fn(&[u8], &mut Recorder) -> Result<()>),
}

impl Suite {
    /// A suite with a JSON file in `cases/`. `run` takes its text and the `--exhaustive` flag.
    pub const fn json(
        name: &'static str,
        run: fn(&str, bool, &mut Recorder) -> Result<()>,
    ) -> Self {
        Self { name, check: Check::Json(run) }
    }

    /// A suite for a safetensors file of other people's data, which only `--vectors` supplies.
    pub const fn recorded(name: &'static str, run: fn(&[u8], &mut Recorder) -> Result<()>) -> Self {
        Self { name, check: Check::Recorded(run) }
    }

    /// Whether its file is in the repository.
    pub fn is_built_in(&self) -> bool {
        matches!(self.check, Check::Json(_))
    }

    fn file_name(&self) -> String {
        format!("{}.{}", self.name, if self.is_built_in() { "json" } else { "safetensors" })
    }

    fn record(&self, path: &Path, exhaustive: bool, recorder: &mut Recorder) -> Result<()> {
        let file = std::fs::read(path)?;
        ensure!(!file.trim_ascii().is_empty(), "expected cases, found an empty file");
        let check = || match self.check {
            Check::Json(run) => run(str::from_utf8(&file)?, exhaustive, recorder),
            Check::Recorded(run) => run(&file, recorder),
        };
        catch_unwind(AssertUnwindSafe(check)).map_err(|_| anyhow!("the suite panicked"))??;
        ensure!(recorder.passed + recorder.failed > 0, "expected cases, found none");
        Ok(())
    }
}

/// Those of `suites` whose files are in `directory`. Fails if there are none.
pub fn present_in(suites: &[Suite], directory: &Path) -> Result<Vec<Suite>> {
    let names = std::fs::read_dir(directory)
        .and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()
        })
        .with_context(|| format!("cannot list {}", directory.display()))?;
    let mut present = suites.to_vec();
    present.retain(|suite| names.contains(&suite.file_name().into()));
    ensure!(
        !present.is_empty(),
        "expected a vector file in {}, found none of {}",
        directory.display(),
        suites.iter().map(Suite::file_name).collect::<Vec<_>>().join(", ")
    );
    Ok(present)
}

/// Runs `suites` on their files in `directory`, writes the results and tells whether all passed.
///
/// A file that is missing, malformed or without cases counts as one failed case.
pub fn run(
    suites: &[Suite],
    directory: &Path,
    exhaustive: bool,
    out: &mut dyn Write,
) -> io::Result<bool> {
    let mut total = Recorder::default();
    for suite in suites {
        let path = directory.join(suite.file_name());
        let mut recorder = Recorder::default();
        if let Err(error) = suite.record(&path, exhaustive, &mut recorder) {
            // Not through `fail`, which drops its message once enough differences are kept.
            recorder.failed += 1;
            recorder.differences.push(format!("{}: {error:#}", path.display()));
        }
        let Recorder { passed, failed, differences } = &recorder;
        let verdict = if *failed == 0 { "ok" } else { "FAILED" };
        writeln!(out, "{verdict:<6} {:<20} {passed} of {} cases", suite.name, passed + failed)?;
        differences.iter().try_for_each(|difference| writeln!(out, "    {difference}"))?;
        total.merge(recorder);
    }
    writeln!(out, "{} passed, {} failed", total.passed, total.failed)?;
    Ok(total.failed == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SQUARES: Suite = Suite::json("squares", |text, _, recorder| {
        for row in serde_json::from_str::<Vec<Vec<u32>>>(text)? {
            recorder.equal(row[0], row[0].pow(2), row[1]);
        }
        Ok(())
    });

    fn outcome(text: &str) -> (bool, String) {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("squares.json"), text).unwrap();
        let suites = present_in(&[Suite { name: "absent", ..SQUARES }, SQUARES], directory.path());
        let mut out = Vec::new();
        let passed = run(&suites.unwrap(), directory.path(), false, &mut out).unwrap();
        (passed, String::from_utf8(out).unwrap())
    }

    #[test]
    fn right_cases_pass() {
        let (passed, out) = outcome("[[2, 4], [3, 9]]");
        assert!(passed && out.ends_with("\n2 passed, 0 failed\n"), "{out}");
    }

    #[test]
    fn all_differences_are_counted_and_the_first_shown() {
        let (passed, out) = outcome(&format!("[{}[2, 4]]", "[3, 8],".repeat(25)));
        assert!(!passed && out.ends_with("\n1 passed, 25 failed\n"), "{out}");
        assert_eq!(out.matches("3: expected 8, found 9").count(), 10);
    }

    #[test]
    fn a_bad_file_is_a_failure_with_a_message() {
        let causes =
            [("", "empty file"), ("[]", "found none"), ("[[2,", "EOF"), ("[[]]", "panicked")];
        for (text, cause) in causes {
            let (passed, out) = outcome(text);
            assert!(!passed && out.ends_with("\n0 passed, 1 failed\n"), "{out}");
            assert!(out.contains("squares.json: ") && out.contains(cause), "{out}");
        }
    }

    #[test]
    fn a_directory_without_vectors_is_an_error() {
        let directory = tempfile::tempdir().unwrap();
        let error = present_in(&[SQUARES], directory.path()).unwrap_err();
        assert!(error.to_string().ends_with("found none of squares.json"));
    }
}
