//! A plain writer and reader of GGUF, from its specification.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use half::bf16;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;
use tensorbits_checkpoint::{
    DequantizeOptions, Error, QuantizeOptions, Target, dequantize, quantize,
};

pub(crate) const F32: u32 = 0;
pub(crate) const BF16: u32 = 30;

/// A key's type and bytes.
pub(crate) type Value = (u32, Vec<u8>);

pub(crate) fn number(number: usize) -> Value {
    (4, (number as u32).to_le_bytes().into())
}

pub(crate) fn text(text: &str) -> Value {
    (8, [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat())
}

pub(crate) fn array(items: &[Value]) -> Value {
    let head = [&items[0].0.to_le_bytes()[..], &(items.len() as u64).to_le_bytes()].concat();
    (9, items.iter().fold(head, |bytes, item| [&bytes[..], &item.1].concat()))
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Tensor {
    pub(crate) kind: u32,
    pub(crate) shape: Vec<usize>,
    /// When it is read, this includes the padding.
    pub(crate) bytes: Vec<u8>,
}

impl Tensor {
    pub(crate) fn f32(shape: &[usize], value: f32) -> Self {
        let bytes = value.to_le_bytes().repeat(shape.iter().product());
        Self { kind: F32, shape: shape.into(), bytes }
    }

    /// Roughly normal values, with a deviation of `scale` / 2 times the matrix's number in its stack.
    pub(crate) fn random(shape: &[usize], scale: f32) -> Self {
        let mut rng = StdRng::seed_from_u64(shape.iter().sum::<usize>() as u64);
        let matrix: usize = shape.iter().rev().take(2).product();
        let values = (0..shape.iter().product()).flat_map(|index: usize| {
            let sum: f32 = (0..3).map(|_| rng.random::<f32>() - 0.5).sum();
            bf16::from_f32(sum * scale * (index / matrix + 1) as f32).to_le_bytes()
        });
        Self { kind: BF16, shape: shape.into(), bytes: values.collect() }
    }

    pub(crate) fn values(&self) -> Vec<f32> {
        let mut values: Vec<f32> = match self.kind {
            F32 => {
                self.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
            }
            BF16 => self
                .bytes
                .as_chunks()
                .0
                .iter()
                .map(|&bytes| bf16::from_le_bytes(bytes).into())
                .collect(),
            other => panic!("type {other} is not F32 or BF16"),
        };
        values.truncate(self.shape.iter().product());
        values
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Gguf {
    pub(crate) keys: BTreeMap<String, Value>,
    pub(crate) tensors: BTreeMap<String, Tensor>,
}

impl Gguf {
    pub(crate) fn new(architecture: &str) -> Self {
        Self::default().key("general.architecture", text(architecture))
    }

    /// One layer with a stack of experts, and keys of several kinds.
    pub(crate) fn small(architecture: &str) -> Self {
        Self::new(architecture)
            .key(&format!("{architecture}.block_count"), number(1))
            .key(
                "tokenizer.ggml.tokens",
                array(&[text("a"), text(""), (8, b"\x01\0\0\0\0\0\0\0\xFF".into())]),
            )
            .key("nested", array(&[array(&[number(1), number(2)]), array(&[text("é")])]))
            .with("token_embd.weight", Tensor::random(&[3, 256], 0.1))
            .with("output.weight", Tensor::random(&[3, 256], 0.1))
            .with("blk.0.attn_norm.weight", Tensor::f32(&[5], 1.0))
            .with("blk.0.attn_q.weight", Tensor::random(&[4, 256], 0.1))
            .with("blk.0.ffn_up_exps.weight", Tensor::random(&[3, 2, 256], 0.1))
    }

    pub(crate) fn key(mut self, name: &str, value: Value) -> Self {
        self.keys.insert(name.into(), value);
        self
    }

    pub(crate) fn with(mut self, name: &str, tensor: Tensor) -> Self {
        self.tensors.insert(name.into(), tensor);
        self
    }

    fn alignment(&self) -> usize {
        let stated = self.keys.get("general.alignment").and_then(|(_, bytes)| bytes.first_chunk());
        stated.map_or(32, |bytes| u32::from_le_bytes(*bytes).clamp(1, 4096) as usize)
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let size = |size: usize| (size as u64).to_le_bytes();
        let mut file =
            [&b"GGUF\x03\0\0\0"[..], &size(self.tensors.len()), &size(self.keys.len())].concat();
        for (name, (kind, bytes)) in &self.keys {
            file.extend([&text(name).1[..], &kind.to_le_bytes(), bytes].concat());
        }
        let mut data = Vec::new();
        for (name, Tensor { kind, shape, bytes }) in &self.tensors {
            file.extend([text(name).1, number(shape.len()).1].concat());
            file.extend(shape.iter().rev().flat_map(|&dim| size(dim)));
            file.extend([&kind.to_le_bytes()[..], &size(data.len())].concat());
            data.extend(bytes);
            data.resize(data.len().next_multiple_of(self.alignment()), 0);
        }
        file.resize(file.len().next_multiple_of(self.alignment()), 0);
        [file, data].concat()
    }

    pub(crate) fn read(path: &Path) -> Self {
        let file = fs::read(path).unwrap();
        let mut rest = Rest(file.strip_prefix(b"GGUF\x03\0\0\0").unwrap());
        let [tensors, keys] = [rest.number(8), rest.number(8)];
        let mut model = Self::default();
        for _ in 0..keys {
            let name = rest.name();
            let kind = rest.number(4);
            let start = rest.0;
            rest.skip(kind);
            model.keys.insert(name, (kind as u32, start[..start.len() - rest.0.len()].into()));
        }
        let mut listed = Vec::new();
        for _ in 0..tensors {
            let name = rest.name();
            let mut shape: Vec<_> = (0..rest.number(4)).map(|_| rest.number(8)).collect();
            shape.reverse();
            listed.push((name, shape, rest.number(4) as u32, rest.number(8)));
        }
        let mut data = &file[(file.len() - rest.0.len()).next_multiple_of(model.alignment())..];
        for (name, shape, kind, offset) in listed.into_iter().rev() {
            assert_eq!(offset % model.alignment(), 0);
            model.tensors.insert(
                name,
                Tensor { kind, shape, bytes: data.split_off(offset..).unwrap().into() },
            );
        }
        model
    }
}

struct Rest<'a>(&'a [u8]);

impl Rest<'_> {
    fn number(&mut self, bytes: usize) -> usize {
        self.0
            .split_off(..bytes)
            .unwrap()
            .iter()
            .rfold(0, |sum, &byte| sum << 8 | usize::from(byte))
    }

    fn name(&mut self) -> String {
        let len = self.number(8);
        String::from_utf8_lossy(self.0.split_off(..len).unwrap()).into()
    }

    fn skip(&mut self, kind: usize) {
        match kind {
            8 => drop(self.name()),
            9 => {
                let item = self.number(4);
                (0..self.number(8)).for_each(|_| self.skip(item));
            }
            _ => drop(self.number([1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8][kind])),
        }
    }
}

/// An imatrix with a row of sums for each expert of `weight`. A row of zeros had no tokens.
pub(crate) fn imatrix_of(weight: &str, rows: &[Vec<f32>]) -> Gguf {
    let tensor = |shape: [usize; 2], values: Vec<f32>| Tensor {
        kind: F32,
        shape: shape.into(),
        bytes: values.into_iter().flat_map(f32::to_le_bytes).collect(),
    };
    let counts = rows.iter().map(|row| if row[0] == 0.0 { 0.0 } else { 512.0 });
    Gguf::default()
        .with(&format!("{weight}.in_sum2"), tensor([rows.len(), rows[0].len()], rows.concat()))
        .with(&format!("{weight}.counts"), tensor([rows.len(), 1], counts.collect()))
}

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gguf/fixtures").join(name)
}

pub(crate) fn options(target: &str) -> QuantizeOptions {
    let target: Target = target.parse().unwrap();
    let mut options = QuantizeOptions::new(target.scheme);
    options.mix = target.mix;
    options
}

pub(crate) fn sqnr_db(exact: &[f32], found: &[f32]) -> f32 {
    assert_eq!(exact.len(), found.len());
    let noise: f32 = exact.iter().zip(found).map(|(a, b)| (a - b).powi(2)).sum();
    10.0 * (exact.iter().map(|a| a * a).sum::<f32>() / noise).log10()
}

#[track_caller]
pub(crate) fn assert_fails(result: Result<impl Debug, Error>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

#[derive(Debug)]
pub(crate) struct Bench(TempDir);

impl Bench {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn fresh(&self) -> PathBuf {
        (0..)
            .map(|number| self.path(&format!("model {number}.gguf")))
            .find(|path| !path.exists())
            .unwrap()
    }

    pub(crate) fn bytes(&self, bytes: &[u8]) -> PathBuf {
        let path = self.fresh();
        fs::write(&path, bytes).unwrap();
        path
    }

    pub(crate) fn file(&self, model: &Gguf) -> PathBuf {
        self.bytes(&model.to_bytes())
    }

    pub(crate) fn quantize(
        &self,
        source: &Path,
        options: &QuantizeOptions,
    ) -> Result<PathBuf, Error> {
        let output = self.fresh();
        quantize(source, &output, options).map(|_| output)
    }

    pub(crate) fn decode(&self, source: &Path) -> Result<Gguf, Error> {
        let output = self.fresh();
        dequantize(source, &output, &DequantizeOptions::default()).map(|_| Gguf::read(&output))
    }

    /// Every entry of its folder, with a file's bytes.
    pub(crate) fn snapshot(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = fs::read_dir(self.0.path()).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).unwrap_or_default())).collect()
    }
}
