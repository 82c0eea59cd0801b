//! Quantised tensors.

use std::ffi::c_char;

use tensorbits::minifloat::FloatsMut;
use tensorbits::quant::{self, Part, Parts, Quantizer, Scheme, TensorScale, float_format_of};
use tensorbits::tensor::DataType;

use crate::cast::rounding_named;
use crate::error::{Result, Status, boundary};
use crate::pointer::{dims, missing, named, or_zeros, required, store};
use crate::tensor::{DLTensor, View};

/// A quantised tensor, as tensors for its parts.
///
/// Each part is flat or has the dims given below. It has its own type, or is uint8 with the size
/// that tensorbits_quantized_bytes gives. A part that the scheme lacks is NULL.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Quantized {
    /// A scheme's name, such as "mxfp4" or "nvfp4", or its text, such as
    /// "int4:64:float16:zero_point".
    pub scheme: *const c_char,
    /// The number of dims of the values.
    pub ndim: i32,
    /// The dims of the values.
    pub shape: *const i64,
    /// The axis along which the blocks run, counted back from the last: 0 is the last.
    pub axis_from_end: u32,
    /// The packed elements, with each row starting on a byte.
    pub data: *const DLTensor,
    /// The scales in row-major order: the values' dims, counted in blocks.
    pub scales: *const DLTensor,
    /// An int8 for each block.
    pub zero_points: *const DLTensor,
    /// A minimum for each block, of the scales' type.
    pub minimums: *const DLTensor,
    /// A byte for each sub-block of a K-quant.
    pub sub_scales: *const DLTensor,
    /// A byte for each sub-block of a K-quant with minimums.
    pub sub_minimums: *const DLTensor,
    /// NVFP4's second scale. tensorbits_quantize sets it.
    pub tensor_scale: f32,
    /// If not 0, the blocks' scales are divided by the tensor scale, and not multiplied.
    pub tensor_scale_divides: i32,
}

/// The bytes of each part of a quantised tensor, or 0 for a part that its scheme lacks.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs, reason = "the fields are those of the parts")]
pub struct PartBytes {
    pub data: usize,
    pub scales: usize,
    pub zero_points: usize,
    pub minimums: usize,
    pub sub_scales: usize,
    pub sub_minimums: usize,
}

/// The options of tensorbits_quantize.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct QuantizeOptions {
    /// The rule for the scales: "floor", "ceil", "rceil", "even", "max" or "search". The default is
    /// "floor" for MX, and else "max".
    pub rule: *const c_char,
    /// "torchao", "llmcompressor" or "modelopt", to follow that tool's arithmetic to the bit.
    pub like: *const c_char,
    /// How the elements are rounded, as in tensorbits_cast_options.
    pub rounding: *const c_char,
    /// The seed of stochastic rounding.
    pub seed: u64,
    /// If not 0, the tensor scale is read and not chosen.
    pub keep_tensor_scale: i32,
    /// If not 0, every part but the data is read and not chosen.
    pub keep_scales: i32,
}

/// What a quantised tensor is, apart from its bytes.
struct Description {
    scheme: Scheme,
    dims: Vec<usize>,
    axis: usize,
}

impl Description {
    /// # Safety
    ///
    /// The duty of the C caller.
    unsafe fn of(quantized: &Quantized) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (scheme, dims) = unsafe {
            (
                named("scheme", quantized.scheme)?,
                dims("the quantised tensor", quantized.ndim, quantized.shape)?,
            )
        };
        let found = quantized.axis_from_end;
        let axis = dims.len().saturating_sub(1).checked_sub(found as usize).ok_or_else(|| {
            Status::BadShape.expected("axis_from_end", format!("an axis of {dims:?}"), found)
        })?;
        Ok(Self { scheme: scheme.ok_or_else(|| missing("scheme"))?, dims, axis })
    }
}

/// A checked quantised tensor whose memory is there for the length of the call.
pub(crate) struct QuantizedView {
    description: Description,
    views: Parts<View>,
    tensor_scale: Option<TensorScale>,
}

impl QuantizedView {
    /// # Safety
    ///
    /// The duty of the C caller.
    pub(crate) unsafe fn new(quantized: *const Quantized) -> Result<Self> {
        // SAFETY: the caller's promise.
        let quantized = unsafe { required("quantized", quantized) }?;
        // SAFETY: the caller's promise.
        let description = unsafe { Description::of(&quantized) }?;
        let Description { scheme, ref dims, axis } = description;
        let given = Parts {
            zero_points: Some(("zero_points", quantized.zero_points)),
            minimums: Some(("minimums", quantized.minimums)),
            sub_scales: Some(("sub_scales", quantized.sub_scales)),
            sub_minimums: Some(("sub_minimums", quantized.sub_minimums)),
            ..Parts::new(("data", quantized.data), ("scales", quantized.scales))
        };
        let is_unused = |&(part, (_, tensor)): &(Part, &(_, *const DLTensor))| {
            !tensor.is_null() && scheme.parts().get(part).is_none()
        };
        if let Some((_, (name, _))) = given.iter().find(is_unused) {
            return Err(Status::BadArgument.expected(
                name,
                format!("NULL for {scheme}"),
                "a tensor",
            ));
        }
        let views = scheme.part_forms(dims, Some(axis))?.try_map_buffers(
            |part, (data_type, part_dims)| {
                let &(name, tensor) = given.get(part).expect("every part is listed");
                // SAFETY: the caller's promise.
                let view = unsafe { View::new(name, tensor) }?;
                let is_element = float_format_of(view.data_type) == Some(scheme.element())
                    || view.data_type.name() == scheme.element().name();
                match (part, view.data_type) {
                    (Part::Codes, _) if is_element => view.require_dims(dims)?,
                    // Bytes that stand for wider numbers only have to be as many.
                    (_, DataType::UInt8) if data_type.bits() > Some(8) => {}
                    (_, DataType::UInt8) => view.require_dims(&part_dims)?,
                    _ => {
                        view.require_type(data_type).and_then(|()| view.require_dims(&part_dims))?
                    }
                }
                Ok::<_, crate::error::Error>(view)
            },
        )?;
        let tensor_scale =
            scheme.has_tensor_scale().then_some(match quantized.tensor_scale_divides {
                0 => TensorScale::Multiplier(quantized.tensor_scale),
                _ => TensorScale::Divisor(quantized.tensor_scale),
            });
        Ok(Self { description, views: views.with_tensor_scale(None), tensor_scale })
    }

