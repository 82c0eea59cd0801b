//! Where the parts of a quantised matrix go in an output, and writing them there.

use tensorbits_container::{Output, OutputId, Planner, Window, byte_len};
use tensorbits_quant::{DataType, Part, Parts, Scheme, TensorScale};

use crate::convention::maker::Convention;
use crate::convention::spelling::{Arrangement, GGUF, SHAPE, Spelling, block_bytes, element_bits};
use crate::engine::form::Activations;
use crate::error::Result;
use crate::gguf;
use crate::plain::blocks::flip_rows;
use crate::retarget::stored_scheme;
use crate::selection::chosen::Chosen;
use crate::stream::cut::{Piece, block_extent};

/// The tensors of an output that hold one matrix.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Placed {
    spelling: &'static Spelling,
    parts: Parts<OutputId>,
    shape: Option<OutputId>,
    input_scale: Option<OutputId>,
    /// The size of its codes and scales.
    pub(crate) bytes: u64,
}

impl Placed {
    pub(crate) fn plan(planner: &mut Planner, chosen: &Chosen<'_>) -> Self {
        let Chosen { matrix, form, .. } = chosen;
        if form.convention == Convention::Gguf {
            let (parts, bytes) = gguf::sink::place(planner, chosen);
            return Self { spelling: &GGUF, parts, shape: None, input_scale: None, bytes };
        }
        let scheme = stored_scheme(chosen);
        let spelling = Spelling::to_write(form.convention, scheme, form.is_packed());
        let shard = matrix.weight.entry.shard;
        let mut bytes = 0;
        let parts =
            spelling.slots(scheme, &matrix.name, &matrix.shape).map(|_, (name, of, shape)| {
                bytes += byte_len(of, &shape);
                planner.add(shard, &name, of, &shape)
            });
        let shape = (spelling.arrangement == Arrangement::Words)
            .then(|| planner.add(shard, &[&*matrix.name, SHAPE].concat(), DataType::Int64, &[2]));
        let input_scale = (form.activations == Activations::Static).then(|| {
            let leaf = if scheme.has_tensor_scale() { "input_global_scale" } else { "input_scale" };
            let module = matrix.name.strip_suffix("weight").unwrap_or(&matrix.name);
            planner.add(shard, &[module, leaf].concat(), DataType::Float32, &[1])
        });
        Self { spelling, parts, shape, input_scale, bytes }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Sink<'a> {
    pub(crate) output: &'a Output<'a>,
    pub(crate) placed: &'a Placed,
    pub(crate) chosen: &'a Chosen<'a>,
}

impl Sink<'_> {
    /// Writes the parts of a piece that splits no run or tile. It may change the codes in place.
    pub(crate) fn write(
        &self,
        piece: &Piece,
        scheme: Scheme,
        parts: Parts<&mut [u8], TensorScale>,
    ) -> Result<()> {
        let Placed { spelling, parts: ids, shape, .. } = self.placed;
        if spelling.arrangement == Arrangement::Interleaved {
            return gguf::sink::write(self.output, ids, self.chosen, piece, parts.slices());
        }
        let stride = spelling.row_bytes(scheme, piece.width);
        let window = Window { stride, ..piece.elements(element_bits(scheme)) };
        if spelling.arrangement == Arrangement::Words {
            flip_rows(parts.codes, window.bytes.len(), element_bits(scheme));
        }
        // Of the pieces that share a block, the first writes its scale.
        let [height, width] = block_extent(scheme);
        let is_first =
            piece.rows.start.is_multiple_of(height) && piece.columns.start.is_multiple_of(width);
        let sizes = block_bytes(scheme);
        let parts =
            parts.try_map_buffers(|part, bytes| match ids.get(part).zip(sizes.get(part)) {
                Some((&id, _)) if part == Part::Codes => {
                    self.output.data(id).write_window(&window, bytes)
                }
                Some((&id, &size)) if is_first => {
                    self.output.data(id).write_window(&piece.per_block(scheme, size), bytes)
                }
                _ => Ok(()),
            })?;
        if piece.index_in_matrix(0) != 0 {
            return Ok(());
        }
        if let Some((id, scale)) = ids.tensor_scale.zip(parts.tensor_scale) {
            // Every spelling that is written divides.
            let divisor = match scale {
                TensorScale::Divisor(divisor) => divisor,
                TensorScale::Multiplier(multiplier) => multiplier.recip(),
            };
            self.output.data(id).write(&divisor.to_le_bytes())?;
        }
        if let Some(id) = *shape {
            let sides = self.chosen.matrix.sides().map(|side| (side as i64).to_le_bytes());
            self.output.data(id).write(sides.as_flattened())?;
        }
        Ok(())
    }

    /// Writes the fixed scale of the layer's inputs, if its form has one.
    pub(crate) fn write_input_scale(&self, multiplier: f32) -> Result<()> {
        let Some(id) = self.placed.input_scale else { return Ok(()) };
        let divides = self.placed.parts.tensor_scale.is_some();
        let stored = if divides { multiplier.recip() } else { multiplier };
        Ok(self.output.data(id).write(&stored.to_le_bytes())?)
    }
}
