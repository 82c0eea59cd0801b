//! A tensor's bytes, owned or borrowed.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;
use core::ops::Deref;

use bytemuck::{BoxBytes, NoUninit, Pod};

/// The bytes of a tensor: a shared borrow, an exclusive borrow or an owned buffer.
///
/// Made with `From` from a slice, an array reference, a `Box` or a `Vec` of any plain type, none of
/// which is copied. A `Vec` gives up its spare capacity. Cloning copies all but a shared borrow.
pub struct Data<'a>(Storage<'a>);

enum Storage<'a> {
    Shared(&'a [u8]),
    Exclusive(&'a mut [u8]),
    Owned(BoxBytes),
}

impl<'a> Data<'a> {
    /// Borrows `len` bytes of foreign memory for reading. `None` if `pointer` is null.
    ///
    /// For memory that is to be written, use [`from_raw_parts_mut`](Self::from_raw_parts_mut).
    ///
    /// # Safety
    ///
    /// Unless it is null, `pointer` must point to `len` initialised bytes within one allocation
    /// that the CPU can read. They must be neither freed nor changed during `'a`, which the caller
    /// chooses and which also bounds every tensor made from the result. No alignment is needed.
    ///
    /// ```
    /// use tensorbits_tensor::Data;
    ///
    /// let buffer = [1_u8, 2, 3];
    /// // SAFETY: `buffer` has three bytes, is never changed and outlives `data`.
    /// let data = unsafe { Data::from_raw_parts(buffer.as_ptr(), 3) };
    /// assert_eq!(data.as_deref(), Some(&buffer[..]));
    /// // SAFETY: null is always allowed.
    /// assert!(unsafe { Data::from_raw_parts(std::ptr::null(), 3) }.is_none());
    /// ```
    #[allow(unsafe_code, reason = "this is the foreign boundary")]
    pub unsafe fn from_raw_parts(pointer: *const u8, len: usize) -> Option<Self> {
        if pointer.is_null() {
            return None;
        }
        // SAFETY: the pointer is not null, bytes need no alignment, and the caller vouches for the
        // extent, the lifetime and the absence of writes.
        Some(unsafe { core::slice::from_raw_parts(pointer, len) }.into())
    }

    /// Borrows `len` bytes of foreign memory for reading and writing, as a kernel's output. `None`
    /// if `pointer` is null.
    ///
    /// # Safety
    ///
    /// Unless it is null, `pointer` must point to `len` initialised bytes within one allocation
    /// that the CPU can read and write. During `'a` nothing else may free, read or change them. No
    /// alignment is needed.
    ///
    /// ```
    /// use tensorbits_tensor::{Data, DataType, Tensor};
    ///
    /// let mut output = [0_i32; 2];
    /// // SAFETY: `output` has eight bytes, and is not used until `data` is gone.
    /// let data = unsafe { Data::from_raw_parts_mut(output.as_mut_ptr().cast(), 8) }.unwrap();
    /// Tensor::new("y", DataType::Int32, [2], data)?.as_mut_slice::<i32>()?.fill(7);
    /// assert_eq!(output, [7, 7]);
    /// # Ok::<(), tensorbits_tensor::TensorError>(())
    /// ```
    #[allow(unsafe_code, reason = "this is the foreign boundary")]
    pub unsafe fn from_raw_parts_mut(pointer: *mut u8, len: usize) -> Option<Self> {
        if pointer.is_null() {
            return None;
        }
        // SAFETY: the pointer is not null, bytes need no alignment, and the caller vouches for the
        // extent, the lifetime and the absence of other accesses.
        Some(unsafe { core::slice::from_raw_parts_mut(pointer, len) }.into())
    }

    /// Whether the bytes are owned rather than borrowed.
    pub fn is_owned(&self) -> bool {
        matches!(self.0, Storage::Owned(_))
    }

    /// At least `len` zero bytes, from the allocator's zeroed pages. `None` if it has too few.
    pub(crate) fn zeroed(len: usize, alignment: usize) -> Option<Data<'static>> {
        fn words<Word: Pod>(len: usize) -> Option<Data<'static>> {
            let words = bytemuck::try_zeroed_vec::<Word>(len.div_ceil(size_of::<Word>())).ok()?;
            #[cfg(all(feature = "std", target_os = "linux"))]
            advise_huge_pages(bytemuck::cast_slice(&words));
            Some(words.into())
        }
        match alignment {
            1 => words::<u8>(len),
            2 => words::<u16>(len),
            4 => words::<u32>(len),
            _ => words::<u64>(len),
        }
    }

    /// An owned copy of `bytes`, whose length must be a multiple of `alignment`.
    fn copied(bytes: &[u8], alignment: usize) -> BoxBytes {
        fn words<Word: Pod>(bytes: &[u8]) -> BoxBytes {
            bytemuck::box_bytes_of(
                bytemuck::pod_collect_to_vec::<u8, Word>(bytes).into_boxed_slice(),
            )
        }
        match alignment {
            1 => bytemuck::box_bytes_of::<[u8]>(bytes.into()),
            2 => words::<u16>(bytes),
            4 => words::<u32>(bytes),
            _ => words::<u64>(bytes),
        }
    }

    /// An owned, aligned copy of the first `len` bytes.
    pub(crate) fn to_aligned(&self, len: usize, alignment: usize) -> Data<'static> {
        Data(Storage::Owned(Self::copied(&self[..len], alignment)))
    }

    /// A shared borrow once more, or else an aligned copy of the first `len` bytes.
    pub(crate) fn duplicate(&self, len: usize, alignment: usize) -> Self {
        match self.0 {
            Storage::Shared(bytes) => bytes.into(),
            _ => self.to_aligned(len, alignment),
        }
    }

    /// The owned buffer, or the borrow back.
    pub(crate) fn try_into_static(self) -> Result<Data<'static>, Self> {
        match self.0 {
            Storage::Owned(buffer) => Ok(Data(Storage::Owned(buffer))),
            _ => Err(self),
        }
    }

    /// The bytes for writing, unless they are a shared borrow.
    #[inline]
    pub(crate) fn as_mut(&mut self) -> Option<&mut [u8]> {
        match &mut self.0 {
            Storage::Shared(_) => None,
            Storage::Exclusive(bytes) => Some(bytes),
            Storage::Owned(buffer) => Some(buffer),
        }
    }

    /// The first `len` bytes as a `Vec`, which reuses a buffer that was allocated like one.
    pub(crate) fn into_vec<T: Pod>(self, len: usize) -> Vec<T> {
        match self.0 {
            Storage::Owned(buffer) => match bytemuck::try_from_box_bytes::<[T]>(buffer) {
                Ok(elements) => {
                    let mut elements = elements.into_vec();
                    elements.truncate(len / size_of::<T>());
                    elements
                }
                Err((_, buffer)) => bytemuck::pod_collect_to_vec(&buffer[..len]),
            },
            _ => bytemuck::pod_collect_to_vec(&self[..len]),
        }
    }
}

