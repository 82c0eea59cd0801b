//! A quantised tensor: packed elements, scales, and what is needed to read them.

use std::borrow::Cow;

use tensorbits_minifloat::{Float, FloatsMut};
use tensorbits_tensor::{DataType, Tensor};

use crate::engine::{self, Scaler};
use crate::error::{require_length, zeros};
use crate::geometry::Geometry;
use crate::types::require_wide;
use crate::{Parts, QuantError, Scheme, Storage, TensorScale};

/// Packed elements and their scales, owned or borrowed, laid out as [`Storage`] describes.
///
/// ```
/// use tensorbits_quant::{Quantized, Scheme};
///
/// // Bytes from a GPU kernel: the E2M1 values 1, 2 and 3 under the scale 2^1.
/// let wrapped = Quantized::from_parts(Scheme::MXFP4, [3], &[0x42, 0x05], &[128], None)?;
/// assert_eq!(wrapped.to_vec::<f32>()?, [2.0, 4.0, 6.0]);
/// # Ok::<(), tensorbits_quant::QuantError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Quantized<'a> {
    scheme: Scheme,
    dims: Vec<usize>,
    axis: usize,
    geometry: Geometry,
    parts: Parts<Cow<'a, [u8]>, TensorScale>,
    threads: bool,
}

impl<'a> Quantized<'a> {
    /// Wraps bytes made elsewhere, with blocks along `axis`, by default the last. Nothing is copied.
    ///
    /// Fails unless there are just the [parts of the scheme](Scheme::parts), and each fits `dims`.
    pub fn new(
        scheme: Scheme,
        dims: impl AsRef<[usize]>,
        axis: Option<usize>,
        parts: Parts<impl Into<Cow<'a, [u8]>>, TensorScale>,
    ) -> Result<Self, QuantError> {
        let dims = dims.as_ref().to_vec();
        let parts = parts.map_buffers(|_, bytes| bytes.into());
        let geometry = Geometry::new(scheme, &dims, axis)?;
        geometry.require_parts(scheme, &dims, &parts)?;
        if parts.tensor_scale.is_some() != scheme.has_tensor_scale() {
            return Err(QuantError::TensorScale { scheme });
        }
        let axis = axis.unwrap_or(dims.len().saturating_sub(1));
        Ok(Self { scheme, dims, axis, geometry, parts, threads: true })
    }

    /// As [`new`](Self::new), along the last axis, for a scheme that has no other parts than these.
    pub fn from_parts(
        scheme: Scheme,
        dims: impl AsRef<[usize]>,
        data: impl Into<Cow<'a, [u8]>>,
        scales: impl Into<Cow<'a, [u8]>>,
        tensor_scale: Option<TensorScale>,
    ) -> Result<Self, QuantError> {
        Self::from_parts_along(scheme, dims, None, data, scales, tensor_scale)
    }

    /// As [`from_parts`](Self::from_parts), with blocks along `axis`.
    pub fn from_parts_along(
        scheme: Scheme,
        dims: impl AsRef<[usize]>,
        axis: Option<usize>,
        data: impl Into<Cow<'a, [u8]>>,
        scales: impl Into<Cow<'a, [u8]>>,
        tensor_scale: Option<TensorScale>,
    ) -> Result<Self, QuantError> {
        Self::new(
            scheme,
            dims,
            axis,
            Parts::<_, TensorScale>::new(data.into(), scales.into())
                .with_tensor_scale(tensor_scale),
        )
    }

    /// Dequantises on the calling thread, rather than in its rayon pool.
    #[must_use]
    pub fn single_threaded(self) -> Self {
        Self { threads: false, ..self }
    }

    /// The scheme.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// The dims of the values.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The axis along which the blocks run.
    pub fn axis(&self) -> usize {
        self.axis
    }

    /// The number of values.
    pub fn num_elements(&self) -> usize {
        self.geometry.values
    }

    /// The dims of the elements' and the scales' buffers.
    pub fn storage(&self) -> Storage {
        self.scheme.storage_of(&self.geometry, &self.dims, self.axis)
    }

    /// The packed elements.
    pub fn data(&self) -> &[u8] {
        &self.parts.codes
    }

    /// The block scales, in the scheme's [`ScaleType`](crate::ScaleType).
    pub fn scales(&self) -> &[u8] {
        &self.parts.scales
    }

    /// The scale above the blocks', if the scheme has one.
    pub fn tensor_scale(&self) -> Option<TensorScale> {
        self.parts.tensor_scale
    }

    /// Every part.
    pub fn parts(&self) -> Parts<&[u8], TensorScale> {
        self.parts.slices()
    }

    /// Every part, copied if it was borrowed.
    pub fn into_parts(self) -> Parts<Vec<u8>, TensorScale> {
        self.parts.map_buffers(|_, bytes| bytes.into_owned())
    }

    /// The packed elements and the block scales.
    pub fn into_buffers(self) -> (Vec<u8>, Vec<u8>) {
        (self.parts.codes.into_owned(), self.parts.scales.into_owned())
    }

    /// Writes each element times its scale. Fails if `out` has another length than the dims say.
    ///
    /// An f64 gets the exact product. The other types get the f32 product, rounded to nearest
    /// even, which for MX is a single rounding. Overflow gives infinity, and a NaN scale NaN.
    /// With an offset or a codebook, the value is worked out in f32 for every type.
    pub fn dequantize_into<'b>(&self, out: impl Into<FloatsMut<'b>>) -> Result<(), QuantError> {
        let (out, geometry) = (out.into(), self.geometry);
        require_length("output values", &self.dims, geometry.values, out.len())?;
        let scaler = Scaler::new(self.scheme, self.parts.tensor_scale);
        let task = engine::Dequantize { geometry, scaler, threads: self.threads };
        task.run(self.parts(), out);
        Ok(())
    }

    /// [`dequantize_into`](Self::dequantize_into) a new vector.
    pub fn to_vec<T: Float>(&self) -> Result<Vec<T>, QuantError> {
        let mut values = zeros(self.geometry.values, &self.dims)?;
        self.dequantize_into(FloatsMut::from(&mut values).streamed(false)).map(|()| values)
    }

    /// [`dequantize_into`](Self::dequantize_into) a new, unnamed tensor of f64, f32, f16 or bf16.
    pub fn dequantize(&self, data_type: DataType) -> Result<Tensor<'static>, QuantError> {
        let float_type = require_wide(data_type)?;
        let dims: Vec<_> = self.dims.iter().map(|&dim| dim as i64).collect();
        let mut tensor = Tensor::zeroed("", data_type, dims)?;
        self.dequantize_into(
            FloatsMut::from_bytes(float_type, tensor.bytes_mut())?.streamed(false),
        )?;
        Ok(tensor)
    }
}

/// Equal if they hold the same bytes with the same meaning.
impl PartialEq for Quantized<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.scheme, self.axis, &self.dims, &self.parts)
            == (other.scheme, other.axis, &other.dims, &other.parts)
    }
}
