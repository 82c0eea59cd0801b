//! `to_layout` and `from_layout`.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use numpy::{PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;
use tensorbits::layout::{self, Conversion, Layout, LayoutError, Plan};
use tensorbits::shape::TensorShape;

use crate::arguments::{Dims, Unsigned, invalid, parse, shape_text};
use crate::array::{Input, Output, helpers};
use crate::element::Element;
use crate::graph::Mapping;
use crate::threads;

/// One of LAYOUTS, or a user's own.
pub(crate) enum AnyLayout<'py> {
    Named(Layout),
    Own(Bound<'py, Mapping>),
}

impl<'py> FromPyObject<'_, 'py> for AnyLayout<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match object.cast::<Mapping>() {
            Ok(mapping) => Ok(Self::Own(mapping.to_owned())),
            Err(_) => parse(object.extract()?).map(Self::Named),
        }
    }
}

impl AnyLayout<'_> {
    /// The layout of a conversion with `other`. A user's own mapping takes no options, and is `nd`.
    fn beside(&self, other: Layout, c0: Option<Unsigned<u32>>) -> PyResult<Layout> {
        match (self, other, c0) {
            (&Self::Named(layout), ..) => Ok(layout),
            (Self::Own(_), Layout::Nd, None) => Ok(Layout::Nd),
            _ => Err(invalid("expected a Mapping without c0, source or target, found one of them")),
        }
    }
}

/// Copies a tensor into an accelerator's memory layout.
///
/// Args:
///     x: A NumPy array, CPU torch tensor or list, with numbers of 1, 2, 4 or 8 bytes.
///     layout: One of LAYOUTS, or a graph.Mapping of x's shape.
///     source: The layout that x has. A matrix layout takes "nd"; one that names axes, such as
///         "nc1hwc0", needs to be told "nchw", "nhwc" or the like.
///     c0: The elements in the innermost block. The default is the maker's for the type's width;
///         Ascend has none for 6, 32 or 64 bits.
///     out: An array or tensor of x's type to write to.
///     fill: The value of the padding. The default is the maker's.
///     bits: 4 or 6 if x holds packed codes. The result is then a flat bit stream. If x is flat,
///         it is one stream, as pack gives. Else each row starts on a byte, as in Quantized.data.
///     shape: The shape of the values, if x is a bit stream or source is a blocked layout.
///
/// Returns:
///     An array of x's type in the layout's storage shape, or out.
#[pyfunction]
#[pyo3(signature = (x, layout, source="nd", c0=None, out=None, *, fill=None, bits=None, shape=None))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn to_layout<'py>(
    x: &Bound<'py, PyAny>,
    layout: AnyLayout<'py>,
    source: &str,
    c0: Option<Unsigned<u32>>,
    out: Option<&Bound<'py, PyAny>>,
    fill: Option<&Bound<'py, PyAny>>,
    bits: Option<Unsigned<u32>>,
    shape: Option<Dims>,
) -> PyResult<Bound<'py, PyAny>> {
    let source: Layout = parse(source)?;
    let elements = Elements::new(x, "x", bits)?;
    let dims = match (shape, &layout) {
        (Some(Dims(dims)), _) => dims,
        (None, AnyLayout::Own(mapping)) if elements.packed => {
            sizes(mapping.get().constant()?.dims())
        }
        (None, _) if elements.packed || !source.is_plain() => {
            let what = if elements.packed { "a bit stream" } else { source.name() };
            return Err(invalid(format!("expected the shape of the values in {what}, found none")));
        }
        (None, _) => elements.input.shape().to_vec(),
    };
    let request = Request {
        has_rows_on_bytes: source.is_plain() && elements.has_rows_on_bytes(&dims)?,
        fill: fill.map(|fill| elements.bits_of(fill)).transpose()?,
        conversion: elements.conversion([source, layout.beside(source, c0)?], c0)?,
        dims,
        bits: elements.bits,
        is_back: false,
    };
    elements.convert(source.is_ascend(), &*request.plan(x.py(), &layout)?, false, out)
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
///     packed_rows: Whether that result has rows that each start on a byte, as Quantized.data has.
///
/// Returns:
///     An array of y's type, or out.
#[pyfunction]
#[pyo3(signature = (y, layout, shape, target="nd", c0=None, out=None, *, bits=None, packed_rows=false))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn from_layout<'py>(
    y: &Bound<'py, PyAny>,
    layout: AnyLayout<'py>,
    shape: Dims,
    target: &str,
    c0: Option<Unsigned<u32>>,
    out: Option<&Bound<'py, PyAny>>,
    bits: Option<Unsigned<u32>>,
    packed_rows: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let target: Layout = parse(target)?;
    let elements = Elements::new(y, "y", bits)?;
    if packed_rows && !elements.packed {
        return Err(invalid("expected bits=4 or bits=6 with packed_rows, found none"));
    }
    let ascend = match layout {
        AnyLayout::Named(layout) if layout.is_ascend() => Some(layout),
        _ => None,
    };
    let shown = match (elements.input.shape(), ascend) {
        (&[_, .., c0], Some(layout)) if layout.has_c0() && !elements.packed => {
            u32::try_from(c0).ok().map(Unsigned)
        }
        _ => None,
    };
    let request = Request {
        conversion: elements.conversion([layout.beside(target, c0)?, target], c0.or(shown))?,
        dims: shape.0,
        bits: elements.bits,
        fill: None,
        is_back: true,
        has_rows_on_bytes: packed_rows,
    };
    elements.convert(ascend.is_some(), &*request.plan(y.py(), &layout)?, packed_rows, out)
}

