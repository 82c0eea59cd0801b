//! A product whose operands, instruction and schedule have been checked against each other.

use std::ops::Range;

use tensorbits_minifloat::{FloatType, Floats};
use tensorbits_simd::pieces;
use tensorbits_tensor::Tensor;

use super::Mma;
use super::arithmetic::Arithmetic;
use super::source::Source;
use crate::broadcast::{Broadcast, Product};
use crate::operand::floats_in;
use crate::{Operand, VerifyError};

#[derive(Debug)]
pub(crate) struct Plan<'a> {
    pub(crate) product: Product,
    pub(crate) sources: [Source<'a>; 2],
    pub(crate) arithmetic: Arithmetic,
    /// The K of the instruction.
    pub(crate) instruction_depth: usize,
    c: Option<(Floats<'a>, Broadcast)>,
    /// Whether c is the first accumulator. If not, the epilogue adds it.
    pub(crate) starts_from_c: bool,
    /// The products in each piece of a split K.
    piece_depth: usize,
    /// The products after which the accumulator moves to the f32 register.
    pub(crate) promotion_depth: Option<usize>,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(
        options: &Mma,
        operands: [Operand<'a>; 2],
        c: Option<&'a Tensor<'_>>,
    ) -> Result<Self, VerifyError> {
        let [a, b] = operands;
        let product = Product::new(["a", "b"], &a.dims(), &b.dims(), true)?;
        let mut sources = [
            Source::new("a", a, product.m, product.k)?,
            Source::new("b", b, product.n, product.k)?,
        ];
        let names = || format!("{} and {}", a.type_name(), b.type_name());
        let types = [sources[0].operand_type, sources[1].operand_type];
        let instruction = options.unit.instruction(types, names, options.instruction_k)?;
        sources.iter_mut().for_each(|source| source.read_as(instruction.arithmetic.method));
        let has_factors = sources.iter().any(Source::has_factors);

        let c = c.map(|c| addend(c, &product.dims)).transpose()?;
        let mut arithmetic = instruction.arithmetic;
        if c.as_ref().is_some_and(|(values, _)| values.float_type() == FloatType::F16) {
            if has_factors || !instruction.accumulates_f16 {
                let expected = format!("float32, the only accumulator for {}", names());
                let expected = format!("{expected} on {}", options.unit);
                return Err(VerifyError::of_type("c", expected, FloatType::F16));
            }
            arithmetic = arithmetic.with_f16_accumulator();
        }

        let promotion_depth = promotion_depth(options, &sources, instruction.depth)?;
        let granule = promotion_depth.unwrap_or(instruction.depth);
        let piece_depth = piece_depth(options, product.k, granule)?;
        Ok(Self {
            product,
            sources,
            arithmetic,
            instruction_depth: instruction.depth,
            c,
            starts_from_c: !has_factors && promotion_depth.is_none() && options.split_k == 1,
            piece_depth,
            promotion_depth,
        })
    }

    /// The pieces of a split K, each as the runs of products between promotions.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = impl Iterator<Item = Range<usize>>> {
        // An empty K still has an accumulator to pass on.
        let empty = (self.product.k == 0).then_some(0..0);
        let run_depth = self.promotion_depth.unwrap_or(usize::MAX);
        pieces(0..self.product.k, self.piece_depth)
            .chain(empty.clone())
            .map(move |piece| pieces(piece, run_depth).chain(empty.clone()))
    }

    /// Whether any scale is applied outside the unit.
    pub(crate) fn has_factors(&self) -> bool {
        self.sources.iter().any(Source::has_factors)
    }

    /// Whether float scales are applied at each promotion.
    pub(crate) fn has_promotion_factors(&self) -> bool {
        self.sources.iter().any(|source| source.factor_depth().is_some())
    }

    /// c's type, if there is a c.
    pub(crate) fn c_type(&self) -> Option<FloatType> {
        self.c.as_ref().map(|(values, _)| values.float_type())
    }

    /// Fills `out` with c along a row of the result, from the column `first`. Without a c it stays.
    pub(crate) fn read_c(&self, batch: usize, row: usize, first: usize, out: &mut [f32]) {
        let Some((values, broadcast)) = &self.c else { return };
        let Product { m, n, .. } = self.product;
        let start = broadcast.original_index((batch * m + row) * n + first);
        match broadcast.last_stride() {
            0 => out.fill(values.value(start) as f32),
            _ => tensorbits_minifloat::convert(values.slice(start..start + out.len()), out)
                .expect("the lengths are equal"),
        }
    }
}

fn addend<'a>(c: &'a Tensor<'_>, dims: &[usize]) -> Result<(Floats<'a>, Broadcast), VerifyError> {
    let values = floats_in("c", c, &[FloatType::F32, FloatType::F16])?;
    let found = c.sizes();
    let refuse = || VerifyError::of_dims("c", format!("dims that broadcast to {dims:?}"), &found);
    Ok((values, Broadcast::new(&found, dims).ok_or_else(refuse)?))
}

fn require_multiple(
    object: &'static str,
    found: usize,
    of: usize,
    reason: &str,
) -> Result<usize, VerifyError> {
    if found > 0 && found.is_multiple_of(of) {
        return Ok(found);
    }
    Err(VerifyError::of_option(object, format!("a positive multiple of {of}, {reason}"), found))
}

/// Float scales that change along K can only be applied at a promotion, so they ask for one.
fn promotion_depth(
    options: &Mma,
    sources: &[Source<'_>; 2],
    instruction_depth: usize,
) -> Result<Option<usize>, VerifyError> {
    let blocks = sources.iter().filter_map(Source::factor_depth);
    let (object, depth) = match (options.promote_every, blocks.clone().min()) {
        (Some(depth), _) => ("promote_every", depth),
        (None, Some(depth)) => ("the length of a block", depth),
        (None, None) => return Ok(None),
    };
    require_multiple(object, depth, instruction_depth, "the instruction's K")?;
    for block in blocks {
        require_multiple("the length of a block", block, depth, "the products in a promotion")?;
    }
    Ok(Some(depth))
}

fn piece_depth(options: &Mma, k: usize, granule: usize) -> Result<usize, VerifyError> {
    if options.split_k == 0 {
        return Err(VerifyError::of_option("split_k", "at least 1 piece", 0));
    }
    let reason = "the products in an instruction or a promotion";
    let tile = require_multiple("tile_k", options.tile_k.unwrap_or(granule), granule, reason)?;
    Ok(k.div_ceil(tile).div_ceil(options.split_k).max(1).saturating_mul(tile))
}
