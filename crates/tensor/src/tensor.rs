//! The validated tensor: how one is made, and what it says about itself.

use alloc::borrow::Cow;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use crate::{
    Data, DataType, Format, Integers, NativeElement, SliceElement, TensorError, TensorErrorKind,
    TensorShape,
};

/// A named tensor whose dims are all known and whose data holds exactly their elements.
///
/// Elements lie in row-major order, in the machine's byte order. Those under 8 bits form one
/// little-endian bit stream that runs on across rows, so only the last byte can have unused bits.
///
/// Owned data is always aligned for its elements. Borrowed data may lie anywhere, as it does in a
/// file: only [`as_slice`](Self::as_slice) and [`as_mut_slice`](Self::as_mut_slice) mind.
///
/// Writes go to the data that the tensor was given. Over a shared borrow they are refused, unless
/// [`make_mut`](Self::make_mut) has made a copy.
///
/// `'a` covers both the name and the data. `==` compares the name, shape, type and bytes.
#[derive(Debug)]
pub struct Tensor<'a> {
    pub(crate) name: Cow<'a, str>,
    pub(crate) shape: TensorShape,
    pub(crate) data_type: DataType,
    pub(crate) size: Size,
    /// May run on past `size.bytes`, when a descriptor's data size says so.
    pub(crate) data: Data<'a>,
}

/// How much a shape and a type hold.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size {
    elements: usize,
    pub(crate) bytes: usize,
}

impl Size {
    #[inline]
    pub(crate) fn of(shape: &TensorShape, data_type: DataType) -> Result<Self, TensorErrorKind> {
        let elements = shape.try_num_elements()?;
        data_type.bits().ok_or(TensorErrorKind::NoWidth { found: data_type })?;
        let bytes = data_type.size_in_bytes(elements as u64).and_then(|size| size.try_into().ok());
        match (elements.try_into(), bytes) {
            (Ok(elements), Some(bytes)) => Ok(Self { elements, bytes }),
            _ => Err(TensorErrorKind::TooLarge { elements, data_type }),
        }
    }

    /// Checks that `found` bytes are exactly this much.
    #[inline]
    pub(crate) fn require(self, found: u64, data_type: DataType) -> Result<Self, TensorErrorKind> {
        let expected = self.bytes as u64;
        if found != expected {
            let elements = self.elements as i64;
            return Err(TensorErrorKind::DataLength { expected, found, elements, data_type });
        }
        Ok(self)
    }
}

impl<'a> Tensor<'a> {
    /// A tensor of `data_type` over the bytes of `data`: a `&[u8]`, a `Vec<u8>`, or anything else
    /// that makes a [`Data`]. Nothing is copied, unless owned data is misaligned for `data_type`.
    ///
    /// Fails if the rank or a dim is unknown, the size overflows, the type has no width, or the
    /// data has another length than the shape says. Empty tensors are allowed.
    #[inline]
    pub fn new(
        name: impl Into<Cow<'a, str>>,
        data_type: DataType,
        shape: impl Into<TensorShape>,
        data: impl Into<Data<'a>>,
    ) -> Result<Self, TensorError> {
        let name = name.into();
        let shape = shape.into();
        let data = data.into();
        let size = Size::of(&shape, data_type)
            .and_then(|size| size.require(data.len() as u64, data_type))
            .map_err(|kind| TensorError::new(&name, kind))?;
        Ok(Self::assemble(name, data_type, shape, size, data))
    }

    /// `data` must hold at least `size`, which must be that of `shape` and `data_type`.
    #[inline]
    pub(crate) fn assemble(
        name: Cow<'a, str>,
        data_type: DataType,
        shape: TensorShape,
        size: Size,
        mut data: Data<'a>,
    ) -> Self {
        if data.is_owned() && data.as_ptr().addr() & (data_type.alignment() - 1) != 0 {
            data = data.to_aligned(size.bytes, data_type.alignment());
        }
        Self { name, shape, data_type, size, data }
    }

    /// As [`new`](Self::new), but also refuses a dim of 0, which no model weight has.
    pub fn new_strict(
        name: impl Into<Cow<'a, str>>,
        data_type: DataType,
        shape: impl Into<TensorShape>,
        data: impl Into<Data<'a>>,
    ) -> Result<Self, TensorError> {
        let name = name.into();
        let shape = shape.into();
        match shape.dim_sizes().iter().position(|&dim| dim == 0) {
            Some(axis) if !shape.unknown_rank() => {
                Err(TensorError::new(&name, TensorErrorKind::ZeroDim { axis }))
            }
            _ => Self::new(name, data_type, shape, data),
        }
    }

