//! `to_layout` and `from_layout`.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use numpy::{PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;
use tensorbits::layout::{Conversion, Layout, LayoutError, Plan};
use tensorbits::shape::TensorShape;

use crate::arguments::{Dims, Unsigned, invalid, parse, shape_text};
use crate::array::{Input, Output, helpers};
use crate::element::Element;
use crate::threads;

/// Copies a tensor into an accelerator's memory layout.
///
/// Args:
///     x: A NumPy array, CPU torch tensor or list, with numbers of 1, 2, 4 or 8 bytes.
///     layout: One of LAYOUTS.
///     source: The layout that x has. A matrix layout takes "nd"; one that names axes, such as
///         "nc1hwc0", needs to be told "nchw", "nhwc" or the like.
///     c0: The elements in the innermost block. The default is the maker's for the type's width;
///         Ascend has none for 6, 32 or 64 bits.
///     out: An array or tensor of x's type to write to.
///     fill: The value of the padding. The default is the maker's.
///     bits: 4 or 6 if x is a bit stream, as pack gives. The result is then a flat one too.
///     shape: The shape of the values, if x is a bit stream or source is a blocked layout.
///
/// Returns:
///     An array of x's type in the layout's storage shape, or out.
#[pyfunction]
#[pyo3(signature = (x, layout, source="nd", c0=None, out=None, *, fill=None, bits=None, shape=None))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn to_layout<'py>(
    x: &Bound<'py, PyAny>,
    layout: &str,
    source: &str,
    c0: Option<Unsigned<u32>>,
    out: Option<&Bound<'py, PyAny>>,
    fill: Option<&Bound<'py, PyAny>>,
    bits: Option<Unsigned<u32>>,
    shape: Option<Dims>,
) -> PyResult<Bound<'py, PyAny>> {
    let (source, target): (Layout, Layout) = (parse(source)?, parse(layout)?);
    let elements = Elements::new(x, "x", bits)?;
    let dims = match shape {
        Some(Dims(dims)) => dims,
        None if elements.packed || !source.is_plain() => {
            let what = if elements.packed { "a bit stream" } else { source.name() };
            return Err(invalid(format!("expected the shape of the values in {what}, found none")));
        }
        None => elements.input.shape().to_vec(),
    };
    let fill = fill.map(|fill| elements.bits_of(fill)).transpose()?;
    let conversion = elements.conversion(source, target, c0)?.fill(fill);
    let plan = plan(x.py(), Key { conversion, dims, bits: elements.bits, dims_of_target: false })?;
    elements.convert(source, &plan, out)
}

/// Undoes to_layout.
///
/// Args:
///     y: An array or tensor in the layout's storage shape, or flat.
///     layout: The layout that y has.
///     shape: The shape of the result.
///     target: The layout of the result.
///     c0: The elements in the innermost block. The default is y's last dim for Ascend's layouts,
///         and else as in to_layout.
///     out: An array or tensor of y's type to write to.
///     bits: 4 or 6 if y is a bit stream, as pack gives. The result is then a flat one too.
///
/// Returns:
///     An array of y's type, or out.
#[pyfunction]
#[pyo3(signature = (y, layout, shape, target="nd", c0=None, out=None, *, bits=None))]
pub(crate) fn from_layout<'py>(
    y: &Bound<'py, PyAny>,
    layout: &str,
    shape: Dims,
    target: &str,
    c0: Option<Unsigned<u32>>,
    out: Option<&Bound<'py, PyAny>>,
    bits: Option<Unsigned<u32>>,
) -> PyResult<Bound<'py, PyAny>> {
    let (source, target): (Layout, Layout) = (parse(layout)?, parse(target)?);
    let elements = Elements::new(y, "y", bits)?;
    let shown = match elements.input.shape() {
        &[_, .., c0] if source.has_c0() && source.is_ascend() && !elements.packed => {
            u32::try_from(c0).ok().map(Unsigned)
        }
        _ => None,
    };
    let conversion = elements.conversion(source, target, c0.or(shown))?;
    let key = Key { conversion, dims: shape.0, bits: elements.bits, dims_of_target: true };
    elements.convert(source, &*plan(y.py(), key)?, out)
}

/// The input, and the width at which it is moved.
struct Elements<'py> {
    input: Input<'py>,
    bits: u32,
    packed: bool,
}

