//! `evaluate`: the text that it reads, the checkpoints that it runs, and what it refuses. The
//! figures themselves are checked in `tensorbits-transformer`, and by `cargo xtask quality`.

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tensorbits_checkpoint::{Error, EvaluateOptions, EvaluateReport, Monitor, evaluate};
use tensorbits_minifloat::FloatType;
use tensorbits_quant::Scheme;
use tensorbits_transformer::Config;

use crate::support::{Bench, Tensor, Tensors, assert_fails, edit_json, read, serialize};

pub(crate) const PROSE: &str =
    "the quick brown fox\njumps over the lazy dog, and the café shuts.\n";

pub(crate) fn settings(model_type: &str) -> Value {
    json!({
        "model_type": model_type, "vocab_size": 200, "hidden_size": 64, "intermediate_size": 96,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
        "dtype": "bfloat16",
    })
}

pub(crate) fn weights(settings: &Value) -> Tensors {
    let config = Config::from_json(settings).unwrap();
    let tensors = config.tensors().enumerate().map(|(seed, id)| {
        let tensor = match config.dims(id) {
            [1, width] => Tensor::f32(&[width], &[1.0]),
            dims => Tensor::random(&dims, 0.3, seed),
        };
        (config.names(id).swap_remove(0), tensor)
    });
    tensors.collect()
}

