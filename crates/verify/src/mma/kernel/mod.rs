//! The vector kernels. Each adds the products of two panels to a tile of accumulators, with one
//! lane for each column of the tile, and gives the bits of `reference.rs`.

mod narrow;
mod pairwise;
pub(crate) mod quad;
mod wide;

use fearless_simd::dispatch;
use tensorbits_simd::level;

use super::arithmetic::Method;
use super::panel::{Panel, Tile, WideForm};
use super::plan::Plan;

pub(crate) fn accumulate(plan: &Plan<'_>, a: &mut Panel, b: &mut Panel, tile: &mut Tile<f32>) {
    let arithmetic = &plan.arithmetic;
    let columns = b.rows;
    let rows = a.rows;
    if arithmetic.method == Method::Pairwise {
        let tile = &mut tile[..rows];
        return dispatch!(level(), simd => pairwise::accumulate(simd, plan, a, b, tile));
    }
    if narrow::implements(arithmetic) {
        let (a, b) = (a.narrow(), b.narrow());
        let size = [rows, columns];
        if dispatch!(level(), simd => narrow::try_accumulate(simd, arithmetic, a, b, size, tile)) {
            return;
        }
    }
    let form =
        if arithmetic.method == Method::Grouped { WideForm::Groups } else { WideForm::Units };
    a.widen(form);
    b.widen(form);
    wide::accumulate(arithmetic, a, b, &mut tile[..rows]);
}
