//! Which other files of a model folder go along to an output, and which are left out.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use walkdir::WalkDir;

use crate::error::{ContainerError, IoContext, Result, invalid_file};
use crate::file::OpenFile;
use crate::json::CONFIG;
use crate::links::Bounds;
use crate::model::{Container, Model};
use crate::roles::{RECORD, Role, model_files};
use crate::safetensors::LFS_POINTER;

/// Folders that describe the source's download. They are named whole, and never copied.
const BOOKKEEPING: [&str; 2] = [".cache", ".git"];
/// As in a shell, `*` matches neither a slash nor the dot that hides a file.
const AS_A_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// What may go along beyond the model's own files.
#[derive(Debug, Clone, Default)]
pub struct CopyRules {
    /// Further files, or folders of them.
    pub patterns: Vec<Pattern>,
    /// Whether links may lead out of the model and its entry in a hub cache.
    pub follow_links: bool,
}

/// The files of an output other than its config, index and shards.
#[derive(Debug, Default)]
pub struct Companions {
    pub(crate) files: BTreeMap<PathBuf, Companion>,
    pub(crate) left_out: BTreeSet<PathBuf>,
    /// The first of the rules' patterns that matches no file.
    pub unmatched: Option<Pattern>,
}

#[derive(Debug)]
pub(crate) struct Companion {
    pub(crate) role: Role,
    pub(crate) len: u64,
    /// `None` copies the source's file of the same name.
    pub(crate) content: Option<Vec<u8>>,
}

impl Companions {
    /// Sorts the files beside the weights of `model`. Fails if its config or weights lie outside it.
    pub fn of(model: &Model, rules: &CopyRules) -> Result<Self> {
        let mut companions = Self::default();
        if model.container != Container::Folder {
            companions.unmatched = rules.patterns.first().cloned();
            return Ok(companions);
        }
        let bounds = Bounds::of(&fs::canonicalize(&model.path).cannot("read", &model.path)?);
        let is_in_bounds = |target: &Path| rules.follow_links || bounds.contain(target);
        let rewritten: HashSet<_> = model.file_names().chain([CONFIG]).map(Path::new).collect();
        for path in rewritten.iter().map(|name| model.path.join(name)) {
            let target = fs::canonicalize(&path).cannot("read", &path)?;
            if !is_in_bounds(&target) {
                return Err(ContainerError::LinkLeadsOut { path, target });
            }
        }

        let mut wanted = model_files(&model.path);
        companions.left_out = all_files(&model.path);
        for pattern in &rules.patterns {
            let files = companions.left_out.iter().chain(wanted.keys());
            let found: Vec<_> = files.filter(|file| matches(pattern, file)).cloned().collect();
            if found.is_empty() {
                companions.unmatched.get_or_insert(pattern.clone());
            }
            found.into_iter().for_each(|file| _ = wanted.entry(file).or_insert(Role::Document));
        }
        companions.left_out.retain(|file| !rewritten.contains(file.as_path()));
        wanted.retain(|file, role| *role != Role::Storage && !rewritten.contains(file.as_path()));
        for (name, role) in wanted {
            let path = model.path.join(&name);
            let target = fs::canonicalize(&path);
            if !target.is_ok_and(|target| is_in_bounds(&target) && target.is_file()) {
                companions.left_out.insert(name);
                continue;
            }
            let file = OpenFile::open(&path)?;
            match (file.start()?.starts_with(LFS_POINTER.0), role) {
                (true, Role::Loaded) => {
                    return Err(invalid_file(&path, format!("is {}", LFS_POINTER.1)));
                }
                (true, _) => continue,
                (false, _) => {}
            }
            // A link to a folder counts as copied once anything in it is.
            name.ancestors().for_each(|above| _ = companions.left_out.remove(above));
            companions.files.insert(name, Companion { role, len: file.len, content: None });
        }
        Ok(companions)
    }

    /// Adds a file with this content, in place of any of that name.
    pub fn insert(&mut self, name: &str, role: Role, content: Vec<u8>) {
        let len = content.len() as u64;
        self.files.insert(name.into(), Companion { role, len, content: Some(content) });
    }

    /// Whether a file of this name goes along.
    pub fn contains(&self, name: &str) -> bool {
        self.files.contains_key(Path::new(name))
    }

    /// The size of the files that go along.
    pub fn bytes(&self) -> u64 {
        self.files.values().map(|file| file.len).sum()
    }

    /// The files of the source that go along.
    pub fn copied(&self) -> Vec<String> {
        let of_source = self.files.keys().filter(|file| *file != Path::new(RECORD));
        of_source.map(|file| file.to_string_lossy().into()).collect()
    }

    /// The files of the source that do not.
    pub fn left_out(&self) -> Vec<String> {
        self.left_out.iter().map(|file| file.to_string_lossy().into()).collect()
    }
}

/// Whether the pattern names the file, or a folder above it with nothing hidden in between.
fn matches(pattern: &Pattern, file: &Path) -> bool {
    let text = pattern.as_str().trim_start_matches("./").trim_end_matches('/');
    let trimmed = Pattern::new(text).ok().filter(|_| text != pattern.as_str());
    let pattern = trimmed.as_ref().unwrap_or(pattern);
    for above in file.ancestors().filter(|above| !above.as_os_str().is_empty()) {
        if above == Path::new(text) || pattern.matches_path_with(above, AS_A_SHELL) {
            return true;
        }
        if above.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) {
            break;
        }
    }
    false
}

/// Every file and link below `folder`. A folder that is not entered stands for what is in it.
fn all_files(folder: &Path) -> BTreeSet<PathBuf> {
    let mut files = BTreeSet::new();
    let mut walk = WalkDir::new(folder).min_depth(1).into_iter();
    while let Some(entry) = walk.next() {
        let path = match &entry {
            Ok(entry) if !entry.file_type().is_dir() => entry.path(),
            Ok(entry) if BOOKKEEPING.iter().any(|name| entry.file_name() == *name) => {
                walk.skip_current_dir();
                entry.path()
            }
            Ok(_) => continue,
            Err(error) => error.path().unwrap_or(folder),
        };
        files.extend(path.strip_prefix(folder).map(Path::to_owned));
    }
    files
}
