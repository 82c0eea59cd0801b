//! The tensors in which this crate stores a quantised matrix: compressed-tensors' names and types,
//! extended to every scheme.

use safetensors::Dtype;
use tensorbits_quant::{Block, ScaleType, Scheme};

use crate::model::as_matrix;
use crate::model::dtype::{narrow_dtype, wide_dtype};

/// A tensor's name, type and shape.
pub(crate) type Entry = (String, Dtype, Vec<usize>);

#[derive(Debug)]
pub(crate) struct Storage {
    pub(crate) codes: Entry,
    pub(crate) scales: Entry,
    /// A divisor.
    pub(crate) tensor_scale: Option<Entry>,
}

pub(crate) fn element_bits(scheme: Scheme) -> usize {
    scheme.element().bits() as usize
}

pub(crate) fn is_packed(scheme: Scheme) -> bool {
    element_bits(scheme) < 8
}

impl Storage {
    /// For the weight `name`, whose `shape` has two or more axes.
    pub(crate) fn new(name: &str, shape: &[usize], scheme: Scheme) -> Self {
        let sides = as_matrix(shape);
        let with_columns = |columns| [&shape[..shape.len() - 1], &[columns]].concat();
        let codes = match narrow_dtype(scheme.element()) {
            Some(dtype) if !is_packed(scheme) => (name.into(), dtype, shape.into()),
            _ => (format!("{name}_packed"), Dtype::U8, with_columns(scheme.row_bytes(sides[1]))),
        };
        let scale_dtype = match scheme.scale_type() {
            // Labelled F8_E8M0, they would load as other numbers.
            ScaleType::E8M0 => Dtype::U8,
            ScaleType::E4M3 => Dtype::F8_E4M3,
            ScaleType::Float(float_type) => wide_dtype(float_type),
        };
        let scale_shape = match scheme.block() {
            Block::Tensor => vec![1],
            Block::Row | Block::Run(_) => with_columns(scheme.scale_grid(sides)[1]),
            Block::Tile { .. } => scheme.scale_grid(sides).into(),
        };
        let tensor_scale = (format!("{name}_global_scale"), Dtype::F32, vec![1]);
        Self {
            codes,
            scales: (format!("{name}_scale"), scale_dtype, scale_shape),
            tensor_scale: scheme.has_tensor_scale().then_some(tensor_scale),
        }
    }
}
