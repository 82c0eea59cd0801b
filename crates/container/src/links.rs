//! Where links lead.

use std::fs;
use std::iter;
use std::path::{Component, Path, PathBuf};

/// Systems follow about this many links in a row.
const MOST_LINKS: usize = 40;

/// An absolute path with links and `..` resolved, whether or not all of it exists yet.
pub(crate) fn resolve(absolute: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for part in absolute.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
        }
        if resolved.has_root() {
            resolved = fs::canonicalize(&resolved).unwrap_or(resolved);
        }
    }
    resolved
}

/// The place of `absolute` itself and of everything that it leads through as a link, each with the
/// folders above it resolved. The last is the file or folder, or where that is missing.
pub(crate) fn chain(absolute: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let place = |path: &Path| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolve(parent).join(name),
        _ => resolve(path),
    };
    let next = move |link: &PathBuf| Some(place(&link.parent()?.join(fs::read_link(link).ok()?)));
    iter::successors(Some(place(absolute)), next).take(MOST_LINKS)
}

/// The folders in which a model's files may really lie.
#[derive(Debug)]
pub(crate) struct Bounds(Vec<PathBuf>);

impl Bounds {
    /// The model's resolved `folder` and, if that is a snapshot in a hub cache, the cache's stores.
    pub(crate) fn of(folder: &Path) -> Self {
        let mut folders = vec![folder.to_owned()];
        let snapshots = folder.ancestors().skip(1).find(|above| above.ends_with("snapshots"));
        if let Some(entry) = snapshots.and_then(Path::parent) {
            folders.push(resolve(&entry.join("blobs")));
            // A cache may keep one copy of the files that several of its entries have.
            let is_cached = entry.file_name().unwrap_or_default().to_string_lossy().contains("--");
            folders.extend(entry.parent().filter(|_| is_cached).map(|cache| cache.join("blobs")));
        }
        Self(folders)
    }

    pub(crate) fn contain(&self, resolved: &Path) -> bool {
        self.0.iter().any(|folder| resolved.starts_with(folder))
    }
}
