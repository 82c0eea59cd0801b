//! The file of statistics that the Python package's helper writes.
//!
//! It is a safetensors file with these tensors for each linear module `M`: `M.moment`, the sum of
//! x·xᵀ over the tokens or its diagonal; `M.tokens`; `M.largest`, the largest magnitude of an input;
//! and perhaps `M.weight_norm`, the Frobenius norm of the weight. In place of `M.moment`, the metadata may
//! name another module that has the same inputs.

use tensorbits_container::{Entry, Model};
use tensorbits_minifloat::FloatsMut;
use tensorbits_quant::DataType;

use crate::error::{Error, Result};
use crate::names::module_of;

const FORMAT_KEY: &str = "tensorbits.statistics";
const FORMAT: &str = "1";

#[derive(Debug)]
pub(super) struct StatisticsFile(Model);

/// All that a file says of a matrix's inputs, but for the moment itself.
#[derive(Debug, Clone)]
pub(super) struct Summary {
    /// Names the moment, and is equal for matrices that share it.
    pub(super) moment: String,
    pub(super) inputs: usize,
    pub(super) tokens: u64,
    pub(super) largest_input: Option<f32>,
    /// Tells the weight from that of another model with the same shapes.
    pub(super) weight_norm: Option<f32>,
}

impl StatisticsFile {
    pub(super) fn new(model: Model) -> Result<Self> {
        let file = Self(model);
        match file.metadata(FORMAT_KEY) {
            Some(FORMAT) => Ok(file),
            Some(other) => {
                Err(file
                    .fault(format!("holds statistics in format {other:?}, and not in {FORMAT:?}")))
            }
            None => {
                Err(file.fault(format!("holds no statistics: its metadata lacks {FORMAT_KEY}")))
            }
        }
    }

    pub(super) fn fault(&self, problem: String) -> Error {
        Error::InvalidFile { path: self.0.path.clone(), problem }
    }

    /// `None` if the file has nothing on the weight called `name`.
    pub(super) fn summary(&self, name: &str) -> Result<Option<Summary>> {
        let module = module_of(name);
        let owner = self.metadata(&format!("{module}.moment")).unwrap_or(module);
        let Some(moment) = self.0.entry(&format!("{owner}.moment")) else { return Ok(None) };
        let inputs = match (&*moment.shape, moment.data_type) {
            (&[inputs], DataType::Float32) => inputs,
            (&[inputs, columns], DataType::Float32) if inputs == columns => inputs,
            _ => return Err(self.misshapen(moment, "a vector or a square of F32")),
        };
        let part = |leaf: &str| {
            let entry =
                [module, owner].into_iter().find_map(|of| self.0.entry(&format!("{of}.{leaf}")));
            entry.ok_or_else(|| self.fault(format!("lacks the tensor `{module}.{leaf}`")))
        };
        let tokens = i64::from_le_bytes(self.scalar(part("tokens")?, DataType::Int64)?);
        let magnitude = |entry: &Entry| {
            let value = f32::from_le_bytes(self.scalar(entry, DataType::Float32)?);
            match (0.0..=f32::MAX).contains(&value) {
                true => Ok(value),
                false => Err(self.fault(format!("`{}` is {value}, and no magnitude", entry.name))),
            }
        };
        Ok(Some(Summary {
            moment: moment.name.to_string(),
            inputs,
            tokens: tokens.max(0).cast_unsigned(),
            largest_input: Some(magnitude(part("largest")?)?),
            weight_norm: self
                .0
                .entry(&format!("{module}.weight_norm"))
                .map(magnitude)
                .transpose()?,
        }))
    }

    pub(super) fn moment(&self, summary: &Summary) -> Result<Vec<f32>> {
        let entry = self.0.entry(&summary.moment).expect("the summary names an entry");
        let mut values = vec![0.0_f32; entry.count()];
        self.0.data(entry).read(FloatsMut::from(&mut values).into_bytes())?;
        Ok(values)
    }

    fn metadata(&self, key: &str) -> Option<&str> {
        Some(self.0.shards.first()?.metadata.get(key)?)
    }

    fn scalar<const N: usize>(&self, entry: &Entry, data_type: DataType) -> Result<[u8; N]> {
        if entry.count() != 1 || entry.data_type != data_type {
            return Err(self.misshapen(entry, &format!("one {data_type}")));
        }
        let mut bytes = [0; N];
        self.0.data(entry).read(&mut bytes)?;
        Ok(bytes)
    }

    fn misshapen(&self, entry: &Entry, expected: &str) -> Error {
        let Entry { name, shape, .. } = entry;
        self.fault(format!("`{name}` must be {expected}, but is {} {shape:?}", entry.type_name()))
    }
}
