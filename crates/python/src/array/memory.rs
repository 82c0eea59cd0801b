//! The calls into NumPy's C interface.

#![allow(unsafe_code, reason = "this is the foreign boundary")]

use std::ffi::c_int;
use std::ptr::{self, NonNull};

use numpy::npyffi::{NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, get_type_object};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods, dtype};
use pyo3::prelude::*;

use crate::arguments::{invalid, shape_text};

type Array<'py> = Bound<'py, PyUntypedArray>;

/// A vector store that straddles two cache lines costs about twice as much.
const CACHE_LINE: usize = 64;
/// Aligning takes a second array object, which a result smaller than this would not repay.
const ALIGN_FROM: usize = 8 << 10;
/// From this size on, memory comes fresh from the system, where zeros cost nothing.
const FRESH_FROM: usize = 32 << 20;

/// The bytes of an array that is C-contiguous.
pub(super) fn region(array: &Array<'_>) -> NonNull<[u8]> {
    debug_assert!(array.is_c_contiguous());
    // SAFETY: the object is a live array.
    let data = unsafe { (*array.as_array_ptr()).fields.data };
    match NonNull::new(data.cast()) {
        Some(data) => NonNull::slice_from_raw_parts(data, array.len() * array.dtype().itemsize()),
        None => NonNull::slice_from_raw_parts(NonNull::dangling(), 0),
    }
}

pub(super) fn is_writable(array: &Array<'_>) -> bool {
    // SAFETY: the object is a live array.
    unsafe { (*array.as_array_ptr()).fields.flags & NPY_ARRAY_WRITEABLE != 0 }
}

/// A new C-contiguous array whose bytes are arbitrary, but may be read. NumPy allocates it, because
/// it asks the system for huge pages and shows in `tracemalloc`.
pub(super) fn initialised<'py>(
    of: Bound<'py, PyArrayDescr>,
    dims: &[usize],
) -> PyResult<Array<'py>> {
    let py = of.py();
    let extent = dims.iter().try_fold(of.itemsize(), |bytes, &dim| bytes.checked_mul(dim.max(1)));
    let Some(extent) = extent.filter(|&extent| extent <= isize::MAX as usize / 2) else {
        let found = shape_text(dims);
        return Err(invalid(format!("expected a result that fits in memory, found shape {found}")));
    };
    if extent < ALIGN_FROM || dims.contains(&0) {
        return allocate(of, dims, true);
    }
    let zeroed = extent >= FRESH_FROM;
    let owner = allocate(dtype::<u8>(py), &[extent + CACHE_LINE], zeroed)?;
    if !zeroed {
        // SAFETY: the array is new.
        unsafe { initialise(region(&owner)) };
    }
    let start = region(&owner).cast::<u8>().as_ptr();
    let aligned = start.wrapping_add(start.addr().wrapping_neg() % CACHE_LINE);
    let view = View { data: aligned, dims, strides: None, is_writable: true };
    // SAFETY: `extent` writable bytes from `aligned` lie inside `owner`.
    unsafe { over(owner.into_any(), of, view) }
}

fn allocate<'py>(
    of: Bound<'py, PyArrayDescr>,
    dims: &[usize],
    zeroed: bool,
) -> PyResult<Array<'py>> {
    let py = of.py();
    let sizes = dims.as_ptr().cast_mut().cast();
    // SAFETY: NumPy takes over the dtype's reference, checks the rank before it reads the dims,
    // which have the size of its own, and returns a new array or null.
    unsafe {
        let array = match zeroed {
            true => PY_ARRAY_API.PyArray_Zeros(py, rank(dims), sizes, of.into_dtype_ptr(), 0),
            false => PY_ARRAY_API.PyArray_Empty(py, rank(dims), sizes, of.into_dtype_ptr(), 0),
        };
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}

/// Initialises `bytes` to arbitrary values, without the pass over them that zeroing would take.
///
/// To the compiler, the assembly block may write every byte, and leaving them as they are is one
/// such outcome. That needs the bytes to keep their values. A page that an allocator has lazily
/// given back to the system may still turn to zeros until it is written, so each is written first.
///
/// # Safety
///
/// `bytes` must be writable, and not in use.
unsafe fn initialise(bytes: NonNull<[u8]>) {
    const SMALLEST_PAGE: usize = 4096;
    let start = bytes.cast::<u8>().as_ptr();
    // SAFETY: every write is within `bytes`, and the assembly block is empty.
    unsafe {
        for offset in (0..bytes.len()).step_by(SMALLEST_PAGE).chain(bytes.len().checked_sub(1)) {
            start.add(offset).write_volatile(0);
        }
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        std::arch::asm!("/* {} */", in(reg) start, options(nostack, preserves_flags));
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        start.write_bytes(0, bytes.len());
    }
}

/// Memory that something else owns.
pub(super) struct View<'a> {
    pub(super) data: *mut u8,
    pub(super) dims: &'a [usize],
    /// In elements, or `None` for row-major order.
    pub(super) strides: Option<&'a [i64]>,
    pub(super) is_writable: bool,
}

/// An array over `view`, which keeps `owner` alive.
///
/// # Safety
///
/// The view must be true while `owner` lives, and have a stride for each dim if it has any.
pub(super) unsafe fn over<'py>(
    owner: Bound<'py, PyAny>,
    of: Bound<'py, PyArrayDescr>,
    View { data, dims, strides, is_writable }: View<'_>,
) -> PyResult<Array<'py>> {
    let py = of.py();
    if data.is_null() {
        // Only an empty array may lack memory, and NumPy would allocate some for it.
        return if dims.contains(&0) {
            initialised(of, dims)
        } else {
            Err(invalid("expected memory, found none"))
        };
    }
    let in_bytes = |&stride: &i64| (stride as isize).wrapping_mul(of.itemsize() as isize);
    let mut strides: Option<Vec<_>> = strides.map(|strides| strides.iter().map(in_bytes).collect());
    // SAFETY: as in `allocate`. `PyArray_SetBaseObject` takes over the owner's reference.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            get_type_object(py, NpyTypes::PyArray_Type),
            of.into_dtype_ptr(),
            rank(dims),
            dims.as_ptr().cast_mut().cast(),
            strides.as_mut().map_or(ptr::null_mut(), |strides| strides.as_mut_ptr()),
            data.cast(),
            if is_writable { NPY_ARRAY_WRITEABLE } else { 0 },
            ptr::null_mut(),
        );
        let array: Array<'py> = Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked();
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), owner.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

fn rank(dims: &[usize]) -> c_int {
    c_int::try_from(dims.len()).unwrap_or(c_int::MAX)
}
