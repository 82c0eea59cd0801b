//! The table of matrix units: for each, the operands that it takes and how it adds them.
//!
//! The constants are those of MMA-Sim 2.1.1 (Xie and others, arXiv 2511.10909). FP8 on `sm90_mma`
//! and `sm100_mma` follows the recordings of Khattak and Mikaitis instead.

use std::fmt;
use std::str::FromStr;

use tensorbits_minifloat::{FloatFormat, FloatType, same_name};

use super::arithmetic::{Arithmetic, Method};
use super::source::{BlockScales, Element, OperandType};
use crate::VerifyError;
use crate::error::list;

/// A family of instructions, by the operands that it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    F16,
    Bf16,
    Tf32,
    Fp8,
    Fp8Fnuz,
    /// Any two of FP8, FP6 and FP4.
    Narrow,
    /// The same under MX scales. An operand without scales has scales of 1.
    ScaledNarrow,
    /// FP4 with the same kind of scales on both sides.
    ScaledFp4,
}

impl Kind {
    fn takes(self, operands: [OperandType; 2]) -> bool {
        use FloatFormat as F;
        const MX: BlockScales = BlockScales { format: F::E8M0, block: 32 };
        const MX_16: BlockScales = BlockScales { format: F::E8M0, block: 16 };
        const NV: BlockScales = BlockScales { format: F::E4M3FN, block: 16 };
        const NARROW: &[F] = &[F::E4M3FN, F::E5M2, F::E2M3, F::E3M2, F::E2M1];

        let are_wide = |wide| operands.iter().all(|of| of.element == Element::Wide(wide));
        let are_among = |formats: &[F]| {
            let is_among = |element| matches!(element, Element::Narrow(f) if formats.contains(&f));
            operands.iter().all(|of| is_among(of.element))
        };
        match (self, operands.map(|of| of.scales)) {
            (Self::F16, _) => are_wide(FloatType::F16),
            (Self::Bf16, _) => are_wide(FloatType::Bf16),
            (Self::Tf32, _) => are_wide(FloatType::F32),
            (Self::Fp8, [None, None]) => are_among(&[F::E4M3FN, F::E5M2]),
            (Self::Fp8Fnuz, [None, None]) => are_among(&[F::E4M3FNUZ, F::E5M2FNUZ]),
            (Self::Narrow, [None, None])
            | (Self::ScaledNarrow, [Some(MX), Some(MX) | None] | [None, Some(MX)]) => {
                are_among(NARROW)
            }
            (Self::ScaledFp4, [Some(left @ (MX | MX_16 | NV)), Some(right)]) => {
                left == right && are_among(&[F::E2M1])
            }
            _ => false,
        }
    }

    const fn description(self) -> &'static str {
        match self {
            Self::F16 => "float16",
            Self::Bf16 => "bfloat16",
            Self::Tf32 => "float32 (as TF32)",
            Self::Fp8 => "E4M3FN or E5M2",
            Self::Fp8Fnuz => "E4M3FNUZ or E5M2FNUZ",
            Self::Narrow => "OCP's FP8, FP6 or FP4",
            Self::ScaledNarrow => "MXFP8, MXFP6 or MXFP4",
            Self::ScaledFp4 => "NVFP4",
        }
    }
}

/// Instructions of one kind that add in the same way.
#[derive(Clone, Copy, Debug)]
struct Row {
    kind: Kind,
    /// The K of each instruction, the usual one first.
    depths: &'static [usize],
    arithmetic: Arithmetic,
}

const fn row(kind: Kind, depths: &'static [usize], arithmetic: Arithmetic) -> Row {
    Row { kind, depths, arithmetic }
}

const fn truncated(products: usize, kept_bits: i32, zero_exponent: i32) -> Arithmetic {
    Arithmetic::nvidia(Method::Truncated, products, kept_bits, zero_exponent)
}

const fn amd(method: Method, products: usize) -> Arithmetic {
    Arithmetic::amd(method, products)
}