/// Faulting in small pages takes several times as long as filling them, and Linux is often set to
/// give huge ones only on request.
#[cfg(all(feature = "std", target_os = "linux"))]
#[allow(unsafe_code, reason = "no safe interface makes this request")]
#[inline]
fn advise_huge_pages(bytes: &[u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    if bytes.len() >= 2 * HUGE_PAGE {
        let pages = &bytes[bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE..];
        let len = pages.len() - pages.len() % HUGE_PAGE;
        // SAFETY: the range lies inside `bytes`, and this advice changes no contents.
        unsafe { libc::madvise(pages.as_ptr().cast_mut().cast(), len, libc::MADV_HUGEPAGE) };
    }
}

impl Deref for Data<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Storage::Shared(bytes) => bytes,
            Storage::Exclusive(bytes) => bytes,
            Storage::Owned(buffer) => buffer,
        }
    }
}

impl Clone for Data<'_> {
    fn clone(&self) -> Self {
        // The element type is not known here. Validation aligns owned data that needs it.
        self.duplicate(self.len(), 1)
    }
}

impl fmt::Debug for Data<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} bytes", self.len(), if self.is_owned() { "owned" } else { "borrowed" })
    }
}

impl<'a, T: NoUninit> From<&'a [T]> for Data<'a> {
    #[inline]
    fn from(elements: &'a [T]) -> Self {
        Self(Storage::Shared(bytemuck::cast_slice(elements)))
    }
}

impl<'a, T: NoUninit, const N: usize> From<&'a [T; N]> for Data<'a> {
    #[inline]
    fn from(elements: &'a [T; N]) -> Self {
        elements.as_slice().into()
    }
}

impl<'a, T: NoUninit> From<&'a Vec<T>> for Data<'a> {
    #[inline]
    fn from(elements: &'a Vec<T>) -> Self {
        elements.as_slice().into()
    }
}

impl<'a, T: Pod> From<&'a mut [T]> for Data<'a> {
    #[inline]
    fn from(elements: &'a mut [T]) -> Self {
        Self(Storage::Exclusive(bytemuck::cast_slice_mut(elements)))
    }
}

impl<'a, T: Pod, const N: usize> From<&'a mut [T; N]> for Data<'a> {
    #[inline]
    fn from(elements: &'a mut [T; N]) -> Self {
        elements.as_mut_slice().into()
    }
}

impl<'a, T: Pod> From<&'a mut Vec<T>> for Data<'a> {
    #[inline]
    fn from(elements: &'a mut Vec<T>) -> Self {
        elements.as_mut_slice().into()
    }
}

impl<T: Pod> From<Box<[T]>> for Data<'_> {
    #[inline]
    fn from(elements: Box<[T]>) -> Self {
        Self(Storage::Owned(bytemuck::box_bytes_of(elements)))
    }
}

impl<T: Pod> From<Vec<T>> for Data<'_> {
    #[inline]
    fn from(elements: Vec<T>) -> Self {
        elements.into_boxed_slice().into()
    }
}

impl<'a, T: Pod> From<Cow<'a, [T]>> for Data<'a> {
    fn from(elements: Cow<'a, [T]>) -> Self {
        match elements {
            Cow::Borrowed(elements) => elements.into(),
            Cow::Owned(elements) => elements.into(),
        }
    }
}
