//! Building and reading models without the code under test.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use tempfile::TempDir;
use tensorbits_checkpoint::{
    DequantizeOptions, Error, QuantizeOptions, QuantizeReport, dequantize, quantize,
};
use tensorbits_minifloat::FloatType;
use tensorbits_quant::Scheme;

pub(crate) const INDEX: &str = "model.safetensors.index.json";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Tensor {
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<usize>,
    pub(crate) bytes: Vec<u8>,
}

pub(crate) type Tensors = BTreeMap<String, Tensor>;

impl Tensor {
    /// `pattern` over and over.
    pub(crate) fn filled(dtype: Dtype, shape: &[usize], pattern: &[u8]) -> Self {
        let len = shape.iter().product::<usize>() * dtype.bitsize() / 8;
        Self {
            dtype,
            shape: shape.into(),
            bytes: pattern.iter().copied().cycle().take(len).collect(),
        }
    }

    pub(crate) fn f32(shape: &[usize], values: &[f32]) -> Self {
        let bytes: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Self::filled(Dtype::F32, shape, &bytes)
    }

    /// bf16 values that are roughly normal, with a deviation of `scale` / 2.
    pub(crate) fn random(shape: &[usize], scale: f32, seed: usize) -> Self {
        let mut rng = StdRng::seed_from_u64(seed as u64);
        // An odd period, so that large tensors are quick to make and their rows still differ.
        let values = (0..shape.iter().product::<usize>().min(40_009)).flat_map(|_| {
            let sum: f32 = (0..3).map(|_| rng.random::<f32>() - 0.5).sum();
            bf16::from_f32(sum * scale).to_le_bytes()
        });
        Self::filled(Dtype::BF16, shape, &values.collect::<Vec<_>>())
    }

    pub(crate) fn set(&mut self, index: usize, value: f32) {
        assert_eq!(self.dtype, Dtype::BF16);
        self.bytes[2 * index..][..2].copy_from_slice(&bf16::from_f32(value).to_le_bytes());
    }

    pub(crate) fn values(&self) -> Vec<f32> {
        let halves = self.bytes.as_chunks().0.iter().copied();
        match self.dtype {
            Dtype::F32 => {
                self.bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
            }
            Dtype::BF16 => halves.map(|bytes| bf16::from_le_bytes(bytes).into()).collect(),
            Dtype::F16 => halves.map(|bytes| f16::from_le_bytes(bytes).into()).collect(),
            other => panic!("{other} is not a wide type"),
        }
    }
}

pub(crate) fn tensors<const N: usize>(list: [(&str, Tensor); N]) -> Tensors {
    list.into_iter().map(|(name, tensor)| (name.to_owned(), tensor)).collect()
}

pub(crate) fn serialize(tensors: &Tensors, metadata: Option<HashMap<String, String>>) -> Vec<u8> {
    let views = tensors.iter().map(|(name, Tensor { dtype, shape, bytes })| {
        (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
    });
    safetensors::serialize(views, metadata).unwrap()
}

/// The tensors of a file, or of all the files in a folder.
pub(crate) fn read(path: &Path) -> Tensors {
    if path.is_dir() {
        let files = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        let files = files.filter(|file| file.extension().is_some_and(|e| e == "safetensors"));
        return files.flat_map(|file| read(&file)).collect();
    }
    let bytes = fs::read(path).unwrap();
    let views = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
    let own = |view: TensorView<'_>| Tensor {
        dtype: view.dtype(),
        shape: view.shape().into(),
        bytes: view.data().into(),
    };
    views.map(|(name, view)| (name, own(view))).collect()
}

pub(crate) fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub(crate) fn edit_json(path: &Path, change: impl FnOnce(&mut Value)) {
    let mut value = read_json(path);
    change(&mut value);
    fs::write(path, value.to_string()).unwrap();
}

/// Writes each file, with its name as its text.
pub(crate) fn put(folder: &Path, names: &[&str]) {
    for name in names {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), name).unwrap();
    }
}

/// Every file below `path` with its bytes.
pub(crate) fn snapshot(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = walkdir::WalkDir::new(path).into_iter().map(Result::unwrap);
    let content =
        |file: &Path| (file.strip_prefix(path).unwrap().into(), fs::read(file).unwrap_or_default());
    entries.map(|entry| content(entry.path())).collect()
}

