//! The tiny models of `fixtures/generate.py`.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::Range;

use serde_json::Value;
use tensorbits_minifloat::{FloatsMut, convert};
use tensorbits_quant::Quantizer;
use tensorbits_transformer::{Config, Model, Precision, TensorId, Weights};

pub(crate) fn cases() -> Vec<Value> {
    serde_json::from_str(include_str!("fixtures/cases.json")).unwrap()
}

pub(crate) fn case(name: &str) -> Value {
    cases().into_iter().find(|case| case["name"] == name).unwrap()
}

pub(crate) fn tokens(count: u32) -> Vec<u32> {
    (0..count).map(|index| (index * index + 3 * index) % 37).collect()
}

/// Values in ±1/4 that bf16 holds exactly.
pub(crate) fn values(name: &str, count: usize) -> Vec<f32> {
    let seed = name.bytes().fold(0_u32, |seed, b| seed.wrapping_mul(31).wrapping_add(b.into()));
    let mix = |bits: u32| (bits ^ bits >> 16).wrapping_mul(0x45D_9F3B);
    let bits =
        (0..count as u32).map(|at| mix(mix(at.wrapping_add(seed.wrapping_mul(0x9E37_79B1)))));
    bits.map(|bits| ((bits >> 24) as f32 - 128.0) / 512.0).collect()
}

pub(crate) fn sqnr_db(got: &[f32], want: &[f32]) -> f64 {
    assert_eq!(got.len(), want.len());
    let signal: f64 = want.iter().map(|&want| f64::from(want).powi(2)).sum();
    let noise: f64 = got.iter().zip(want).map(|(got, want)| f64::from(got - want).powi(2)).sum();
    10.0 * (signal / noise).log10()
}

#[derive(Clone)]
pub(crate) struct Tiny {
    pub(crate) config: Config,
    pub(crate) tensors: HashMap<TensorId, Vec<f32>>,
    pub(crate) quantizers: HashMap<TensorId, Quantizer>,
}

impl Tiny {
    pub(crate) fn named(name: &str) -> Self {
        let case = case(name);
        Self::new(Config::from_json(&case["configs"][0]).unwrap(), &case)
    }

    pub(crate) fn new(config: Config, case: &Value) -> Self {
        let saved = |name: &String| {
            let fold = |part| if str::parse::<u32>(part).is_ok() { "N" } else { part };
            let folded = name.split('.').map(fold).collect::<Vec<_>>().join(".");
            case["names"].as_array().unwrap().contains(&folded.into())
        };
        let tensors = config.tensors().map(|id| {
            let name = config.names(id).into_iter().find(saved).expect("a name that was saved");
            let values = values(&name, config.dims(id).iter().product());
            (id, values.iter().map(|value| value + f32::from(name.contains("norm"))).collect())
        });
        Self { tensors: tensors.collect(), config, quantizers: HashMap::new() }
    }

    pub(crate) fn model(&self, precision: Precision) -> Model<'_, Infallible> {
        Model { config: &self.config, weights: self, precision }
    }

    pub(crate) fn logits(&self, sequences: &[Vec<u32>], precision: Precision) -> Vec<f32> {
        let model = self.model(precision);
        model.logits(&model.forward(sequences, &mut |_| Ok(())).unwrap()).unwrap()
    }
}

impl Weights for Tiny {
    type Error = Infallible;

    fn read(&self, id: TensorId, rows: Range<usize>, out: FloatsMut<'_>) -> Result<(), Infallible> {
        let [_, columns] = self.config.dims(id);
        convert(&self.tensors[&id][rows.start * columns..rows.end * columns], out).unwrap();
        Ok(())
    }

    fn input_quantizer(&self, matrix: TensorId) -> Option<Quantizer> {
        self.quantizers.get(&matrix).copied()
    }
}
