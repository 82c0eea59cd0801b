//! Cutting a tensor into jobs, cells and panels.
//!
//! A *band* is one row of blocks. Rows are numbered through all the matrices of the stack.

use std::ops::Range;

use tensorbits_minifloat::packed_len;
use tensorbits_simd::pieces;

use super::panel::Panel;
use crate::geometry::Geometry;
use crate::parallel::JOB;

/// The values in a panel: 16 KiB of f32.
pub(super) const PANEL: usize = 4096;
/// Blocks down the columns take panels this wide, so that memory is read in long runs.
const COLUMN_STRIP: usize = 512;
/// More values than this are unlikely to be in any cache.
const BEYOND_CACHE: usize = 2 << 20;

/// A rectangle of whole blocks. A job's or a cell's scales are contiguous, and so are a job's bytes.
#[derive(Clone, Debug)]
pub(super) struct Region {
    pub(super) bands: Range<usize>,
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
    /// Counted through the tensor, in the order of the scales.
    pub(super) blocks: Range<usize>,
    blocks_across: usize,
}

/// The sizes that a geometry is cut into.
#[derive(Clone, Copy, Debug)]
pub(super) struct Partition {
    pub(super) geometry: Geometry,
    /// How many neighbours in a panel's row are sure to share a scale: 1, 16 or 32.
    pub(super) grain: usize,
    bands_per_matrix: usize,
    blocks_per_band: usize,
    cell_columns: usize,
    cell_bands: usize,
    panel_values: usize,
}

impl Partition {
    /// Cells that stay in cache from the pass that finds their maxima to the one that encodes them.
    /// With `whole_blocks`, each is one panel. The tensor must not be empty.
    pub(super) fn for_two_passes(geometry: Geometry, whole_blocks: bool) -> Self {
        // Wider cells spend less on set-up, but leave memory idle for longer during the first pass.
        let waits_for_memory = !whole_blocks && geometry.values > BEYOND_CACHE;
        let (cell_width, panel_values) = match (geometry.block_rows, geometry.block_columns) {
            (33.., 1) if whole_blocks => (COLUMN_STRIP / 4, usize::MAX),
            (2.., 1) => (COLUMN_STRIP, 32 * COLUMN_STRIP),
            (2.., _) => (8 * PANEL, PANEL),
            _ if waits_for_memory => (PANEL, PANEL),
            _ => (4 * PANEL, 4 * PANEL),
        };
        Self::new(geometry, cell_width, if whole_blocks { usize::MAX } else { panel_values })
    }

    /// Cells so wide that memory is written in order. If `staged`, panels still fit the L1 cache.
    /// The tensor must not be empty.
    pub(super) fn for_one_pass(geometry: Geometry, staged: bool) -> Self {
        let has_scale_each = geometry.block_rows > 1 && !geometry.block_columns.is_multiple_of(16);
        let cell_width = if staged && geometry.block_rows == 1 { PANEL } else { 8 * PANEL };
        Self::new(geometry, cell_width, if has_scale_each || staged { PANEL } else { 8 * PANEL })
    }

    fn new(geometry: Geometry, cell_width: usize, panel_values: usize) -> Self {
        let Geometry { rows, columns, block_rows, block_columns, .. } = geometry;
        let grain = match block_columns {
            1 => 1,
            _ if block_columns.is_multiple_of(32) => 32,
            _ if block_columns.is_multiple_of(16) || block_columns >= columns => 16,
            _ => 1,
        };
        // Cells start on a block and on a byte.
        let blocks = if block_columns.is_multiple_of(8) { 1 << geometry.group_log2 } else { 8 };
        let unit = block_columns.saturating_mul(blocks);
        let cell_columns = unit * (cell_width / unit).max(1);
        let stacks_rows = block_rows == 1 && columns <= cell_columns;
        let stride = columns.next_multiple_of(grain.max(16));
        Self {
            geometry,
            grain,
            bands_per_matrix: rows.div_ceil(block_rows),
            blocks_per_band: columns.div_ceil(block_columns),
            cell_columns,
            cell_bands: if stacks_rows {
                (cell_width.min(panel_values).min(4 * PANEL) / stride).max(1)
            } else {
                1
            },
            panel_values,
        }
    }

