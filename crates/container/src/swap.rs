//! Exchanging the files of a model inside a folder that holds other things too.
//!
//! No system renames several files in one step. So the earlier config is moved out first and the
//! new one is moved in last, and in between the folder does not load. The moves are listed in a
//! journal beforehand, from which a later run can undo them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::access::Access;

/// The parts of a staging folder: the new files, the earlier ones, and the list of moves.
pub(crate) const NEW: &str = "output";
const OLD: &str = "previous";
const JOURNAL: &str = "moves.json";

#[derive(Debug, Serialize, Deserialize)]
struct Journal {
    removed: Vec<PathBuf>,
    /// Each with its size and time, so that a file that someone has put there since is left alone.
    added: Vec<(PathBuf, Stamp)>,
}

type Stamp = (u64, Option<SystemTime>);

fn stamp(file: &Path) -> io::Result<Stamp> {
    fs::symlink_metadata(file).map(|metadata| (metadata.len(), metadata.modified().ok()))
}

/// A staging folder, which lies directly in the folder whose files it replaces.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Swap<'a>(pub(crate) &'a Path);

impl Swap<'_> {
    fn in_folder(self, name: &Path) -> PathBuf {
        self.0.with_file_name(name)
    }

    /// Lists the moves on the disk, and gives each as its source and its target.
    fn begin(self, removed: &[PathBuf], added: &[PathBuf]) -> io::Result<Vec<[PathBuf; 2]>> {
        let staged = |name: &PathBuf| self.0.join(NEW).join(name);
        let stamped = added.iter().map(|name| Ok((name.clone(), stamp(&staged(name))?)));
        let journal =
            Journal { removed: removed.into(), added: stamped.collect::<io::Result<_>>()? };
        let unfinished = self.0.join("moves");
        let mut file = File::create(&unfinished)?;
        file.write_all(&serde_json::to_vec(&journal)?)?;
        file.sync_all()?;
        fs::rename(unfinished, self.0.join(JOURNAL))?;
        sync_folder(self.0);
        let out = removed.iter().map(|name| [self.in_folder(name), self.0.join(OLD).join(name)]);
        Ok(out.chain(added.iter().map(|name| [staged(name), self.in_folder(name)])).collect())
    }

    /// `removed` starts with the config if there is one, and `added` ends with it.
    pub(crate) fn run(self, removed: &[PathBuf], added: &[PathBuf]) -> io::Result<()> {
        let moves = self.begin(removed, added)?;
        let (first, rest) = moves.split_at(1);
        let (middle, last) = rest.split_at(rest.len().saturating_sub(1));
        // Each stage is on the disk before the next begins, so the order survives a power cut.
        [first, middle, last].into_iter().try_for_each(move_all)?;
        for name in removed {
            // A module's folder goes with its last file.
            let folders = name.ancestors().skip(1).filter(|above| !above.as_os_str().is_empty());
            folders.for_each(|above| _ = fs::remove_dir(self.in_folder(above)));
        }
        Ok(())
    }

    pub(crate) fn is_unfinished(self) -> bool {
        // The config, or the first part of a split GGUF model, is the last file to be moved in.
        let is_last_staged = |journal: Journal| {
            journal.added.last().is_some_and(|(name, _)| self.0.join(NEW).join(name).exists())
        };
        self.0.join(JOURNAL).is_file() && self.journal().ok().is_none_or(is_last_staged)
    }

    fn journal(self) -> io::Result<Journal> {
        Ok(serde_json::from_slice(&fs::read(self.0.join(JOURNAL))?)?)
    }

    /// Puts the earlier model back if the moves were begun and not finished. It may itself be
    /// interrupted and called again. After it, the staging folder holds nothing of value.
    pub(crate) fn settle(self) -> io::Result<()> {
        if !self.is_unfinished() {
            return Ok(());
        }
        let Journal { removed, added } = self.journal()?;
        let is_inside = |name: &Path| {
            name.components().all(|part| matches!(part, Component::Normal(_)))
                && name.ancestors().skip(1).all(|above| !self.in_folder(above).is_symlink())
        };
        for (name, written) in added.iter().filter(|(name, _)| is_inside(name)) {
            let was_moved = stamp(&self.0.join(NEW).join(name)).is_err();
            if was_moved && stamp(&self.in_folder(name)).is_ok_and(|now| now == *written) {
                move_all(&[[self.in_folder(name), self.0.join(NEW).join(name)]])?;
            }
        }
        for name in removed.iter().rev().filter(|name| is_inside(name)) {
            let earlier = self.0.join(OLD).join(name);
            if stamp(&earlier).is_ok() {
                move_all(&[[earlier, self.in_folder(name)]]).map_err(|error| {
                    let kept = self.0.join(OLD);
                    let advice = format!("the rest of the earlier model is in {}", kept.display());
                    io::Error::new(error.kind(), format!("{}: {error}; {advice}", name.display()))
                })?;
            }
        }
        fs::remove_file(self.0.join(JOURNAL))
    }
}

