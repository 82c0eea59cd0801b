//! Writing a model so that it appears whole or not at all.

mod destination;
mod plan;
mod staging;

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub(crate) use self::destination::Destination;
pub(crate) use self::plan::{OutputId, Plan, Planner};
use self::staging::{Staging, sync_folder};
use crate::error::{IoContext, Result};
use crate::file::{OpenFile, Region};
use crate::model::json::JsonObject;
use crate::model::{CONFIG, Model};
use crate::stream::{Stream, Transfer};

/// A staged output whose headers are written and whose tensors wait to be filled in.
#[derive(Debug)]
pub(crate) struct Output<'a> {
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
    pub(crate) fn create(
        model: &'a Model,
        plan: Plan,
        destination: &'a Destination,
    ) -> Result<Self> {
        let staging = Staging::new(destination)?;
        let (shards, places, folders) = Default::default();
        let mut output = Self { shards, places, folders, staging, model, destination };
        for shard in &plan.shards {
            let file = output.create_file(shard.name.as_ref(), shard.len)?;
            plan.write_header(shard, file.writer()).cannot("write", &file.path)?;
            output.shards.push(file);
        }
        if let Some(index) = &model.index {
            let write =
                |out: &mut dyn Write| index.write(plan.weight_map(), plan.tensor_bytes(), out);
            output.write_file(&index.file_name, write)?;
        }
        output.places = plan.places;
        Ok(output)
    }

    pub(crate) fn data(&self, id: OutputId) -> Region<'_> {
        let (shard, offset) = self.places[id.0];
        self.shards[shard].at(offset)
    }

    /// Adds a folder's config and other files, syncs everything and puts the output in place.
    pub(crate) fn commit(
        mut self,
        config: Option<JsonObject>,
        other_files: &[PathBuf],
        stream: &Stream<'_>,
    ) -> Result<()> {
        if let Some(config) = config {
            self.write_file(CONFIG, |out| out.write_all(&config.to_bytes()))?;
        }
        for name in other_files {
            let from = OpenFile::open(&self.model.path.join(name))?;
            let to = self.create_file(name, from.len)?;
            let transfer = Transfer::bytes(from.at(0), Some(to.at(0)), from.len);
            stream.run(transfer.pieces(), Transfer::run, |_, _, ()| ())?;
            to.sync()?;
        }
        self.model.shards.iter().try_for_each(|shard| shard.file.ensure_unchanged())?;
        self.shards.drain(..).try_for_each(|shard| shard.sync())?;
        self.folders.iter().for_each(|folder| sync_folder(folder));
        stream.finish()?;
        self.staging.commit(self.model)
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
        if self.model.config.is_none() {
            return OpenFile::create(&root, shown.clone(), len);
        }
        let staged = root.join(name);
        let folders = staged.ancestors().skip(1).take_while(|folder| folder.starts_with(&root));
        self.folders.extend(folders.map(Path::to_owned));
        fs::create_dir_all(staged.parent().unwrap_or(&root)).cannot("write", shown)?;
        OpenFile::create(&staged, shown.join(name), len)
    }
}