const VOLTA_F16: Row = row(Kind::F16, &[4], truncated(4, 23, -131));
const TURING_F16: Row = row(Kind::F16, &[8], truncated(8, 24, -132));
const AMPERE_F16: Row = row(Kind::F16, &[16, 8], truncated(8, 24, -132));
const AMPERE_BF16: Row = Row { kind: Kind::Bf16, ..AMPERE_F16 };
const AMPERE_TF32: Row = row(Kind::Tf32, &[8, 4], truncated(4, 24, -132));
const ADA_FP8: Row = row(Kind::Fp8, &[32, 16], truncated(16, 13, -132));
const HOPPER_F16: Row = row(Kind::F16, &[16, 8], truncated(16, 25, -133));
const HOPPER_BF16: Row = Row { kind: Kind::Bf16, ..HOPPER_F16 };
const HOPPER_TF32: Row = row(Kind::Tf32, &[8, 4], truncated(8, 25, -133));
const HOPPER_FP8: Row = row(Kind::Fp8, &[32], Arithmetic::nvidia(Method::ThroughF16, 32, 25, -133));
const WGMMA_F16: Row = Row { depths: &[16], ..HOPPER_F16 };
const WGMMA_BF16: Row = Row { depths: &[16], ..HOPPER_BF16 };
const WGMMA_TF32: Row = Row { depths: &[8], ..HOPPER_TF32 };
const WGMMA_FP8: Row = row(Kind::Fp8, &[32], truncated(32, 13, -133));
const BLACKWELL_NARROW: Row = row(Kind::Narrow, &[32], truncated(32, 25, -133));
const BLACKWELL_SHORT_FP8: Row = Row { kind: Kind::Fp8, depths: &[16], ..BLACKWELL_NARROW };
const BLACKWELL_MX: Row = Row { kind: Kind::ScaledNarrow, ..BLACKWELL_NARROW };
const BLACKWELL_FP4: Row =
    row(Kind::ScaledFp4, &[64], Arithmetic::nvidia(Method::Grouped, 64, 35, -139));

macro_rules! units {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, [$($row:expr),* $(,)?];)*) => {
        /// A GPU's matrix unit, as one family of instructions reaches it. Its name parses in any
        /// letter case.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Unit {
            $(#[doc = concat!("`", $name, "`:")] $(#[$doc])* $variant,)*
        }

        impl Unit {
            /// Every unit.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name, such as `sm90_wgmma`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The first row that takes two operands is the one that kernels usually use for them.
            const fn rows(self) -> &'static [Row] {
                match self { $(Self::$variant => const { &[$($row),*] },)* }
            }
        }
    };
}

units! {
    /// `mma.sync` on Volta, such as the V100.
    Sm70Mma = "sm70_mma", [VOLTA_F16];
    /// `mma.sync` on Turing, such as the T4.
    Sm75Mma = "sm75_mma", [TURING_F16, VOLTA_F16];
    /// `mma.sync` on Ampere, such as the A100.
    Sm80Mma = "sm80_mma", [AMPERE_F16, AMPERE_BF16, AMPERE_TF32];
    /// `mma.sync` on Ada, such as the L40S.
    Sm89Mma = "sm89_mma", [AMPERE_F16, AMPERE_BF16, AMPERE_TF32, ADA_FP8];
    /// `mma.sync` on Hopper, such as the H100.
    Sm90Mma = "sm90_mma", [HOPPER_F16, HOPPER_BF16, HOPPER_TF32, HOPPER_FP8];
    /// `wgmma` on Hopper.
    Sm90Wgmma = "sm90_wgmma", [WGMMA_F16, WGMMA_BF16, WGMMA_TF32, WGMMA_FP8];
    /// `mma.sync` on Blackwell, such as the B200.
    Sm100Mma = "sm100_mma", [HOPPER_F16, HOPPER_BF16, HOPPER_TF32, HOPPER_FP8];
    /// `tcgen05.mma` on Blackwell.
    Sm100Tcgen05 = "sm100_tcgen05",
        [WGMMA_F16, WGMMA_BF16, WGMMA_TF32, BLACKWELL_NARROW, BLACKWELL_FP4, BLACKWELL_MX];
    /// `mma.sync` on RTX Blackwell, such as the RTX 5090.
    Sm120Mma = "sm120_mma", [
        HOPPER_F16, HOPPER_BF16, HOPPER_TF32, BLACKWELL_NARROW, BLACKWELL_SHORT_FP8, BLACKWELL_FP4,
        BLACKWELL_MX,
    ];
    /// MFMA on CDNA 1, the MI100.
    Gfx908 = "gfx908", [
        row(Kind::F16, &[16, 8, 4], amd(Method::Exact, 4)),
        row(Kind::Bf16, &[8, 4, 2], amd(Method::Exact, 2)),
    ];
    /// MFMA on CDNA 2, such as the MI250X. An instruction K of 2 selects the older bf16
    /// instructions, which have no `_1k` in their names.
    Gfx90a = "gfx90a", [
        row(Kind::F16, &[16, 8, 4], amd(Method::Pairwise, 4)),
        row(Kind::Bf16, &[16, 8, 4], amd(Method::Pairwise, 4)),
        row(Kind::Bf16, &[2], amd(Method::Pairwise, 2)),
    ];
    /// MFMA on CDNA 3, such as the MI300X.
    Gfx942 = "gfx942", [
        row(Kind::F16, &[16, 8, 4], amd(Method::Floored, 8)),
        row(Kind::Bf16, &[16, 8, 4], amd(Method::Floored, 8)),
        row(Kind::Tf32, &[8, 4], amd(Method::Floored, 4)),
        row(Kind::Fp8Fnuz, &[32, 16], amd(Method::FlooredHalves, 16)),
    ];
}