impl<'py> Elements<'py> {
    fn new(object: &Bound<'py, PyAny>, name: &str, bits: Option<Unsigned<u32>>) -> PyResult<Self> {
        match bits {
            Some(Unsigned(bits @ (4 | 6))) => {
                return Ok(Self {
                    input: Input::bit_stream(object, name, bits)?,
                    bits,
                    packed: true,
                });
            }
            Some(Unsigned(bits)) => {
                return Err(invalid(format!("bits: expected 4 or 6, found {bits}")));
            }
            None => {}
        }
        let input = Input::any(object)?;
        let dtype = input.array().dtype();
        if input.element() == Element::PackedFp4 {
            return Err(input.wrong_type(name, "one number in each element, or bits=4"));
        }
        if dtype.has_object() || dtype.has_fields() || !matches!(dtype.itemsize(), 1 | 2 | 4 | 8) {
            return Err(input.wrong_type(name, "numbers of 1, 2, 4 or 8 bytes"));
        }
        Ok(Self { input, bits: 8 * dtype.itemsize() as u32, packed: false })
    }

    fn bits_of(&self, fill: &Bound<'py, PyAny>) -> PyResult<u64> {
        helpers(fill.py())?.call_method1("bits_of", (fill, self.input.dtype()?))?.extract()
    }

    /// FP4 and FP6 in a byte each get the C0 of their own width, so that packing the result gives
    /// the maker's bytes.
    fn conversion(
        &self,
        source: Layout,
        target: Layout,
        c0: Option<Unsigned<u32>>,
    ) -> PyResult<Conversion> {
        let blocked = [target, source].into_iter().find(|layout| layout.has_c0());
        let c0 = match (c0, self.input.element(), blocked) {
            (Some(Unsigned(c0)), ..) => Some(c0),
            (None, Element::Narrow(format), Some(layout)) if format.bits() < 8 => {
                let missing = LayoutError::MissingC0 { layout, bits: format.bits() };
                Some(layout.default_c0(format.bits()).ok_or_else(|| invalid(missing))?)
            }
            _ => None,
        };
        Ok(Conversion::new(source, target).c0(c0))
    }

    fn convert(
        &self,
        source: Layout,
        plan: &Plan,
        out: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let dims_of = |shape: &TensorShape| -> Vec<usize> {
            shape.dim_sizes().iter().map(|&dim| dim as usize).collect()
        };
        let (expected, found) = (dims_of(plan.source_shape()), self.input.shape());
        let shape_matters = source.is_ascend() && !self.packed && found.len() != 1;
        if self.input.bytes().len() != plan.source_len() || (shape_matters && expected != found) {
            let (expected, found, bits) = (shape_text(&expected), shape_text(found), self.bits);
            return Err(invalid(format!(
                "{source}: expected {bits}-bit elements of shape {expected}, found an array of shape {found}"
            )));
        }
        let dims = if self.packed { vec![plan.target_len()] } else { dims_of(plan.target_shape()) };
        let mut output = Output::like(out, &self.input, &dims)?;
        let (from, to) = (self.input.bytes(), output.bytes());
        // Moving two bytes takes about as long as converting a value.
        let values = from.len().max(to.len()) / 2;
        threads::run(self.input.array().py(), values, || plan.run(from, to))?;
        Ok(output.finish())
    }
}

#[derive(PartialEq)]
struct Key {
    conversion: Conversion,
    dims: Vec<usize>,
    bits: u32,
    dims_of_target: bool,
}

/// Planning takes longer than moving a small tensor, and a model has few distinct shapes, so the
/// latest plans are kept. Only a holder of the interpreter lock gets in, so no fork finds the mutex
/// locked.
fn plan(_: Python<'_>, key: Key) -> PyResult<Arc<Plan>> {
    const KEPT: usize = 32;
    static PLANS: Mutex<VecDeque<(Key, Arc<Plan>)>> = Mutex::new(VecDeque::new());

    let mut plans = PLANS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, plan)) = plans.iter().find(|(known, _)| *known == key) {
        return Ok(Arc::clone(plan));
    }
    let dims = key.dims.iter().map(|&dim| i64::try_from(dim)).collect::<Result<Vec<_>, _>>();
    let dims = dims.map_err(|_| invalid(LayoutError::TooLarge))?;
    let plan = match key.dims_of_target {
        true => key.conversion.plan_for_target(dims, key.bits),
        false => key.conversion.plan(dims, key.bits),
    };
    let plan = Arc::new(plan.map_err(invalid)?);
    plans.truncate(KEPT - 1);
    plans.push_front((key, Arc::clone(&plan)));
    Ok(plan)
}
