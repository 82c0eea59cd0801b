//! Writing a model so that it appears whole or not at all.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::companions::Companions;
use crate::destination::Destination;
use crate::error::{ContainerError, IoContext, Result};
use crate::file::{OpenFile, Region};
use crate::folder::CONFIG;
use crate::json::JsonObject;
use crate::model::{Container, Model};
use crate::plan::{OutputId, Plan};
use crate::staging::{Staging, sync_folder};

/// A staged output whose headers are written and whose tensors wait to be filled in.
#[derive(Debug)]
pub struct Output<'a> {
    // Declared before `staging`, since some systems remove no open file.
    shards: Vec<OpenFile>,
    places: Vec<(usize, u64)>,
    /// Every folder that gained an entry.
    folders: BTreeSet<PathBuf>,
    staging: Staging<'a>,
    model: &'a Model,
    destination: &'a Destination,
}

impl<'a> Output<'a> {
    /// Stages the files of `plan`, which is made from `model`.
    pub fn create(model: &'a Model, plan: Plan, destination: &'a Destination) -> Result<Self> {
        let staging = Staging::new(destination)?;
        let (shards, places, folders) = Default::default();
        let mut output = Self { shards, places, folders, staging, model, destination };
        for shard in &plan.shards {
            let file = output.create_file(shard.name.as_ref(), shard.len)?;
            plan.write_header(shard, file.writer()).cannot("write", &file.path)?;
            output.shards.push(file);
        }
        if let Some(index) = &plan.index {
            let write =
                |out: &mut dyn Write| index.write(plan.weight_map(), plan.tensor_bytes(), out);
            output.write_file(&index.file_name, write)?;
        }
        output.places = plan.places;
        Ok(output)
    }

    /// Where a tensor's bytes go.
    pub fn data(&self, id: OutputId) -> Region<'_> {
        let (shard, offset) = self.places[id.0];
        self.shards[shard].at(offset)
    }

    /// Adds a folder's config and other files, syncs everything and puts the output in place.
    ///
    /// `advance` hears of the bytes copied, and of 0 just before the last step. It may stop the work.
    pub fn commit<E: From<ContainerError>>(
        mut self,
        config: &JsonObject,
        companions: &Companions,
        advance: impl Fn(u64) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.destination.container == Container::Folder {
            self.write_file(CONFIG, |out| out.write_all(&config.to_bytes()))?;
        }
        let mut buffer = vec![0; 1 << 18];
        for name in &companions.copied {
            let from = OpenFile::open(&self.model.path.join(name))?;
            let to = self.create_file(name, from.len)?;
            for start in (0..from.len).step_by(buffer.len()) {
                let count = (from.len - start).min(buffer.len() as u64);
                from.at(start).read(&mut buffer[..count as usize])?;
                to.at(start).write(&buffer[..count as usize])?;
                advance(count)?;
            }
            to.sync()?;
        }
        self.model.shards.iter().try_for_each(|shard| shard.file.ensure_unchanged())?;
        self.shards.drain(..).try_for_each(|shard| shard.sync())?;
        self.folders.iter().for_each(|folder| sync_folder(folder));
        advance(0)?;
        Ok(self.staging.commit(self.model)?)
    }

    fn write_file(
        &mut self,
        name: &str,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let file = self.create_file(name.as_ref(), 0)?;
        let mut out = file.writer();
        write(&mut out).and_then(|()| out.flush()).cannot("write", &file.path)?;
        file.sync()
    }

    /// Creates `name` in a folder, or the one file of a bare output.
    fn create_file(&mut self, name: &Path, len: u64) -> Result<OpenFile> {
        let (root, shown) = (self.staging.path(), &self.destination.shown);
        if self.destination.container != Container::Folder {
            return OpenFile::create(&root, shown.clone(), len);
        }
        let staged = root.join(name);
        let folders = staged.ancestors().skip(1).take_while(|folder| folder.starts_with(&root));
        self.folders.extend(folders.map(Path::to_owned));
        fs::create_dir_all(staged.parent().unwrap_or(&root)).cannot("write", shown)?;
        OpenFile::create(&staged, shown.join(name), len)
    }
}
