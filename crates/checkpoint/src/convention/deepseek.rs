//! The config of DeepSeek's FP8, which transformers calls fine-grained FP8.

use serde_json::Value;
use tensorbits_quant::Scheme;

use super::Convention;
use super::declared::{Declared, Unsupported, fp8_tiles};

pub(super) fn read(stated: &Value) -> Result<Declared, Unsupported> {
    let scheme = match stated["weight_block_size"] {
        Value::Null => Scheme::FP8_TENSOR,
        _ => fp8_tiles(stated, "weight_block_size")?,
    };
    Declared::uniform(Convention::DeepSeekFp8, scheme, stated)
}
