//! The names and sizes of GGUF's tensor types. What their bytes mean is not known here.

use tensorbits_tensor::DataType;

#[derive(Debug, Clone, Copy)]
pub(crate) struct TensorType {
    pub(crate) id: u32,
    pub(crate) name: &'static str,
    /// The values in a block, which is 1 for the plain types.
    pub(crate) block_len: usize,
    block_bytes: usize,
}

#[rustfmt::skip]
const TYPES: &[(u32, &str, usize, usize)] = &[
    (0, "F32", 1, 4), (1, "F16", 1, 2), (30, "BF16", 1, 2), (28, "F64", 1, 8),
    (24, "I8", 1, 1), (25, "I16", 1, 2), (26, "I32", 1, 4), (27, "I64", 1, 8),
    (2, "Q4_0", 32, 18), (3, "Q4_1", 32, 20), (6, "Q5_0", 32, 22), (7, "Q5_1", 32, 24),
    (8, "Q8_0", 32, 34), (9, "Q8_1", 32, 36), (41, "Q1_0", 128, 18), (42, "Q2_0", 64, 18),
    (10, "Q2_K", 256, 84), (11, "Q3_K", 256, 110), (12, "Q4_K", 256, 144),
    (13, "Q5_K", 256, 176), (14, "Q6_K", 256, 210), (15, "Q8_K", 256, 292),
    (19, "IQ1_S", 256, 50), (29, "IQ1_M", 256, 56),
    (16, "IQ2_XXS", 256, 66), (17, "IQ2_XS", 256, 74), (22, "IQ2_S", 256, 82),
    (18, "IQ3_XXS", 256, 98), (21, "IQ3_S", 256, 110),
    (20, "IQ4_NL", 32, 18), (23, "IQ4_XS", 256, 136),
    (34, "TQ1_0", 256, 54), (35, "TQ2_0", 256, 66), (39, "MXFP4", 32, 17), (40, "NVFP4", 64, 36),
];

impl TensorType {
    fn all() -> impl Iterator<Item = Self> {
        TYPES.iter().map(|&(id, name, block_len, block_bytes)| Self {
            id,
            name,
            block_len,
            block_bytes,
        })
    }

    pub(crate) fn from_id(id: u32) -> Option<Self> {
        Self::all().find(|known| known.id == id)
    }

    /// The plain types have the same names as in safetensors.
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::all().find(|known| known.name == name)
    }

    /// `None` for a type of blocks.
    pub(crate) fn data_type(self) -> Option<DataType> {
        DataType::from_safetensors_name(self.name)
    }

    /// The size of a tensor whose rows are whole blocks.
    pub(crate) fn bytes(self, shape: &[usize]) -> u64 {
        (shape.iter().product::<usize>() / self.block_len * self.block_bytes) as u64
    }
}
