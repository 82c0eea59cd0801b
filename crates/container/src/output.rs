//! Writing a model so that it appears whole or not at all.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::access::Access;
use crate::destination::Destination;
use crate::error::{ContainerError, IoContext, Result};
use crate::file::{Handles, OpenFile};
use crate::json::{CONFIG, JsonObject};
use crate::model::Container;
use crate::plan::{OutputId, Plan};
use crate::region::Region;
use crate::replacement::Replacement;
use crate::staging::{Staging, clear_abandoned};
use crate::swap::{NEW, Swap, rename_without_replacing, sync_folder};

/// A staged output whose headers are written and whose tensors wait to be filled in. Dropping it
/// leaves the destination as it was.
#[derive(Debug)]
pub struct Output<'a> {
    // These two come before `staging`, since some systems remove no open file.
    shards: Vec<OpenFile>,
    handles: Handles,
    places: Vec<(usize, u64)>,
    /// Every folder that gained an entry.
    folders: BTreeSet<PathBuf>,
    staging: Staging,
    destination: &'a Destination<'a>,
}

impl<'a> Output<'a> {
    /// Stages the files of `plan`: inside the destination if that is a folder already, which may be
    /// on a disk of its own, and else beside it.
    pub fn create(plan: Plan, destination: &'a Destination<'a>) -> Result<Self> {
        let Destination { path, shown, source, .. } = destination;
        let is_inside = destination.container == Container::Folder && path.is_dir();
        let parent = path.parent().filter(|_| !is_inside).unwrap_or(path);
        let mut output = Self {
            shards: Vec::new(),
            handles: Handles::default(),
            places: Vec::new(),
            folders: BTreeSet::new(),
            staging: Staging::new_in(parent).cannot("write", shown)?,
            destination,
        };
        let access =
            source.shards.iter().map(|shard| shard.file.access).fold(Access::ANY, Access::and);
        for shard in &plan.shards {
            let file = output.create_file(shard.name.as_ref(), shard.len, access)?;
            file.write_with(|out| plan.write_header(shard, out))?;
            output.shards.push(file);
        }
        if let Some(index) = &plan.index {
            let file = output.create_file(index.file_name.as_ref(), 0, Access::ANY)?;
            file.write_with(|out| index.write(plan.weight_map(), plan.tensor_bytes(), out))?;
            file.finish()?;
        }
        output.places = plan.places;
        Ok(output)
    }

    /// Where a tensor's bytes go.
    pub fn data(&self, id: OutputId) -> Region<'_> {
        let (shard, offset) = self.places[id.0];
        Region::new(&self.shards[shard], offset)
    }

    /// Adds a folder's config and other files, syncs everything and puts the output in place.
    ///
    /// `advance` hears of the bytes copied, and of 0 just before the last step. It may stop the work.
    pub fn commit<E: From<ContainerError>>(
        mut self,
        config: &JsonObject,
        advance: impl Fn(u64) -> Result<(), E>,
    ) -> Result<(), E> {
        let Destination { source, companions, container, .. } = self.destination;
        if *container == Container::Folder {
            let file = self.create_file(CONFIG.as_ref(), 0, Access::ANY)?;
            file.write_at(0, &config.to_bytes())?;
            file.finish()?;
        }
        for (name, companion) in &companions.files {
            let file = self.create_file(name, 0, Access::ANY)?;
            match &companion.content {
                Some(content) => {
                    file.write_at(0, content)?;
                    advance(content.len() as u64)?;
                }
                None => OpenFile::open(&source.path.join(name))?.each_chunk(|offset, bytes| {
                    file.write_at(offset, bytes)?;
                    advance(bytes.len() as u64)
                })?,
            }
            file.finish()?;
        }
        source.shards.iter().try_for_each(|shard| shard.file.ensure_unchanged())?;
        self.shards.drain(..).try_for_each(|shard| shard.finish())?;
        self.handles = Handles::default();
        self.folders.iter().for_each(|folder| sync_folder(folder));
        advance(0)?;
        Ok(self.put_in_place()?)
    }

    /// Creates `name` in a folder, or a file of any other output. It allows no more than
    /// `access`, nor than the source's file or folder of that name.
    fn create_file(&mut self, name: &Path, len: u64, access: Access) -> Result<OpenFile> {
        let Destination { shown, source, container, .. } = self.destination;
        let root = self.staging.path.join(NEW);
        if self.destination.is_split() {
            if self.folders.insert(root.clone()) {
                Access::ANY.create_folder(&root).cannot("write", shown)?;
            }
            let shown = shown.with_file_name(name);
            return OpenFile::create(&root.join(name), shown, len, access, self.handles.clone());
        } else if *container != Container::Folder {
            return OpenFile::create(&root, shown.clone(), len, access, self.handles.clone());
        }
        for folder in Vec::from_iter(name.ancestors().skip(1)).into_iter().rev() {
            if self.folders.insert(root.join(folder)) {
                let access = Access::of(&source.path.join(folder));
                access.create_folder(&root.join(folder)).cannot("write", shown)?;
            }
        }
        let access = access.and(Access::of(&source.path.join(name)));
        OpenFile::create(&root.join(name), shown.join(name), len, access, self.handles.clone())
    }

    fn put_in_place(&self) -> Result<()> {
        let Destination { path, shown, container, .. } = self.destination;
        let staged = self.staging.path.join(NEW);
        let folder = self.staging.path.parent().unwrap_or(path);
        if folder == path || self.destination.is_split() {
            // Where folders can be locked, two runs into one folder take turns here.
            let _turn = File::open(folder).inspect(|folder| _ = folder.lock());
            clear_abandoned(folder).cannot("mend", shown)?;
            // Asked again, since a long run gives things time to change.
            let mut replacement = self.destination.replacement()?.unwrap_or_default();
            if self.destination.is_split() {
                // The first part does for a split model what the config does for a folder.
                replacement.added =
                    self.destination.weights.iter().rev().map(PathBuf::from).collect();
                replacement.old_weights = replacement.removed.clone();
            }
            return self.swap(folder, &replacement).cannot("write", shown);
        }
        let renamed = match self.destination.replacement()? {
            Some(_) if *container != Container::Folder => {
                Access::of(path).restrict(&staged).and_then(|()| fs::rename(&staged, path))
            }
            _ => rename_without_replacing(&staged, path),
        };
        match renamed {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let problem = "it appeared while the output was being made".into();
                Err(ContainerError::UnsafeDestination { path: shown.clone(), problem })
            }
            other => other
                .map(|()| path.parent().into_iter().for_each(sync_folder))
                .cannot("write", shown),
        }
    }

    fn swap(&self, folder: &Path, replacement: &Replacement) -> std::io::Result<()> {
        let Replacement { removed, old_weights, added, .. } = replacement;
        let before = |name: &PathBuf| Access::of(&folder.join(name));
        // Shards may have other names now, so each takes what all the earlier ones allowed.
        let of_weights = old_weights.iter().map(before).fold(Access::ANY, Access::and);
        for name in added {
            let is_weights =
                !self.destination.companions.files.contains_key(name) && name != CONFIG;
            let access = if is_weights { of_weights } else { before(name) };
            access.restrict(&self.staging.path.join(NEW).join(name))?;
        }
        Swap(&self.staging.path).run(removed, added)
    }
}
