//! Whether tensors whose names say that they belong together have the types and shapes of a scheme.

use tensorbits_container::Entry;
use tensorbits_minifloat::FloatFormat;
use tensorbits_quant::{Block, DataType, Parts, ScaleType, Scheme, float_format_of, float_type_of};

use super::encoded::Scaling;
use super::spelling::{Arrangement, Spelling, element_bits};
use crate::stream::cut::as_matrix;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Found<'a> {
    /// The name of the plain tensor.
    pub(crate) name: &'a str,
    pub(crate) spelling: &'static Spelling,
    pub(crate) parts: Parts<&'a Entry>,
    pub(crate) column_groups: Option<&'a Entry>,
    /// The number of columns, where a tensor of its own gives the shape.
    pub(crate) columns: Option<usize>,
}

impl<'a> Found<'a> {
    /// The schemes to try where there is no config: those whose definition fixes the block.
    pub(crate) fn self_evident(&self) -> Vec<Scheme> {
        let mut schemes = vec![Scheme::NVFP4, Scheme::MXFP4, Scheme::MXFP6_E2M3];
        if self.spelling.codes != "_packed" {
            schemes.push(Scheme::MXFP6_E3M2);
        }
        schemes.extend([Scheme::MXFP8_E4M3, Scheme::FP8_TENSOR, Scheme::FP8_CHANNEL]);
        schemes
    }

    /// The shape in values and the scaling, if the parts fit `scheme`.
    pub(crate) fn fit(&self, scheme: Scheme) -> Option<(Vec<usize>, Scaling<'a>)> {
        let scheme = self.with_stored_types(scheme)?;
        let shape = self.shape_in_values(scheme)?;
        let [stack @ .., rows, columns] = &shape[..] else { return None };
        let matrices = stack.iter().product();
        let grid = scheme.scale_grid([*rows, *columns]);
        let zero_points = self.parts.zero_points.filter(|_| scheme.has_zero_points());
        let zero_points_fit = match zero_points {
            Some(entry) if entry.data_type == DataType::Int32 => {
                let words = (grid[0] * element_bits(scheme)).div_ceil(32);
                *entry.shape == [stack, &[words, grid[1]]].concat()
            }
            Some(entry) => {
                entry.data_type == DataType::Int8 && entry.shape == self.parts.scales.shape
            }
            None => !scheme.has_zero_points(),
        };
        let tensor_scale_fits = self.parts.tensor_scale.is_some() == scheme.has_tensor_scale()
            && self.parts.tensor_scale.is_none_or(|entry| {
                entry.data_type == DataType::Float32 && [1, matrices].contains(&entry.count())
            });
        let groups_fit = self.column_groups.is_none_or(|entry| {
            let has_groups =
                matches!(scheme.block(), Block::Run(_)) && scheme.element().is_integer();
            has_groups && entry.data_type == DataType::Int32 && *entry.shape == [*columns]
        });
        // A stack is read as one tall matrix unless its matrices have something of their own.
        let is_one = self.spelling.arrangement != Arrangement::Columns
            && zero_points.is_none()
            && self.parts.tensor_scale.is_none_or(|entry| entry.count() == 1)
            && match scheme.block() {
                Block::Tensor => self.parts.scales.count() == 1,
                block => !matches!(block, Block::Tile { .. }),
            };
        let scaling = Scaling {
            scheme,
            spelling: self.spelling,
            matrices: if is_one || as_matrix(&shape).contains(&0) { 1 } else { matrices },
            parts: Parts { zero_points, ..self.parts },
            column_groups: self.column_groups,
        };
        let fits = zero_points_fit && tensor_scale_fits && groups_fit;
        (fits && self.scales_fit(scheme, stack, grid)).then_some((shape, scaling))
    }

    fn scales_fit(&self, scheme: Scheme, stack: &[usize], [rows, columns]: [usize; 2]) -> bool {
        let scales = self.parts.scales;
        let Some(found) = scales.shape.strip_prefix(stack) else {
            return scheme.block() == Block::Tensor && scales.count() == 1;
        };
        match (scheme.block(), self.spelling.arrangement) {
            (Block::Tensor, _) => scales.count() == 1 || found.iter().all(|&dim| dim == 1),
            (Block::Row, _) if found == [rows] => true,
            (_, Arrangement::Columns) => found == [columns, rows],
            (_, Arrangement::Tiled) => {
                stack.is_empty()
                    && found == [rows.next_multiple_of(128), columns.next_multiple_of(4)]
            }
            // ModelOpt keeps an axis for each side of a tile.
            (Block::Tile { .. }, _) if found == [rows, 1, columns, 1] => true,
            _ => found == [rows, columns],
        }
    }

    /// A config leaves the kind of FP8, and the type of float scales, to the tensors.
    fn with_stored_types(&self, mut scheme: Scheme) -> Option<Scheme> {
        let element = scheme.element();
        let code_type = self.parts.codes.data_type;
        let codes_fit = match (float_format_of(code_type), code_type) {
            _ if self.spelling.arrangement == Arrangement::Words => element.is_integer(),
            (_, DataType::Int8) if element.is_integer() => {
                // Narrower integers that are not packed take a byte each.
                scheme = scheme.with_element(FloatFormat::INT8).ok()?;
                true
            }
            _ if element.is_integer() => false,
            (_, DataType::UInt8 | DataType::Int8) => element.bits() < 8,
            (Some(format), _) if format.bits() == 8 && element.bits() == 8 => {
                scheme = scheme.with_element(format).ok()?;
                true
            }
            (format, _) => format == Some(element),
        };
        let is_tiled = self.spelling.arrangement == Arrangement::Tiled;
        let scale_type = match (scheme.scale_type(), self.parts.scales.data_type) {
            (ScaleType::E8M0, DataType::UInt8) => ScaleType::E8M0,
            (ScaleType::E8M0 | ScaleType::Float(_), DataType::Float8E8M0Fnu) => ScaleType::E8M0,
            (ScaleType::E4M3FN, DataType::Float8E4M3Fn) => ScaleType::E4M3FN,
            (ScaleType::E4M3FN, DataType::UInt8) if is_tiled => ScaleType::E4M3FN,
            (ScaleType::Float(_), other) => ScaleType::Float(float_type_of(other)?),
            _ => return None,
        };
        scheme.with_scale_type(scale_type).ok().filter(|_| codes_fit)
    }

    /// The shape with blocks along its last axis.
    fn shape_in_values(&self, scheme: Scheme) -> Option<Vec<usize>> {
        let codes = self.parts.codes;
        let type_bits = codes.data_type.bits()? as usize;
        let mut shape = codes.shape.to_vec();
        if let (Arrangement::Columns, [.., a, b]) = (self.spelling.arrangement, &mut shape[..]) {
            std::mem::swap(a, b);
            (type_bits == 8).then_some(())?;
        }
        let mut row_bits = shape.pop()? * type_bits;
        if self.spelling.arrangement == Arrangement::Blocks {
            (scheme == Scheme::MXFP4 && row_bits == 128).then_some(())?;
            row_bits *= shape.pop()?;
        }
        let columns = self.columns.unwrap_or(row_bits / element_bits(scheme));
        shape.push(columns);
        let is_whole = self.columns.is_some() || row_bits.is_multiple_of(element_bits(scheme));
        let fits = columns <= row_bits && self.spelling.row_bytes(scheme, columns) * 8 == row_bits;
        (is_whole && fits).then_some(shape)
    }
}
