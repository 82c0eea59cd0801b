//! `quantize` with calibration. Outputs are judged by `evaluate`, which reads them from their files.

use std::collections::HashMap;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use safetensors::Dtype;
use serde_json::{Value, json};
use tensorbits_checkpoint::{
    Activations, Calibration, CalibrationText, Error, EvaluateOptions, Monitor, QuantizeOptions,
    QuantizeReport, check, evaluate, quantize,
};
use tensorbits_quant::Scheme;
use tensorbits_transformer::{Config, TensorId};

use crate::evaluate::{PROSE, settings, tokenizer, weights};
use crate::support::{
    Bench, Tensor, Tensors, assert_fails, read, read_json, serialize, snapshot, tensors,
};

const Q: &str = "model.layers.0.self_attn.q_proj";

/// A tiny model with gains of unequal size, as trained models have, and a text for it.
struct Trial {
    bench: Bench,
    source: PathBuf,
    text: PathBuf,
}

impl Trial {
    fn new(settings: &Value) -> Self {
        let config = Config::from_json(settings).unwrap();
        let mut tensors = weights(settings);
        for (seed, id) in config.tensors().enumerate() {
            let [_, width] = config.dims(id);
            let mut vector = Tensor::random(&[width], 0.3, seed);
            if let TensorId::Gains(..) = id {
                let gain = |at: usize| [0.2, 0.4, 0.3, 1.6, 0.5][at % 5] - config.gain_offset;
                (0..width).for_each(|at| vector.set(at, gain(at)));
            }
            if let TensorId::Gains(..) | TensorId::Bias(..) = id {
                tensors.insert(config.names(id).swap_remove(0), vector);
            }
        }
        let bench = Bench::new();
        let source = bench.folder(settings, &tensors);
        fs::write(source.join("tokenizer.json"), tokenizer().to_string()).unwrap();
        let text = bench.0.path().join("text.txt");
        let letters = (0..1100_u32).map(|at| char::from(b' ' + (at * at / 7 % 90) as u8));
        fs::write(&text, letters.collect::<String>()).unwrap();
        Self { bench, source, text }
    }

    fn llama() -> Self {
        Self::new(&settings("llama"))
    }

    fn options(&self, scheme: Scheme) -> QuantizeOptions {
        let mut options = with_text(scheme, |text| text.file = Some(self.text.clone()));
        options.include = vec!["*_proj".into()];
        options.engine = Some("transformers".parse().unwrap());
        options
    }

    fn run(&self, options: &QuantizeOptions) -> Result<(PathBuf, QuantizeReport), Error> {
        self.bench.quantize_with(&self.source, options)
    }

    /// On other text than that of the calibration.
    fn kl(&self, model: &Path) -> f64 {
        let mut options = EvaluateOptions::default();
        options.text = Some(self.bench.0.path().join("other.txt"));
        fs::write(options.text.as_ref().unwrap(), PROSE.repeat(3)).unwrap();
        evaluate(&self.source, &[model], &options).unwrap().models[0].kl
    }

    fn hidden_folders(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.bench.0.path()).unwrap().map(Result::unwrap);
        let hidden = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with('.'));
        hidden.map(|entry| entry.path()).collect()
    }
}

fn with_text(scheme: Scheme, change: impl FnOnce(&mut CalibrationText)) -> QuantizeOptions {
    let mut text = CalibrationText::default();
    text.tokens = Some(1024);
    change(&mut text);
    let mut options = QuantizeOptions::new(scheme);
    options.calibration = Some(Calibration::Text(text));
    options
}

fn with(model_type: &str, extra: Value) -> Value {
    let mut settings = settings(model_type);
    settings.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    settings
}

#[test]
fn every_kind_of_layer_comes_out_closer_to_its_original() {
    let cases = [
        (with("llama", json!({"mlp_bias": true})), Scheme::NVFP4),
        (settings("qwen2"), Scheme::MXFP4),
        (with("gemma2", json!({"head_dim": 16})), Scheme::INT4_G32),
        (with("phi3", json!({"pad_token_id": 0})), Scheme::NVFP4),
        (settings("olmo2"), Scheme::NVFP4),
        (with("granite", json!({"residual_multiplier": 0.3})), Scheme::FP8_CHANNEL),
        (with("mixtral", json!({"num_local_experts": 3})), Scheme::MXFP4),
    ];
    for (settings, scheme) in cases {
        let trial = Trial::new(&settings);
        let mut options = trial.options(scheme);
        let (calibrated, report) = trial.run(&options).unwrap();
        options.calibration = None;
        let (plain, plain_report) = trial.run(&options).unwrap();
        let [kl, plain_kl] = [&calibrated, &plain].map(|model| trial.kl(model));
        assert!(kl < 0.9 * plain_kl, "{}: {kl} against {plain_kl}", settings["model_type"]);
        assert_eq!(report.result.output_bytes, plain_report.result.output_bytes);
        assert!(check(&calibrated, &Monitor::default()).unwrap().findings.is_empty());

        let calibration = report.calibration.unwrap();
        assert_eq!(calibration.matrices, report.result.quantized.len());
        let held_back = calibration.held_back.unwrap();
        assert!(held_back.kl < held_back.uncalibrated_kl && held_back.tokens == 64);
        let shares: Vec<_> = held_back.modules.iter().map(|module| module.share).collect();
        assert!(shares.len() == 4 && shares.is_sorted_by(|a, b| a >= b));
        assert!(trial.hidden_folders().is_empty());
    }
}

