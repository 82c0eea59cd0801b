//! DLPack tensors as contiguous bytes. A strided tensor, or an output that overlaps another
//! argument, goes through a copy.

use std::borrow::Cow;
use std::ffi::{c_char, c_void};
use std::ops::Range;

use tensorbits::minifloat::{FloatType, Floats, packed_len};
use tensorbits::quant::float_type_of;
use tensorbits::tensor::{DataType, DlpackType, Tensor};

use crate::error::{Result, Status, boundary};
use crate::pointer::{self, named, required};

/// DLPack's `DLTensor`, with its nested structs written out.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DLTensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

const CPU: i32 = 1;
/// The CPU's memory, and such memory that CUDA or ROCm has pinned.
const HOST_DEVICES: [i32; 3] = [CPU, 3, 11];

/// Describes contiguous memory, and keeps both pointers. `type_name` is one of NumPy or ml_dtypes,
/// such as "float32", "bfloat16", "uint8" or "float8_e4m3fn". An unknown name gives a tensor that
/// every call refuses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tensorbits_tensor(
    data: *const c_void,
    type_name: *const c_char,
    ndim: i32,
    shape: *const i64,
) -> DLTensor {
    let mut found = None;
    boundary(|| {
        // SAFETY: the caller's duty.
        found =
            unsafe { named::<DataType>("type_name", type_name) }?.and_then(DataType::dlpack_type);
        Ok(())
    });
    let DlpackType { code, bits } = found.unwrap_or(DlpackType { code: 0, bits: 0 });
    DLTensor {
        data: data.cast_mut(),
        device_type: CPU,
        device_id: 0,
        ndim,
        code,
        bits,
        lanes: 1,
        shape,
        strides: std::ptr::null(),
        byte_offset: 0,
    }
}

/// A checked tensor whose memory is there for the length of the call.
#[derive(Debug)]
pub(crate) struct View {
    pub(crate) name: &'static str,
    pub(crate) data_type: DataType,
    pub(crate) dims: Vec<usize>,
    start: *mut u8,
    /// The bytes of all elements, packed.
    pub(crate) len: usize,
    /// The bytes that lie together.
    run: usize,
    /// The count and the stride in bytes of each axis that the runs lie along, innermost first.
    axes: Vec<(usize, isize)>,
    /// The addresses from its least byte to its greatest.
    span: Range<usize>,
}

impl View {
    /// # Safety
    ///
    /// `tensor` must be null, or describe memory that stays there while the view lives.
    pub(crate) unsafe fn new(name: &'static str, tensor: *const DLTensor) -> Result<Self> {
        // SAFETY: the caller's promise covers the struct, its shape and its strides.
        let (tensor, dims, strides) = unsafe {
            let tensor = required(name, tensor)?;
            let dims = pointer::dims(name, tensor.ndim, tensor.shape)?;
            let stride = |axis| tensor.strides.add(axis).read_unaligned();
            let strides =
                (!tensor.strides.is_null()).then(|| (0..dims.len()).map(stride).collect());
            (tensor, dims, strides)
        };
        Self::checked(name, tensor, dims, strides)
    }

    /// As [`new`](Self::new), where null means none.
    pub(crate) unsafe fn optional(
        name: &'static str,
        tensor: *const DLTensor,
    ) -> Result<Option<Self>> {
        // SAFETY: the caller's promise.
        (!tensor.is_null()).then(|| unsafe { Self::new(name, tensor) }).transpose()
    }

