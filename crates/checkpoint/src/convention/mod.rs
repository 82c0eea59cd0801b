//! The makers' conventions. Each only maps tensor names, shapes and a config to schemes.

pub(crate) mod compressed_tensors;
pub(crate) mod contents;
pub(crate) mod declared;
pub(crate) mod encoded;
pub(crate) mod fit;
pub(crate) mod maker;
pub(crate) mod marks;
pub(crate) mod method;
pub(crate) mod modelopt;
pub(crate) mod modules;
pub(crate) mod quark;
pub(crate) mod recognize;
pub(crate) mod record;
pub(crate) mod run_time;
pub(crate) mod signature;
pub(crate) mod spelling;
pub(crate) mod transformers;
