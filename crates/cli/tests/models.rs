//! The subcommands that work on models, run as a user runs them.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_tensorbits");
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../checkpoint/samples/tiny-llama");

/// A temporary working directory.
struct Shell(TempDir);

impl Shell {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// The word `SAMPLE` stands for the sample model.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(line.split(' ').map(|word| if word == "SAMPLE" { SAMPLE } else { word }));
        command.current_dir(&self.0);
        command
    }

    /// Standard output and standard error.
    #[track_caller]
    fn run(&self, line: &str, status: i32) -> [String; 2] {
        let output = self.command(line).output().unwrap();
        let streams = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "{line}: {streams:?}");
        streams
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        let [out, errors] = self.run(line, 0);
        assert_eq!(errors, "");
        out
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    fn entries(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> = entries.map(|name| name.into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Writes f32 matrices of 32 columns. Their data is `start` and then a hole, read as zeros.
    fn write(&self, file: &str, names: &[&str], rows: u64, start: &[f32]) {
        let entry = |at| json!({"dtype": "F32", "shape": [rows, 32], "data_offsets": [at * rows * 128, (at + 1) * rows * 128]});
        let header = Value::from_iter(names.iter().zip(0..).map(|(&name, at)| (name, entry(at))))
            .to_string();
        let mut bytes = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
        let len = bytes.len() as u64 + names.len() as u64 * rows * 128;
        bytes.extend(start.iter().flat_map(|value| value.to_le_bytes()));
        fs::write(self.0.path().join(file), bytes).unwrap();
        fs::File::options()
            .write(true)
            .open(self.0.path().join(file))
            .unwrap()
            .set_len(len)
            .unwrap();
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in:\n{text}");
}

#[test]
fn a_model_goes_there_and_back() {
    let shell = Shell::new();
    let plan = shell.ok("quantize SAMPLE a/small --to MXFP4 --dry-run");
    assert_has(&plan, &["Would write", "model.layers.*.mlp.up_proj.weight", "×2", "4.25 bits"]);
    assert!(shell.entries().is_empty());
    for _ in 0..2 {
        let summary = shell.ok("quantize SAMPLE a/small --to mxfp4 --force");
        assert_has(&summary, &["14 tensors", "search", "embedding", "658.83 kB", "SQNR", "worst"]);
    }
    assert_has(&shell.ok("inspect a/small"), &["llama", "compressed-tensors", "328,320", "mxfp4"]);
    assert_has(&shell.ok("check a/small"), &["no fault"]);
    assert_has(
        &shell.ok("dequantize a/small plain --dtype f16 --threads 1"),
        &["mxfp4", "float16"],
    );
    assert_has(&shell.ok("inspect plain"), &["not quantised", "328,320 parameters", " F16"]);
}

#[test]
fn an_exact_result_has_no_worst_tensor() {
    let shell = Shell::new();
    shell.write("exact", &["w"], 1, &[0.5, 6.0]);
    assert!(shell.ok("quantize exact q --to mxfp4").ends_with("Every value is stored exactly\n"));
}

#[test]
fn json_has_the_documented_fields() {
    let shell = Shell::new();
    #[track_caller]
    fn assert_keys(object: &Value, expected: &str) {
        let mut expected: Vec<_> = expected.split_whitespace().collect();
        expected.sort_unstable();
        assert_eq!(object.as_object().unwrap().keys().collect::<Vec<_>>(), expected);
    }
    let loss = "sqnr_db largest_error saturated_share flushed_share";
    let files = "left_out copied replaced left_in_place";
    let result = format!("scheme rule output_bytes weights bits_per_weight quantized kept {loss}");

    let quantized = shell.json("quantize SAMPLE q --to nvfp4");
    assert_keys(
        &quantized,
        &format!("dry_run source_bytes unit_scale_experts dropped engines {files} {result}"),
    );
    assert_keys(&quantized["quantized"][0], &format!("name shape {loss}"));
    assert_eq!(
        quantized["kept"][0],
        json!({"name": "lm_head.weight", "shape": [128, 128], "reason": "output_head"})
    );

    let compared = shell.json("compare SAMPLE --to mxint8,nvfp4");
    assert_keys(&compared, "source_bytes schemes");
    assert_keys(&compared["schemes"][1], &format!("writable layers {result}"));
    assert_keys(&compared["schemes"][1]["layers"][0], "name sqnr_db");
    assert_eq!(compared["schemes"][0]["writable"], false);
    for key in ["output_bytes", "sqnr_db", "bits_per_weight"] {
        assert_eq!(compared["schemes"][1][key], quantized[key]);
    }

    let listed = shell.json("inspect q");
    assert_keys(&listed, "model_type files bytes parameters conventions tensors findings");
    assert_keys(&listed["tensors"][0], "name dtype shape bytes file scheme part_of");
    let decoded = shell.json("dequantize q plain");
    assert_keys(&decoded, &format!("dtype source_bytes output_bytes dequantized dropped {files}"));
    assert_keys(&decoded["dequantized"][0], "name shape scheme convention");
    assert_eq!(
        shell.json("check plain"),
        json!({"tensors": 21, "findings": [], "not_checked": []})
    );
}

#[test]
fn a_failure_is_one_line_and_status_1() {
    let shell = Shell::new();
    shell.write("nan", &["w"], 2, &[0.0, f32::NAN]);
    fs::write(shell.0.path().join("config.json"), r#"{"model_type": "llama"}"#).unwrap();
    for (line, cause) in [
        ("quantize missing out --to mxfp4", "cannot read missing"),
        ("quantize nan out --to mxfp4", "`w` holds NaN at [0, 1]; if it is meant to, --skip"),
        ("quantize nan out/ --to mxfp4", "this names a folder"),
        ("quantize SAMPLE out.safetensors --to mxfp4", "this names a file"),
        ("inspect config.json", "but JSON; for a model, name its folder"),
        ("quantize SAMPLE nan --to mxfp4", "--force"),
        ("quantize SAMPLE out --to mxfp6_e3m2", "mxfp6_e2m3"),
        ("quantize SAMPLE out --to mxfp4 --skip absent", "matches no tensor"),
        ("dequantize SAMPLE out", "no quantised tensor"),
        ("compare nan", "NaN"),
        ("inspect .", "no .safetensors"),
    ] {
        let [out, errors] = shell.run(line, 1);
        assert_eq!((out.as_str(), errors.lines().count()), ("", 1));
        assert_has(&errors, &[cause]);
        let [out, _] = shell.run(&format!("{line} --json"), 1);
        let object: Value = serde_json::from_str(&out).unwrap();
        assert_has(object["error"]["message"].as_str().unwrap(), &[cause]);
    }
    let [out, _] = shell.run("check nan --json", 1);
    let finding =
        json!({"kind": "non_finite_weight", "subject": "w", "message": "holds NaN at [0, 1]"});
    assert_eq!(serde_json::from_str::<Value>(&out).unwrap()["findings"], json!([finding]));
    assert_eq!(shell.entries(), ["config.json", "nan"]);
}

#[test]
fn a_convention_that_is_not_supported_has_a_status_of_its_own() {
    let shell = Shell::new();
    shell.write("model.safetensors", &["w"], 1, &[1.0]);
    let config = json!({"quantization_config": {"quant_method": "gptq"}});
    fs::write(shell.0.path().join("config.json"), config.to_string()).unwrap();
    let [out, _] = shell.run("check .", 3);
    assert_has(&out, &["Not checked", "GPTQ"]);
    assert!(!out.contains("fault"));
    shell.write("model.safetensors", &["w"], 1, &[f32::NAN]);
    assert_has(&shell.run("check .", 1)[0], &["1 fault", "Not checked"]);
}

#[test]
fn wrong_usage_is_status_2() {
    let shell = Shell::new();
    for line in [
        "quantize SAMPLE out",
        "quantize SAMPLE out --to int9",
        "quantize SAMPLE out --to mxfp4 --threads 0",
        "quantize missing out --to nvfp4 --scale floor",
        "quantize missing out --to fp8_block --scale search",
        "quantize missing out --to mxfp4 --skip [",
        "compare missing --include a**",
        "dequantize SAMPLE out --dtype f8",
        "compare SAMPLE --plot config.json",
    ] {
        assert_eq!(shell.run(line, 2)[0], "");
        assert_has(&shell.run(&format!("{line} --json"), 2)[0], &["\"error\"", "\"kind\""]);
    }
}

#[test]
fn names_stay_text() {
    let (shell, name) = (Shell::new(), "<script>&\u{1b}[2J\n\"é\u{202e}");
    shell.write("odd", &[name], 2, &[0.3, 1.0]);
    for line in ["inspect odd", "quantize odd q --to mxfp4", "compare odd --plot p.svg"] {
        assert_has(&shell.ok(line), &[r#"<script>&\u{1b}[2J\n"é\u{202e}"#]);
    }
    assert_eq!(shell.json("inspect odd")["tensors"][0]["name"], name);
    assert!(!shell.ok("inspect odd --json").contains('\u{202e}'));
    let svg = fs::read_to_string(shell.0.path().join("p.svg")).unwrap();
    assert_has(&svg, &["&lt;script&gt;&amp;", "mxfp4", "fp8_block"]);
    assert!(!svg.contains("<script") && !svg.contains('\u{1b}') && !svg.contains("NaN"));
}

#[test]
fn long_listings_are_folded_and_a_closed_pipe_is_quiet() {
    let shell = Shell::new();
    let names: Vec<_> = (0..3000).map(|number| format!("tensor_{number}")).collect();
    shell.write("many", &names.iter().map(String::as_str).collect::<Vec<_>>(), 1, &[]);
    let listing = shell.ok("inspect many");
    assert_has(&listing, &["tensor_*", "×3000"]);
    assert_eq!(listing.lines().count(), 2);

    let mut command = shell.command("inspect many --json");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[cfg(unix)]
#[test]
fn a_signal_or_a_full_disk_harms_no_earlier_output() {
    use rustix::process::{Pid, Signal, kill_process};

    let shell = Shell::new();
    shell.write("huge", &["w"], 1 << 27, &[]);
    shell.write("out", &["earlier"], 1, &[1.0]);
    let read = |file: &Path| fs::read(shell.0.path().join(file)).unwrap();
    let (earlier, line) = (read("out".as_ref()), "quantize huge out --to mxfp4 --force");
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let child = shell.command(line).stderr(Stdio::piped()).spawn().unwrap();
        let is_writing = |entry: &String| shell.0.path().join(entry).join("output").exists();
        while !shell.entries().iter().any(is_writing) {
            std::thread::yield_now();
        }
        kill_process(Pid::from_child(&child), signal).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(read("out".as_ref()), earlier);
        if signal != Signal::KILL {
            assert_has(&String::from_utf8_lossy(&output.stderr), &["interrupted"]);
            assert_eq!((output.status.code(), shell.entries().len()), (Some(1), 2));
        }
    }

    // This run also clears away what the killed one left.
    let mut limited = Command::new("sh");
    limited.args(["-c", &format!("ulimit -f 64; exec \"$0\" {line}"), PROGRAM]);
    let output = limited.current_dir(&shell.0).output().unwrap();
    assert_has(&String::from_utf8_lossy(&output.stderr), &["cannot write out"]);
    assert_eq!((output.status.code(), read("out".as_ref())), (Some(1), earlier));
    assert_eq!(shell.entries(), ["huge", "out"]);
}
