//! `Fragment`.

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tensorbits::layout;

use super::Mapping;
use super::dimension::Owner;
use super::expr::Expr;
use super::index_map::{Conflicts, IndexMap, Picture};
use crate::arguments::{Unsigned, invalid, parse};

/// Which lane and slot hold each element of a matrix instruction's operand.
///
/// Slots count a lane's elements from the low bits of its first register.
///
/// Args:
///     instruction: One of INSTRUCTIONS, such as "mma_m16n8k16_f16" or "mfma_32x32x8_f16".
///     operand: "A" (M by K), "B" (N by K) or "D" (M by N).
#[pyclass(module = "tensorbits.graph", frozen)]
pub(super) struct Fragment {
    owner: Owner,
    fragment: layout::Fragment,
}

#[pymethods]
impl Fragment {
    #[new]
    fn new(instruction: &str, operand: &str) -> PyResult<Self> {
        let fragment =
            layout::Fragment::new(parse(instruction)?, parse(operand)?).map_err(invalid)?;
        Ok(Self { owner: Owner::new(), fragment })
    }

    /// The rows and the columns.
    #[getter]
    fn dims(&self) -> (u64, u64) {
        self.fragment.dims().into()
    }

    /// The bits in an element.
    #[getter]
    fn bits(&self) -> u32 {
        self.fragment.bits()
    }

    /// Whether it is tested against an outside tool. None was checked on hardware.
    #[getter]
    fn is_checked(&self) -> bool {
        self.fragment.instruction().is_checked()
    }

    /// The row and the column, in the symbols lane and slot.
    #[getter]
    fn formulas(&self) -> PyResult<(Expr, Expr)> {
        let [row, column] = self.fragment.formulas().map_err(invalid)?;
        Ok((Expr::checked(row)?, Expr::checked(column)?))
    }

    /// The functions row(lane, slot) and column(lane, slot), in "c" or "python".
    fn emit(&self, language: &str) -> PyResult<String> {
        self.fragment.emit(parse(language)?).map_err(invalid)
    }

    /// The map from the lane and the slot to the row and the column.
    fn index_map(&self) -> IndexMap {
        IndexMap { owner: self.owner, map: self.fragment.index_map().clone() }
    }

    /// The lane and the slot of each copy of the element at a row and a column.
    #[pyo3(signature = (*indexes))]
    fn locate<'py>(&self, indexes: &Bound<'py, PyTuple>) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        self.index_map().locate(indexes)
    }

    /// The map from the lane and the slot to the offset in tile, from its first row and column.
    fn access(&self, tile: &Mapping) -> PyResult<IndexMap> {
        let map = self.fragment.offsets_in(tile.constant()?).map_err(invalid)?;
        Ok(IndexMap { owner: Owner::new(), map })
    }

    /// Counts the bank conflicts of reading this fragment from tile, as IndexMap.conflicts does.
    ///
    /// The defaults of banks and bits are the instruction's.
    #[pyo3(signature = (tile, banks=None, bits=None, *, vector=None, write=false))]
    fn conflicts(
        &self,
        tile: &Mapping,
        banks: Option<&str>,
        bits: Option<Unsigned<u32>>,
        vector: Option<Unsigned<u64>>,
        write: bool,
    ) -> PyResult<Conflicts> {
        let banks =
            banks.map_or_else(|| self.fragment.instruction().banks().map_err(invalid), parse)?;
        let access =
            self.fragment.access(tile.constant()?, bits.map_or(self.bits(), |bits| bits.0));
        access.and_then(|access| Conflicts::of(access, banks, vector, write)).map_err(invalid)
    }

    /// Draws the lane and the slot of each element.
    fn picture(&self) -> PyResult<Picture> {
        self.index_map().picture(&self.fragment.to_string())
    }

    fn _repr_svg_(&self) -> PyResult<String> {
        Ok(self.picture()?._repr_svg_())
    }

    fn __repr__(&self) -> String {
        format!("Fragment('{}', '{}')", self.fragment.instruction(), self.fragment.operand())
    }
}