#[test]
fn only_a_model_that_is_whole_and_alone_is_rotated() {
    let trial = Trial::new(&with("qwen2", json!({"tie_word_embeddings": false})));
    let source = read(&trial.source);
    let rotated = |options: &QuantizeOptions| {
        let (output, report) = trial.run(options).unwrap();
        let differs =
            |(name, tensor): (&String, &Tensor)| source.get(name).is_some_and(|of| of != tensor);
        let calibration = report.calibration.unwrap();
        assert_eq!(calibration.rotated, read(&output).iter().any(differs));
        (calibration.rotated, calibration.held_back.unwrap().modules)
    };
    let mut options = trial.options(Scheme::MXFP4);
    assert!(rotated(&options).0 && !rotated(&trial.options(Scheme::NVFP4)).0);

    options.skip = vec!["model.layers.0".into(), "model.layers.1.self_attn".into()];
    let (is_rotated, modules) = rotated(&options);
    assert!(!is_rotated && modules.len() == 1 && modules[0].name == "model.layers.1.mlp");
    fs::write(trial.source.join("adapter_config.json"), "{}").unwrap();
    assert!(!rotated(&trial.options(Scheme::MXFP4)).0);
}

#[test]
fn experts_that_see_few_tokens_are_no_worse_than_without_calibration() {
    let experts =
        json!({"num_local_experts": 24, "num_experts_per_tok": 1, "num_hidden_layers": 1});
    let trial = Trial::new(&with("mixtral", experts));
    let mut options = trial.options(Scheme::MXFP4);
    fs::write(&trial.text, "abcab".repeat(110)).unwrap();
    options.skip = vec!["*.self_attn".into()];
    let (calibrated, report) = trial.run(&options).unwrap();
    assert!(report.calibration.unwrap().notes.few_tokens.len() > 50);
    options.calibration = None;
    assert!(trial.kl(&calibrated) < 1.05 * trial.kl(&trial.run(&options).unwrap().0));
}

fn stopping_at(share: f64) -> Monitor {
    Monitor::new(move |progress| match progress.done as f64 > share * progress.total as f64 {
        true => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    })
}

#[test]
fn threads_and_interruptions_change_no_byte() {
    let trial = Trial::new(&with("qwen2", json!({"num_hidden_layers": 3})));
    let sampled = with_text(Scheme::NVFP4, |text| text.tokens = Some(512));
    let on_threads = |threads, options: &QuantizeOptions, to: &Path| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| quantize(&trial.source, to, options))
    };
    let whole = trial.bench.fresh();
    on_threads(1, &sampled, &whole).unwrap();

    let output = trial.bench.fresh();
    let interrupt = |options: &QuantizeOptions| {
        let mut options = options.clone();
        options.monitor = stopping_at(0.8);
        let Err(Error::Interrupted(state)) = on_threads(2, &options, &output) else { panic!() };
        assert!(!output.exists() && trial.hidden_folders().contains(&state));
        state
    };
    let finish = || {
        let report = on_threads(3, &sampled, &output).unwrap();
        assert!(snapshot(&output) == snapshot(&whole) && trial.hidden_folders().is_empty());
        fs::remove_dir_all(&output).unwrap();
        report.calibration.unwrap().resumed_layers
    };
    let state = interrupt(&sampled);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(state).unwrap()) & 0o77, 0);
    assert!(finish() > 0);

    // Work that was done for other options, or was damaged since, is not used.
    interrupt(&trial.options(Scheme::NVFP4));
    assert_eq!(finish(), 0);
    let layer = interrupt(&sampled).join("layer-0");
    let mut bytes = fs::read(&layer).unwrap();
    bytes[1000] ^= 1;
    fs::write(layer, bytes).unwrap();
    assert_eq!(finish(), 0);
    // Nor is that for a source that has been written since.
    interrupt(&sampled);
    let file = fs::File::options().write(true).open(trial.source.join("model.safetensors"));
    file.unwrap().set_modified(std::time::SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(finish(), 0);
}

