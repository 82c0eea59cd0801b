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

/// A new C-contiguous array, as from `numpy.empty`. NumPy allocates it, because it asks the system
/// for huge pages and shows in `tracemalloc`.
pub(super) fn empty<'py>(of: Bound<'py, PyArrayDescr>, dims: &[usize]) -> PyResult<Array<'py>> {
    let py = of.py();
    let extent = dims.iter().try_fold(of.itemsize(), |bytes, &dim| bytes.checked_mul(dim.max(1)));
    let Some(extent) = extent.filter(|&extent| extent <= isize::MAX as usize / 2) else {
        let found = shape_text(dims);
        return Err(invalid(format!("expected a result that fits in memory, found shape {found}")));
    };
    if extent < ALIGN_FROM || dims.contains(&0) {
        // SAFETY: there is no data pointer.
        return unsafe { new_array(of, dims, ptr::null_mut()) };
    }
    // SAFETY: there is no data pointer.
    let owner = unsafe { new_array(dtype::<u8>(py), &[extent + CACHE_LINE], ptr::null_mut()) }?;
    let start = region(&owner).cast::<u8>().as_ptr();
    let aligned = start.wrapping_add(start.addr().wrapping_neg() % CACHE_LINE);
    // SAFETY: `extent` bytes from `aligned` lie inside `owner`, which becomes the array's base and
    // so outlives it. `PyArray_SetBaseObject` takes over the reference.
    unsafe {
        let array = new_array(of, dims, aligned)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), owner.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// # Safety
///
/// `data` must be null, for NumPy to allocate, or stay writable for the whole size and life of the
/// array.
unsafe fn new_array<'py>(
    of: Bound<'py, PyArrayDescr>,
    dims: &[usize],
    data: *mut u8,
) -> PyResult<Array<'py>> {
    let py = of.py();
    // Without data, any flag would ask for Fortran order.
    let flags = if data.is_null() { 0 } else { NPY_ARRAY_WRITEABLE };
    // SAFETY: NumPy takes over the dtype's reference, checks the rank before it reads the dims,
    // which have the size of its own, and returns a new array or null.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            get_type_object(py, NpyTypes::PyArray_Type),
            of.into_dtype_ptr(),
            c_int::try_from(dims.len()).unwrap_or(c_int::MAX),
            dims.as_ptr().cast_mut().cast(),
            ptr::null_mut(),
            data.cast(),
            flags,
            ptr::null_mut(),
        );
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}
