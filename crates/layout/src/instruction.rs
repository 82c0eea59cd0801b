//! The matrix instructions whose fragments are known, as rows of a table.

use std::fmt;
use std::str::FromStr;

use tensorbits_minifloat::same_name;

use crate::{Banks, LayoutError};

/// The instructions of a family place their operands by one rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Family {
    /// NVIDIA's `mma.sync`, on a warp.
    Mma,
    /// NVIDIA's `wgmma`, on four warps.
    Wgmma,
    /// AMD's MFMA as CDNA 3 has it.
    Mfma,
    /// The MFMA shapes that CDNA 4 adds.
    MfmaCdna4,
    WmmaRdna3,
    WmmaRdna4,
}

/// A matrix instruction that computes D = A · Bᵀ + C, for A of M × K and B of N × K.
///
/// It parses from its name, such as `mma_m16n8k16_f16`, `wgmma_m64n128k32_fp8`,
/// `mfma_32x32x8_f16` or `wmma_rdna3_16x16x16_f16`. The last part is the type of A and B.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub(crate) family: Family,
    shape: [u64; 3],
    element: &'static str,
    is_checked: bool,
}

/// A family, M, N and K, the types that are checked against an outside tool, and the other types.
/// An N of 0 stands for every multiple of 8 up to 256.
type Row = (Family, [u64; 3], &'static str, &'static str);

#[rustfmt::skip]
const ROWS: &[Row] = {
    use Family::*;
    &[
        (Mma, [8, 8, 4], "f64", ""),
        (Mma, [8, 8, 16], "i8", ""),
        (Mma, [16, 8, 4], "tf32 f64", ""),
        (Mma, [16, 8, 8], "f16 bf16 tf32 f64", ""),
        (Mma, [16, 8, 16], "f16 bf16 i8 f64", ""),
        (Mma, [16, 8, 32], "fp8 i8", ""),
        (Mma, [16, 8, 64], "fp4 i4", ""),
        (Wgmma, [64, 0, 8], "tf32", ""),
        (Wgmma, [64, 0, 16], "f16 bf16", ""),
        (Wgmma, [64, 0, 32], "fp8 i8", ""),
        (Mfma, [16, 16, 4], "", "f32 f64"),
        (Mfma, [16, 16, 8], "", "tf32"),
        (Mfma, [16, 16, 16], "f16", "bf16"),
        (Mfma, [16, 16, 32], "fp8", "i8"),
        (Mfma, [32, 32, 2], "", "f32"),
        (Mfma, [32, 32, 4], "", "tf32"),
        (Mfma, [32, 32, 8], "f16", "bf16"),
        (Mfma, [32, 32, 16], "fp8", "i8"),
        (MfmaCdna4, [16, 16, 32], "", "f16 bf16"),
        (MfmaCdna4, [16, 16, 64], "", "i8"),
        (MfmaCdna4, [16, 16, 128], "", "fp8 fp6 fp4"),
        (MfmaCdna4, [32, 32, 16], "", "f16 bf16"),
        (MfmaCdna4, [32, 32, 32], "", "i8"),
        (MfmaCdna4, [32, 32, 64], "", "fp8 fp6 fp4"),
        (WmmaRdna3, [16, 16, 16], "f16", "bf16 i8"),
        (WmmaRdna4, [16, 16, 16], "f16", "bf16"),
    ]
};

impl Instruction {
    /// Every instruction.
    pub fn all() -> impl Iterator<Item = Self> {
        ROWS.iter().flat_map(|&(family, [m, n, k], checked, others)| {
            let types = |list: &'static str, is_checked| {
                list.split_whitespace().map(move |it| (it, is_checked))
            };
            types(checked, true).chain(types(others, false)).flat_map(
                move |(element, is_checked)| {
                    // On integers, `wgmma` has only multiples of 16 past 32.
                    let exists = move |n: &u64| element != "i8" || *n <= 32 || n.is_multiple_of(16);
                    let widths = if n == 0 { 8..=256 } else { n..=n };
                    widths.step_by(8).filter(exists).map(move |n| Self {
                        family,
                        shape: [m, n, k],
                        element,
                        is_checked,
                    })
                },
            )
        })
    }

    /// M, N and K.
    pub fn shape(self) -> [u64; 3] {
        self.shape
    }

    /// The bits in an element of A and B.
    pub fn bits(self) -> u32 {
        let width = self.element.trim_start_matches(char::is_alphabetic);
        width.parse().expect("a type's name ends with its width")
    }

    /// The lanes that carry out the instruction together.
    pub fn lanes(self) -> u64 {
        match self.family {
            Family::Wgmma => 128,
            Family::Mfma | Family::MfmaCdna4 => 64,
            Family::Mma | Family::WmmaRdna3 | Family::WmmaRdna4 => 32,
        }
    }

    /// The banks of the first GPUs that have the instruction. Fails for RDNA, whose banks are not
    /// modelled.
    pub fn banks(self) -> Result<Banks, LayoutError> {
        match self.family {
            Family::Mma | Family::Wgmma => Ok(Banks::Nvidia),
            Family::Mfma => Ok(Banks::Cdna3),
            Family::MfmaCdna4 => Ok(Banks::Cdna4),
            Family::WmmaRdna3 | Family::WmmaRdna4 => {
                Err(LayoutError::NoBanks { instruction: self })
            }
        }
    }

    /// Whether the fragments are tested against those of an outside tool. The others follow the
    /// rule of their family. None was checked on hardware.
    pub fn is_checked(self) -> bool {
        self.is_checked
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [m, n, k] = self.shape;
        let shape = match self.family {
            Family::Mma => format!("mma_m{m}n{n}k{k}"),
            Family::Wgmma => format!("wgmma_m{m}n{n}k{k}"),
            Family::Mfma | Family::MfmaCdna4 => format!("mfma_{m}x{n}x{k}"),
            Family::WmmaRdna3 => format!("wmma_rdna3_{m}x{n}x{k}"),
            Family::WmmaRdna4 => format!("wmma_rdna4_{m}x{n}x{k}"),
        };
        f.pad(&format!("{shape}_{}", self.element))
    }
}

/// Reads a name in any letter case, with `-` for `_`.
impl FromStr for Instruction {
    type Err = LayoutError;

    fn from_str(text: &str) -> Result<Self, LayoutError> {
        Self::all().find(|instruction| same_name(text, &instruction.to_string())).ok_or_else(|| {
            // Of the many widths of `wgmma`, one stands for all.
            let listed = Self::all().filter(|it| it.family != Family::Wgmma || it.shape[1] == 128);
            let names: Vec<_> = listed.map(|instruction| instruction.to_string()).collect();
            let family =
                text.split(['_', '-']).next().unwrap_or_default().to_ascii_lowercase() + "_";
            let (alike, others): (Vec<_>, Vec<_>) =
                names.into_iter().partition(|name| name.starts_with(&family));
            let expected = if alike.is_empty() { others } else { alike }.join(", ");
            LayoutError::Choice { of: "an instruction", expected, found: text.into() }
        })
    }
}
