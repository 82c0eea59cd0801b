//! The keys that the configs of nearly all models share.

use serde::de::DeserializeOwned;
use tensorbits_container::JsonObject;
use tensorbits_minifloat::FloatType;

/// The part of a multimodal config that describes the language model.
pub(crate) const TEXT_CONFIG: &str = "text_config";
/// The key for the weights' type, and its older name.
const DTYPE_KEYS: [&str; 2] = ["dtype", "torch_dtype"];

pub(crate) trait Config {
    /// A setting of the config, or else of its language model.
    fn setting<T: DeserializeOwned>(&self, key: &str) -> Option<T>;
    fn model_type(&self) -> Option<String>;
    /// The type that it gives the weights.
    fn stated_type(&self) -> Option<FloatType>;
    fn state_type(&mut self, float_type: FloatType);
}

impl Config for JsonObject {
    fn setting<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        self.get(key).or_else(|| self.get::<Self>(TEXT_CONFIG)?.get(key))
    }

    fn model_type(&self) -> Option<String> {
        self.get("model_type")
    }

    fn stated_type(&self) -> Option<FloatType> {
        let name = DTYPE_KEYS.iter().find_map(|key| self.setting::<String>(key))?;
        name.trim_start_matches("torch.").parse().ok()
    }

    fn state_type(&mut self, float_type: FloatType) {
        let restate = |config: &mut Self| {
            for key in DTYPE_KEYS {
                if config.contains(key) {
                    config.set(key, &float_type.name());
                }
            }
        };
        if !DTYPE_KEYS.iter().any(|key| self.contains(key)) {
            self.set(DTYPE_KEYS[0], &float_type.name());
        }
        restate(self);
        for part in [TEXT_CONFIG, "vision_config", "audio_config"] {
            self.edit(part, restate);
        }
    }
}
