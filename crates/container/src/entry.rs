//! What a header says of a tensor.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use tensorbits_tensor::DataType;

/// The text that a header holds beside its tensors.
pub type Metadata = BTreeMap<String, String>;

/// A tensor in a file, whose bytes are known to lie inside it. It displays as `BF16 [2, 3]`.
///
/// Plans and reports share its name and shape, which are most of the memory when tensors are many.
#[derive(Debug)]
pub struct Entry {
    /// Its name.
    pub name: Arc<str>,
    /// The type of its elements.
    pub data_type: DataType,
    /// Set if it is in one of GGUF's block types. `data_type` is then that of bytes, and `shape`
    /// still counts values.
    pub blocks: Option<Box<Blocks>>,
    /// Its dims, the outermost first.
    pub shape: Arc<[usize]>,
    /// The position of its file among the model's shards.
    pub shard: usize,
    pub(crate) offset: u64,
}

/// The block type of a GGUF tensor.
#[derive(Debug)]
pub struct Blocks {
    /// The type's number in the file.
    pub type_id: u32,
    pub(crate) type_name: Cow<'static, str>,
    pub(crate) bytes: u64,
}

impl Entry {
    /// The number of its elements.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size of its data.
    pub fn bytes(&self) -> u64 {
        self.blocks.as_ref().map_or_else(|| byte_len(self.data_type, &self.shape), |of| of.bytes)
    }

    /// Its type as the file spells it.
    pub fn type_name(&self) -> &str {
        match &self.blocks {
            Some(blocks) => &blocks.type_name,
            None => self.data_type.safetensors_name().unwrap_or(self.data_type.name()),
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.type_name(), self.shape)
    }
}

/// The size of a tensor whose shape has an [`element_count`].
pub fn byte_len(data_type: DataType, shape: &[usize]) -> u64 {
    (shape.iter().product::<usize>() * data_type.bits().unwrap_or(0) as usize / 8) as u64
}

/// `None` unless there is room to multiply any of the dims, and then by any type's bits.
pub fn element_count(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1024_usize, |room, &dim| room.checked_mul(dim.max(1)))?;
    Some(shape.iter().product())
}

/// One copy of each shape, since a model has few.
#[derive(Debug, Default)]
pub(crate) struct SharedShapes(HashSet<Arc<[usize]>>);

impl SharedShapes {
    pub(crate) fn get(&mut self, shape: &[usize]) -> Arc<[usize]> {
        self.0.get(shape).cloned().unwrap_or_else(|| {
            let shape = Arc::from(shape);
            self.0.insert(Arc::clone(&shape));
            shape
        })
    }
}
