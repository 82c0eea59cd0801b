//! A model that is split over the files `STEM-00001-of-0000N.gguf`, as `llama-gguf-split` does it.

use super::cursor::Kind;
use super::keys::{ALIGNMENT, Keys, Value};
use crate::order::is_number;

/// The most files in a model.
const PART_LIMIT: usize = 1024;
const NUMBER: &str = "split.no";
const COUNT: &str = "split.count";
const TENSORS: &str = "split.tensors.count";

/// One file's place among those of a model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Part {
    /// From 0.
    pub(crate) index: usize,
    pub(crate) count: usize,
}

impl Part {
    pub(crate) const WHOLE: Self = Self { index: 0, count: 1 };

    /// What a file says of itself. One that was merged again has a count of 0.
    pub(crate) fn stated(keys: &Keys) -> Self {
        let number = |key| keys.get(key).and_then(Value::integer).map_or(0, |n| n.max(0) as usize);
        match number(COUNT) {
            0 | 1 => Self::WHOLE,
            count => Self { index: number(NUMBER), count },
        }
    }

    /// What a file's name says, and the stem of that name.
    pub(crate) fn in_name(name: &str) -> Option<(Self, &str)> {
        let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        let parse =
            |text: &str| text.parse::<usize>().ok().filter(|_| text.len() == 5 && is_number(text));
        let part = Self { index: parse(number)?.checked_sub(1)?, count: parse(count)? };
        (part.index < part.count).then_some((part, stem))
    }

    /// The names of all the model's files.
    pub(crate) fn names(self, stem: &str) -> Result<Vec<String>, String> {
        let count = self.count;
        if count > PART_LIMIT {
            return Err(format!("is one of {count} parts, over the limit of {PART_LIMIT}"));
        }
        Ok((1..=count).map(|number| format!("{stem}-{number:05}-of-{count:05}.gguf")).collect())
    }

    /// The keys of this part of a model with `keys` and `tensors` tensors. The first has them all.
    pub(crate) fn keys(self, keys: &Keys, tensors: usize) -> Keys {
        let mut own = if self.index == 0 { keys.clone() } else { Keys::default() };
        own.remove_under("split.");
        if let Some(alignment) = keys.get(ALIGNMENT) {
            own.set(ALIGNMENT, alignment.clone());
        }
        if self.count > 1 {
            own.set(NUMBER, Value::new(Kind::U16, (self.index as u16).to_le_bytes()));
            own.set(COUNT, Value::new(Kind::U16, (self.count as u16).to_le_bytes()));
            own.set(TENSORS, Value::new(Kind::I32, (tensors as i32).to_le_bytes()));
        }
        own
    }
}

/// How many tensors the parts say that they have together.
pub(crate) fn stated_tensors(keys: &Keys) -> Option<i64> {
    keys.get(TENSORS)?.integer()
}
