//! Measuring the quantised layers on tokens that they were not calibrated on.

use std::collections::HashMap;
use std::ops::Range;

use tensorbits_minifloat::{Floats, FloatsMut, convert};
use tensorbits_quant::{Quantized, Quantizer};
use tensorbits_transformer::{Layer, MatrixView, Model, Pass, Stage, Stream, TensorId, Weights};

use super::layer::SolvedMatrix;
use super::moments::sum_of_squares;
use super::report::{HeldBack, ModuleLoss};
use super::request::{Progress, Request, quantizers};
use super::subject::{Subject, read_all};
use crate::error::{Error, Result};
use crate::evaluate::decoder::input_quantizer;
use crate::plain::source::Activations;

/// The original, the calibrated and the uncalibrated model on their way through the layers.
#[derive(Debug)]
pub(super) struct Trial<'a> {
    subject: &'a Subject<'a>,
    windows: &'a [Vec<u32>],
    original: Stream,
    calibrated: Stream,
    uncalibrated: Stream,
    /// The calibrated stream's error so far, and what each module has added to it.
    error: f64,
    modules: Vec<ModuleLoss>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(subject: &'a Subject<'a>, windows: &'a [Vec<u32>]) -> Result<Self> {
        let original = subject.model().embed(windows)?;
        let calibrated = original.clone();
        let uncalibrated = subject.unrotated().embed(windows)?;
        Ok(Self {
            subject,
            windows,
            original,
            calibrated,
            uncalibrated,
            error: 0.0,
            modules: Vec::new(),
        })
    }

    /// Runs the next layer, with its matrices as they are stored.
    pub(super) fn run_layer(&mut self, index: usize, solved: &[SolvedMatrix]) -> Result<()> {
        let subject = self.subject;
        self.uncalibrated.run(&Patched::uncalibrated(subject, index, solved)?.layer(index)?);
        let layer = subject.model().layer(index)?;
        let patched = Patched::calibrated(subject, solved)?;
        let changed = patched.layer(index)?;
        let mut original = self.original.enter(&layer);
        let mut calibrated = self.calibrated.enter(&changed);
        let stages = subject.config().stages(index);
        for module in [&stages[..2], &stages[2..]] {
            for _ in module {
                original.advance(&layer);
                calibrated.advance(&changed);
            }
            let error = relative_error(&original, &calibrated);
            let share = (error - self.error).max(0.0);
            self.error = error;
            let name = module_name(subject, index, module);
            self.modules.extend(name.map(|name| ModuleLoss { name, share }));
        }
        Ok(())
    }

    pub(super) fn finish(mut self, progress: Progress<'_>) -> Result<HeldBack> {
        let model = self.subject.model();
        let others = [(model, &self.calibrated), (self.subject.unrotated(), &self.uncalibrated)];
        let scores =
            model.compare(&self.original, &others, self.windows, &mut { progress })?.models;
        let total: f64 = self.modules.iter().map(|module| module.share).sum();
        self.modules.iter_mut().for_each(|module| module.share /= total.max(f64::MIN_POSITIVE));
        self.modules.sort_by(|a, b| b.share.total_cmp(&a.share));
        Ok(HeldBack {
            tokens: self.windows.iter().map(Vec::len).sum(),
            kl: scores[0].kl,
            kl_standard_error: scores[0].kl_standard_error,
            uncalibrated_kl: scores[1].kl,
            modules: self.modules,
        })
    }
}

/// The attention or MLP that has these stages, if any of its matrices is quantised.
fn module_name(subject: &Subject<'_>, layer: usize, stages: &[Stage]) -> Option<String> {
    let member = stages.iter().flat_map(|&stage| subject.members(layer, stage)).next()?;
    let parts: Vec<_> = member.request.matrix.name.split('.').collect();
    let number = parts.iter().position(|part| part.parse() == Ok(layer))?;
    Some(parts.get(..number + 2)?.join("."))
}