    fn checked(
        name: &'static str,
        tensor: DLTensor,
        mut dims: Vec<usize>,
        strides: Option<Vec<i64>>,
    ) -> Result<Self> {
        let DLTensor { code, bits, lanes, device_type, .. } = tensor;
        if !HOST_DEVICES.contains(&device_type) {
            let found = format_args!("device type {device_type}");
            return Err(Status::BadType.expected(name, "a tensor on the CPU", found));
        }
        // torch gives FP4 as pairs.
        let data_type = DataType::from_dlpack_type(DlpackType { code, bits })
            .filter(|_| lanes == 1 || (bits, lanes) == (4, 2))
            .ok_or_else(|| {
                let found = format!("code {code} with {bits} bits and {lanes} lanes");
                Status::BadType.expected(name, "one of DLPack's number types", found)
            })?;
        let too_large =
            || Status::BadShape.expected(name, "a size that fits in memory", format!("{dims:?}"));
        let item_bits = u32::from(bits) * u32::from(lanes);
        let extent = dims
            .iter()
            .try_fold(item_bits as isize, |size, &dim| size.checked_mul(dim.max(1) as isize));
        extent.ok_or_else(too_large)?;
        let len = packed_len(dims.iter().product(), item_bits);
        if tensor.data.is_null() && len > 0 {
            return Err(Status::BadArgument.expected(name, "data", "NULL"));
        }

        let mut items_in_run = 1;
        let mut axes = Vec::new();
        for (axis, &dim) in dims.iter().enumerate().rev().filter(|&(_, &dim)| dim != 1 && len > 0) {
            match strides.as_ref().map(|strides| strides[axis]) {
                Some(stride) if !axes.is_empty() || stride != items_in_run as i64 => {
                    let stride_bits = (stride as isize).checked_mul(item_bits as isize);
                    axes.push((dim, stride_bits.ok_or_else(too_large)?));
                }
                _ => items_in_run *= dim,
            }
        }
        let run_bits = items_in_run * item_bits as usize;
        if !axes.is_empty()
            && (!run_bits.is_multiple_of(8) || axes.iter().any(|axis| axis.1 % 8 != 0))
        {
            let found = format!("strides {:?}", strides.unwrap_or_default());
            return Err(Status::BadShape.expected(name, "packed rows of whole bytes", found));
        }
        axes.iter_mut().for_each(|(_, stride)| *stride /= 8);
        let run = if axes.is_empty() { len } else { run_bits / 8 };

        let start = tensor.data.cast::<u8>().wrapping_add(tensor.byte_offset as usize);
        let span = span_of(start.addr(), run, &axes).ok_or_else(too_large)?;
        if lanes == 2 {
            match dims.last_mut() {
                Some(last) => *last *= 2,
                None => dims.push(2),
            }
        }
        Ok(Self { name, data_type, dims, start, len, run, axes, span })
    }

    pub(crate) fn count(&self) -> usize {
        self.dims.iter().product()
    }

    pub(crate) fn bits(&self) -> u32 {
        self.data_type.bits().expect("DLPack's types have a width")
    }

    pub(crate) fn float_type(&self) -> Result<FloatType> {
        let expected = "float64, float32, float16 or bfloat16";
        float_type_of(self.data_type)
            .ok_or_else(|| Status::BadType.expected(self.name, expected, self.data_type))
    }

    pub(crate) fn require_type(&self, expected: DataType) -> Result<()> {
        match self.data_type == expected {
            true => Ok(()),
            false => Err(Status::BadType.expected(self.name, expected, self.data_type)),
        }
    }

    /// A flat tensor fits any dims of its size, and dims of 1 do not count. Other dims of the same
    /// size are refused, since they are most likely transposed.
    pub(crate) fn require_dims(&self, expected: &[usize]) -> Result<()> {
        let [ours, theirs] =
            [&self.dims, expected].map(|dims| dims.iter().filter(|&&dim| dim != 1));
        if self.dims == [expected.iter().product::<usize>()] || ours.eq(theirs) {
            return Ok(());
        }
        Err(Status::BadShape.expected(
            self.name,
            format!("dims {expected:?}"),
            format!("{:?}", self.dims),
        ))
    }

    /// Calls `visit` with the address of each run, in row-major order.
    fn for_each_run(&self, mut visit: impl FnMut(*mut u8, usize)) {
        let (&(count, stride), outer) = self.axes.split_first().unwrap_or((&(1, 0), &[]));
        for row in 0..self.len.checked_div(count * self.run).unwrap_or(0) {
            let mut rest = row;
            let mut start = self.start;
            for &(count, stride) in outer {
                start = start.wrapping_offset((rest % count) as isize * stride);
                rest /= count;
            }
            for at in 0..count {
                visit(start.wrapping_offset(at as isize * stride), (row * count + at) * self.run);
            }
        }
    }

