//! Conversions between named layouts.

use tensorbits_graph::Expr;
use tensorbits_shape::{Format, TensorShape};
use tensorbits_tensor::Tensor;

use crate::plan::{bits_of, require_width};
use crate::{Layout, LayoutError, Mapping, Plan, SymbolicMapping};

/// A conversion from one named layout to another, to be planned for some dims and element width.
///
/// ```
/// use tensorbits_layout::{Conversion, Layout};
///
/// let plan = Conversion::new(Layout::Nhwc, "nc1hwc0".parse()?).c0(4).fill(9).plan([1, 1, 2, 3], 8)?;
/// assert_eq!(plan.target_shape().dim_sizes(), [1, 1, 1, 2, 4]);
///
/// let mut blocked = vec![0; plan.target_len()];
/// plan.run(&[1, 2, 3, 4, 5, 6], &mut blocked)?;
/// assert_eq!(blocked, [1, 2, 3, 9, 4, 5, 6, 9]);
/// # Ok::<(), tensorbits_layout::LayoutError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Conversion {
    source: Layout,
    target: Layout,
    c0: Option<u32>,
    fill: Option<u64>,
}

impl Conversion {
    /// The conversion with the makers' C0 and fill.
    pub fn new(source: Layout, target: Layout) -> Self {
        Self { source, target, c0: None, fill: None }
    }

    /// Sets the C0 of those of the two layouts that have one. `None` is [`Layout::default_c0`].
    pub fn c0(self, c0: impl Into<Option<u32>>) -> Self {
        Self { c0: c0.into(), ..self }
    }

    /// Sets the bits of each padding element of the target. `None` is [`Layout::default_fill`].
    pub fn fill(self, fill: impl Into<Option<u64>>) -> Self {
        Self { fill: fill.into(), ..self }
    }

    /// Plans the conversion of a tensor with `bits` bits to an element.
    ///
    /// `dims` are those of the source if it is a [plain](Layout::is_plain) layout, else those of
    /// the target if that is, else in the order of [`Layout::logical`].
    pub fn plan(self, dims: impl Into<TensorShape>, bits: u32) -> Result<Plan, LayoutError> {
        let [source, target] = self.mappings(dims, bits)?;
        self.plan_between(&source, &target, bits)
    }

    /// As [`plan`](Self::plan), but `dims` are those of the target even if the source is plain too.
    /// That suits a conversion which undoes another.
    pub fn plan_for_target(
        self,
        dims: impl Into<TensorShape>,
        bits: u32,
    ) -> Result<Plan, LayoutError> {
        let reversed = Self { source: self.target, target: self.source, ..self };
        let [target, source] = reversed.mappings(dims, bits)?;
        self.plan_between(&source, &target, bits)
    }

    fn plan_between(self, from: &Mapping, to: &Mapping, bits: u32) -> Result<Plan, LayoutError> {
        Plan::new(from, to, bits)?.with_fill(self.fill.unwrap_or(self.target.default_fill(bits)))
    }

    /// The source's and the target's mapping, from which [`plan`](Self::plan) plans.
    pub fn mappings(
        self,
        dims: impl Into<TensorShape>,
        bits: u32,
    ) -> Result<[Mapping; 2], LayoutError> {
        let Self { source, target, c0, .. } = self;
        require_width(bits)?;
        if !source.pairs_with(target) {
            let (layout, found) =
                if target == Layout::Nd { (source, target) } else { (target, source) };
            let expected = Layout::list(|other| other.pairs_with(layout) && other.is_plain());
            return Err(LayoutError::Axes { layout, expected, found });
        }
        if let Some(found) = c0.filter(|_| !source.has_c0() && !target.has_c0()) {
            let layout = if source.is_plain() { target } else { source };
            return Err(LayoutError::UnusedC0 { layout, found });
        }
        let dims = self.logical_dims(dims.into())?;
        Ok([self.mapping(source, &dims, bits)?, self.mapping(target, &dims, bits)?])
    }