/// Renames without replacing anything, and waits until that is on the disk.
fn move_all(moves: &[[PathBuf; 2]]) -> io::Result<()> {
    let mut folders = BTreeSet::new();
    for [from, to] in moves {
        let (source, target) = from.parent().zip(to.parent()).ok_or(ErrorKind::InvalidInput)?;
        Access::of(source).create_folder(target)?;
        rename_without_replacing(from, to)?;
        folders.extend([source, target]);
    }
    folders.into_iter().for_each(sync_folder);
    Ok(())
}

pub(crate) fn rename_without_replacing(from: &Path, to: &Path) -> io::Result<()> {
    #[cfg(any(target_os = "linux", target_vendor = "apple"))]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        use rustix::io::Errno;

        match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
            // The file system has no such rename.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {}
            other => return Ok(other?),
        }
    }
    if stamp(to).is_ok() { Err(ErrorKind::AlreadyExists.into()) } else { fs::rename(from, to) }
}

/// Makes a folder's entries durable where the platform can; on some, folders cannot be opened.
pub(crate) fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::CONFIG;

    const EARLIER: [&str; 4] = [CONFIG, "vocab.txt", "pool/config.json", "a.safetensors"];
    const LATER: [&str; 4] = ["a.safetensors", "b.safetensors", "dense/config.json", CONFIG];

    fn texts(folder: &Path, names: [&str; 4]) -> [Option<String>; 4] {
        names.map(|name| fs::read_to_string(folder.join(name)).ok())
    }

    /// Calls `check` with the folder and the swap, after a kill at each point of the moves.
    fn after_each_kill(check: impl Fn(&Path, Swap<'_>, usize)) {
        for done in 0..=EARLIER.len() + LATER.len() {
            let folder = tempfile::tempdir().unwrap();
            let staging = folder.path().join("staging");
            let new = staging.join(NEW);
            for (root, names, text) in [(folder.path(), EARLIER, "old"), (&new, LATER, "newer")] {
                for file in names.map(|name| root.join(name)) {
                    fs::create_dir_all(file.parent().unwrap()).unwrap();
                    fs::write(file, text).unwrap();
                }
            }
            let swap = Swap(&staging);
            let moves = swap.begin(&EARLIER.map(Into::into), &LATER.map(Into::into)).unwrap();
            move_all(&moves[..done]).unwrap();
            check(folder.path(), swap, done);
        }
    }

    #[test]
    fn a_kill_leaves_one_whole_model_or_no_config_and_is_undone() {
        let all = |text: &str| [(); 4].map(|()| Some(text.to_owned()));
        after_each_kill(|folder, swap, done| {
            assert_eq!(folder.join(CONFIG).exists(), done == 0 || done == 8);
            swap.settle().unwrap();
            swap.settle().unwrap();
            if done == 8 {
                assert_eq!(texts(folder, LATER), all("newer"));
                assert!(!folder.join("vocab.txt").exists());
            } else {
                assert_eq!(texts(folder, EARLIER), all("old"));
                assert!(!folder.join("b.safetensors").exists());
            }
        });
    }

    #[test]
    fn undoing_loses_neither_a_file_put_there_since_nor_the_earlier_one() {
        after_each_kill(|folder, swap, done| {
            if (4..8).contains(&done) {
                fs::write(folder.join("a.safetensors"), "the user's").unwrap();
                assert!(swap.settle().unwrap_err().to_string().contains("previous"));
                assert_eq!(fs::read(folder.join("a.safetensors")).unwrap(), b"the user's");
                assert_eq!(fs::read(swap.0.join(OLD).join("a.safetensors")).unwrap(), b"old");
            }
        });
    }
}