    /// Borrows `elements` for reading. Fails as [`new`](Self::new) does.
    #[inline]
    pub fn from_slice<T: NativeElement>(
        name: impl Into<Cow<'a, str>>,
        shape: impl Into<TensorShape>,
        elements: &'a [T],
    ) -> Result<Self, TensorError> {
        Self::from_values::<T>(name.into(), shape.into(), elements.into())
    }

    /// Borrows `elements` for reading and writing. Fails as [`new`](Self::new) does.
    #[inline]
    pub fn from_mut_slice<T: SliceElement>(
        name: impl Into<Cow<'a, str>>,
        shape: impl Into<TensorShape>,
        elements: &'a mut [T],
    ) -> Result<Self, TensorError> {
        Self::from_values::<T>(name.into(), shape.into(), elements.into())
    }

    /// Takes over `elements` without a copy. Fails as [`new`](Self::new) does.
    #[inline]
    pub fn from_vec<T: NativeElement>(
        name: impl Into<Cow<'a, str>>,
        shape: impl Into<TensorShape>,
        elements: Vec<T>,
    ) -> Result<Self, TensorError> {
        Self::from_values::<T>(name.into(), shape.into(), T::into_data(elements))
    }

    /// As `new`, but a wrong length is reported in values, as the caller counts them.
    #[inline]
    fn from_values<T: NativeElement>(
        name: Cow<'a, str>,
        shape: TensorShape,
        data: Data<'a>,
    ) -> Result<Self, TensorError> {
        let size = Size::of(&shape, T::DATA_TYPE).map_err(|kind| TensorError::new(&name, kind))?;
        if data.len() != size.bytes {
            let found = data.len() / size_of::<T>();
            let kind = TensorErrorKind::ValueCount { expected: size.elements, found };
            return Err(TensorError::new(&name, kind));
        }
        Ok(Self::assemble(name, T::DATA_TYPE, shape, size, data))
    }

    /// A tensor whose bits are all zero. Large ones take no memory until they are written.
    ///
    /// Fails as [`new`](Self::new) does, or if the allocator refuses.
    #[inline]
    pub fn zeroed(
        name: impl Into<Cow<'a, str>>,
        data_type: DataType,
        shape: impl Into<TensorShape>,
    ) -> Result<Self, TensorError> {
        let name = name.into();
        let shape = shape.into();
        let size = Size::of(&shape, data_type).map_err(|kind| TensorError::new(&name, kind))?;
        let data = Data::zeroed(size.bytes, data_type.alignment()).ok_or_else(|| {
            let elements = size.elements as i64;
            TensorError::new(&name, TensorErrorKind::TooLarge { elements, data_type })
        })?;
        Ok(Self { name, shape, data_type, size, data })
    }

    /// The name.
    #[inline]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The shape, which is fully defined.
    #[inline]
    pub fn shape(&self) -> &TensorShape {
        &self.shape
    }

    /// The dims, none of which is negative.
    #[inline]
    pub fn dims(&self) -> &[i64] {
        self.shape.dim_sizes()
    }

    /// The dims as slices and array libraries count them.
    pub fn sizes(&self) -> Vec<usize> {
        self.dims().iter().map(|&dim| dim as usize).collect()
    }

    /// The number of dims.
    #[inline]
    pub fn rank(&self) -> usize {
        self.dims().len()
    }

    /// The shape's format: `ND` unless another was given.
    #[inline]
    pub fn format(&self) -> Format {
        self.shape.format()
    }

    /// The type of the elements, which has a width.
    #[inline]
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// The number of elements.
    #[inline]
    pub fn num_elements(&self) -> usize {
        self.size.elements
    }

    /// The dims as text, such as `[2,3]`.
    pub fn shape_text(&self) -> String {
        self.shape.to_string()
    }

    /// Checks the shape against `expected`, in which -1 matches any size. Formats are not
    /// compared. For a wrong rank the error gives both shapes, and for a wrong size the axis.
    #[inline]
    pub fn require_shape(&self, expected: impl Into<TensorShape>) -> Result<(), TensorError> {
        let expected = expected.into();
        let refusal = |error| TensorError::of_shapes(&self.name, error, [&expected, &self.shape]);
        self.shape.require(&expected).map_err(refusal)
    }

