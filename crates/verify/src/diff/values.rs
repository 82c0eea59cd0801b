//! Causes that leave each element in its place and change its value.

use tensorbits_minifloat::{Encoder, FloatFormat};
use tensorbits_quant::Part;

use super::comparison::{Comparison, TELLING};
use super::report::{Cause, Explanation, shortest};
use crate::cells::{Number, fraction_bits};

/// OCP's FP8 formats, each with the FNUZ one of the same widths, in both orders.
pub(super) fn fnuz_pairs() -> impl Iterator<Item = [FloatFormat; 2]> {
    [[FloatFormat::E4M3FN, FloatFormat::E4M3FNUZ], [FloatFormat::E5M2, FloatFormat::E5M2FNUZ]]
        .into_iter()
        .flat_map(|[ocp, fnuz]| [[ocp, fnuz], [fnuz, ocp]])
}

pub(super) fn explain(comparison: &Comparison<'_>) -> Vec<Explanation> {
    let trials = [reciprocal, fnuz_codes, fnuz_values, factor, overflow, zeros, unwritten];
    trials.into_iter().filter_map(|trial| trial(comparison)).collect()
}

struct Limits {
    /// The relative error of a few roundings, where the arithmetic may have been in f32.
    tolerance: f64,
    least_normal: f64,
    largest: f64,
}

impl Limits {
    fn of(number: Number) -> Option<Self> {
        let tolerance =
            |fraction_bits: u32| (2.0 / f64::from(1 << fraction_bits.min(22))).min(0.07);
        Some(match number {
            Number::Narrow(format) => Self {
                tolerance: tolerance(format.mantissa_bits()),
                least_normal: format.least_normal().into(),
                largest: format.largest().into(),
            },
            Number::Wide(float_type) => {
                let least_normal = 1 << fraction_bits(float_type);
                let infinity = (1 << (number.bits() - 1)) - least_normal;
                Self {
                    tolerance: tolerance(fraction_bits(float_type)),
                    least_normal: number.value(least_normal),
                    largest: number.value(infinity - 1),
                }
            }
            Number::Integer { .. } => return None,
        })
    }
}

fn reciprocal(comparison: &Comparison<'_>) -> Option<Explanation> {
    let Comparison { part, got, want, count, .. } = comparison;
    let Limits { tolerance, .. } = Limits::of(comparison.number())?;
    // Values near 1 are near their own reciprocals, and narrow ones are reciprocals by chance.
    let is_far =
        |&index: &usize| (got.value(index) / want.value(index) - 1.0).abs() > 4.0 * tolerance;
    let is_telling = *count >= TELLING || 2 * count >= want.len();
    if *part == Some(Part::Codes) || !is_telling || !comparison.sample.iter().any(is_far) {
        return None;
    }
    let fits = |index| (got.value(index) * want.value(index) - 1.0).abs() <= tolerance;
    let detail = "one side multiplies by what the other divides by";
    Some(Explanation::new(Cause::ReciprocalScale, detail, comparison.try_everywhere(fits)?))
}

/// The same values, encoded in one kind of FP8 and taken for the other.
fn fnuz_codes(comparison: &Comparison<'_>) -> Option<Explanation> {
    let Comparison { part, got, want, .. } = comparison;
    let number = comparison.number();
    let is_tried = |pair: &[FloatFormat; 2]| {
        let are_codes = matches!(part, None | Some(Part::Codes));
        are_codes && (number == Number::BYTE || pair.map(Number::Narrow).contains(&number))
    };
    let transcoding = |from: FloatFormat, to: FloatFormat| -> [u8; 256] {
        let values: [f32; 256] = std::array::from_fn(|code| from.decode(code as u8));
        let mut codes = [0; 256];
        Encoder::new(to).encode_into(&values, &mut codes).expect("FP8 holds any value");
        codes
    };
    let tried = fnuz_pairs().filter(is_tried).filter_map(|[wanted, found]| {
        // FNUZ has a further binade below, and OCP has one above, so either may have lost bits.
        let [forward, backward] = [transcoding(wanted, found), transcoding(found, wanted)];
        let explained = comparison.try_everywhere(|index| {
            let [got, want] = [got.bytes[index], want.bytes[index]];
            forward[usize::from(want)] == got || backward[usize::from(got)] == want
        })?;
        let detail = format!("got holds codes of {found}, and want holds codes of {wanted}");
        Some(Explanation::new(Cause::Fnuz, detail, explained))
    });
    tried.max_by_key(|explanation| explanation.explained)
}

