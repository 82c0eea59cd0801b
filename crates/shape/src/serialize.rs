//! A shape as serde sees it: the fields that were set, without the cached element count.

use alloc::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Format, TensorShape};

#[derive(Serialize, Deserialize)]
#[serde(rename = "TensorShape", deny_unknown_fields)]
struct Fields<'a> {
    dims: Cow<'a, [i64]>,
    #[serde(default)]
    unknown_rank: bool,
    #[serde(default = "plain_format")]
    format: Format,
}

fn plain_format() -> Format {
    Format::ND
}

impl Serialize for TensorShape {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (dims, format) = (self.dim_sizes().into(), self.format());
        Fields { dims, unknown_rank: self.0.unknown_rank_flag(), format }.serialize(serializer)
    }
}

/// Only `dims` is required: the flag defaults to clear, and the format to `ND`.
impl<'de> Deserialize<'de> for TensorShape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Fields { dims, unknown_rank, format } = Fields::deserialize(deserializer)?;
        let mut shape = Self::new(dims).with_format(format);
        shape.set_unknown_rank(unknown_rank);
        Ok(shape)
    }
}
