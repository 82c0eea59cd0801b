//! A tensor as serde sees it. Deserialising goes through [`Tensor::new`], and so through its checks.

use alloc::borrow::Cow;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{DataType, Tensor, TensorShape};

#[derive(Serialize, Deserialize)]
#[serde(rename = "Tensor", deny_unknown_fields)]
struct Fields<'a> {
    name: Cow<'a, str>,
    shape: Cow<'a, TensorShape>,
    data_type: DataType,
    /// One run of bytes, which binary formats copy whole instead of number by number.
    #[serde(serialize_with = "serde_bytes::serialize", deserialize_with = "owned_bytes")]
    data: Cow<'a, [u8]>,
}

fn owned_bytes<'de, 'a, D: Deserializer<'de>>(deserializer: D) -> Result<Cow<'a, [u8]>, D::Error> {
    serde_bytes::deserialize(deserializer).map(Cow::Owned)
}

impl Serialize for Tensor<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (name, shape) = (self.name().into(), Cow::Borrowed(self.shape()));
        Fields { name, shape, data_type: self.data_type(), data: self.bytes().into() }
            .serialize(serializer)
    }
}

/// The tensor owns its name and data. Fails as [`Tensor::new`] does.
impl<'de> Deserialize<'de> for Tensor<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Fields { name, shape, data_type, data } = Fields::deserialize(deserializer)?;
        Self::new(name, data_type, shape.into_owned(), data).map_err(D::Error::custom)
    }
}
