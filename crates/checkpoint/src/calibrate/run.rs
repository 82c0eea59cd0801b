//! Calibrating by running the model: all layers in turn, saved as they are done.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use tensorbits_transformer::Stream;

use super::held_back::Trial;
use super::layer::{SolvedMatrix, Streams, calibrate_layer};
use super::options::CalibrationText;
use super::report::{CalibrationNotes, CalibrationReport, CalibrationSource};
use super::request::{Progress, Receiver, Request};
use super::rotation;
use super::saved::{Position, load_layer, save_layer};
use super::state::{State, hash_of};
use super::subject::Subject;
use crate::error::{Error, Result};
use crate::evaluate::text::{Text, Windows};
use crate::plain::source::Source;

const DEFAULT_TOKENS: usize = 16_384;
const LEAST_TOKENS: usize = 512;
const MOST_TOKENS: usize = 1 << 21;
/// One token is held back for so many that are calibrated on.
const TOKENS_PER_HELD_BACK: usize = 16;
const WINDOW: usize = 512;
/// It is not the seed of `evaluate`, so that no model is scored on its own tokens.
const SEED: u64 = 0xCA11;
/// The streams are saved after a layer once the run has worked so many times as long as the last
/// saving took.
const WORK_PER_SAVING: u32 = 50;
/// About the shares of the time that sampling, if there is any, and the report take.
const SAMPLING_SHARE: f64 = 0.3;
const REPORT_SHARE: f64 = 0.08;

#[derive(Debug)]
pub(super) struct Run<'a> {
    pub(super) subject: Subject<'a>,
    windows: Windows,
}

impl<'a> Run<'a> {
    pub(super) fn prepare(
        source: &'a Source<'a>,
        requests: &'a [Request<'a>],
        options: &CalibrationText,
    ) -> Result<Self> {
        let subject = Subject::new(source, requests)?;
        let widths = subject.indexes.keys().map(|&id| subject.config().dims(id)[1]);
        let default = (2 * widths.max().unwrap_or(0)).clamp(DEFAULT_TOKENS, MOST_TOKENS);
        let tokens = options.tokens.unwrap_or(default);
        if !(LEAST_TOKENS..=MOST_TOKENS).contains(&tokens) {
            let problem = format!("must be from {LEAST_TOKENS} to {MOST_TOKENS}");
            return Err(Error::invalid_option("tokens", tokens, problem));
        }
        let text = Text {
            file: options.file.as_deref(),
            tokenizer: options.tokenizer.as_deref(),
            tokens: tokens + tokens / TOKENS_PER_HELD_BACK,
            least_tokens: LEAST_TOKENS,
            window: WINDOW,
            prefixed: true,
            seed: SEED,
        };
        let windows = text.prepare(&subject.decoder)?;
        Ok(Self { subject, windows })
    }

    pub(super) fn planned(&self) -> CalibrationReport {
        let (source, all) = match &self.windows {
            Windows::Read(windows) => (CalibrationSource::TextFile, count(windows)),
            Windows::ToSample { tokens, .. } => (CalibrationSource::SampledText, *tokens),
        };
        let tokens = (all - held_back(all)) as u64;
        let report = CalibrationReport::planned(source, tokens, self.subject.indexes.len());
        CalibrationReport { rotated: self.subject.rotations != rotation::NONE, ..report }
    }

    pub(super) fn open_state(&self, destination: &Path) -> Result<State> {
        let model = self.subject.decoder.source.model;
        let files = model.shards.iter().map(|shard| {
            let found = fs::metadata(shard.path()).ok();
            (
                fs::canonicalize(shard.path()).ok(),
                found.map(|file| (file.len(), file.modified().ok())),
            )
        });
        let requests = self.subject.requests.iter().map(|request| {
            let Request { matrix, scheme, rule, fused, input_scheme, .. } = request;
            let switches = [request.unit_tensor_scale, request.has_input_scale];
            hash_of((&matrix.name, scheme, rule, fused, input_scheme, switches))
        });
        let key = (
            env!("CARGO_PKG_VERSION"),
            files.collect::<Vec<_>>(),
            model.config.to_bytes(),
            requests.collect::<Vec<_>>(),
            [self.subject.rotations.residual, self.subject.rotations.values],
            format!("{:?}", self.windows),
        );
        State::open(destination, hash_of(key))
    }

    pub(super) fn execute(
        self,
        state: &State,
        receiver: &dyn Receiver,
        progress: Progress<'_>,
    ) -> Result<CalibrationReport> {
        let mut report = self.planned();
        let Self { subject, windows } = self;
        let is_sampled = report.source == CalibrationSource::SampledText;
        let sampled = if is_sampled { SAMPLING_SHARE } else { 0.0 };
        let solved = 1.0 - REPORT_SHARE;
        let between = |from: f64, to: f64| move |share: f64| progress(from + (to - from) * share);

        let (mut position, residuals) = match Position::load(state) {
            Some((position, residuals)) => (position, Some(residuals)),
            None => {
                let windows = windows.get(&subject.decoder, &mut between(0.0, sampled))?;
                (Position { windows, solved_layers: 0, notes: CalibrationNotes::default() }, None)
            }
        };
        report.resumed_layers = position.solved_layers;
        let [calibrating, held_back] = split(&position.windows);
        let streams = start_streams(&subject, &calibrating, residuals)?;
        solve_layers(&subject, state, &mut position, streams, &between(sampled, solved))?;

        let layers = subject.config().layers.len();
        let mut trial = Trial::new(&subject, &held_back)?;
        for index in 0..layers {
            let layer = load_layer(state, &subject, index)?;
            trial.run_layer(index, &layer)?;
            for SolvedMatrix { id, quantized, largest_input } in layer {
                let input_scale = subject.request(id).input_scale(largest_input);
                receiver.matrix(subject.indexes[&id], quantized, input_scale)?;
            }
            between(solved, 1.0)((index + 1) as f64 / layers as f64)?;
        }
        subject.deliver_rotated(receiver)?;
        report.held_back = Some(trial.finish(&between(1.0, 1.0))?);
        report.notes = position.notes;
        Ok(report)
    }
}