#[test]
fn progress_rises_to_the_total_and_an_early_stop_leaves_nothing() {
    let trial = Trial::llama();
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = heard.clone();
    let mut options = trial.options(Scheme::MXFP4);
    options.monitor = Monitor::new(move |progress| {
        log.lock().unwrap().push(progress);
        ControlFlow::Continue(())
    });
    trial.run(&options).unwrap();
    let heard = heard.lock().unwrap();
    assert!(heard.len() > 8 && heard.is_sorted_by_key(|progress| progress.done));
    assert!(heard.last().is_some_and(|last| last.done == last.total));

    options.monitor = stopping_at(0.0);
    assert!(matches!(trial.run(&options), Err(Error::Cancelled)));
    assert!(trial.hidden_folders().is_empty());
}

#[test]
fn bad_input_is_refused_before_any_work() {
    let trial = Trial::llama();
    let refused = |mut options: QuantizeOptions, words: &[&str]| {
        options.monitor = Monitor::new(|_| panic!("the work has begun"));
        assert_fails(trial.run(&options), words);
        assert!(trial.hidden_folders().is_empty());
    };
    let options = || trial.options(Scheme::NVFP4);
    refused(with_text(Scheme::NVFP4, |text| text.tokens = Some(9)), &["--tokens 9", "from 512"]);
    let mut other_rule = options();
    other_rule.rule = Some("max".parse().unwrap());
    refused(other_rule, &["--scale max", "calibration chooses the scales"]);
    for (text, cause) in
        [(&b""[..], "is empty"), (b"short", "5 of the 512"), (b"\0\xff", "not UTF-8")]
    {
        fs::write(&trial.text, text).unwrap();
        refused(options(), &["text.txt", cause]);
    }
    fs::remove_file(trial.source.join("tokenizer.json")).unwrap();
    refused(options(), &["no tokenizer.json", "--tokenizer FILE"]);
}

/// The statistics of inputs that mostly rise and fall together, for a layer's queries, keys and values.
fn statistics(model: &Tensors, change: impl FnOnce(&mut Tensors)) -> Vec<u8> {
    let moment: Vec<_> =
        (0..64 * 64).map(|at| if at % 65 == 0 { 4096.0 } else { 4000.0 }).collect();
    let mut file = tensors([(&format!("{Q}.moment"), Tensor::f32(&[64, 64], &moment))]);
    let mut metadata = HashMap::from([("tensorbits.statistics".into(), "1".into())]);
    for module in ["q_proj", "k_proj", "v_proj"].map(|leaf| Q.replace("q_proj", leaf)) {
        let squares = model[&format!("{module}.weight")].values().into_iter().map(|w| w * w);
        file.extend(tensors([
            (
                &format!("{module}.tokens"),
                Tensor::filled(Dtype::I64, &[1], &4096_i64.to_le_bytes()),
            ),
            (&format!("{module}.largest"), Tensor::f32(&[1], &[21.0])),
            (&format!("{module}.weight_norm"), Tensor::f32(&[1], &[squares.sum::<f32>().sqrt()])),
        ]));
        metadata.extend((module != Q).then(|| (format!("{module}.moment"), Q.into())));
    }
    change(&mut file);
    serialize(&file, Some(metadata))
}

fn with_statistics(trial: &Trial, bytes: Vec<u8>) -> QuantizeOptions {
    let path = trial.bench.0.path().join("statistics.safetensors");
    fs::write(&path, bytes).unwrap();
    let mut options = QuantizeOptions::new(Scheme::NVFP4);
    options.calibration = Some(Calibration::Statistics(path));
    options
}

#[test]
fn a_file_of_statistics_serves_the_matrices_that_it_knows() {
    let trial = Trial::llama();
    let model = read(&trial.source);
    let (output, report) = trial.run(&with_statistics(&trial, statistics(&model, |_| ()))).unwrap();
    let calibration = report.calibration.unwrap();
    assert_eq!([calibration.matrices as u64, calibration.tokens], [3, 4096]);
    let (plain, _) = trial.bench.quantize(&trial.source, Scheme::NVFP4).unwrap();
    let [calibrated, plain] = [output, plain].map(|folder| trial.bench.decode(&folder).unwrap());
    for (name, exact) in &model {
        // Under such inputs, what counts is the sum of a row's errors.
        let loss = |decoded: &Tensors| -> f32 {
            let sums = |of: &Tensor| {
                of.values().chunks(64).map(|row| row.iter().sum()).collect::<Vec<f32>>()
            };
            sums(exact).iter().zip(sums(&decoded[name])).map(|(a, b)| (a - b).powi(2)).sum()
        };
        match ["0.self_attn.q", "0.self_attn.k", "0.self_attn.v"]
            .iter()
            .any(|part| name.contains(part))
        {
            true => assert!(loss(&calibrated) < 0.1 * loss(&plain), "{name}"),
            false => assert!(calibrated[name] == plain[name], "{name}"),
        }
    }
}