    /// Checks the type of the elements.
    #[inline]
    pub fn require_data_type(&self, expected: DataType) -> Result<(), TensorError> {
        if self.data_type != expected {
            return Err(self.error(TensorErrorKind::DataType { expected, found: self.data_type }));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn error(&self, kind: impl Into<TensorErrorKind>) -> TensorError {
        TensorError::new(&self.name, kind)
    }

    /// The data.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.data[..self.size.bytes]
    }

    /// The data, for writing. Fails if it is behind a shared borrow.
    #[inline]
    pub fn try_bytes_mut(&mut self) -> Result<&mut [u8], TensorError> {
        writable(&self.name, &mut self.data, self.size)
    }

    /// The data of a tensor that is known to be writable, such as a [`zeroed`](Self::zeroed) one.
    ///
    /// # Panics
    ///
    /// Where [`try_bytes_mut`](Self::try_bytes_mut) fails.
    #[inline]
    #[track_caller]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match self.try_bytes_mut() {
            Ok(bytes) => bytes,
            Err(error) => panic!("{error}"),
        }
    }

    /// Makes the tensor writable, by copying its data if that is behind a shared borrow. Later
    /// writes go to the copy.
    pub fn make_mut(&mut self) -> &mut Self {
        if self.data.as_mut().is_none() {
            self.data = self.data.to_aligned(self.size.bytes, self.data_type.alignment());
        }
        self
    }

    /// This tensor under another name.
    #[must_use]
    pub fn with_name(self, name: impl Into<Cow<'a, str>>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// This tensor labelled with another format. Neither dims nor data change.
    #[must_use]
    pub fn with_format(mut self, format: Format) -> Self {
        self.shape.set_format(format);
        self
    }

    /// Gives the same data other dims, as [`TensorShape::reshape`] does. On failure the tensor
    /// stays as it was.
    pub fn reshape(&mut self, dims: impl Integers) -> Result<(), TensorError> {
        self.shape = self.shape.reshape(dims).map_err(|error| self.error(error))?;
        Ok(())
    }

    /// A tensor that borrows this one's name and data, for reading.
    pub fn view(&self) -> Tensor<'_> {
        let data = self.bytes().into();
        Tensor { name: self.name().into(), data, shape: self.shape.clone(), ..*self }
    }

    /// A tensor whose writes reach this one's data. Fails if that is behind a shared borrow.
    pub fn view_mut(&mut self) -> Result<Tensor<'_>, TensorError> {
        let Self { name, shape, data_type, size, data } = self;
        let data = writable(name, data, *size)?.into();
        let name = Cow::Borrowed(&**name);
        Ok(Tensor { name, shape: shape.clone(), data_type: *data_type, size: *size, data })
    }

    /// This tensor without its borrows. Borrowed data is copied, and aligned on the way.
    pub fn into_owned(self) -> Tensor<'static> {
        let Self { name, shape, data_type, size, data } = self;
        let data = data
            .try_into_static()
            .unwrap_or_else(|borrowed| borrowed.to_aligned(size.bytes, data_type.alignment()));
        Tensor { name: name.into_owned().into(), shape, data_type, size, data }
    }

    /// The data as a `Vec`. It is not copied if it came as a `Vec<u8>`, or was allocated here for
    /// elements of up to 8 bits.
    pub fn into_bytes(self) -> Vec<u8> {
        self.data.into_vec(self.size.bytes)
    }

    /// The elements as a `Vec`. They are not copied if they came as one, or were allocated here.
    ///
    /// Fails if they are not of type `T`.
    pub fn into_vec<T: NativeElement>(self) -> Result<Vec<T>, TensorError> {
        self.require_data_type(T::DATA_TYPE)?;
        Ok(T::from_data(self.data, self.size.bytes))
    }
}

#[inline]
fn writable<'b>(
    name: &str,
    data: &'b mut Data<'_>,
    size: Size,
) -> Result<&'b mut [u8], TensorError> {
    match data.as_mut() {
        Some(bytes) => Ok(&mut bytes[..size.bytes]),
        // An empty tensor has nothing that a write could miss.
        None if size.bytes == 0 => Ok(&mut []),
        None => Err(TensorError::new(name, TensorErrorKind::ReadOnly)),
    }
}

/// Copies the data, unless it is a shared borrow.
impl Clone for Tensor<'_> {
    fn clone(&self) -> Self {
        let data = self.data.duplicate(self.size.bytes, self.data_type.alignment());
        Self { name: self.name.clone(), shape: self.shape.clone(), data, ..*self }
    }
}

impl PartialEq for Tensor<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.name(), self.shape(), self.data_type, self.bytes())
            == (other.name(), other.shape(), other.data_type, other.bytes())
    }
}

impl Eq for Tensor<'_> {}