/// A token for each character, and for `<s>`, which it puts before a text.
pub(crate) fn tokenizer() -> Value {
    let characters = (' '..='~').chain(['\n', '\r', 'é', '\u{301}']).zip(1..);
    let mut vocab: Value = characters.map(|(one, id)| (one.to_string(), json!(id))).collect();
    vocab["<s>"] = json!(0);
    let start = json!({"SpecialToken": {"id": "<s>", "type_id": 0}});
    let text = json!({"Sequence": {"id": "A", "type_id": 0}});
    json!({
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [{
            "id": 0, "content": "<s>", "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        }],
        "normalizer": {"type": "NFC"},
        "post_processor": {
            "type": "TemplateProcessing", "single": [start, text],
            "pair": [start, text, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    })
}

struct Trial {
    bench: Bench,
    original: PathBuf,
    quantized: PathBuf,
}

impl Trial {
    fn new() -> Self {
        let bench = Bench::new();
        let original = bench.folder(&settings("llama"), &weights(&settings("llama")));
        fs::write(original.join("tokenizer.json"), tokenizer().to_string()).unwrap();
        let (quantized, _) = bench.quantize(&original, Scheme::NVFP4).unwrap();
        Self { bench, original, quantized }
    }

    fn run(
        &self,
        models: &[&Path],
        change: impl FnOnce(&mut EvaluateOptions),
    ) -> Result<EvaluateReport, Error> {
        let mut options = EvaluateOptions::default();
        options.tokens = 300;
        options.window = 64;
        change(&mut options);
        evaluate(&self.original, models, &options)
    }

    fn on(&self, name: &str, text: impl AsRef<[u8]>) -> Result<EvaluateReport, Error> {
        let path = self.bench.0.path().join(name);
        fs::write(&path, text).unwrap();
        self.run(&[&self.quantized], |options| options.text = Some(path))
    }

    /// What tells whether two files gave the same tokens.
    fn figures(&self, name: &str, text: impl AsRef<[u8]>) -> (usize, f64) {
        let report = self.on(name, text).unwrap();
        (report.tokens, report.models[0].kl)
    }
}

#[test]
fn a_model_scores_as_its_decoded_weights_do_and_finer_schemes_score_better() {
    let trial = Trial::new();
    let Trial { bench, original, quantized } = &trial;
    let decoded = bench.decode_to(quantized, Some(FloatType::F32)).unwrap();
    let file = bench.file(&weights(&settings("llama")));
    let (bare, _) = bench.quantize(&file, Scheme::MXINT8).unwrap();
    let models = [quantized, &decoded, &bare, original].map(PathBuf::as_path);
    for exact in [false, true] {
        let report = trial.run(&models, |options| options.exact = exact).unwrap();
        let [nvfp4, decoded, mxint8, same] = [0, 1, 2, 3].map(|at| report.models[at].kl);
        assert!((nvfp4 / decoded - 1.0).abs() <= if exact { 0.0 } else { 0.03 });
        assert!(report.models.iter().all(|model| model.precision == "float32" || model.kl > 0.025));
        assert!(nvfp4 > 10.0 * mxint8 && mxint8 > 0.0 && same == 0.0);
        assert_eq!([report.tokens, report.window], [300, 64]);
        assert_eq!(report.models[3].perplexity, report.original.perplexity);
        let file = fs::metadata(quantized.join("model.safetensors")).unwrap();
        assert_eq!(report.models[0].bytes, file.len());
    }
}

#[test]
fn declared_activations_are_rounded() {
    let trial = Trial::new();
    let (folder, _) = trial.bench.quantize(&trial.original, Scheme::FP8_CHANNEL).unwrap();
    let with_inputs = |inputs: Value, scale: Option<f32>| {
        edit_json(&folder.join("config.json"), |config| {
            config["quantization_config"]["config_groups"]["group_0"]["input_activations"] = inputs;
        });
        if let Some(scale) = scale {
            let mut tensors = read(&folder);
            let modules = tensors.keys().filter_map(|name| name.strip_suffix("weight_scale"));
            let names: Vec<_> = modules.map(|module| format!("{module}input_scale")).collect();
            tensors.extend(names.into_iter().map(|name| (name, Tensor::f32(&[1], &[scale]))));
            fs::write(folder.join("model.safetensors"), serialize(&tensors, None)).unwrap();
        }
        let model = trial.run(&[&folder], |_| ()).unwrap().models.remove(0);
        (model.quantized_activations, model.kl)
    };
    let fp8 = |strategy: &str, dynamic: bool| json!({"num_bits": 8, "type": "float", "symmetric": true, "strategy": strategy, "dynamic": dynamic});
    let (simulated, weights_only) = with_inputs(Value::Null, None);
    assert!(!simulated);
    // Inputs that are rounded as finely as the weights about double the loss.
    for (simulated, kl) in
        [with_inputs(fp8("token", true), None), with_inputs(fp8("tensor", false), Some(0.1))]
    {
        assert!(simulated && (1.5..3.0).contains(&(kl / weights_only)), "{kl} {weights_only}");
    }
    // Under this scale, inputs are clipped at 0.448.
    assert!(with_inputs(fp8("tensor", false), Some(0.001)).1 > 50.0 * weights_only);
}

#[test]
fn stacked_experts_are_the_same_model() {
    let mut settings = settings("mixtral");
    settings["num_local_experts"] = json!(3);
    let apart = weights(&settings);
    let mut stacked = apart.clone();
    for layer in 0..2 {
        let experts = format!("model.layers.{layer}.mlp.experts");
        let stacks =
            [("gate_up", &["gate", "up"][..], [3, 192, 64]), ("down", &["down"], [3, 64, 96])];
        for (stack, parts, shape) in stacks {
            let names = (0..3).flat_map(|expert| parts.iter().map(move |part| (expert, part)));
            let names =
                names.map(|(expert, part)| format!("{experts}.{expert}.{part}_proj.weight"));
            let bytes: Vec<_> =
                names.flat_map(|name| stacked.remove(&name).unwrap().bytes).collect();
            let tensor = Tensor::filled(safetensors::Dtype::BF16, &shape, &bytes);
            stacked.insert(format!("{experts}.{stack}_proj"), tensor);
        }
    }
    let mut trial = Trial::new();
    trial.original = trial.bench.folder(&settings, &apart);
    let report = trial.run(&[&trial.bench.folder(&settings, &stacked)], |_| ()).unwrap();
    assert_eq!(report.models[0].kl, 0.0);
}

#[test]
fn text_gives_the_same_tokens_however_it_was_saved() {
    let trial = Trial::new();
    let clean = trial.figures("clean.txt", PROSE);
    assert_eq!(clean.0, PROSE.chars().count());
    let from_windows = format!("\u{feff}{}", PROSE.replace('\n', "\r\n"));
    assert_eq!(trial.figures("windows.txt", from_windows), clean);
    assert_eq!(trial.figures("decomposed.txt", PROSE.replace('é', "e\u{301}")), clean);
    let lines = format!("{}\r\n\r\n{}", json!({"text": PROSE, "id": 1}), json!("more"));
    let joined = trial.figures("joined.txt", format!("{PROSE}\n\nmore"));
    assert_eq!(trial.figures("texts.JSONL", lines), joined);
}

#[test]
fn only_the_start_of_a_long_file_is_read() {
    let trial = Trial::new();
    // The first reading ends inside an é, and inside a line.
    let start = format!("a{}", "é".repeat(40_000));
    let long = [start.as_bytes(), &[0xff; 100]].concat();
    assert_eq!(trial.figures("long.txt", long), trial.figures("start.txt", &start[..1001]));
    let lines = format!("{}\n{}\nbroken", json!(start), json!(start));
    assert_eq!(trial.figures("long.jsonl", lines), trial.figures("start.txt", &start[..1001]));
}

#[test]
fn chats_go_through_the_template() {
    let trial = Trial::new();
    let chat =
        json!([{"role": "user", "content": " hello "}, {"role": "assistant", "content": PROSE}]);
    let lines = format!("{}\n{chat}\n", json!({"messages": chat}));
    assert_fails(trial.on("chats.jsonl", &lines), &["line 1 is a chat", "no chat template"]);

    let template = "{{ bos_token }}\n{% for m in messages %}\n  {% if m.role == 'tool' %}\
        {{ raise_exception('no tools') }}{% endif %}\n{%- generation %}\
        {{ m['role'].upper() }}:{{ m.content.strip() }};{% endgeneration %}\n{% endfor %}\
        {% if add_generation_prompt or tools is not none %}more{% endif %}";
    let config = json!({
        "bos_token": {"content": "<s>"},
        "chat_template": [{"name": "rag", "template": ""}, {"name": "default", "template": template}],
    });
    fs::write(trial.original.join("tokenizer_config.json"), config.to_string()).unwrap();
    let rendered = format!("<s>\nUSER:hello;ASSISTANT:{};", PROSE.trim()).repeat(2);
    assert_eq!(trial.figures("chats.jsonl", &lines), trial.figures("rendered.txt", rendered));
    let refused = json!([{"role": "tool", "content": ""}]).to_string();
    assert_fails(trial.on("chats.jsonl", refused), &["line 1 does not suit", "no tools"]);

    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    fs::write(trial.original.join("chat_template.jinja"), endless).unwrap();
    assert_fails(trial.on("chats.jsonl", &lines), &["line 1 does not suit", "fuel"]);
}

#[test]
fn bad_text_is_refused_with_its_cause() {
    let trial = Trial::new();
    let utf16: Vec<_> =
        format!("\u{feff}{PROSE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(&str, &[u8], &str); 8] = [
        ("empty.txt", b"", "is empty"),
        ("blank.jsonl", b" \n\n", "is empty"),
        ("short.txt", b"hello", "it has 5 of the 32 tokens needed"),
        ("latin1.txt", b"caf\xe9 au lait", "is not UTF-8 text: byte 3 is 0xe9"),
        ("zeros.bin", b"ab\0\0", "is not UTF-8 text: byte 2 is 0x00"),
        ("utf16.txt", &utf16, "save it as UTF-8"),
        ("array.json", b"[\n{\"text\": \"a\"}\n]", "line 1 is not a whole JSON value"),
        ("other.jsonl", b"\"a\"\n{\"prompt\": \"a\"}", "line 2 must be {\"text\""),
    ];
    for (name, text, cause) in cases {
        assert_fails(trial.on(name, text), &[name, cause]);
    }
    assert_fails(
        trial.run(&[&trial.quantized], |options| options.window = 1),
        &["--window 1", "from 2 to"],
    );
    assert_fails(
        trial.run(&[&trial.quantized], |options| options.tokens = usize::MAX),
        &["--tokens"],
    );
}

#[test]
fn a_missing_or_foreign_tokenizer_is_refused() {
    let trial = Trial::new();
    let own = trial.original.join("tokenizer.json");
    let clean = trial.figures("text.txt", PROSE);
    edit_json(&own, |tokenizer| tokenizer["model"]["vocab"]["q"] = json!(200));
    assert_fails(trial.on("text.txt", PROSE), &["token 200", "vocabulary has 200"]);
    fs::write(&own, "{}").unwrap();
    assert_fails(trial.on("text.txt", PROSE), &["is not a tokenizer.json that can be used"]);
    fs::remove_file(&own).unwrap();
    assert_fails(trial.on("text.txt", PROSE), &["has no tokenizer.json", "--tokenizer FILE"]);

    let with_copy = trial.run(&[&trial.quantized], |options| {
        options.text = Some(trial.bench.0.path().join("text.txt"));
        options.tokenizer = Some(trial.quantized.clone());
    });
    assert_eq!(with_copy.unwrap().models[0].kl, clean.1);
    // Sampling needs none.
    assert!(trial.run(&[&trial.quantized], |_| ()).unwrap().models[0].kl > 0.0);
}

#[test]
fn models_that_cannot_be_compared_are_refused_before_any_work() {
    let trial = Trial::new();
    let refused = |settings: Value, tensors: Tensors, words: &[&str]| {
        let model = trial.bench.folder(&settings, &tensors);
        let monitor = Monitor::new(|_| panic!("the work has begun"));
        assert_fails(trial.run(&[&model], |options| options.monitor = monitor), words);
    };
    let with = |key: &str, value: Value| {
        let mut settings = settings("llama");
        settings[key] = value;
        settings
    };
    let tensors = weights(&settings("llama"));
    refused(with("qk_clip", json!(8)), tensors.clone(), &["cannot run", "\"qk_clip\""]);
    refused(with("num_hidden_layers", json!(3)), tensors.clone(), &["layers.2.", "is missing"]);
    refused(with("intermediate_size", json!(32)), tensors, &["[96, 64]", "implies [32, 64]"]);
    let smaller = with("vocab_size", json!(150));
    refused(smaller.clone(), weights(&smaller), &["vocabulary of 150", "has 200"]);
}

#[test]
fn progress_rises_to_the_total_and_can_stop_the_work() {
    let trial = Trial::new();
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = heard.clone();
    let monitor = Monitor::new(move |progress| {
        log.lock().unwrap().push(progress);
        ControlFlow::Continue(())
    });
    trial.run(&[&trial.quantized], |options| options.monitor = monitor).unwrap();
    let heard = heard.lock().unwrap();
    assert!(heard.is_sorted_by_key(|progress| progress.done) && heard[0].done == 0);
    assert!(heard.last().is_some_and(|last| last.done == last.total));

    let late = Monitor::new(|progress| match progress.done * 10 > progress.total * 7 {
        true => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    });
    let stopped = trial.run(&[&trial.quantized], |options| options.monitor = late);
    assert!(matches!(stopped, Err(Error::Cancelled)));
}
