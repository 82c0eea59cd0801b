//! Statuses, the last message, and the boundary that every call passes through.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tensorbits::layout::LayoutError;
use tensorbits::minifloat::MinifloatError;
use tensorbits::quant::QuantError;
use tensorbits::tensor::TensorError;
use tensorbits::verify::VerifyError;
use tensorbits_simd::with_ieee_floats;

/// What a call returns. A call that fails may have written part of its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Status {
    /// The call has done its work.
    Ok = 0,
    /// A null pointer, an unknown name, or an option out of range.
    BadArgument = 1,
    /// A tensor's type or device is not one that the call takes.
    BadType = 2,
    /// A tensor's shape or size does not fit.
    BadShape = 3,
    /// An element is one that cannot be converted, such as a NaN for FP4.
    BadValue = 4,
    /// A fault in the library.
    InternalError = 5,
}

#[derive(Debug)]
pub(crate) struct Error {
    status: Status,
    message: String,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Status {
    pub(crate) fn because(self, message: impl Display) -> Error {
        Error { status: self, message: message.to_string() }
    }

    pub(crate) fn expected(
        self,
        object: &str,
        expected: impl Display,
        found: impl Display,
    ) -> Error {
        self.because(format_args!("{object}: expected {expected}, found {found}"))
    }
}

impl From<MinifloatError> for Error {
    fn from(error: MinifloatError) -> Self {
        use MinifloatError::*;
        let status = match error {
            NoNan { .. } | InvalidCode { .. } => Status::BadValue,
            Length { .. } | PartialValue { .. } => Status::BadShape,
            _ => Status::BadArgument,
        };
        status.because(error)
    }
}

impl From<TensorError> for Error {
    fn from(error: TensorError) -> Self {
        Status::BadShape.because(error)
    }
}

impl From<QuantError> for Error {
    fn from(error: QuantError) -> Self {
        use QuantError::*;
        let status = match error {
            Minifloat(error) => return error.into(),
            NonFinite { .. } | BeyondF32 { .. } => Status::BadValue,
            Axis { .. } | Length { .. } | TooLarge { .. } | Tensor(_) => Status::BadShape,
            DataType { .. } => Status::BadType,
            _ => Status::BadArgument,
        };
        status.because(error)
    }
}

impl From<LayoutError> for Error {
    fn from(error: LayoutError) -> Self {
        use LayoutError::*;
        let status = match error {
            Rank { .. } | Dims { .. } | Length { .. } | TooLarge | Shape(_) => Status::BadShape,
            Width { .. } => Status::BadType,
            _ => Status::BadArgument,
        };
        status.because(error)
    }
}

impl From<VerifyError> for Error {
    fn from(error: VerifyError) -> Self {
        match error {
            VerifyError::Type { .. } => Status::BadType.because(error),
            VerifyError::Dims { .. } => Status::BadShape.because(error),
            VerifyError::Minifloat(error) => error.into(),
            VerifyError::Quant(error) => error.into(),
            _ => Status::BadArgument.because(error),
        }
    }
}

thread_local! {
    static LAST_MESSAGE: RefCell<CString> = RefCell::default();
}

/// The message of this thread's latest call that failed, or "". It is valid until the next failure
/// on this thread.
#[unsafe(no_mangle)]
pub extern "C" fn tensorbits_last_error() -> *const c_char {
    LAST_MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs a call with IEEE arithmetic, and turns its error or its panic into a status.
pub(crate) fn boundary(call: impl FnOnce() -> Result<()>) -> Status {
    let outcome =
        catch_unwind(AssertUnwindSafe(|| with_ieee_floats(call))).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            Err(Status::InternalError.because(format_args!("a fault in tensorbits: {text}")))
        });
    let Err(Error { status, message }) = outcome else { return Status::Ok };
    // A thread that is ending may have lost its message already, and then only the status is left.
    let _ = LAST_MESSAGE.try_with(|last| last.replace(CString::new(message).unwrap_or_default()));
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(boundary(|| panic!("{}", 7)), Status::InternalError);
        LAST_MESSAGE.with_borrow(|message| assert_eq!(**message, *c"a fault in tensorbits: 7"));
    }
}
