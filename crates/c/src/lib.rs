//! The C library: arguments in, results out, and no numerics of its own.
//!
//! The doc comments of the exported items become the header's. Every exported function is unsafe
//! in the same way: each pointer must be null, or point to what its type and its tensor's shape
//! say, and no other thread may write there during the call.

#![allow(unsafe_code, reason = "this is the foreign boundary")]
#![allow(clippy::missing_safety_doc, reason = "the duty is stated once, above")]
#![allow(unreachable_pub, reason = "C reaches the exported items")]

mod cast;
mod error;
mod layout;
mod pointer;
mod quantize;
mod tensor;
mod verify;

use std::ffi::c_char;

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn tensorbits_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    #[test]
    fn the_header_is_up_to_date() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
        let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
        let builder =
            cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs"));
        let mut generated = Vec::new();
        builder.generate().unwrap().write(&mut generated);
        let path = folder.join("include/tensorbits.h");
        if std::env::var_os("TENSORBITS_WRITE_HEADER").is_some() {
            std::fs::write(&path, &generated).unwrap();
        }
        let is_current = std::fs::read(path).is_ok_and(|header| header == generated);
        assert!(is_current, "the header is stale: run `cargo xtask c header`");
    }
}
