//! The caller's pointers, checked as far as they can be.

use std::ffi::{CStr, c_char};
use std::str::FromStr;

use crate::error::{Error, Result, Status};

/// Reads what `pointer` points to, unless it is null.
///
/// # Safety
///
/// `pointer` must be null or point to a `T`.
pub(crate) unsafe fn optional<T: Copy>(pointer: *const T) -> Option<T> {
    // SAFETY: the caller's promise. A packed struct of C's may be misaligned.
    (!pointer.is_null()).then(|| unsafe { pointer.read_unaligned() })
}

pub(crate) fn missing(name: &str) -> Error {
    Status::BadArgument.expected(name, "a pointer", "NULL")
}

/// As [`optional`], and refuses null.
pub(crate) unsafe fn required<T: Copy>(name: &str, pointer: *const T) -> Result<T> {
    // SAFETY: the caller's promise.
    unsafe { optional(pointer) }.ok_or_else(|| missing(name))
}

/// Reads options, where null means that every field is zero.
///
/// # Safety
///
/// As for [`optional`], and `T` may hold only numbers and pointers.
pub(crate) unsafe fn or_zeros<T: Copy>(pointer: *const T) -> T {
    // SAFETY: the caller's promises.
    unsafe { optional(pointer).unwrap_or_else(|| std::mem::zeroed()) }
}

/// Stores a result.
///
/// # Safety
///
/// `pointer` must be null or point to room for a `T`.
pub(crate) unsafe fn store<T>(name: &str, pointer: *mut T, value: T) -> Result<()> {
    if pointer.is_null() {
        return Err(missing(name));
    }
    // SAFETY: the caller's promise.
    unsafe { pointer.write_unaligned(value) };
    Ok(())
}

/// The thing that a C string names, unless the pointer is null.
///
/// # Safety
///
/// `text` must be null or point to a string that ends in a zero.
pub(crate) unsafe fn named<T: FromStr<Err: std::fmt::Display>>(
    object: &str,
    text: *const c_char,
) -> Result<Option<T>> {
    // SAFETY: the caller's promise.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy());
    let refuse = |error: T::Err| match error.to_string() {
        message if message.starts_with(object) => Status::BadArgument.because(message),
        message => Status::BadArgument.because(format_args!("{object}: {message}")),
    };
    text.map(|text| text.parse().map_err(refuse)).transpose()
}

/// Reads the dims of a tensor.
///
/// # Safety
///
/// `shape` must be null or point to `rank` numbers.
pub(crate) unsafe fn dims(object: &str, rank: i32, shape: *const i64) -> Result<Vec<usize>> {
    /// NumPy's limit, which no tensor in use comes near.
    const MOST_DIMS: i32 = 64;
    if !(0..=MOST_DIMS).contains(&rank) {
        return Err(Status::BadShape.expected(object, format_args!("0 to {MOST_DIMS} dims"), rank));
    }
    if rank > 0 && shape.is_null() {
        return Err(Status::BadArgument.expected(object, "a shape", "NULL"));
    }
    (0..rank as usize)
        .map(|axis| {
            // SAFETY: the caller's promise.
            let dim = unsafe { shape.add(axis).read_unaligned() };
            dim.try_into().map_err(|_| Status::BadShape.expected(object, "dims of 0 or more", dim))
        })
        .collect()
}

/// `text` in a buffer that ends in a zero, cut short if need be.
pub(crate) fn fixed_text<const LEN: usize>(text: &str) -> [c_char; LEN] {
    let kept = &text.as_bytes()[..text.floor_char_boundary(LEN - 1)];
    std::array::from_fn(|at| kept.get(at).map_or(0, |&byte| byte as c_char))
}
