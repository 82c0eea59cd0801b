//! Finding a piece among a GGUF tensor's blocks, and taking those apart.

use tensorbits_container::{Region, Window};
use tensorbits_quant::{GgufType, Parts, Scheme, TensorScale};

use crate::error::Result;
use crate::stream::cut::Piece;
use crate::stream::workers::PartBuffers;

/// The type of a scheme that was found in a GGUF file, or chosen for one.
pub(crate) fn type_of(scheme: Scheme) -> GgufType {
    GgufType::of(scheme).expect("GGUF has the scheme")
}

/// Where the blocks of a piece lie, in a matrix that starts at `first_row` of its tensor.
pub(crate) fn window(of: GgufType, first_row: usize, piece: &Piece) -> Window {
    let bytes = |columns: usize| columns / of.block_len() * of.block_bytes();
    Window {
        rows: first_row + piece.rows.start..first_row + piece.rows.end,
        bytes: bytes(piece.columns.start)..bytes(piece.columns.end),
        stride: bytes(piece.width),
    }
}

/// The parts of a piece that splits no block. NVFP4 gets a tensor scale of 1.
pub(crate) fn read_parts<'b>(
    tensor: Region<'_>,
    scheme: Scheme,
    first_row: usize,
    piece: &Piece,
    into: &'b mut PartBuffers,
) -> Result<Parts<&'b mut [u8], TensorScale>> {
    let of = type_of(scheme);
    let window = window(of, first_row, piece);
    let bytes = into.spare.get(window.size());
    tensor.read_window(&window, bytes)?;
    let quantized = of.read(bytes, piece.shape()).expect("the piece is whole blocks");
    let mut buffers = into.parts.iter_mut();
    Ok(quantized.parts().map_buffers(|_, part| {
        let copy = buffers.next().expect("there is one for each part").get(part.len());
        copy.copy_from_slice(part);
        copy
    }))
}
