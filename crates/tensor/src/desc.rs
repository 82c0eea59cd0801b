//! AICPU's `Tensor` class: a descriptor whose fields are set one by one and checked at the end.

use alloc::borrow::Cow;

use crate::tensor::Size;
use crate::{Data, DataType, Tensor, TensorError, TensorErrorKind, TensorShape};

/// An unchecked description of a tensor, with the methods of AICPU's `Tensor`.
///
/// No setter checks its value or changes another field, and there is no access to elements:
/// [`validate`](Self::validate) checks all fields together and gives a [`Tensor`].
///
/// ```
/// use tensorbits_tensor::{DataType, aicpu};
///
/// let mut desc = aicpu::Tensor::new();
/// desc.set_data_type(DataType::Int16);
/// desc.tensor_shape_mut().set_dim_sizes([2, 2]);
/// assert_eq!(desc.calc_data_size_by_shape(), Some(8));
///
/// desc.set_data(&[1_i16, 2, 3, 4]);
/// desc.set_data_size(8);
/// assert_eq!(desc.validate()?.get::<i16>(&[1, 0])?, 3);
/// # Ok::<(), tensorbits_tensor::TensorError>(())
/// ```
///
/// With the `serde` feature every field but the data is serialised.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct TensorDesc<'a> {
    name: Cow<'a, str>,
    shape: TensorShape,
    data_type: DataType,
    data_size: Option<u64>,
    #[cfg_attr(feature = "serde", serde(skip))]
    data: Option<Data<'a>>,
}

impl<'a> TensorDesc<'a> {
    /// A descriptor as AICPU makes it: an unnamed `float32` scalar in the format `NCHW`, with no
    /// data.
    #[doc(alias = "CreateTensor")]
    pub fn new() -> Self {
        Self::default()
    }

    /// The name.
    #[doc(alias = "GetTensorName")]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Sets the name.
    #[doc(alias = "SetTensorName")]
    pub fn set_name(&mut self, name: impl Into<Cow<'a, str>>) {
        self.name = name.into();
    }

    /// The shape.
    #[doc(alias = "GetTensorShape")]
    pub fn tensor_shape(&self) -> &TensorShape {
        &self.shape
    }

    /// The descriptor's own shape, for changing in place.
    #[doc(alias = "GetTensorShape")]
    pub fn tensor_shape_mut(&mut self) -> &mut TensorShape {
        &mut self.shape
    }

    /// Replaces the dims, the unknown-rank flag and the format. Bare dims bring the format `ND`.
    #[doc(alias = "SetTensorShape")]
    pub fn set_tensor_shape(&mut self, shape: impl Into<TensorShape>) {
        self.shape = shape.into();
    }

    /// The type of the elements.
    #[doc(alias = "GetDataType")]
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// Sets the type of the elements.
    #[doc(alias = "SetDataType")]
    pub fn set_data_type(&mut self, data_type: DataType) {
        self.data_type = data_type;
    }

    /// All the bytes that were set, whatever the data size says.
    #[doc(alias = "GetData")]
    pub fn data(&self) -> Option<&[u8]> {
        self.data.as_deref()
    }

    /// All the bytes that were set, for writing. `None` if there are none, or they are behind a
    /// shared borrow.
    #[doc(alias = "GetData")]
    pub fn data_mut(&mut self) -> Option<&mut [u8]> {
        self.data.as_mut()?.as_mut()
    }

    /// Borrows or takes over `data` without a copy. The data size stays as it is. For a foreign
    /// pointer, see [`Data::from_raw_parts`] and [`Data::from_raw_parts_mut`].
    #[doc(alias = "SetData")]
    pub fn set_data(&mut self, data: impl Into<Data<'a>>) {
        self.data = Some(data.into());
    }

    /// Removes the data and returns it, as `SetData(nullptr)` would forget it.
    pub fn take_data(&mut self) -> Option<Data<'a>> {
        self.data.take()
    }

    /// The data size in bytes, if one was set.
    #[doc(alias = "GetDataSize")]
    pub fn data_size(&self) -> Option<u64> {
        self.data_size
    }

    /// Says how many bytes, from the start of the data, belong to the tensor. Until this is
    /// called, all of them do.
    #[doc(alias = "SetDataSize")]
    pub fn set_data_size(&mut self, data_size: u64) {
        self.data_size = Some(data_size);
    }

    /// The shape's [`num_elements`](TensorShape::num_elements).
    #[doc(alias = "NumElements")]
    pub fn num_elements(&self) -> Option<i64> {
        self.shape.num_elements()
    }

    /// The bytes that the shape's elements take when packed. The format adds no padding.
    ///
    /// `None` if the element count is unknown, the type has no width, or the size does not fit in
    /// an `i64`.
    #[doc(alias = "CalcDataSizeByShape")]
    pub fn calc_data_size_by_shape(&self) -> Option<u64> {
        self.data_type.size_in_bytes(self.num_elements()? as u64)
    }

    /// Checks all fields together and makes the tensor that they describe.
    ///
    /// Fails as [`Tensor::new`] does, if the data size reaches past the data, or if a tensor that
    /// is not empty has no data. To keep the descriptor either way, use [`view`](Self::view).
    pub fn validate(self) -> Result<Tensor<'a>, TensorError> {
        let size = self.checked_size().map_err(|kind| TensorError::new(&self.name, kind))?;
        let data = self.data.unwrap_or_else(|| Data::from(<&mut [u8]>::default()));
        Ok(Tensor::assemble(self.name, self.data_type, self.shape, size, data))
    }

    /// As [`validate`](Self::validate), but the tensor borrows from the descriptor, for reading.
    pub fn view(&self) -> Result<Tensor<'_>, TensorError> {
        let data = self.data().map(Data::from);
        TensorDesc { name: self.name().into(), data, shape: self.shape.clone(), ..*self }.validate()
    }

    /// As [`view`](Self::view), but writes to the tensor reach the descriptor's data.
    ///
    /// Also fails if that data was set as a shared borrow.
    pub fn view_mut(&mut self) -> Result<Tensor<'_>, TensorError> {
        let name = &*self.name;
        let read_only = || TensorError::new(name, TensorErrorKind::ReadOnly);
        let data =
            self.data.as_mut().map(|data| data.as_mut().ok_or_else(read_only)).transpose()?;
        let desc = TensorDesc {
            name: name.into(),
            shape: self.shape.clone(),
            data_type: self.data_type,
            data_size: self.data_size,
            data: data.map(Data::from),
        };
        desc.validate()
    }

    fn checked_size(&self) -> Result<Size, TensorErrorKind> {
        let size = Size::of(&self.shape, self.data_type)?;
        if self.data.is_none() && size.bytes > 0 {
            return Err(TensorErrorKind::MissingData { expected: size.bytes as u64 });
        }
        let found = self.data().unwrap_or_default().len() as u64;
        let data_size = self.data_size.unwrap_or(found);
        if data_size > found {
            return Err(TensorErrorKind::DataSize { data_size, found });
        }
        size.require(data_size, self.data_type)
    }
}

impl<'a> From<Tensor<'a>> for TensorDesc<'a> {
    fn from(tensor: Tensor<'a>) -> Self {
        let Tensor { name, shape, data_type, size, data } = tensor;
        Self { name, shape, data_type, data_size: Some(size.bytes as u64), data: Some(data) }
    }
}
