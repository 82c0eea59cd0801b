//! The matrix units, against MMA-Sim and against dot products recorded on GPUs.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use safetensors::SafeTensors;
use serde::Deserialize;
use tensorbits::minifloat::{FloatFormat, pack};
use tensorbits::quant::{Block, Quantized, Scheme, TensorScale, float_format_of};
use tensorbits::tensor::{DataType, Tensor};
use tensorbits::verify::{Mma, Operand};

use super::blocks::bytes;
use crate::Recorder;
use crate::codec::at_each_level;

#[derive(Deserialize)]
struct Vectors {
    rows: usize,
    k: usize,
    tensors: BTreeMap<String, Stored>,
    cases: Vec<Case>,
}

/// Little-endian bytes, with one code in each for the narrow types.
#[derive(Deserialize)]
struct Stored {
    #[serde(rename = "type")]
    type_name: String,
    bytes: String,
}

/// All but the result `d` are names of stored tensors.
#[derive(Deserialize)]
struct Case {
    unit: String,
    instruction_k: Option<usize>,
    a: String,
    b: String,
    c: String,
    scales: Option<[String; 2]>,
    d: String,
}

impl Vectors {
    fn stored(&self, name: &str) -> Result<(DataType, Vec<u8>)> {
        let stored = self.tensors.get(name).with_context(|| format!("no tensor {name:?}"))?;
        Ok((stored.type_name.parse()?, bytes(&stored.bytes)?))
    }

    fn tensor(&self, name: &str, dims: &[usize]) -> Result<Tensor<'static>> {
        let (data_type, bytes) = self.stored(name)?;
        let bits = data_type.bits().context("expected a type with a width")?;
        Ok(Tensor::new("", data_type, dims, if bits < 8 { pack(&bytes, bits)? } else { bytes })?)
    }

    fn scaled(&self, elements: &Tensor<'_>, scales: &str) -> Result<Quantized<'static>> {
        let (scale_type, scales) = self.stored(scales)?;
        let is_mx = float_format_of(scale_type) == Some(FloatFormat::E8M0);
        let scheme = if is_mx { Scheme::MXFP4 } else { Scheme::NVFP4 }
            .with_element(float_format_of(elements.data_type()).context("expected minifloats")?)?
            .with_block(Block::Run(elements.num_elements() / scales.len()))?;
        let tensor_scale = (!is_mx).then_some(TensorScale::Multiplier(1.0));
        let codes = elements.bytes().to_vec();
        Ok(Quantized::from_parts(scheme, elements.sizes(), codes, scales, tensor_scale)?)
    }
}

pub(super) fn run(text: &str, _exhaustive: bool, recorder: &mut Recorder) -> Result<()> {
    let vectors: Vectors = serde_json::from_str(text)?;
    let Vectors { rows, k, .. } = vectors;
    // The kernel for a matrix is chosen by its hardest row, so each pair of rows also runs alone.
    let as_matrices = [vec![rows, k], vec![rows, k], vec![rows, rows]];
    let as_pairs = [vec![rows, 1, 1, k], vec![rows, 1, k], vec![rows, rows, 1, 1]];
    for case in &vectors.cases {
        let mma = Mma::new(case.unit.parse()?).instruction_k(case.instruction_k);
        let label = format!("{}: {}, {}, {}, {:?}", case.unit, case.a, case.b, case.c, case.scales);
        let d = bytes(&case.d)?;
        for [a_dims, b_dims, c_dims] in [&as_matrices, &as_pairs] {
            let a = vectors.tensor(&case.a, a_dims)?;
            let b = vectors.tensor(&case.b, b_dims)?;
            let c = vectors.tensor(&case.c, c_dims)?;
            let results = match &case.scales {
                None => in_every_way(mma, [&a, &b].map(Operand::from), &c)?,
                Some([a_scales, b_scales]) => {
                    let scaled = [vectors.scaled(&a, a_scales)?, vectors.scaled(&b, b_scales)?];
                    in_every_way(mma, scaled.each_ref().map(Operand::from), &c)?
                }
            };
            record(&label, &results, &d, recorder)?;
        }
    }
    Ok(())
}

/// A file with the tensors `SET.a`, `.b`, `.c` and `.d`, whose metadata gives each set's unit.
pub(super) fn run_recordings(file: &[u8], recorder: &mut Recorder) -> Result<()> {
    let (_, header) = SafeTensors::read_metadata(file)?;
    let units = header.metadata().as_ref().context("expected metadata that names the sets")?;
    let tensors = SafeTensors::deserialize(file)?;
    for (set, unit) in BTreeMap::from_iter(units) {
        // Each case becomes a product of two matrices of one row.
        let part = |name: &str| {
            let view = tensors.tensor(&format!("{set}.{name}"))?;
            let data_type = DataType::from_safetensors_name(&view.dtype().to_string());
            let cases = view.shape().first().copied().unwrap_or(1);
            let dims = [cases, 1, view.shape().get(1).copied().unwrap_or(1)];
            anyhow::Ok(Tensor::new("", data_type.context("unknown type")?, dims, view.data())?)
        };
        let [a, b, c, d] = [part("a")?, part("b")?, part("c")?, part("d")?];
        let results = in_every_way(Mma::new(unit.parse()?), [&a, &b].map(Operand::from), &c)?;
        record(set, &results, d.bytes(), recorder)?;
    }
    Ok(())
}

/// The product by the scalar reference and at each instruction-set level, with the way's name.
fn in_every_way(
    mma: Mma,
    [a, b]: [Operand<'_>; 2],
    c: &Tensor<'_>,
) -> Result<Vec<(String, Tensor<'static>)>> {
    let mut results = vec![("the reference".to_owned(), mma.by_reference().run(a, b, Some(c)))];
    at_each_level(|level| results.push((level.to_string(), mma.run(a, b, Some(c)))));
    results.into_iter().map(|(way, result)| Ok((way, result?))).collect()
}

/// Counts each expected value as one case, which passes if every way gave its bits.
fn record(
    label: &str,
    results: &[(String, Tensor<'_>)],
    expected: &[u8],
    recorder: &mut Recorder,
) -> Result<()> {
    let (_, first) = &results[0];
    ensure!(first.bytes().len() == expected.len(), "{label}: the results have another size");
    let size = expected.len() / first.num_elements().max(1);
    for (index, expected) in expected.chunks(size.max(1)).enumerate() {
        let found = results.iter().map(|(way, d)| (way, &d.bytes()[index * size..][..size]));
        match found.into_iter().find(|(_, found)| *found != expected) {
            None => recorder.pass(1),
            Some((way, found)) => recorder.fail(format_args!(
                "{label}, result {index}, {way}: expected bytes {expected:02x?}, found {found:02x?}"
            )),
        }
    }
    Ok(())
}
