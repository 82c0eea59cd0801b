//! The one text form of a scheme.

use std::fmt;
use std::str::FromStr;

use tensorbits_minifloat::{FloatFormat, same_name};

use super::named::NAMED;
use super::{Block, Codebook, Extras, Offset, ScaleType, Scheme, SecondLevel};
use crate::QuantError;
use crate::error::{list, quoted};

impl fmt::Display for Scheme {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.name() {
            return formatter.pad(name);
        }
        let block = match self.block {
            Block::Tensor => "tensor".into(),
            Block::Row => "row".into(),
            Block::Run(run) => run.to_string(),
            Block::Tile { rows, columns } => format!("{rows}x{columns}"),
        };
        let mut words = vec![self.element.name(), &block, self.scale_type.name()];
        let stated = EXTRAS.iter().filter(|(_, add)| add(self.extras) == self.extras);
        words.extend(stated.map(|&(word, _)| word));
        let sub_blocks = self.sub_blocks().map(|(len, bits)| format!("sub_{len}_int{bits}"));
        words.extend(sub_blocks.as_deref());
        formatter.pad(&words.join(":"))
    }
}

type AddExtra = fn(Extras) -> Extras;

const EXTRAS: [(&str, AddExtra); 6] = [
    ("zero_point", |extras| Extras { offset: Some(Offset::ZeroPoint), ..extras }),
    ("minimum", |extras| Extras { offset: Some(Offset::Minimum), ..extras }),
    ("iq4_nl", |extras| Extras { codebook: Some(Codebook::Iq4Nl), ..extras }),
    ("signed_scales", |extras| Extras { signed_scales: true, ..extras }),
    ("narrow_range", |extras| Extras { narrow_range: true, ..extras }),
    ("tensor_scale", |extras| Extras { second_level: Some(SecondLevel::TensorScale), ..extras }),
];

impl FromStr for Scheme {
    type Err = QuantError;

    /// Takes what [`Display`](fmt::Display) writes, `mxfp8` or `mxfp6`, in any letter case and with
    /// `-` for `_`.
    fn from_str(text: &str) -> Result<Self, QuantError> {
        let words = |separator| text.splitn(16, separator).collect::<Vec<_>>();
        if let [element, block, scale_type, extras @ ..] = &words(':')[..] {
            let extras = extras.iter().copied().try_fold(Extras::NONE, add_extra)?;
            let scale_type = scale_type_of(scale_type)?;
            return Self::new(element_of(element)?, block_of(block)?, scale_type, extras);
        }
        // The first release's files hold three words, in which E4M3FN implies a tensor scale.
        if let [element, block, scale_type] = words(' ')[..] {
            let plain =
                Self::new(element_of(element)?, block_of(block)?, ScaleType::E8M0, Extras::NONE);
            return plain?.with_scale_type(scale_type_of(scale_type)?);
        }
        let short = [("mxfp8", Self::MXFP8_E4M3), ("mxfp6", Self::MXFP6_E2M3)];
        let names = NAMED.iter().copied().chain(short);
        let found = names.clone().find(|(name, _)| same_name(text, name));
        found.map(|(_, scheme)| scheme).ok_or_else(|| {
            unknown(format!("one of the schemes {}", list(names.map(|(name, _)| name))), text)
        })
    }
}

fn unknown(expected: impl Into<String>, found: &str) -> QuantError {
    QuantError::Unknown { expected: expected.into(), found: quoted(found) }
}

fn element_of(word: &str) -> Result<FloatFormat, QuantError> {
    let is_mxint8 = same_name(word, FloatFormat::MXINT8.name());
    Ok(if is_mxint8 { FloatFormat::MXINT8 } else { word.parse()? })
}

fn block_of(word: &str) -> Result<Block, QuantError> {
    let block = match word.split_once(['x', 'X']) {
        _ if same_name(word, "tensor") => Some(Block::Tensor),
        _ if same_name(word, "row") => Some(Block::Row),
        None => word.parse().ok().map(Block::Run),
        Some((rows, columns)) => {
            let sides = rows.parse().ok().zip(columns.parse().ok());
            sides.map(|(rows, columns)| Block::Tile { rows, columns })
        }
    };
    block.ok_or_else(|| unknown("a block such as 32, 128x128, row or tensor", word))
}

fn scale_type_of(word: &str) -> Result<ScaleType, QuantError> {
    let bytes = [ScaleType::E8M0, ScaleType::E4M3FN];
    let format = word.parse::<FloatFormat>().ok();
    let byte = bytes.into_iter().find(|scale_type| scale_type.format() == format);
    byte.or_else(|| word.parse().ok().map(ScaleType::Float)).ok_or_else(|| {
        unknown("scales of float8_e8m0fnu, float8_e4m3fn, float32, float16 or bfloat16", word)
    })
}

fn add_extra(extras: Extras, word: &str) -> Result<Extras, QuantError> {
    let sub_blocks = || {
        let plain = word.to_ascii_lowercase().replace('-', "_");
        let (len, bits) = plain.strip_prefix("sub_")?.split_once("_int")?;
        let cut = SecondLevel::SubBlocks { len: len.parse().ok()?, bits: bits.parse().ok()? };
        Some(Extras { second_level: Some(cut), ..extras })
    };
    let listed = EXTRAS.iter().find(|(name, _)| same_name(word, name)).map(|(_, add)| add(extras));
    let added = listed.or_else(sub_blocks).ok_or_else(|| {
        let names = list(EXTRAS.map(|(name, _)| name));
        unknown(format!("one of the extras {names}, or sub-blocks such as sub_32_int6"), word)
    })?;
    let replaces = extras.offset.is_some_and(|offset| added.offset != Some(offset))
        || extras.second_level.is_some_and(|level| added.second_level != Some(level));
    match replaces {
        true => Err(unknown("at most one offset and one second level of scales", word)),
        false => Ok(added),
    }
}