/// A two-layer Llama whose matrices are all `width` square and differ in range.
pub(crate) fn llama(width: usize) -> (Value, Tensors) {
    let mut names = vec!["model.embed_tokens".to_owned(), "lm_head".into()];
    for layer in 0..2 {
        let attention = ["q", "k", "v", "o"].map(|name| format!("self_attn.{name}_proj"));
        let mlp = ["gate", "up", "down"].map(|name| format!("mlp.{name}_proj"));
        names.extend(
            attention.iter().chain(&mlp).map(|name| format!("model.layers.{layer}.{name}")),
        );
    }
    let matrices = names.iter().enumerate().map(|(seed, name)| {
        (format!("{name}.weight"), Tensor::random(&[width, width], 0.02 * (seed + 1) as f32, seed))
    });
    let mut tensors: Tensors = matrices.collect();
    tensors.insert("model.norm.weight".into(), Tensor::random(&[width], 1.0, 99));
    (json!({"model_type": "llama", "dtype": "bfloat16", "hidden_size": width}), tensors)
}

pub(crate) fn sqnr_db(exact: &[f32], decoded: &[f32]) -> f64 {
    assert_eq!(exact.len(), decoded.len());
    let signal: f64 = exact.iter().map(|&x| f64::from(x).powi(2)).sum();
    let errors = exact.iter().zip(decoded).map(|(&x, &y)| (f64::from(x) - f64::from(y)).powi(2));
    10.0 * (signal / errors.sum::<f64>()).log10()
}

#[track_caller]
pub(crate) fn assert_fails<T: Debug>(result: Result<T, Error>, words: &[&str]) {
    let message = result.unwrap_err().worded(|setting| {
        let value = setting.value.as_ref().map(|value| format!(" {value}"));
        format!("--{}{}", setting.name, value.unwrap_or_default())
    });
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
}

/// A temporary folder that gives out fresh paths.
#[derive(Debug)]
pub(crate) struct Bench(pub(crate) TempDir);

impl Bench {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn fresh(&self) -> PathBuf {
        let mut paths = (0..).map(|number| self.0.path().join(format!("model {number} é")));
        paths.find(|path| !path.exists()).unwrap()
    }

    pub(crate) fn file(&self, tensors: &Tensors) -> PathBuf {
        let path = self.fresh();
        fs::write(&path, serialize(tensors, None)).unwrap();
        path
    }

    pub(crate) fn folder(&self, config: &Value, tensors: &Tensors) -> PathBuf {
        let path = self.fresh();
        fs::create_dir(&path).unwrap();
        fs::write(path.join("config.json"), config.to_string()).unwrap();
        fs::write(path.join("model.safetensors"), serialize(tensors, None)).unwrap();
        path
    }

    pub(crate) fn llama(&self) -> PathBuf {
        let (config, tensors) = llama(32);
        self.folder(&config, &tensors)
    }

    /// Tensors are dealt out to three shards in turn, which parts all siblings.
    pub(crate) fn sharded(&self, config: &Value, tensors: &Tensors) -> PathBuf {
        let path = self.folder(config, tensors);
        fs::remove_file(path.join("model.safetensors")).unwrap();
        let mut weight_map = BTreeMap::new();
        for shard in 0..3 {
            let part: Tensors = tensors.clone().into_iter().skip(shard).step_by(3).collect();
            let file = format!("model-0000{}-of-00003.safetensors", shard + 1);
            fs::write(path.join(&file), serialize(&part, None)).unwrap();
            weight_map.extend(part.into_keys().map(|name| (name, file.clone())));
        }
        let size: usize = tensors.values().map(|tensor| tensor.bytes.len()).sum();
        let index = json!({"metadata": {"total_size": size}, "weight_map": weight_map});
        fs::write(path.join(INDEX), index.to_string()).unwrap();
        path
    }

    pub(crate) fn quantize_with(
        &self,
        source: &Path,
        options: &QuantizeOptions,
    ) -> Result<(PathBuf, QuantizeReport), Error> {
        let output = self.fresh();
        quantize(source, &output, options).map(|report| (output, report))
    }

    pub(crate) fn quantize(
        &self,
        source: &Path,
        scheme: Scheme,
    ) -> Result<(PathBuf, QuantizeReport), Error> {
        self.quantize_with(source, &QuantizeOptions::new(scheme))
    }

    pub(crate) fn decode_to(
        &self,
        source: &Path,
        dtype: Option<FloatType>,
    ) -> Result<PathBuf, Error> {
        let (output, mut options) = (self.fresh(), DequantizeOptions::default());
        options.dtype = dtype;
        dequantize(source, &output, &options).map(|_| output)
    }

    /// The tensors that `source` decodes to, in f32.
    pub(crate) fn decode(&self, source: &Path) -> Result<Tensors, Error> {
        self.decode_to(source, Some(FloatType::F32)).map(|output| read(&output))
    }
}
