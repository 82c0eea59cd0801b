//! Whether the sizes on both sides of an edge agree.
//!
//! Only a certain disagreement is an error. A missing size, or symbols that might agree, pass.

use crate::expr::Ranges;
use crate::query::{BitMove, Formula, Rule};
use crate::{CoordinateEdge, CoordinateGraph, CoordinateTag, Direction, Expr, QueryError};

struct Check<'a> {
    graph: &'a CoordinateGraph,
    edge: CoordinateTag,
    kind: &'static str,
}

/// Checks a transform whose numbers of inputs and outputs suit its kind.
pub(crate) fn check(graph: &CoordinateGraph, tag: CoordinateTag) -> Result<(), QueryError> {
    use CoordinateEdge::*;
    let edge = graph.edge(tag)?;
    let check = Check { graph, edge: tag, kind: edge.name() };
    let inputs = graph.ordered(tag, Direction::Reverse);
    let outputs = graph.ordered(tag, Direction::Forward);
    let (&[whole], parts) = (match edge {
        Tile | Split => (&inputs[..], &outputs[..]),
        Sunder if inputs.len() == 1 => (&inputs[..], &outputs[..]),
        PassThrough | Inherit | MakeOutput | Xor => {
            return inputs.iter().zip(outputs).try_for_each(|(&input, output)| {
                let size = check.size(input);
                check.require(output, size.clone(), size, || "like its input".into())
            });
        }
        _ => (&outputs[..], &inputs[..]),
    }) else {
        return Ok(());
    };
    let Some(sizes) = parts.iter().map(|&part| check.size(part)).collect::<Option<Vec<_>>>() else {
        return Ok(());
    };
    let listed =
        |sign: &str, sizes: &[Expr]| Vec::from_iter(sizes.iter().map(Expr::to_string)).join(sign);
    let sum =
        |terms: &mut dyn Iterator<Item = Expr>| terms.fold(Expr::from(0), |sum, term| sum + term);
    let (least, most, reason): (_, _, &dyn Fn() -> String) = match *edge {
        Tile | Flatten => {
            // The last tile may overhang. Places left over in a Flatten's output are padding.
            let tile = sizes[1..].iter().fold(Expr::from(1), |product, size| product * size);
            let most = (*edge == Tile).then(|| &sizes[0] * &tile);
            ((&sizes[0] - 1) * tile + 1, most, &|| {
                format!("for parts of {}", listed(" x ", &sizes))
            })
        }
        Join | Split if sizes.iter().all(|size| size.constant() != Some(0)) => {
            let strides = parts.iter().filter_map(|&part| graph.node(part).ok()?.stride_expr());
            let last =
                sum(&mut sizes.iter().zip(strides).map(|(size, stride)| (size - 1) * stride));
            (last + 1, None, &|| format!("for the strides of parts of {}", listed(" x ", &sizes)))
        }
        Sunder => {
            let total = sum(&mut sizes[..sizes.len() - 1].iter().cloned());
            (total.clone(), Some(total), &|| {
                format!("for parts of {}", listed(" + ", &sizes[..sizes.len() - 1]))
            })
        }
        Pad { left } => {
            (&sizes[0] + left, None, &|| format!("for {} and the left padding", sizes[0]))
        }
        Swizzle { .. } => {
            let rule = Formula::<u64>::new(graph, tag, Direction::Forward)?.rule;
            let least = match (rule, sizes[0].constant()) {
                (Rule::Swizzle(bits), Some(size @ 1..)) => {
                    Expr::from(highest_swizzled(bits, size)) + 1
                }
                _ => sizes[0].clone(),
            };
            (least, None, &|| format!("for where it moves {} indexes", sizes[0]))
        }
        // The operands of a PiecewiseAffineJoin often have a smaller range in one of the pieces.
        _ => return Ok(()),
    };
    check.require(whole, Some(least), most, reason)
}

impl Check<'_> {
    fn size(&self, dimension: CoordinateTag) -> Option<Expr> {
        self.graph.node(dimension).ok()?.size_expr()
    }

    /// Fails if the size of `dimension` is certainly below `least` or above `most`.
    fn require(
        &self,
        dimension: CoordinateTag,
        least: Option<Expr>,
        most: Option<Expr>,
        reason: impl FnOnce() -> String,
    ) -> Result<(), QueryError> {
        let Some((found, least)) = self.size(dimension).zip(least) else { return Ok(()) };
        let least = least.checked().or(Err(QueryError::Overflow { edge: self.edge }))?;
        // A symbol may be 0, but a size that is right only then is a mistake too.
        let is_below = |left: &Expr, right: &Expr| {
            let gap = right - left;
            gap.constant() != Some(0) && Ranges::NONE.is_below(&0.into(), &(gap + 1))
        };
        if !is_below(&found, &least) && !most.as_ref().is_some_and(|most| is_below(most, &found)) {
            return Ok(());
        }
        let sizes = match most {
            None => format!("at least {least}"),
            Some(most) if most == least => most.to_string(),
            Some(most) => format!("{least} to {most}"),
        };
        let expected = format!("{sizes}, {}", reason());
        Err(QueryError::Size { edge: self.edge, kind: self.kind, dimension, expected, found })
    }
}

/// The highest index that a swizzle makes of those below `size`.
///
/// Those indexes are a few aligned blocks, one for each bit of `size`. A swizzle is linear under
/// XOR, so in each block the highest result is found greedily from a basis, largest vector first.
fn highest_swizzled(bits: BitMove, size: u64) -> u64 {
    let mut basis: Vec<u64> = Vec::new();
    let mut highest = 0;
    for bit in 0..u64::BITS {
        if size >> bit & 1 == 1 {
            let start = bits.apply((size >> bit ^ 1) << bit);
            highest = highest.max(basis.iter().fold(start, |best, vector| best.max(best ^ vector)));
        }
        basis.push(basis.iter().fold(bits.apply(1 << bit), |rest, vector| rest.min(rest ^ vector)));
        basis.sort_unstable_by(|a, b| b.cmp(a));
    }
    highest
}