/// The mean over the tokens of the squared error of their residuals, relative to the original's.
fn relative_error(original: &Pass<'_>, quantized: &Pass<'_>) -> f64 {
    let [want, have] = [original.residual(), quantized.residual()];
    let of_token = |token: usize| {
        let [want, mut error] = [want, have].map(|all| all.slice(token..token + 1).to_vec());
        error.iter_mut().zip(&want).for_each(|(error, want)| *error -= want);
        f64::from(sum_of_squares(&error) / sum_of_squares(&want).max(f32::MIN_POSITIVE))
    };
    (0..want.rows()).map(of_token).sum::<f64>() / want.rows() as f64
}

/// A model with some of a layer's matrices replaced.
struct Patched<'a> {
    base: Model<'a, Error>,
    /// In the type of the products' operands.
    matrices: HashMap<TensorId, Vec<u8>>,
    input_quantizers: HashMap<TensorId, Quantizer>,
}

impl<'a> Patched<'a> {
    fn new(base: Model<'a, Error>, subject: &Subject<'_>, solved: &[SolvedMatrix]) -> Self {
        let quantizers = solved.iter().filter_map(|matrix| {
            let request = subject.request(matrix.id);
            let fixed_scale = request.input_scale(matrix.largest_input);
            let activations = Activations { scheme: request.input_scheme?, fixed_scale };
            Some((matrix.id, input_quantizer(activations)))
        });
        Self { base, matrices: HashMap::new(), input_quantizers: quantizers.collect() }
    }

    fn calibrated(subject: &'a Subject<'a>, solved: &[SolvedMatrix]) -> Result<Self> {
        let mut patched = Self::new(subject.model(), subject, solved);
        for matrix in solved {
            patched.replace(matrix.id, subject.request(matrix.id), &matrix.quantized)?;
        }
        Ok(patched)
    }

    /// It takes only the scales of static activations from calibration.
    fn uncalibrated(
        subject: &'a Subject<'a>,
        layer: usize,
        solved: &[SolvedMatrix],
    ) -> Result<Self> {
        let mut patched = Self::new(subject.unrotated(), subject, solved);
        for stage in subject.config().stages(layer) {
            let members = subject.members(layer, stage);
            let matrices = read_all(patched.base, &members)?;
            for (at, quantizer) in quantizers(&matrices).into_iter().enumerate() {
                let (request, values) = &matrices[at];
                let quantized = quantizer.quantize_values(values, request.matrix.sides());
                let quantized = quantized.map_err(|error| request.failure(error))?;
                patched.replace(members[at].id, request, &quantized)?;
            }
        }
        Ok(patched)
    }

    fn replace(&mut self, id: TensorId, of: &Request<'_>, by: &Quantized<'_>) -> Result<()> {
        let float_type = self.base.precision.float_type();
        let mut bytes = vec![0; by.num_elements() * float_type.size()];
        let values = FloatsMut::from_bytes(float_type, &mut bytes).expect("whole values");
        by.dequantize_into(values).map_err(|error| of.failure(error))?;
        self.matrices.insert(id, bytes);
        Ok(())
    }

    fn layer(&self, index: usize) -> Result<Layer<'_>> {
        Model { weights: self, ..self.base }.layer(index)
    }
}

impl Weights for Patched<'_> {
    type Error = Error;

    fn read(&self, id: TensorId, rows: Range<usize>, out: FloatsMut<'_>) -> Result<()> {
        let Some(bytes) = self.matrices.get(&id) else {
            return self.base.weights.read(id, rows, out);
        };
        let values =
            Floats::from_bytes(self.base.precision.float_type(), bytes).expect("whole values");
        let rows = MatrixView::new(values, self.base.config.dims(id)[1]).slice(rows);
        convert(rows.values(), out).expect("a buffer for the rows");
        Ok(())
    }

    fn input_quantizer(&self, matrix: TensorId) -> Option<Quantizer> {
        self.input_quantizers.get(&matrix).copied()
    }
}