    pub(crate) fn views(&self) -> impl Iterator<Item = &View> {
        self.views.iter().map(|(_, view)| view)
    }

    pub(crate) fn read(&self) -> Result<quant::Quantized<'_>> {
        // A struct that was zeroed and never given its scale would decode to zeros.
        if let Some(found) = self.tensor_scale.map(TensorScale::value).filter(|&value| value == 0.0)
        {
            return Err(Status::BadArgument.expected("tensor_scale", "a scale", found));
        }
        let Description { scheme, ref dims, axis } = self.description;
        let parts =
            self.views.as_ref().try_map_buffers(|_, view| view.read().map(|input| input.bytes))?;
        Ok(quant::Quantized::new(
            scheme,
            dims,
            Some(axis),
            parts.with_tensor_scale(self.tensor_scale),
        )?)
    }

    /// Gives the tensor scale.
    fn fill(&self, values: &View, quantizer: Quantizer) -> Result<Option<TensorScale>> {
        let mut outputs =
            self.views.as_ref().try_map(|_, view| view.write(self.views().chain([values])))?;
        let buffers = outputs.as_mut().map(|_, output| output.bytes());
        let tensor_scale = quantizer.quantize_parts_into(
            values.read()?.floats()?,
            &self.description.dims,
            buffers,
        )?;
        outputs.map(|_, output| output.finish());
        Ok(tensor_scale)
    }

    fn fill_data(&self, values: &View, quantizer: Quantizer) -> Result<Option<TensorScale>> {
        let dims = &self.description.dims;
        let quantized =
            quantizer.quantize_under(values.read()?.floats()?, dims, &self.read()?.parts())?;
        let mut output = self.views.codes.write([])?;
        output.bytes().copy_from_slice(quantized.data());
        output.finish();
        Ok(self.tensor_scale)
    }
}

/// Gives the size of each part. Only the scheme, the dims and the axis of `quantized` are read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tensorbits_quantized_bytes(
    quantized: *const Quantized,
    bytes: *mut PartBytes,
) -> Status {
    // SAFETY: the caller's duty.
    boundary(|| unsafe {
        let Description { scheme, dims, axis } =
            Description::of(&required("quantized", quantized)?)?;
        let parts = scheme.part_bytes(&dims, Some(axis))?;
        let sizes = PartBytes {
            data: parts.codes,
            scales: parts.scales,
            zero_points: parts.zero_points.unwrap_or(0),
            minimums: parts.minimums.unwrap_or(0),
            sub_scales: parts.sub_scales.unwrap_or(0),
            sub_minimums: parts.sub_minimums.unwrap_or(0),
        };
        store("bytes", bytes, sizes)
    })
}

/// Quantises float64, float32, float16 or bfloat16 `values` into the parts of `quantized`, and sets
/// its tensor scale if the scheme has one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tensorbits_quantize(
    values: *const DLTensor,
    quantized: *mut Quantized,
    options: *const QuantizeOptions,
) -> Status {
    // SAFETY: the caller's duty.
    boundary(|| unsafe {
        let options = or_zeros(options);
        let (values, target) = (View::new("values", values)?, QuantizedView::new(quantized)?);
        let Description { scheme, ref dims, axis } = target.description;
        values.require_dims(dims)?;
        let mut quantizer = Quantizer::new(scheme).axis(axis);
        quantizer = named("rule", options.rule)?.map_or(quantizer, |rule| quantizer.rule(rule));
        quantizer = named("like", options.like)?.map_or(quantizer, |maker| quantizer.like(maker));
        quantizer = rounding_named(options.rounding, options.seed)?
            .map_or(quantizer, |mode| quantizer.rounding(mode));
        let kept = target.tensor_scale.filter(|_| options.keep_tensor_scale != 0);
        quantizer = kept.map_or(quantizer, |scale| quantizer.tensor_scale(scale));

        let chosen = match options.keep_scales {
            0 => target.fill(&values, quantizer)?,
            _ => target.fill_data(&values, quantizer)?,
        };
        let Some(chosen) = chosen else { return Ok(()) };
        let tensor_scale_divides = matches!(chosen, TensorScale::Divisor(_)).into();
        let described = required("quantized", quantized)?;
        store(
            "quantized",
            quantized,
            Quantized { tensor_scale: chosen.value(), tensor_scale_divides, ..described },
        )
    })
}

/// Writes each element times its scale to float64, float32, float16 or bfloat16 `values`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tensorbits_dequantize(
    quantized: *const Quantized,
    values: *const DLTensor,
) -> Status {
    boundary(|| {
        // SAFETY: the caller's duty.
        let (source, values) =
            unsafe { (QuantizedView::new(quantized)?, View::new("values", values)?) };
        values.require_dims(&source.description.dims)?;
        let mut output = values.write(source.views())?;
        source
            .read()?
            .dequantize_into(FloatsMut::from_bytes(values.float_type()?, output.bytes())?)?;
        output.finish();
        Ok(())
    })
}