#[test]
fn statistics_of_another_model_are_refused_before_any_work() {
    let trial = Trial::llama();
    let model = read(&trial.source);
    let with = |leaf: &str, tensor: Tensor| {
        statistics(&model, |file| drop(file.insert(format!("{Q}.{leaf}"), tensor)))
    };
    let cases = [
        (with("weight_norm", Tensor::f32(&[1], &[3.0])), "another model: its `model.layers.0"),
        (with("moment", Tensor::f32(&[48], &[1.0])), "has 48 inputs, and this model's has 64"),
        (with("moment", Tensor::f32(&[64, 2], &[1.0])), "must be a vector or a square"),
        (with("largest", Tensor::f32(&[1], &[f32::NAN])), "is NaN"),
        (
            statistics(&model, |file| file.retain(|name, _| !name.ends_with("moment"))),
            "has nothing on",
        ),
        (
            statistics(&model, |file| file.retain(|name, _| !name.ends_with("tokens"))),
            "lacks the tensor",
        ),
        (serialize(&model, None), "holds no statistics"),
    ];
    for (bytes, cause) in cases {
        let mut options = with_statistics(&trial, bytes);
        options.monitor = Monitor::new(|_| panic!("the work has begun"));
        assert_fails(trial.run(&options), &["statistics.safetensors", cause]);
    }
}

#[test]
fn static_activations_get_their_scales() {
    let trial = Trial::llama();
    let scale = |output: &Path, name: String| read(output)[&name].values()[0];
    let mut options = with_statistics(&trial, statistics(&read(&trial.source), |_| ()));
    options.activations = Some(Activations::Static);
    options.include = vec!["*_proj".into()];
    options.engine = Some("vllm".parse().unwrap());
    assert_fails(trial.run(&options), &["needs a scale for its inputs", "--skip"]);
    options.skip = ["*.mlp", "*.o_proj", "model.layers.1"].map(String::from).into();
    assert_eq!(scale(&trial.run(&options).unwrap().0, format!("{Q}.input_global_scale")), 128.0);
    options.scheme = Scheme::FP8_TENSOR;
    assert_eq!(scale(&trial.run(&options).unwrap().0, format!("{Q}.input_scale")), 21.0 / 448.0);

    options.skip.clear();
    options.calibration = None;
    assert_fails(trial.run(&options), &["static", "calibrat"]);
    options.calibration = trial.options(Scheme::NVFP4).calibration;
    for (scheme, leaf, bound) in
        [(Scheme::NVFP4, "input_global_scale", 3.0), (Scheme::FP8_TENSOR, "input_scale", 3.0)]
    {
        options.scheme = scheme;
        let (output, _) = trial.run(&options).unwrap();
        let keys = Q.replace("q_proj", "k_proj");
        assert_eq!(scale(&output, format!("{Q}.{leaf}")), scale(&output, format!("{keys}.{leaf}")));
        // Scales that were far off would clip or flush the inputs.
        let weight_only = trial.kl(&trial.bench.quantize(&trial.source, scheme).unwrap().0);
        assert!(trial.kl(&output) < bound * weight_only, "{scheme}");
    }
}

#[test]
fn a_folder_records_its_recipe_and_names_its_base_model() {
    let mut trial = Trial::llama();
    let cached = trial.bench.0.path().join("models--owner--tiny/snapshots");
    fs::create_dir_all(&cached).unwrap();
    fs::rename(&trial.source, cached.join("abc")).unwrap();
    trial.source = cached.join("abc");
    fs::write(trial.source.join("README.md"), "---\nbase_model: older/one\n---\nText\n").unwrap();
    let card = |output: &Path| fs::read_to_string(output.join("README.md")).unwrap();

    let mut options = trial.options(Scheme::MXFP4);
    let (output, _) = trial.run(&options).unwrap();
    assert_eq!(
        card(&output),
        "---\nbase_model: owner/tiny\nbase_model_relation: quantized\n---\nText\n"
    );
    let record = read_json(&output.join("tensorbits.json"));
    assert_eq!(record["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(record["recipe"]["scheme"], "mxfp4");
    assert_eq!(
        record["recipe"]["calibration"],
        json!({"source": "text_file", "tokens": 1027, "rotated": true})
    );
    assert!(!record.to_string().contains(trial.bench.0.path().to_str().unwrap()));

    options.calibration = None;
    options.base_model = Some("me/mine".into());
    assert!(card(&trial.run(&options).unwrap().0).contains("\nbase_model: me/mine\n"));
    options.base_model = Some("a/b\nlicense: none".into());
    assert_fails(trial.run(&options), &["expected OWNER/NAME"]);
}
