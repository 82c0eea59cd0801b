//! How makers name and arrange the parts of a quantised tensor. One table serves reading and
//! writing.

use tensorbits_quant::{Block, DataType, Part, Parts, ScaleType, Scheme, TensorScale};

use self::Name::{Beside, Ending};
use super::maker::Convention;
use crate::stream::cut::as_matrix;

/// How a part's name follows from that of the plain tensor.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Name {
    /// This is added to it.
    Ending(&'static str),
    /// This takes the place of `weight`.
    Beside(&'static str),
}

impl Name {
    pub(crate) fn of(self, plain: &str) -> Option<String> {
        match self {
            Ending(ending) => Some([plain, ending].concat()),
            Beside(leaf) => Some(format!("{}.{leaf}", plain.strip_suffix(".weight")?)),
        }
    }
}

/// How a file arranges codes and scales.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arrangement {
    /// As [`Quantized`](tensorbits_quant::Quantized) does.
    Rows,
    /// Integers are offset to be unsigned, and each row fills whole 32-bit words. A tensor
    /// `_shape` gives the sides, and zero points are packed down the columns.
    Words,
    /// The bytes of each block have an axis of their own.
    Blocks,
    /// The matrices of bytes are transposed, so that blocks run down the columns.
    Columns,
    /// The first of two codes is in the high half of their byte, and the scales are in NVIDIA's
    /// 128×4 layout.
    Tiled,
    /// One tensor holds all parts, block by block, as in GGUF.
    Interleaved,
}

#[derive(Debug)]
pub(crate) struct Spelling {
    /// Whose it is.
    pub(crate) convention: Convention,
    /// What is added to the plain tensor's name to give that of the codes.
    pub(crate) codes: &'static str,
    pub(crate) scales: Name,
    pub(crate) tensor_scale: Option<&'static str>,
    /// Whether the tensor scale multiplies or divides.
    pub(crate) tensor_scale_kind: fn(f32) -> TensorScale,
    pub(crate) arrangement: Arrangement,
    /// Whether the plain tensor has a column for each row of values in the codes.
    pub(crate) transposed: bool,
    /// Whether the names say too little without a config or a mark of its convention.
    pub(crate) needs_word: bool,
}

/// The endings of the parts that all makers who have them name alike.
pub(crate) const SHAPE: &str = "_shape";
pub(crate) const ZERO_POINTS: &str = "_zero_point";
pub(crate) const COLUMN_GROUPS: &str = "_g_idx";

const fn spelling(convention: Convention, codes: &'static str, scales: Name) -> Spelling {
    Spelling {
        convention,
        codes,
        scales,
        tensor_scale: None,
        tensor_scale_kind: TensorScale::Divisor,
        arrangement: Arrangement::Rows,
        transposed: false,
        needs_word: false,
    }
}

const fn multiplied_by(ending: &'static str, spelling: Spelling) -> Spelling {
    Spelling { tensor_scale: Some(ending), tensor_scale_kind: TensorScale::Multiplier, ..spelling }
}

const PACKED: Spelling = spelling(Convention::CompressedTensors, "_packed", Ending("_scale"));
const TYPED: Spelling = spelling(Convention::CompressedTensors, "", Ending("_scale"));
const GPT_OSS: Spelling = Spelling {
    arrangement: Arrangement::Blocks,
    ..spelling(Convention::GptOss, ".blocks", Ending(".scales"))
};
const MODELOPT_STACK: Spelling = Spelling {
    arrangement: Arrangement::Columns,
    transposed: true,
    ..spelling(Convention::ModelOpt, "", Ending("_weight_scale"))
};
const COMFY_BLOCKS: Spelling = Spelling {
    arrangement: Arrangement::Tiled,
    needs_word: true,
    ..spelling(Convention::ComfyUi, "", Ending("_scale"))
};

/// It is known by its container, and not by its names.
pub(crate) const GGUF: Spelling = Spelling {
    arrangement: Arrangement::Interleaved,
    tensor_scale_kind: TensorScale::Multiplier,
    ..spelling(Convention::Gguf, "", Ending(""))
};

/// In reading, the first one whose parts are all present applies.
pub(crate) const SPELLINGS: &[Spelling] = &[
    multiplied_by("_scale_2", COMFY_BLOCKS),
    COMFY_BLOCKS,
    Spelling { tensor_scale: Some("_global_scale"), ..PACKED },
    Spelling { arrangement: Arrangement::Words, needs_word: true, ..PACKED },
    PACKED,
    Spelling { codes: "_blocks", scales: Ending("_scales"), transposed: true, ..GPT_OSS },
    GPT_OSS,
    multiplied_by("_scale_2", spelling(Convention::ModelOpt, "", Ending("_scale"))),
    multiplied_by("_weight_scale_2", MODELOPT_STACK),
    MODELOPT_STACK,
    Spelling { tensor_scale: Some("_global_scale"), ..TYPED },
    TYPED,
    spelling(Convention::DeepSeekFp8, "", Ending("_scale_inv")),
    Spelling { needs_word: true, ..spelling(Convention::DeepSeekFp8, "", Beside("scale")) },
    spelling(Convention::Mistral, "", Beside("qscale_weight")),
    spelling(Convention::ComfyUi, "", Beside("scale_weight")),
];

