//! Reusable memory for staging data.

use crate::LINE;

/// Scratch space that grows to what is asked of it and starts on a cache line, so that no vector
/// straddles two.
#[derive(Debug, Default)]
pub struct Buffer<T>(Vec<T>);

impl<T: Copy + Default> Buffer<T> {
    /// What the last call left in it stays, unless this one asks for more.
    #[inline]
    pub fn get(&mut self, len: usize) -> &mut [T] {
        let slack = LINE / size_of::<T>();
        if self.0.len() < len + slack {
            self.0 = vec![T::default(); len + slack];
        }
        let start = self.0.as_ptr().addr().wrapping_neg() % LINE / size_of::<T>();
        &mut self.0[start..start + len]
    }
}