/// The factor from `want` to `got`, if all values share one, and the differences that it explains.
fn common_factor(comparison: &Comparison<'_>) -> Option<(f64, usize)> {
    let Comparison { part, got, want, count, .. } = comparison;
    let Limits { tolerance, .. } = Limits::of(comparison.number())?;
    let is_telling = *count >= TELLING || (*count >= 4 && 2 * count >= want.len());
    let is_precise = matches!(comparison.number(), Number::Wide(_)) || *part == Some(Part::Scales);
    let ratios = comparison.sample.iter().map(|&index| got.value(index) / want.value(index));
    let mut ratios: Vec<_> = ratios.filter(|ratio| ratio.is_normal()).collect();
    ratios.sort_by(f64::total_cmp);
    let factor = *ratios.get(ratios.len() / 2)?;
    if !is_telling || !is_precise || (factor - 1.0).abs() <= 4.0 * tolerance {
        return None;
    }
    let fits = |index| {
        let expected = want.value(index) * factor;
        (got.value(index) - expected).abs() <= tolerance * expected.abs()
    };
    Some((factor, comparison.try_everywhere(fits)?))
}

/// The same codes, decoded as one kind of FP8 and as the other.
fn fnuz_values(comparison: &Comparison<'_>) -> Option<Explanation> {
    let has_four_bits = |&index: &usize| comparison.want.value(index).to_bits() << 15 == 0;
    let is_tried = comparison.part.is_none() && comparison.sample.iter().all(has_four_bits);
    let (factor, explained) = is_tried.then(|| common_factor(comparison))??;
    let side = [(0.5, "got"), (2.0, "want")].into_iter().find(|&(ratio, _)| ratio == factor)?.1;
    let detail = format!("{side} is half of the other, as when OCP's FP8 is decoded as FNUZ");
    Some(Explanation::new(Cause::Fnuz, detail, explained))
}

fn factor(comparison: &Comparison<'_>) -> Option<Explanation> {
    let (factor, explained) = common_factor(comparison)?;
    let noun = comparison.part.map_or("values", Part::name);
    let factor = shortest(f64::from(factor as f32));
    Some(Explanation::new(
        Cause::Factor,
        format!("the {noun} are {factor} times those wanted"),
        explained,
    ))
}

/// The side whose value comes first, if `holds` for the two values of every difference.
fn one_way_round(
    comparison: &Comparison<'_>,
    holds: impl Fn(f64, f64) -> bool,
) -> Option<&'static str> {
    let Comparison { got, want, .. } = comparison;
    let fitting = [(got, want, "got"), (want, got, "want")].into_iter().find(|(one, other, _)| {
        comparison.all_differences(|index| holds(one.value(index), other.value(index)))
    });
    fitting.map(|(.., side)| side)
}

fn overflow(comparison: &Comparison<'_>) -> Option<Explanation> {
    let Limits { largest, .. } = Limits::of(comparison.number())?;
    let side = one_way_round(comparison, |one, other| one.abs() == largest && !other.is_finite())?;
    Some(Explanation::new(Cause::Overflow, format!("only {side} saturates"), comparison.count))
}

fn zeros(comparison: &Comparison<'_>) -> Option<Explanation> {
    let count = comparison.count;
    let Limits { least_normal, .. } = Limits::of(comparison.number())?;
    // Narrow formats have so few codes that a damaged one is often a zero or a subnormal.
    if comparison.number().bits() <= 8 && count < TELLING / 2 {
        return None;
    }
    if one_way_round(comparison, |one, other| one == 0.0 && other == 0.0).is_some() {
        return Some(Explanation::new(Cause::SignedZero, "the values are equal", count));
    }
    let side = one_way_round(comparison, |one, other| one == 0.0 && other.abs() < least_normal)?;
    Some(Explanation::new(Cause::FlushedSubnormals, format!("only {side} flushes them"), count))
}

fn unwritten(comparison: &Comparison<'_>) -> Option<Explanation> {
    let Comparison { got, pattern, count, .. } = comparison;
    let is_zero = |index| got.code(index) == 0;
    let fits = *count >= TELLING
        && comparison.all_differences(is_zero)
        && (0..got.len()).all(|index| is_zero(index) || !pattern.contains(index));
    fits.then(|| Explanation::new(Cause::Unwritten, "got holds only zeros there", *count))
}
