//! A tensor or one part of a quantised tensor, with each element in whole bytes of its own.

use std::borrow::Cow;
use std::ops::Range;

use tensorbits_layout::{Conversion, Layout, Plan};
use tensorbits_minifloat::{
    FloatFormat, FloatType, Floats, pack_into, packed_len, unpack, unpack_into,
};
use tensorbits_quant::{Block, Part, Quantized, float_format_of, float_type_of};
use tensorbits_tensor::{DataType, Tensor};

use crate::VerifyError;

/// How the bits of an element are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Number {
    Wide(FloatType),
    Narrow(FloatFormat),
    Integer { bits: u32, signed: bool },
}

impl Number {
    pub(crate) const BYTE: Self = Self::Integer { bits: 8, signed: false };

    pub(crate) fn of(data_type: DataType) -> Option<Self> {
        let name = data_type.name();
        let is_integer = name.starts_with("int") || name.starts_with("uint") || name == "bool";
        let integer = data_type.bits().filter(|_| is_integer);
        (float_type_of(data_type).map(Self::Wide))
            .or(integer.map(|bits| Self::Integer { bits, signed: name.starts_with("int") }))
            .or(float_format_of(data_type).map(Self::Narrow))
    }

    pub(crate) fn bits(self) -> u32 {
        match self {
            Self::Wide(float_type) => 8 * float_type.size() as u32,
            Self::Narrow(format) => format.bits(),
            Self::Integer { bits, .. } => bits,
        }
    }

