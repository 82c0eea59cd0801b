//! Causes that leave the values right and put them in the wrong places.

use tensorbits_layout::{Conversion, Layout};
use tensorbits_quant::Part;

use super::comparison::{Comparison, TELLING};
use super::report::{Cause, Explanation};
use crate::cells::{Cells, Number};

const SCALE_LAYOUTS: [Layout; 2] = [Layout::NvidiaScales128x4, Layout::AmdScalesGfx950];
const DATA_LAYOUTS: [Layout; 2] = [Layout::AmdWeights16x16, Layout::FractalNz];

/// One side with a rearrangement done or undone, and the side that it should then equal.
struct Candidate<'a> {
    cause: Cause,
    detail: String,
    moved: Cells<'static>,
    other: &'a Cells<'a>,
}

impl Candidate<'_> {
    fn fits(&self, index: usize) -> bool {
        self.moved.code(index) == self.other.code(index)
    }
}

/// For two arrays whose elements correspond.
pub(super) fn explain(comparison: &Comparison<'_>) -> Vec<Explanation> {
    let Comparison { part, got, want, .. } = comparison;
    let rearranged = candidates(*part, got, want).filter_map(|candidate| {
        let explained = comparison.try_everywhere(|index| candidate.fits(index))?;
        Some(Explanation::new(candidate.cause, candidate.detail, explained))
    });
    let within_bytes = [swapped_nibbles(comparison), byte_order(comparison)];
    within_bytes.into_iter().flatten().chain(rearranged).collect()
}

/// For two arrays of other dims, where a layout's padding or a transpose may be the reason.
pub(super) fn explain_dims(got: &Cells<'_>, want: &Cells<'_>) -> Vec<Explanation> {
    let fitting = candidates(None, got, want).filter_map(|candidate| {
        let len = candidate.other.len();
        let misses = (0..len).filter(|&index| !candidate.fits(index)).take(len / 8 + 1).count();
        (misses <= len / 8)
            .then(|| Explanation::new(candidate.cause, candidate.detail, len - misses))
    });
    fitting.collect()
}

fn swapped_nibbles(comparison: &Comparison<'_>) -> Option<Explanation> {
    const LOW: u64 = u64::from_le_bytes([0x0F; 8]);
    let Comparison { got, want, .. } = comparison;
    let in_pairs = |index| got.code(index) == want.code(index ^ 1);
    let has_even_rows = want.row_len().is_multiple_of(2);
    let in_bytes = match comparison.number() {
        number if number.bits() == 4 && has_even_rows => comparison.try_everywhere(in_pairs),
        number if number.bits() == 4 => comparison.try_everywhere(|index| {
            let shares_the_byte =
                |&other: &usize| other < want.len() && want.byte_of(other) == want.byte_of(index);
            let partner = [index.wrapping_sub(1), index + 1].into_iter().find(shares_the_byte);
            got.code(index) == partner.map_or(0, |partner| want.code(partner))
        }),
        Number::Integer { bits: 8.., .. } => comparison.try_everywhere(|index| {
            let code = want.code(index);
            got.code(index) == (code & LOW) << 4 | (code >> 4) & LOW
        }),
        _ => None,
    };
    let (detail, explained) = match in_bytes {
        Some(explained) => ("the first code of each byte is in the other half", explained),
        // What is left of swapped nibbles once they have been unpacked or decoded.
        None if comparison.part.is_none() && has_even_rows => (
            "neighbours have traded places, as when 4-bit codes are read in the other order",
            comparison.try_everywhere(in_pairs)?,
        ),
        None => return None,
    };
    Some(Explanation::new(Cause::SwappedNibbles, detail, explained))
}

fn byte_order(comparison: &Comparison<'_>) -> Option<Explanation> {
    let Comparison { got, want, .. } = comparison;
    let unused = 64 - 8 * comparison.number().size();
    let fits = |index| got.code(index) == want.code(index).swap_bytes() >> unused;
    let explained = comparison.try_everywhere(fits)?;
    Some(Explanation::new(Cause::ByteOrder, "one side is big-endian", explained))
}

fn candidates<'a>(
    part: Option<Part>,
    got: &'a Cells<'a>,
    want: &'a Cells<'a>,
) -> impl Iterator<Item = Candidate<'a>> {
    let are_scales = !matches!(part, None | Some(Part::Codes));
    // Either side may be the plain one, whose dims say what the matrix is.
    let roles = [(want, got, "got"), (got, want, "want")];
    let roles = roles.into_iter().filter(|(plain, ..)| plain.dims.len() >= 2 && plain.len() > 0);
    roles.flat_map(move |(plain, other, side)| {
        let transposed = std::iter::once_with(move || {
            let moved =
                (other.len() == plain.len()).then(|| plain.moved_to_end(plain.dims.len() - 2));
            let (cause, detail) = match are_scales {
                true => (Cause::ScaleLayout, "the scales of one side are column-major"),
                false => (Cause::Transpose, "the last two axes are swapped"),
            };
            Some(Candidate { cause, detail: detail.into(), moved: moved?.ok()?, other })
        });
        let scale_layouts = SCALE_LAYOUTS.into_iter().map(|layout| (Cause::ScaleLayout, layout));
        let scale_layouts = scale_layouts.filter(move |_| part != Some(Part::Codes));
        let data_layouts = DATA_LAYOUTS.into_iter().map(|layout| (Cause::DataLayout, layout));
        let layouts = scale_layouts.chain(data_layouts.filter(move |_| !are_scales));
        let laid_out = layouts.filter_map(move |(cause, layout)| {
            let (moved, other) = in_layout(layout, plain, other)?;
            Some(Candidate { cause, detail: format!("only {side} is in {layout}"), moved, other })
        });
        transposed.flatten().chain(laid_out)
    })
}

/// Two arrays that are equal if `laid_out` is `plain` in `layout`, whatever its padding holds.
fn in_layout<'a>(
    layout: Layout,
    plain: &'a Cells<'a>,
    laid_out: &'a Cells<'a>,
) -> Option<(Cells<'static>, &'a Cells<'a>)> {
    /// The most bytes that are laid out only to be cut short.
    const MOST_PADDED: usize = 64 << 20;

    let bits = 8 * plain.number.size() as u32;
    // The makers' blocks are so many bytes of packed elements.
    let c0 = layout.default_c0(plain.number.bits());
    let forward = Conversion::new(Layout::Nd, layout).c0(c0).plan(&plain.dims, bits).ok()?;
    if laid_out.bytes.len() == forward.target_len() {
        let backward =
            Conversion::new(layout, Layout::Nd).c0(c0).plan_for_target(&plain.dims, bits);
        return Some((laid_out.converted(&backward.ok()?).ok()?, plain));
    }
    if laid_out.len() != plain.len() || forward.target_len() > MOST_PADDED {
        return None;
    }
    // A buffer of the plain size holds only the start of a padded layout. If that is nearly all
    // padding, it would explain any array of zeros.
    let moved = plain.converted(&forward).ok()?;
    let padding = layout.default_fill(bits);
    let filled = (0..plain.len()).filter(|&index| moved.code(index) != padding);
    (filled.take(TELLING).count() == TELLING).then_some((moved, laid_out))
}