/// One instruction of a unit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Instruction {
    /// Its K, which is a whole number of steps.
    pub(crate) depth: usize,
    pub(crate) arithmetic: Arithmetic,
    /// Whether it also comes with an f16 accumulator.
    pub(crate) accumulates_f16: bool,
}

impl Unit {
    /// The instruction for `operands`, which are called `names`: the usual one, or that of `depth`.
    pub(crate) fn instruction(
        self,
        operands: [OperandType; 2],
        names: impl FnOnce() -> String,
        depth: Option<usize>,
    ) -> Result<Instruction, VerifyError> {
        let rows = self.rows().iter().filter(|row| row.kind.takes(operands));
        let choices = rows.flat_map(|row| row.depths.iter().map(move |&depth| (row, depth)));
        let found = choices.clone().find(|choice| depth.is_none_or(|depth| depth == choice.1));
        match (found, depth) {
            (Some((row, depth)), _) => Ok(Instruction {
                depth,
                arithmetic: Arithmetic {
                    products: row.arithmetic.products.min(depth),
                    ..row.arithmetic
                },
                accumulates_f16: matches!(row.kind, Kind::F16 | Kind::Fp8 | Kind::Narrow)
                    && matches!(row.arithmetic.method, Method::Truncated | Method::ThroughF16),
            }),
            (None, Some(depth)) if self.takes(operands) => {
                let depths = list(choices.map(|(_, depth)| depth));
                let expected = format!("one of {depths} for {} on {self}", names());
                Err(VerifyError::of_option("instruction_k", expected, depth))
            }
            (None, _) => Err(self.refusal(operands, names())),
        }
    }

    fn takes(self, operands: [OperandType; 2]) -> bool {
        self.rows().iter().any(|row| row.kind.takes(operands))
    }

    fn refusal(self, operands: [OperandType; 2], mut found: String) -> VerifyError {
        let mut kinds: Vec<_> = self.rows().iter().map(|row| row.kind.description()).collect();
        kinds.dedup();
        let others = list(Self::ALL.iter().filter(|unit| unit.takes(operands)));
        if !others.is_empty() {
            found += &format!(", which these units take: {others}");
        }
        VerifyError::of_type(self.name(), format!("two operands of {}", kinds.join("; ")), found)
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Unit {
    type Err = VerifyError;

    fn from_str(text: &str) -> Result<Self, VerifyError> {
        Self::ALL.iter().copied().find(|unit| same_name(text, unit.name())).ok_or_else(|| {
            VerifyError::of_option(
                "unit",
                format!("one of {}", list(Self::ALL)),
                format!("{text:?}"),
            )
        })
    }
}
