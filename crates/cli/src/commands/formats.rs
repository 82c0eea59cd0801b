//! `tensorbits formats`: the element formats, or how each stores a number.

use anyhow::Result;
use tensorbits::minifloat::{Encoder, FloatFormat};

use crate::listing;
use crate::output::Output;

/// List the element formats, or show how each would store a number
#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Such as 0.3, -1e-5, inf or nan. It is rounded in each format's standard mode, and saturates
    #[arg(allow_hyphen_values = true)]
    number: Option<f64>,
}

impl Arguments {
    pub(crate) fn run(self, out: &mut Output) -> Result<()> {
        let formats = FloatFormat::ALL.iter().copied();
        let (heading, rows, right): (&[&str], Vec<_>, &[usize]) = match self.number {
            None => (
                &[
                    "format",
                    "bits",
                    "exponent",
                    "mantissa",
                    "bias",
                    "largest",
                    "least",
                    "also holds",
                ],
                formats.map(description).collect(),
                &[1, 2, 3, 4, 5, 6],
            ),
            Some(number) => (
                &["format", "code", "bits", "value", "error", ""],
                formats.map(|format| storage(format, number)).collect(),
                &[2, 3, 4],
            ),
        };
        let heading = heading.iter().map(|&title| title.to_owned()).collect();
        Ok(listing::table(out, &[vec![heading], rows].concat(), right)?)
    }
}

fn description(format: FloatFormat) -> Vec<String> {
    let fields = match format {
        FloatFormat::HIFLOAT8 => ["0 to 4", "3 to 0", "-"].map(String::from),
        _ => [format.exponent_bits() as i32, format.mantissa_bits() as i32, format.bias()]
            .map(|field| field.to_string()),
    };
    let specials = [
        (format.has_infinity(), "infinity"),
        (format.has_nan(), "NaN"),
        (format.has_negative_zero(), "-0"),
    ];
    let specials: Vec<_> =
        specials.into_iter().filter_map(|(has, name)| has.then_some(name)).collect();
    let mut row = vec![format.to_string(), format.bits().to_string()];
    row.extend(fields);
    row.extend([format.largest(), format.least_positive()].map(|limit| exactly(limit.into())));
    row.push(specials.join(", "));
    row
}

fn storage(format: FloatFormat, number: f64) -> Vec<String> {
    let Ok(code) = Encoder::new(format).encode_one(number) else {
        return [format.name(), "-", "-", "-", "-", "has no NaN"].map(String::from).into();
    };
    let value = f64::from(format.decode(code));
    let error = match (value - number) / number {
        _ if value == number => "exact".into(),
        share if share.abs() < 100.0 => format!("{:+.2}%", 100.0 * share),
        _ => "-".into(),
    };
    let remark = if value.is_nan() && !number.is_nan() {
        "has no sign"
    } else if !(format.lowest().into()..=format.largest().into()).contains(&number)
        && !number.is_nan()
    {
        "saturated"
    } else if value == 0.0 && number != 0.0 {
        "flushed to zero"
    } else if value != 0.0 && value.abs() < format.least_normal().into() {
        "subnormal"
    } else {
        ""
    };
    let bits = format!("{code:0width$b}", width = format.bits() as usize);
    vec![format.to_string(), format!("{code:#04x}"), bits, exactly(value), error, remark.into()]
}

/// In decimal if that is short, and else as a multiple of a power of two.
fn exactly(value: f64) -> String {
    let decimal = value.to_string();
    if decimal.len() <= 10 {
        return decimal;
    }
    let exponent = value.abs().log2().floor();
    match value / exponent.exp2() {
        1.0 => format!("2^{exponent}"),
        multiple => format!("{multiple}*2^{exponent}"),
    }
}
