//! NumPy arrays over the memory of DLPack capsules. NumPy's own `from_dlpack` knows neither
//! bfloat16 nor the narrow floats, and gives read-only arrays for older producers.

#![allow(unsafe_code, reason = "this is the foreign boundary")]

use std::ffi::{CStr, c_void};

use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tensorbits::tensor::{DataType, DlpackType};

use super::memory;
use crate::arguments::invalid;

const VERSIONED: &CStr = c"dltensor_versioned";
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;
const IS_PADDED: u64 = 4;
/// NumPy's limit.
const MOST_DIMS: usize = 64;

/// `DLTensor`, which is also how `DLManagedTensor` begins.
#[repr(C)]
struct Tensor {
    data: *mut u8,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    manager: [*mut c_void; 2],
    flags: u64,
    tensor: Tensor,
}

/// An array over the capsule of a CPU tensor, and the name of the type that its integers stand in
/// for, if any. The capsule is not consumed, so it frees the tensor when the array has gone.
#[pyfunction(name = "_view_capsule")]
pub(crate) fn view_capsule<'py>(
    capsule: Bound<'py, PyCapsule>,
) -> PyResult<(Bound<'py, PyUntypedArray>, Option<&'static str>)> {
    let (tensor, flags) = contents(&capsule)?;
    let rank = usize::try_from(tensor.rank).ok().filter(|&rank| rank <= MOST_DIMS);
    let rank = rank.ok_or_else(|| invalid(format!("expected a rank, found {}", tensor.rank)))?;
    let read = |numbers: *const i64| match rank {
        0 => Some(&[][..]),
        // SAFETY: DLPack promises a number for each dim, while the capsule lives.
        _ => (!numbers.is_null()).then(|| unsafe { std::slice::from_raw_parts(numbers, rank) }),
    };
    let dims = read(tensor.shape).unwrap_or_default().iter().map(|&dim| usize::try_from(dim));
    let mut dims = dims.collect::<Result<Vec<_>, _>>().map_err(invalid)?;
    let mut strides = read(tensor.strides).map(<[i64]>::to_vec);

    let found = DlpackType { code: tensor.code, bits: tensor.bits };
    let (numpy_name, stand_in) = match (DataType::from_dlpack_type(found), tensor.lanes) {
        (Some(DataType::Float4E2M1Fn), 2) => ("uint8", Some("float4_e2m1fn_x2")),
        (Some(DataType::Float4E2M1Fn), 1) if flags & IS_PADDED == 0 => {
            pair_up(&mut dims, strides.as_deref_mut())?;
            ("uint8", Some("float4_e2m1fn_x2"))
        }
        (Some(DataType::BFloat16), 1) => ("int16", Some("bfloat16")),
        (Some(data_type), 1) if tensor.bits >= 8 || flags & IS_PADDED != 0 => {
            let is_narrow = tensorbits::quant::float_format_of(data_type).is_some();
            if is_narrow { ("uint8", Some(data_type.name())) } else { (data_type.name(), None) }
        }
        _ => {
            let Tensor { code, bits, lanes, .. } = tensor;
            return Err(PyTypeError::new_err(format!(
                "expected numbers in whole bytes, or packed FP4, found DLPack's type {code} with \
                 {bits} bits and {lanes} lanes; pass the bytes as uint8"
            )));
        }
    };
    let dtype = PyArrayDescr::new(capsule.py(), numpy_name)?;
    let data = tensor.data.wrapping_add(tensor.byte_offset as usize);
    // What is written to a copy would never reach the caller.
    let is_writable = flags & (READ_ONLY | IS_COPIED) == 0;
    let view = memory::View { data, dims: &dims, strides: strides.as_deref(), is_writable };
    // SAFETY: the producer describes this memory, and keeps it while the capsule lives.
    Ok((unsafe { memory::over(capsule.clone().into_any(), dtype, view) }?, stand_in))
}

fn contents<'a>(capsule: &'a Bound<'_, PyCapsule>) -> PyResult<(&'a Tensor, u64)> {
    let (tensor, flags) = if capsule.is_valid_checked(Some(VERSIONED)) {
        let managed = capsule.pointer_checked(Some(VERSIONED))?.cast::<Versioned>();
        // SAFETY: every version of the struct begins with its major version.
        let major = unsafe { managed.cast::<u32>().read() };
        if major != 1 {
            return Err(invalid(format!("expected DLPack's version 1, found {major}")));
        }
        // SAFETY: the name and the version say what the pointer is, and the capsule owns it.
        let managed = unsafe { managed.as_ref() };
        (&managed.tensor, managed.flags)
    } else {
        // SAFETY: the name says what the pointer is, and the capsule owns it.
        (unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref() }, 0)
    };
    // The CPU's memory, or such memory that CUDA or ROCm has pinned.
    match tensor.device[0] {
        1 | 3 | 11 => Ok((tensor, flags)),
        device => Err(PyTypeError::new_err(format!(
            "expected an array on the CPU, found one on DLPack's device type {device}"
        ))),
    }
}

/// Counts 4-bit elements in bytes.
fn pair_up(dims: &mut [usize], strides: Option<&mut [i64]>) -> PyResult<()> {
    let (outer_strides, last_stride) = match strides.and_then(<[i64]>::split_last_mut) {
        Some((last, outer)) => (outer, *last),
        None => (&mut [][..], 1),
    };
    match dims.last_mut() {
        Some(last)
            if *last % 2 == 0 && last_stride == 1 && outer_strides.iter().all(|s| s % 2 == 0) =>
        {
            *last /= 2;
            outer_strides.iter_mut().for_each(|stride| *stride /= 2);
            Ok(())
        }
        _ => Err(invalid("expected packed FP4 in rows of whole bytes, found other rows")),
    }
}
