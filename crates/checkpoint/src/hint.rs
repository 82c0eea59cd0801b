//! Advice that names an option, kept as data so that each front end can spell the option its way.

/// An option of a call, perhaps with a value.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// Its keyword in Python, such as `force`.
    pub name: &'static str,
    /// The value, or `None` for a switch.
    pub value: Option<String>,
}

/// A way out of an [`Error`](crate::Error).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hint {
    /// The option to give.
    pub setting: Setting,
    /// A clause in which `{}` stands for the option, such as `use {} to replace it`.
    pub advice: &'static str,
}

impl Hint {
    pub(crate) fn new(advice: &'static str, name: &'static str, value: Option<&str>) -> Self {
        Self { setting: Setting { name, value: value.map(String::from) }, advice }
    }
}