fn solve_layers(
    subject: &Subject<'_>,
    state: &State,
    position: &mut Position,
    mut streams: Streams,
    progress: Progress<'_>,
) -> Result<()> {
    let layers = subject.config().layers.len();
    let mut saved_at = Instant::now();
    let mut interval = Duration::ZERO;
    for index in position.solved_layers..layers {
        let progress = |share: f64| progress((index as f64 + share) / layers as f64);
        let layer = calibrate_layer(subject, index, &mut streams, &mut position.notes, &progress)?;
        save_layer(state, index, &layer)?;
        position.solved_layers = index + 1;
        if saved_at.elapsed() >= interval {
            let start = Instant::now();
            position.save(state, &streams)?;
            interval = start.elapsed() * WORK_PER_SAVING;
            saved_at = Instant::now();
        }
    }
    Ok(())
}

fn start_streams(
    subject: &Subject<'_>,
    windows: &[Vec<u32>],
    saved: Option<[Vec<f32>; 2]>,
) -> Result<Streams> {
    let lengths: Vec<_> = windows.iter().map(Vec::len).collect();
    let [original, quantized] = match saved {
        Some(residuals) => residuals
            .map(|values| Stream::new(values, subject.config().hidden_size, lengths.clone())),
        None => {
            let embedded = subject.model().embed(windows)?;
            [embedded.clone(), embedded]
        }
    };
    let starts = lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length)));
    Ok(Streams { original, quantized, starts: starts.collect() })
}

fn count(windows: &[Vec<u32>]) -> usize {
    windows.iter().map(Vec::len).sum()
}

fn held_back(all_tokens: usize) -> usize {
    all_tokens / (TOKENS_PER_HELD_BACK + 1)
}

/// The windows to calibrate on, and those of the last tokens, which are held back. If that cuts a
/// window, its second part starts with the window's first token, since some models need theirs.
fn split(windows: &[Vec<u32>]) -> [Vec<Vec<u32>>; 2] {
    let mut room = count(windows) - held_back(count(windows));
    let mut parts = [Vec::new(), Vec::new()];
    for window in windows {
        let (first, second) = window.split_at(room.min(window.len()));
        room -= first.len();
        parts[0].extend((!first.is_empty()).then(|| first.to_vec()));
        parts[1].extend(second.get(1..).map(|rest| [&window[..1], rest].concat()));
    }
    parts
}