pub(crate) fn element_bits(scheme: Scheme) -> usize {
    scheme.element().bits() as usize
}

/// The data type of the same name as a float type or an element format.
pub(crate) fn data_type_named(name: &str) -> DataType {
    DataType::ALL.iter().copied().find(|of| of.name() == name).unwrap_or(DataType::Undefined)
}

/// The name, type and shape of a tensor to write.
pub(crate) type Slot = (String, DataType, Vec<usize>);

impl Spelling {
    /// The one that `convention` writes `scheme` in. `packed` asks for words even of 8-bit codes.
    /// A bare file is spelled as compressed-tensors, but never in words.
    pub(crate) fn to_write(convention: Convention, scheme: Scheme, packed: bool) -> &'static Self {
        let is_bare = convention == Convention::Tensorbits;
        let in_words = scheme.element().is_integer() && packed && !is_bare;
        let has_type = data_type_named(scheme.element().name()).safetensors_name().is_some();
        let is_typed = element_bits(scheme) == 8 && has_type && !in_words;
        let suits = |spelling: &&Self| {
            spelling.convention == if is_bare { Convention::CompressedTensors } else { convention }
                && spelling.codes.is_empty() == is_typed
                && (spelling.arrangement == Arrangement::Words) == in_words
                && spelling.tensor_scale.is_some() == scheme.has_tensor_scale()
        };
        SPELLINGS.iter().find(suits).expect("the convention can express the scheme")
    }

    /// The bytes that a row of codes takes in the file.
    pub(crate) fn row_bytes(&self, scheme: Scheme, columns: usize) -> usize {
        let word = if self.arrangement == Arrangement::Words { 4 } else { 1 };
        scheme.row_bytes(columns).next_multiple_of(word)
    }

    /// The tensors to write for the weight `name`, whose `shape` has two or more axes.
    pub(crate) fn slots(&self, scheme: Scheme, name: &str, shape: &[usize]) -> Parts<Slot> {
        let sides = as_matrix(shape);
        let with_columns = |columns: &[usize]| [&shape[..shape.len() - 1], columns].concat();
        let row_bytes = self.row_bytes(scheme, sides[1]);
        let (code_type, code_shape) = match self.arrangement {
            Arrangement::Words => (DataType::Int32, with_columns(&[row_bytes / 4])),
            Arrangement::Blocks => (DataType::UInt8, with_columns(&[row_bytes / 16, 16])),
            _ if self.codes.is_empty() => (data_type_named(scheme.element().name()), shape.into()),
            _ => (DataType::UInt8, with_columns(&[row_bytes])),
        };
        let scale_type = match scheme.scale_type() {
            // Labelled F8_E8M0, they would load as other numbers.
            ScaleType::E8M0 => DataType::UInt8,
            other => data_type_named(other.name()),
        };
        let per_block = |count: usize| match scheme.block() {
            Block::Tensor => vec![count],
            Block::Row | Block::Run(_) => with_columns(&[scheme.scale_grid(sides)[1] * count]),
            Block::Tile { .. } => scheme.scale_grid(sides).into(),
        };
        let named = |ending| [name, ending].concat();
        block_bytes(scheme).map(|part, bytes| match part {
            Part::Codes => (named(self.codes), code_type, code_shape.clone()),
            Part::Scales => (self.scales.of(name).unwrap_or_default(), scale_type, per_block(1)),
            Part::TensorScale => {
                (named(self.tensor_scale.unwrap_or_default()), DataType::Float32, vec![1])
            }
            Part::ZeroPoints => (named(ZERO_POINTS), DataType::Int8, per_block(1)),
            Part::Minimums => (named("_minimum"), scale_type, per_block(1)),
            Part::SubScales => (named("_sub_scale"), DataType::UInt8, per_block(bytes)),
            _ => (named("_sub_minimum"), DataType::UInt8, per_block(bytes)),
        })
    }
}

/// The bytes of each part for one block of `scheme`.
pub(crate) fn block_bytes(scheme: Scheme) -> Parts<usize> {
    let columns = if let Block::Run(run) = scheme.block() { run } else { 1 };
    scheme.part_bytes(&[1, columns], None).expect("one block is within every limit")
}