fn sizes(dims: &[u64]) -> Vec<usize> {
    dims.iter().map(|&dim| dim as usize).collect()
}

/// The shape of packed values of these dims, where each row starts on a byte.
fn packed_shape(dims: &[usize], bits: u32) -> Vec<usize> {
    let mut shape = dims.to_vec();
    if let Some(row) = shape.last_mut() {
        *row = row.saturating_mul(bits as usize).div_ceil(8);
    }
    shape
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

    /// Whether rows that end inside a byte each start on a new one. The array's shape must say,
    /// since its length can be the same either way.
    fn has_rows_on_bytes(&self, dims: &[usize]) -> PyResult<bool> {
        let found = self.input.shape();
        let is_ragged =
            matches!(dims, [.., _, row] if !(row % 8 * self.bits as usize).is_multiple_of(8));
        if !is_ragged || found.len() == 1 {
            return Ok(false);
        }
        match packed_shape(dims, self.bits) {
            expected if expected == found => Ok(true),
            expected => Err(invalid(format!(
                "x: expected a flat bit stream, or rows of bytes in shape {}, found shape {}",
                shape_text(&expected),
                shape_text(found)
            ))),
        }
    }

    /// FP4 and FP6 in a byte each get the C0 of their own width, so that packing the result gives
    /// the maker's bytes.
    fn conversion(
        &self,
        [source, target]: [Layout; 2],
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

    /// `has_known_shape` says whether the source has a storage shape that everyone agrees on.
    fn convert(
        &self,
        has_known_shape: bool,
        plan: &Plan,
        packed_rows: bool,
        out: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let expected = plan.source_shape().to_sizes().map_err(invalid)?;
        let found = self.input.shape();
        let shape_matters = has_known_shape && !self.packed && found.len() != 1;
        if self.input.bytes().len() != plan.source_len() || (shape_matters && expected != found) {
            return Err(invalid(format!(
                "expected {}-bit elements of shape {}, found an array of shape {}",
                self.bits,
                shape_text(&expected),
                shape_text(found)
            )));
        }
        let dims = plan.target_shape().to_sizes().map_err(invalid)?;
        let dims = match self.packed {
            true if packed_rows && !dims.is_empty() => packed_shape(&dims, self.bits),
            true => vec![plan.target_len()],
            false => dims,
        };
        let mut output = Output::like(out, &self.input, &dims)?;
        let (from, to) = (self.input.bytes(), output.bytes());
        // Moving two bytes takes about as long as converting a value.
        let values = from.len().max(to.len()) / 2;
        threads::run(self.input.array().py(), values, || plan.run(from, to))?;
        Ok(output.finish())
    }
}

/// All that a plan depends on, but for a user's own mapping.
#[derive(PartialEq)]
struct Request {
    conversion: Conversion,
    dims: Vec<usize>,
    bits: u32,
    fill: Option<u64>,
    /// Whether it leads out of the layout.
    is_back: bool,
    /// Whether the rows of the other side start on bytes.
    has_rows_on_bytes: bool,
}

impl Request {
    fn plan(self, py: Python<'_>, layout: &AnyLayout<'_>) -> PyResult<Arc<Plan>> {
        static NAMED: Plans = Plans::new();
        let plans =
            if let AnyLayout::Own(mapping) = layout { &mapping.get().plans } else { &NAMED };
        if let Some(plan) = plans.get(py, &self) {
            return Ok(plan);
        }
        let dims = TensorShape::from_sizes(self.dims.iter().copied()).map_err(invalid)?;
        let plan = match layout {
            AnyLayout::Own(own) => {
                let own = own.get();
                // A table is planned element by element.
                let mapping = own.constant()?;
                let fill = self
                    .fill
                    .or_else(|| Some(own.layout()?.default_fill(self.bits)))
                    .filter(|_| !self.is_back);
                threads::run(py, dims.num_elements().unwrap_or(0) as usize, || {
                    let plain = layout::Mapping::row_major(dims)?;
                    let (source, target) =
                        if self.is_back { (mapping, &plain) } else { (&plain, mapping) };
                    Plan::new(source, target, self.bits)?.with_fill(fill.unwrap_or(0))
                })?
            }
            AnyLayout::Named(_) if self.is_back => {
                self.conversion.plan_for_target(dims, self.bits).map_err(invalid)?
            }
            AnyLayout::Named(_) => {
                self.conversion.fill(self.fill).plan(dims, self.bits).map_err(invalid)?
            }
        };
        let plan = match (self.has_rows_on_bytes, self.is_back) {
            (false, _) => plan,
            (true, false) => plan.source_rows_on_bytes(),
            (true, true) => plan.target_rows_on_bytes(),
        };
        Ok(plans.insert(py, self, plan))
    }
}

/// The latest plans. Planning takes longer than moving a small tensor, and a model has few distinct
/// shapes. Only a holder of the interpreter lock gets in, so no fork finds the mutex locked.
pub(crate) struct Plans(Mutex<VecDeque<(Request, Arc<Plan>)>>);

impl Plans {
    const MOST: usize = 32;

    pub(crate) const fn new() -> Self {
        Self(Mutex::new(VecDeque::new()))
    }

    fn get(&self, _: Python<'_>, request: &Request) -> Option<Arc<Plan>> {
        let plans = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        plans.iter().find(|(known, _)| known == request).map(|(_, plan)| Arc::clone(plan))
    }

    fn insert(&self, _: Python<'_>, request: Request, plan: Plan) -> Arc<Plan> {
        let plan = Arc::new(plan);
        let mut plans = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        plans.truncate(Self::MOST - 1);
        plans.push_front((request, Arc::clone(&plan)));
        plan
    }
}
