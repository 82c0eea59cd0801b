//! The makers' conventions. Each only maps tensor names, shapes and a config to schemes.

pub(crate) mod compressed_tensors;
pub(crate) mod declared;
pub(crate) mod encoded;
pub(crate) mod maker;
pub(crate) mod method;
pub(crate) mod modelopt;
pub(crate) mod modules;
pub(crate) mod quark;
pub(crate) mod recognize;
pub(crate) mod record;
pub(crate) mod signature;
pub(crate) mod spelling;