    fn buffer(&self) -> Result<Vec<u8>> {
        let mut buffer = Vec::new();
        buffer.try_reserve_exact(self.len).map_err(|_| {
            Status::BadShape.expected(
                self.name,
                "a size that fits in memory",
                format!("{:?}", self.dims),
            )
        })?;
        buffer.resize(self.len, 0);
        Ok(buffer)
    }

    pub(crate) fn read(&self) -> Result<Input<'_>> {
        if self.axes.is_empty() && self.len > 0 {
            // SAFETY: the tensor is contiguous and there, and an `Output` that overlaps it is only
            // written once the call's inputs are done with.
            let bytes = unsafe { std::slice::from_raw_parts(self.start, self.len) };
            return Ok(Input { view: self, bytes: bytes.into() });
        }
        let mut bytes = self.buffer()?;
        // SAFETY: each run is part of the tensor, and has its place in the new buffer.
        self.for_each_run(|run, at| unsafe { copy(run, bytes.as_mut_ptr().add(at), self.run) });
        Ok(Input { view: self, bytes: bytes.into() })
    }

    /// `arguments` must hold every other tensor of the call.
    pub(crate) fn write<'a>(
        &self,
        arguments: impl IntoIterator<Item = &'a Self>,
    ) -> Result<Output<'_>> {
        let overlaps = |other: &Self| {
            !std::ptr::eq(other, self)
                && other.span.start.max(self.span.start) < other.span.end.min(self.span.end)
        };
        let is_direct =
            self.axes.is_empty() && self.len > 0 && !arguments.into_iter().any(overlaps);
        Ok(Output { view: self, staged: if is_direct { None } else { Some(self.buffer()?) } })
    }
}

fn span_of(start: usize, run: usize, axes: &[(usize, isize)]) -> Option<Range<usize>> {
    axes.iter().try_fold(start..start.checked_add(run)?, |span, &(count, stride)| {
        let reach = stride.checked_mul(count as isize - 1)?;
        Some(
            span.start.checked_add_signed(reach.min(0))?
                ..span.end.checked_add_signed(reach.max(0))?,
        )
    })
}

/// As `copy_nonoverlapping`, without a call for a single element.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            1 => to.copy_from_nonoverlapping(from, 1),
            2 => to.copy_from_nonoverlapping(from, 2),
            4 => to.copy_from_nonoverlapping(from, 4),
            _ => to.copy_from_nonoverlapping(from, len),
        }
    }
}

/// A tensor's elements in row-major order.
pub(crate) struct Input<'a> {
    view: &'a View,
    pub(crate) bytes: Cow<'a, [u8]>,
}

impl<'a> Input<'a> {
    pub(crate) fn floats(&self) -> Result<Floats<'_>> {
        Ok(Floats::from_bytes(self.view.float_type()?, &self.bytes)?)
    }

    pub(crate) fn into_tensor(self) -> Result<Tensor<'a>> {
        let View { name, data_type, dims, .. } = self.view;
        Ok(match self.bytes {
            Cow::Borrowed(bytes) => Tensor::new(*name, *data_type, dims, bytes)?,
            Cow::Owned(bytes) => Tensor::new(*name, *data_type, dims, bytes)?,
        })
    }
}

/// Room for a tensor's elements in row-major order.
#[must_use = "a staged result only reaches the caller through `finish`"]
pub(crate) struct Output<'a> {
    view: &'a View,
    staged: Option<Vec<u8>>,
}

impl Output<'_> {
    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        match &mut self.staged {
            Some(staged) => staged,
            // SAFETY: the tensor is contiguous and there, and overlaps no other of this call.
            None => unsafe { std::slice::from_raw_parts_mut(self.view.start, self.view.len) },
        }
    }

    /// No input may be read after this.
    pub(crate) fn finish(self) {
        let Self { view, staged: Some(staged) } = self else { return };
        // SAFETY: each run is part of the tensor, and has its place in the staged bytes.
        view.for_each_run(|run, at| unsafe { copy(staged.as_ptr().add(at), run, view.run) });
    }
}

/// Runs `work` from the bytes of one tensor to those of another.
pub(crate) fn transform(
    from: &View,
    to: &View,
    work: impl FnOnce(&Input<'_>, &mut [u8]) -> Result<()>,
) -> Result<()> {
    let mut output = to.write([from])?;
    work(&from.read()?, output.bytes())?;
    output.finish();
    Ok(())
}
