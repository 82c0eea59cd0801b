//! Named layouts.

use std::ffi::c_char;

use tensorbits::layout::{Conversion, Layout, Plan};
use tensorbits::tensor::DataType;

use crate::error::{Result, Status, boundary};
use crate::pointer::{missing, named, optional, or_zeros, store};
use crate::tensor::{DLTensor, View, transform};

/// The options of the calls on layouts.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct LayoutOptions {
    /// The layout of the plain tensor. The default is "nd", which suits the layouts of matrices.
    /// One that names axes, such as "nc1hwc0", needs "nchw", "nhwc" or the like.
    pub plain_layout: *const c_char,
    /// The elements in the innermost block. The default is the maker's for the type's width.
    pub c0: u32,
    /// Points to the bits of each padding element. The default is the maker's.
    pub fill: *const u64,
}

/// A plain tensor, and how it is laid out.
struct Pairing {
    plain: View,
    plain_layout: Layout,
    layout: Layout,
    c0: Option<u32>,
    fill: Option<u64>,
}

impl Pairing {
    /// # Safety
    ///
    /// The duty of the C caller.
    unsafe fn new(
        plain: *const DLTensor,
        layout: *const c_char,
        options: *const LayoutOptions,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let pairing = unsafe {
            let options = or_zeros(options);
            Self {
                plain: View::new("plain", plain)?,
                plain_layout: named("plain_layout", options.plain_layout)?.unwrap_or(Layout::Nd),
                layout: named("layout", layout)?.ok_or_else(|| missing("layout"))?,
                c0: Some(options.c0).filter(|&c0| c0 > 0),
                fill: optional(options.fill),
            }
        };
        if !pairing.plain_layout.is_plain() {
            let expected = "one that only orders axes";
            return Err(Status::BadArgument.expected(
                "plain_layout",
                expected,
                pairing.plain_layout,
            ));
        }
        Ok(pairing)
    }

    fn forward(&self) -> Result<Plan> {
        let conversion =
            Conversion::new(self.plain_layout, self.layout).c0(self.c0).fill(self.fill);
        Ok(conversion.plan(&self.plain.dims, self.plain.bits())?)
    }

    fn backward(&self) -> Result<Plan> {
        let conversion = Conversion::new(self.layout, self.plain_layout).c0(self.c0);
        Ok(conversion.plan_for_target(&self.plain.dims, self.plain.bits())?)
    }

    fn require_fit(&self, laid_out: &View, bytes: usize) -> Result<()> {
        if laid_out.data_type != DataType::UInt8 {
            laid_out.require_type(self.plain.data_type)?;
        }
        match laid_out.len == bytes {
            true => Ok(()),
            false => Err(Status::BadShape.expected(
                laid_out.name,
                format!("{bytes} bytes"),
                laid_out.len,
            )),
        }
    }
}

/// Gives the bytes that `plain` takes in `layout`, with its padding.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tensorbits_layout_bytes(
    plain: *const DLTensor,
    layout: *const c_char,
    options: *const LayoutOptions,
    bytes: *mut usize,
) -> Status {
    // SAFETY: the caller's duty.
    boundary(|| unsafe {
        store("bytes", bytes, Pairing::new(plain, layout, options)?.forward()?.target_len())
    })
}

/// Copies `plain` into a layout such as "fractal_nz" or "nvidia_scales_128x4". `laid_out` has its
/// type or is uint8, and has any dims with the size that tensorbits_layout_bytes gives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tensorbits_to_layout(
    plain: *const DLTensor,
    layout: *const c_char,
    laid_out: *const DLTensor,
    options: *const LayoutOptions,
) -> Status {
    boundary(|| {
        // SAFETY: the caller's duty.
        let (pairing, laid_out) =
            unsafe { (Pairing::new(plain, layout, options)?, View::new("laid_out", laid_out)?) };
        let plan = pairing.forward()?;
        pairing.require_fit(&laid_out, plan.target_len())?;
        transform(&pairing.plain, &laid_out, |input, out| Ok(plan.run(&input.bytes, out)?))
    })
}

/// Undoes tensorbits_to_layout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tensorbits_from_layout(
    laid_out: *const DLTensor,
    layout: *const c_char,
    plain: *const DLTensor,
    options: *const LayoutOptions,
) -> Status {
    boundary(|| {
        // SAFETY: the caller's duty.
        let (pairing, laid_out) =
            unsafe { (Pairing::new(plain, layout, options)?, View::new("laid_out", laid_out)?) };
        let plan = pairing.backward()?;
        pairing.require_fit(&laid_out, plan.source_len())?;
        transform(&laid_out, &pairing.plain, |input, out| Ok(plan.run(&input.bytes, out)?))
    })
}
