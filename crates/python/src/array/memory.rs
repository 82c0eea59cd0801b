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

/// A new C-contiguous array of zeros. NumPy allocates it, because it asks the system for huge pages
/// and shows in `tracemalloc`.
pub(super) fn zeros<'py>(of: Bound<'py, PyArrayDescr>, dims: &[usize]) -> PyResult<Array<'py>> {
    let py = of.py();
    let extent = dims.iter().try_fold(of.itemsize(), |bytes, &dim| bytes.checked_mul(dim.max(1)));
    let Some(extent) = extent.filter(|&extent| extent <= isize::MAX as usize / 2) else {
        let found = shape_text(dims);
        return Err(invalid(format!("expected a result that fits in memory, found shape {found}")));
    };
    if extent < ALIGN_FROM || dims.contains(&0) {
        return unaligned_zeros(of, dims);
    }
    let owner = unaligned_zeros(dtype::<u8>(py), &[extent + CACHE_LINE])?;
    let start = region(&owner).cast::<u8>().as_ptr();
    let aligned = start.wrapping_add(start.addr().wrapping_neg() % CACHE_LINE);
    let view = View { data: aligned, dims, strides: None, is_writable: true };
    // SAFETY: `extent` writable bytes from `aligned` lie inside `owner`.
    unsafe { over(owner.into_any(), of, view) }
}

fn unaligned_zeros<'py>(of: Bound<'py, PyArrayDescr>, dims: &[usize]) -> PyResult<Array<'py>> {
    let py = of.py();
    // SAFETY: NumPy takes over the dtype's reference, checks the rank before it reads the dims,
    // which have the size of its own, and returns a new array or null.
    unsafe {
        let sizes = dims.as_ptr().cast_mut().cast();
        let array = PY_ARRAY_API.PyArray_Zeros(py, rank(dims), sizes, of.into_dtype_ptr(), 0);
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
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
            zeros(of, dims)
        } else {
            Err(invalid("expected memory, found none"))
        };
    }
    let in_bytes = |&stride: &i64| (stride as isize).wrapping_mul(of.itemsize() as isize);
    let mut strides: Option<Vec<_>> = strides.map(|strides| strides.iter().map(in_bytes).collect());
    // SAFETY: as in `unaligned_zeros`. `PyArray_SetBaseObject` takes over the owner's reference.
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
