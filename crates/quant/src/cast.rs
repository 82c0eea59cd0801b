//! Converting a whole tensor to another float type, without scales.

use tensorbits_minifloat::{Decoder, Encoder, Floats, FloatsMut, Overflow, Rounding};
use tensorbits_tensor::{DataType, Tensor};

use crate::{QuantError, float_format_of, float_type_of, parallel};

/// Converts `tensor` to `target` with the defaults of [`Cast`].
///
/// ```
/// use tensorbits_quant::{DataType, Tensor, cast};
///
/// let weights = Tensor::from_vec("w", [3], vec![1.0_f32, 2.0, 3.0])?;
/// assert_eq!(cast(&weights, DataType::Float4E2M1Fn)?.bytes(), [0x42, 0x05]);
/// # Ok::<(), tensorbits_quant::QuantError>(())
/// ```
pub fn cast(tensor: &Tensor<'_>, target: DataType) -> Result<Tensor<'static>, QuantError> {
    Cast::to(target).apply(tensor)
}

/// A conversion between any two of the wide types and the minifloats, with a single rounding.
///
/// A minifloat target defaults to its standard rounding and saturates. A wide target rounds to
/// nearest even and overflows to infinity.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Cast {
    target: DataType,
    rounding: Option<Rounding>,
    overflow: Option<Overflow>,
}

impl Cast {
    /// A conversion to `target`.
    pub fn to(target: DataType) -> Self {
        Self { target, rounding: None, overflow: None }
    }

    /// Rounds in this mode. Only a minifloat target has a choice.
    pub fn rounding(self, rounding: Rounding) -> Self {
        Self { rounding: Some(rounding), ..self }
    }

    /// Treats overflow in this way. Only a minifloat target has a choice.
    pub fn overflow(self, overflow: Overflow) -> Self {
        Self { overflow: Some(overflow), ..self }
    }

    /// The converted tensor, with the same name and shape. Codes under 8 bits are packed.
    ///
    /// Fails for a type that is no float, and for a NaN if the target has none.
    pub fn apply(&self, tensor: &Tensor<'_>) -> Result<Tensor<'static>, QuantError> {
        self.convert(tensor).map_err(|error| error.in_tensor(tensor))
    }

    fn convert(&self, tensor: &Tensor<'_>) -> Result<Tensor<'static>, QuantError> {
        let refuse = |expected, found| QuantError::DataType { expected, found };
        let (source, bytes, count) = (tensor.data_type(), tensor.bytes(), tensor.num_elements());
        let values = float_type_of(source).map(|of| Floats::from_bytes(of, bytes)).transpose()?;
        let decoder = float_format_of(source).map(|format| Decoder::new(format).packed());
        let encoder = float_format_of(self.target).map(|format| {
            let rounding = self.rounding.unwrap_or(format.standard_rounding());
            Encoder::new(format)
                .packed()
                .rounding(rounding)
                .overflow(self.overflow.unwrap_or_default())
        });
        let plain = matches!(self.rounding, None | Some(Rounding::NearestEven))
            && matches!(self.overflow, None | Some(Overflow::NonFinite));

        let mut result =
            Tensor::zeroed(tensor.name().to_owned(), self.target, tensor.shape().clone())?;
        let out = result.bytes_mut();
        match (values, decoder, encoder, float_type_of(self.target)) {
            (None, None, ..) => return Err(refuse("a float type", source)),
            (.., None, None) => return Err(refuse("a float type to cast to", self.target)),
            (Some(values), _, Some(encoder), _) => parallel::encode_into(&encoder, values, out),
            (_, Some(decoder), Some(encoder), _) => {
                parallel::transcode_into(&encoder, &decoder, bytes, count, out)
            }
            _ if !plain => {
                return Err(refuse("a minifloat for that rounding or overflow", self.target));
            }
            (Some(values), .., Some(target)) => {
                parallel::convert(values, FloatsMut::from_bytes(target, out)?)
            }
            (_, Some(decoder), _, Some(target)) => parallel::decode_into(
                &decoder,
                bytes,
                FloatsMut::from_bytes(target, out)?.streamed(false),
            ),
        }?;
        Ok(result)
    }
}