    /// The target's mapping for logical dims that may be expressions, with this conversion's C0.
    pub fn symbolic_target(self, dims: &[Expr], bits: u32) -> Result<SymbolicMapping, LayoutError> {
        require_width(bits)?;
        let c0 = if self.target.has_c0() { Some(self.c0_of(self.target, bits)?) } else { self.c0 };
        self.target.symbolic(dims, c0)
    }

    fn c0_of(self, layout: Layout, bits: u32) -> Result<u32, LayoutError> {
        self.c0.or(layout.default_c0(bits)).ok_or(LayoutError::MissingC0 { layout, bits })
    }

    /// Whether both layouts name their axes, so that the conversion goes by those names.
    fn is_by_name(self) -> bool {
        self.source.logical() != Layout::Nd && self.target.logical() != Layout::Nd
    }

    fn logical_dims(self, dims: TensorShape) -> Result<TensorShape, LayoutError> {
        dims.try_num_elements()?;
        let Some(plain) = [self.source, self.target].into_iter().find(|side| side.is_plain())
        else {
            return Ok(dims);
        };
        plain.require_rank(dims.dim_sizes().len())?;
        if !self.is_by_name() {
            return Ok(dims);
        }
        let mut logical = dims.dim_sizes().to_vec();
        plain.stored_axes().zip(dims.dim_sizes()).for_each(|(axis, &size)| logical[axis] = size);
        Ok(logical.into())
    }

    fn mapping(
        self,
        layout: Layout,
        dims: &TensorShape,
        bits: u32,
    ) -> Result<Mapping, LayoutError> {
        if layout.is_plain() && !self.is_by_name() {
            return Mapping::row_major(dims.clone().with_format(layout.format()));
        }
        if !layout.has_c0() {
            return layout.mapping(dims, None);
        }
        let c0 = self.c0_of(layout, bits)?;
        let mapping = layout.mapping(dims, Some(c0))?;
        if Some(c0) == layout.default_c0(bits) || !layout.is_ascend() {
            return Ok(mapping);
        }
        // Ascend reads C0 from the format where the element type does not imply it.
        let format = match (layout, bits, c0) {
            (Layout::FractalNz, 4, 16) => Format::FRACTAL_NZ_C0_16,
            (Layout::FractalNz, 4, 32) => Format::FRACTAL_NZ_C0_32,
            _ => layout.format().with_c0(c0).unwrap_or(layout.format()),
        };
        let shape = mapping.shape().clone().with_format(format);
        mapping.with_shape(shape)
    }
}

/// A copy of `tensor` in `layout`, with the maker's C0 and fill. Its format says how it is stored
/// now, and must be a plain one. [`Conversion`] has the options.
pub fn to_layout(tensor: &Tensor<'_>, layout: Layout) -> Result<Tensor<'static>, LayoutError> {
    let conversion = Conversion::new(plain_layout(tensor.format())?, layout);
    conversion.plan(tensor.shape(), bits_of(tensor))?.apply(tensor)
}

/// Undoes [`to_layout`]: a copy of `tensor`, which is stored in `layout`, with the dims and the
/// plain format of `shape`. The C0 of an Ascend layout is read from the tensor's last dim.
pub fn from_layout(
    tensor: &Tensor<'_>,
    layout: Layout,
    shape: impl Into<TensorShape>,
) -> Result<Tensor<'static>, LayoutError> {
    let shape = shape.into();
    let shows_c0 = layout.has_c0() && layout.is_ascend();
    let c0 = tensor.dims().last().and_then(|&c0| u32::try_from(c0).ok()).filter(|_| shows_c0);
    let conversion = Conversion::new(layout, plain_layout(shape.format())?).c0(c0);
    conversion.plan_for_target(&shape, bits_of(tensor))?.apply(tensor)
}

fn plain_layout(found: Format) -> Result<Layout, LayoutError> {
    Layout::from_format(found).filter(|layout| layout.is_plain()).ok_or_else(|| {
        LayoutError::Format {
            expected: format!("one of {}", Layout::list(Layout::is_plain)),
            found,
        }
    })
}
