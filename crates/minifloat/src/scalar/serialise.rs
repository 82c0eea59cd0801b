//! serde: a value is stored as its code, so that NaNs and −0 survive every data format.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Minifloat, StaticFormat};
use crate::error::require_codes;

impl<F: StaticFormat> Serialize for Minifloat<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u8(self.to_bits())
    }
}

impl<'de, F: StaticFormat> Deserialize<'de> for Minifloat<F> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let code = u8::deserialize(deserializer)?;
        require_codes(&[code], Self::BITS).map_err(D::Error::custom)?;
        Ok(Self::from_bits(code))
    }
}
