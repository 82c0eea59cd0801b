//! Calibration as `quantize` sees it: checked first, then run, then cleared away.

use std::path::Path;

use super::options::Calibration;
use super::report::CalibrationReport;
use super::request::{Progress, Receiver, Request};
use super::run::Run;
use super::saved::POSITION;
use super::state::State;
use super::statistics::Statistics;
use crate::error::{Error, Result};
use crate::plain::source::Source;

/// About how many times as long calibrating takes as quantising without data.
const COST_PER_BYTE: u64 = 200;

/// A calibration whose inputs are known to be usable.
#[derive(Debug)]
pub(crate) struct Job<'a> {
    method: Method<'a>,
    /// For each request, whether the job gives its matrix. The others have no statistics.
    pub(crate) covered: Vec<bool>,
    /// About how many bytes could be quantised without data in the time that it takes.
    pub(crate) cost: u64,
}

#[derive(Debug)]
enum Method<'a> {
    Run(Box<Run<'a>>),
    Statistics(Box<Statistics<'a>>),
}

impl<'a> Job<'a> {
    /// Does all that can fail for a user's reason, and nothing that takes long.
    pub(crate) fn prepare(
        source: &'a Source<'a>,
        requests: &'a [Request<'a>],
        calibration: &Calibration,
    ) -> Result<Self> {
        let mut covered = vec![false; requests.len()];
        let method = match calibration {
            Calibration::Text(text) => {
                let run = Run::prepare(source, requests, text)?;
                run.subject.indexes.values().for_each(|&index| covered[index] = true);
                Method::Run(run.into())
            }
            Calibration::Statistics(path) => {
                let statistics = Statistics::prepare(path, requests)?;
                statistics.groups.iter().flatten().for_each(|&(index, _)| covered[index] = true);
                Method::Statistics(statistics.into())
            }
        };
        let mut uncovered = requests.iter().zip(&covered).filter(|(_, covered)| !**covered);
        match uncovered.find(|(request, _)| request.has_input_scale) {
            Some((request, _)) => Err(Error::NoInputScale(request.matrix.name.to_string())),
            None => {
                let bytes: u64 = requests.iter().map(|request| request.matrix.stored_bytes()).sum();
                Ok(Self { method, covered, cost: bytes * COST_PER_BYTE })
            }
        }
    }

    /// The report of a dry run.
    pub(crate) fn planned(&self) -> CalibrationReport {
        match &self.method {
            Method::Run(run) => run.planned(),
            Method::Statistics(statistics) => statistics.planned(),
        }
    }

    /// Gives the results to `receiver`, and then its report to `commit`, which puts the output at
    /// `destination`. Work is kept for a later run if an interruption or the file system stops it.
    pub(crate) fn run<R: Receiver>(
        self,
        destination: &Path,
        receiver: R,
        progress: Progress<'_>,
        commit: impl FnOnce(R) -> Result<()>,
    ) -> Result<CalibrationReport> {
        let finish = |receiver, report| commit(receiver).map(|()| report);
        match self.method {
            Method::Statistics(statistics) => {
                let report = statistics.execute(&receiver, progress)?;
                finish(receiver, report)
            }
            Method::Run(run) => {
                let state = run.open_state(destination)?;
                let result = run.execute(&state, &receiver, progress);
                settle(state, result.and_then(|report| finish(receiver, report)))
            }
        }
    }
}

fn settle(state: State, result: Result<CalibrationReport>) -> Result<CalibrationReport> {
    let has_work = state.has(POSITION);
    match &result {
        Ok(_) => state.discard_all(),
        Err(Error::Cancelled) if has_work => return Err(Error::Interrupted(state.folder)),
        Err(Error::Io { .. } | Error::DestinationExists(_)) if has_work => {}
        Err(_) => state.discard(),
    }
    result
}
