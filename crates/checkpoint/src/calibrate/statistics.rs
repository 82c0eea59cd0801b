//! Calibrating from a file of statistics, for any architecture.

use std::path::Path;

use indexmap::IndexMap;
use rayon::prelude::*;

use super::moments::sum_of_squares;
use super::report::{CalibrationReport, CalibrationSource};
use super::request::{Progress, Receiver, Request, quantizers, solver_for};
use super::statistics_file::Summary;
use super::statistics_kind::AnyStatistics;
use crate::error::Result;

/// How far a weight's norm may lie from that in the file, which may be of the model in another type.
const NORM_TOLERANCE: f64 = 0.002;

#[derive(Debug)]
pub(super) struct Statistics<'a> {
    file: AnyStatistics,
    requests: &'a [Request<'a>],
    /// The matrices that are fused, by their places among the requests. All of each have statistics.
    pub(super) groups: Vec<Vec<(usize, Summary)>>,
}

impl<'a> Statistics<'a> {
    pub(super) fn prepare(path: &Path, requests: &'a [Request<'a>]) -> Result<Self> {
        let file = AnyStatistics::open(path)?;
        let summaries: Vec<_> =
            requests.par_iter().map(|one| checked_summary(&file, one)).collect();
        let mut groups = IndexMap::<_, Vec<_>>::new();
        for (index, summary) in summaries.into_iter().enumerate() {
            let group = groups.entry(requests[index].fused.ok_or(index)).or_default();
            group.push(summary?.map(|summary| (index, summary)));
        }
        let groups: Vec<_> =
            groups.into_values().filter_map(|group| group.into_iter().collect()).collect();
        if groups.is_empty() {
            let name = &requests[0].matrix.name;
            let problem = format!("is of another model: it has nothing on layers such as `{name}`");
            return Err(file.fault(problem));
        }
        Ok(Self { file, requests, groups })
    }

    pub(super) fn planned(&self) -> CalibrationReport {
        let all = self.groups.iter().flatten();
        let tokens = all.clone().map(|(_, summary)| summary.tokens).max().unwrap_or(0);
        CalibrationReport::planned(CalibrationSource::StatisticsFile, tokens, all.count())
    }

    pub(super) fn execute(
        &self,
        receiver: &dyn Receiver,
        progress: Progress<'_>,
    ) -> Result<CalibrationReport> {
        let mut report = self.planned();
        for (done, group) in self.groups.iter().enumerate() {
            let requests: Vec<_> = group.iter().map(|&(index, _)| &self.requests[index]).collect();
            let matrices = requests.iter().map(|&request| Ok((request, request.read()?)));
            let matrices = matrices.collect::<Result<Vec<_>>>()?;
            let quantizers = quantizers(&matrices);
            let largest_input = group.iter().filter_map(|(_, summary)| summary.largest_input);
            let largest_input = largest_input.fold(0.0, f32::max);
            let mut first = 0;
            for sharing in group.chunk_by(|(_, a), (_, b)| a.moment == b.moment) {
                let members = first..first + sharing.len();
                first = members.end;
                let (_, summary) = &sharing[0];
                let moment = self.file.moment(summary)?;
                let sharers = &requests[members.clone()];
                let solver = solver_for(sharers, moment, summary.tokens, &mut report.notes)?;
                for at in members {
                    let (request, values) = &matrices[at];
                    let solution = solver.solve(values, quantizers[at]);
                    let quantized = solution.map_err(|error| request.failure(error))?.quantized;
                    receiver.matrix(group[at].0, quantized, request.input_scale(largest_input))?;
                }
            }
            progress((done + 1) as f64 / self.groups.len() as f64)?;
        }
        Ok(report)
    }
}

/// Fails if the file's statistics under this matrix's name are of another matrix.
fn checked_summary(file: &AnyStatistics, request: &Request<'_>) -> Result<Option<Summary>> {
    let name = &request.matrix.name;
    let Some(summary) = file.summary(&request.matrix)? else { return Ok(None) };
    let refuse =
        |found: String| Err(file.fault(format!("is of another model: its `{name}` {found}")));
    let [_, inputs] = request.matrix.sides();
    if summary.inputs != inputs {
        return refuse(format!("has {} inputs, and this model's has {inputs}", summary.inputs));
    }
    if let Some(expected) = summary.weight_norm {
        let values = request.read()?;
        let norm =
            values.chunks(inputs).map(|row| f64::from(sum_of_squares(row))).sum::<f64>().sqrt();
        if (norm - f64::from(expected)).abs() > NORM_TOLERANCE * norm {
            return refuse(format!("has a norm of {expected:.4}, and this model's has {norm:.4}"));
        }
    }
    let lacks_scale = request.has_input_scale && summary.largest_input.is_none();
    Ok(Some(summary).filter(|_| !lacks_scale))
}