    pub(super) fn jobs(&self) -> impl Iterator<Item = Region> {
        let Geometry { matrices, rows, columns, block_rows, .. } = self.geometry;
        let whole_cells = |size: usize, cell: usize| cell * (size / cell).max(1);
        let bands = whole_cells(JOB / (block_rows.min(rows) * columns), self.cell_bands);
        let width = if block_rows == 1 { whole_cells(JOB, self.cell_columns) } else { columns };
        self.regions(0..matrices * self.bands_per_matrix, bands, 0..columns, width)
    }

    pub(super) fn cells(&self, job: &Region) -> impl Iterator<Item = Region> {
        self.regions(job.bands.clone(), self.cell_bands, job.columns.clone(), self.cell_columns)
    }

    fn regions(
        &self,
        bands: Range<usize>,
        height: usize,
        columns: Range<usize>,
        width: usize,
    ) -> impl Iterator<Item = Region> {
        pieces(bands, height).flat_map(move |bands| {
            let rows = self.first_row(bands.start)..self.first_row(bands.end);
            pieces(columns.clone(), width).map(move |columns| {
                let blocks_across = self.blocks_in(columns.len());
                let first = bands.start * self.blocks_per_band + self.blocks_in(columns.start);
                let blocks = first..first + bands.len() * blocks_across;
                Region { bands: bands.clone(), rows: rows.clone(), columns, blocks, blocks_across }
            })
        })
    }

    /// The blocks that the first `columns` columns meet. A division would show in the time of a cell.
    #[inline]
    fn blocks_in(&self, columns: usize) -> usize {
        match self.geometry.block_columns {
            size if size.is_power_of_two() => (columns + (size - 1)) >> size.trailing_zeros(),
            size => columns.div_ceil(size),
        }
    }

    fn first_row(&self, band: usize) -> usize {
        match self.geometry.block_rows {
            1 => band,
            height => {
                band / self.bands_per_matrix * self.geometry.rows
                    + band % self.bands_per_matrix * height
            }
        }
    }

    pub(super) fn panels(&self, cell: &Region) -> impl Iterator<Item = Panel> {
        let padded = |width: usize| (width + (self.grain.max(16) - 1)) & !(self.grain.max(16) - 1);
        let height = match cell.rows.len() {
            1 => 1,
            _ => self.panel_values / padded(cell.columns.len().min(self.panel_values)),
        };
        let per_band = cell.blocks_across;
        pieces(cell.rows.clone(), height).flat_map(move |rows| {
            pieces(cell.columns.clone(), self.panel_values).map(move |columns| Panel {
                stride: padded(columns.len()),
                whole_rows: columns.len() == self.geometry.columns,
                offset_in_cell: columns.start - cell.columns.start,
                scales_per_row: if self.geometry.block_rows == 1 { per_band } else { 0 },
                rows: rows.clone(),
                columns,
            })
        })
    }

    /// Whether a panel's granules are its cell's blocks, one for one.
    pub(super) fn granules_are_blocks(&self) -> bool {
        let Geometry { block_rows, block_columns, .. } = self.geometry;
        block_rows == 1 && block_columns == self.grain && self.grain > 1
    }

    /// How far ahead of `panel` lie as many values that will be read soon: its share of the next
    /// cell, or of the next band if that has several rows.
    pub(super) fn lookahead(&self, cell: &Region, panel: &Panel) -> usize {
        let (height, width) = (cell.rows.len(), cell.columns.len());
        let done = cell.columns.start * height + (panel.rows.start - cell.rows.start) * width;
        match self.geometry.block_rows {
            1 => height * width,
            _ => {
                (cell.rows.end - panel.rows.start) * self.geometry.columns + done
                    - cell.columns.start
            }
        }
    }

    /// From the first value of a rectangle to its last.
    pub(super) fn values(&self, rows: &Range<usize>, columns: &Range<usize>) -> Range<usize> {
        let width = self.geometry.columns;
        rows.start * width + columns.start..(rows.end - 1) * width + columns.end
    }

    /// From the first byte of a rectangle's codes to its last.
    pub(super) fn bytes(&self, rows: &Range<usize>, columns: &Range<usize>) -> Range<usize> {
        let (width, bits) = (self.geometry.row_bytes(), self.geometry.bits);
        rows.start * width + packed_len(columns.start, bits)
            ..(rows.end - 1) * width + packed_len(columns.end, bits)
    }
}

/// `range` counted from `origin`.
pub(super) fn relative(range: Range<usize>, origin: usize) -> Range<usize> {
    range.start - origin..range.end - origin
}