    /// The bytes of an unpacked element.
    pub(crate) fn size(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    fn integer(self, code: u64) -> i128 {
        let unused = 64 - self.bits();
        match self {
            Self::Integer { signed: true, .. } => ((code << unused) as i64 >> unused).into(),
            _ => code.into(),
        }
    }

    pub(crate) fn value(self, code: u64) -> f64 {
        match self {
            Self::Wide(float_type) => Floats::from_bytes(float_type, &code.to_le_bytes())
                .expect("every type divides 8 bytes")
                .value(0),
            Self::Narrow(format) => format.decode(code as u8).into(),
            Self::Integer { .. } => self.integer(code) as f64,
        }
    }

    /// A function that says whether a code is a NaN, faster than its value would.
    pub(crate) fn nan_test(self) -> impl Fn(u64) -> bool {
        let magnitude = u64::MAX >> (65 - self.bits().max(2));
        let infinity = match self {
            Self::Wide(float_type) => {
                magnitude >> fraction_bits(float_type) << fraction_bits(float_type)
            }
            _ => magnitude,
        };
        let narrow: [bool; 256] = std::array::from_fn(
            |code| matches!(self, Self::Narrow(format) if format.decode(code as u8).is_nan()),
        );
        move |code| code & magnitude > infinity || narrow[usize::from(code as u8)]
    }

    /// A function that gives a code's place among all values in ascending order, or `None` for a
    /// NaN. Both zeros have the same place.
    pub(crate) fn ranking(self) -> impl Fn(u64) -> Option<i128> {
        let mut places = Vec::new();
        if let Self::Narrow(format) = self {
            let values = (0..=u8::MAX >> (8 - format.bits())).map(|code| format.decode(code));
            let mut ascending: Vec<_> = values.clone().filter(|value| !value.is_nan()).collect();
            ascending.sort_by(f32::total_cmp);
            ascending.dedup();
            places.extend(values.map(|value| ascending.partition_point(|&other| other < value)));
        }
        let is_nan = self.nan_test();
        move |code| {
            let sign = 1 << (self.bits() - 1);
            (!is_nan(code)).then(|| match self {
                Self::Wide(_) if code & sign != 0 => -i128::from(code ^ sign),
                Self::Narrow(_) => places[code as usize] as i128,
                _ => self.integer(code),
            })
        }
    }
}

pub(crate) fn fraction_bits(float_type: FloatType) -> u32 {
    match float_type {
        FloatType::F64 => 52,
        FloatType::F32 => 23,
        FloatType::F16 => 10,
        FloatType::Bf16 => 7,
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Cells<'a> {
    pub(crate) bytes: Cow<'a, [u8]>,
    pub(crate) dims: Vec<usize>,
    pub(crate) number: Number,
    /// The bits from the start of one row to the next where the elements came from.
    row_bits: usize,
    /// The bits that an element took there.
    stored_bits: usize,
}

impl<'a> Cells<'a> {
    /// Elements that are not packed.
    pub(crate) fn new(bytes: impl Into<Cow<'a, [u8]>>, dims: &[usize], number: Number) -> Self {
        let stored_bits = 8 * number.size();
        let row_bits = dims.last().unwrap_or(&1) * stored_bits;
        Self { bytes: bytes.into(), dims: dims.to_vec(), number, row_bits, stored_bits }
    }

    /// Elements in one bit stream.
    pub(crate) fn packed(
        bytes: &'a [u8],
        dims: &[usize],
        number: Number,
    ) -> Result<Self, VerifyError> {
        let mut cells = Self::new(bytes, dims, number);
        if number.bits() < 8 {
            cells.bytes = unpack(bytes, number.bits(), cells.len())?.into();
            cells.stored_bits = number.bits() as usize;
            cells.row_bits = cells.row_len() * cells.stored_bits;
        }
        Ok(cells)
    }

    pub(crate) fn of_tensor(
        name: &'static str,
        tensor: &'a Tensor<'_>,
    ) -> Result<Self, VerifyError> {
        let refuse = || VerifyError::of_type(name, "floats or integers", tensor.data_type());
        let number = Number::of(tensor.data_type()).ok_or_else(refuse)?;
        Self::packed(tensor.bytes(), &tensor.sizes(), number)
    }

    /// `bytes` must be that part of `quantized`.
    pub(crate) fn of_part(quantized: &Quantized<'_>, part: Part, bytes: &'a [u8]) -> Self {
        if part == Part::Codes {
            return Self::of_codes(quantized, bytes);
        }
        let forms = quantized.scheme().part_forms(quantized.dims(), Some(quantized.axis()));
        let forms = forms.expect("the tensor has these dims").with_tensor_scale(None);
        let (data_type, dims) = forms.get(part).expect("the tensor has this part");
        Self::new(bytes, dims, Number::of(*data_type).unwrap_or(Number::BYTE))
    }

    fn of_codes(quantized: &Quantized<'_>, bytes: &'a [u8]) -> Self {
        let bits = quantized.scheme().element().bits();
        let mut cells =
            Self::new(bytes, quantized.dims(), Number::Narrow(quantized.scheme().element()));
        if bits < 8 && !bytes.is_empty() {
            let run = cells.packed_run();
            let mut codes = vec![0; cells.len()];
            for (codes, bytes) in codes.chunks_mut(run).zip(bytes.chunks(packed_len(run, bits))) {
                unpack_into(bytes, bits, codes).expect("the lengths were checked");
            }
            cells.bytes = codes.into();
            cells.stored_bits = bits as usize;
            cells.row_bits = 8 * packed_len(cells.row_len(), bits);
        }
        cells
    }

    /// The elements that can be packed in one go if each row starts on a byte.
    fn packed_run(&self) -> usize {
        let rows_fill_bytes = (self.row_len() * self.number.bits() as usize).is_multiple_of(8);
        if rows_fill_bytes { self.len() } else { self.row_len() }
    }

    /// The bytes as a quantised tensor holds them, with each row starting on a byte.
    pub(crate) fn into_packed_rows(self) -> Vec<u8> {
        let bits = self.number.bits();
        if bits >= 8 || self.bytes.is_empty() {
            return self.bytes.into_owned();
        }
        let run = self.packed_run();
        let mut packed = vec![0; self.len() / run * packed_len(run, bits)];
        for (codes, bytes) in self.bytes.chunks(run).zip(packed.chunks_mut(packed_len(run, bits))) {
            pack_into(codes, bits, bytes).expect("the codes were unpacked from this width");
        }
        packed
    }

    pub(crate) fn len(&self) -> usize {
        self.dims.iter().product()
    }

    pub(crate) fn row_len(&self) -> usize {
        self.dims.last().copied().unwrap_or(1)
    }

    #[inline]
    pub(crate) fn code(&self, index: usize) -> u64 {
        match self.number.size() {
            1 => self.bytes[index].into(),
            2 => u16::from_le_bytes(self.bytes.as_chunks().0[index]).into(),
            4 => u32::from_le_bytes(self.bytes.as_chunks().0[index]).into(),
            _ => u64::from_le_bytes(self.bytes.as_chunks().0[index]),
        }
    }

    pub(crate) fn value(&self, index: usize) -> f64 {
        self.number.value(self.code(index))
    }

    /// The offset of the byte in which an element started where it came from.
    pub(crate) fn byte_of(&self, index: usize) -> usize {
        (index / self.row_len() * self.row_bits + index % self.row_len() * self.stored_bits) / 8
    }

    /// Gives a tensor's elements other dims of the same size.
    pub(crate) fn reshape(&mut self, dims: &[usize]) {
        self.dims = dims.to_vec();
        self.row_bits = self.row_len() * self.stored_bits;
    }

    /// The elements that `plan` makes of these, which must be as many as it takes.
    pub(crate) fn converted(&self, plan: &Plan) -> Result<Cells<'static>, VerifyError> {
        let mut bytes = vec![0; plan.target_len()];
        plan.run(&self.bytes, &mut bytes)?;
        let dims: Vec<_> =
            plan.target_shape().dim_sizes().iter().map(|&dim| dim as usize).collect();
        Ok(Cells::new(bytes, &dims, self.number))
    }

    /// A copy in which `axis` has become the last.
    pub(crate) fn moved_to_end(&self, axis: usize) -> Result<Cells<'static>, VerifyError> {
        let [before, after] = [&self.dims[..axis], &self.dims[axis + 1..]];
        let images = [before.iter().product(), self.dims[axis], after.iter().product(), 1];
        let bits = 8 * self.number.size() as u32;
        let moved =
            self.converted(&Conversion::new(Layout::Nchw, Layout::Nhwc).plan(images, bits)?)?;
        Ok(Cells::new(moved.bytes, &[before, after, &[self.dims[axis]]].concat(), self.number))
    }

    /// A copy of `range` along `axis`.
    pub(crate) fn sliced(&self, axis: usize, range: Range<usize>) -> Cells<'static> {
        let step = self.dims[axis + 1..].iter().product::<usize>() * self.number.size();
        let outer = self.bytes.chunks((self.dims[axis] * step).max(1));
        let pieces: Vec<_> = outer.map(|all| &all[range.start * step..range.end * step]).collect();
        let mut dims = self.dims.clone();
        dims[axis] = range.len();
        Cells::new(pieces.concat(), &dims, self.number)
    }
}

/// The extent of a block along each axis, where `None` is the whole axis.
pub(crate) fn block_dims(quantized: &Quantized<'_>) -> Vec<Option<usize>> {
    let rank = quantized.dims().len();
    let extent = |axis| match quantized.scheme().block() {
        Block::Tensor => None,
        Block::Row if axis == quantized.axis() => None,
        Block::Run(run) if axis == quantized.axis() => Some(run),
        Block::Tile { columns, .. } if axis + 1 == rank => Some(columns),
        Block::Tile { rows, .. } if axis + 2 == rank => Some(rows),
        _ => Some(1),
    };
    (0..rank).map(extent).collect()
}
