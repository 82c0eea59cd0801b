//! `tensorbits layout`: what a layout does to a tensor of some dims.

use std::io::Write;

use anyhow::Result;
use tensorbits::graph::CompiledQuery;
use tensorbits::layout::{Conversion, Layout, Mapping};
use tensorbits::shape::TensorShape;

use crate::output::Output;

/// Show a layout's storage shape, its padding and where elements go
#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    #[arg(help = format!("One of {}", names()))]
    name: Layout,
    /// The logical dims, such as 130x5: N C H W, N C D H W, or batches, rows and columns
    dims: TensorShape,
    /// Bits in an element [default: 16 in Ascend's layouts, else 8]
    #[arg(long, value_name = "4|6|8|16|32|64")]
    bits: Option<u32>,
    /// Elements in the innermost block [default: the maker's, for 4, 8 and 16 bits]
    #[arg(long, value_name = "N")]
    c0: Option<u32>,
    /// Print the coordinate graph in Graphviz's DOT language instead
    #[arg(long)]
    dot: bool,
}

fn names() -> String {
    Layout::ALL.iter().map(|layout| layout.name()).collect::<Vec<_>>().join(", ")
}

impl Arguments {
    pub(crate) fn run(self, out: &mut Output) -> Result<()> {
        let Self { name: layout, dims, c0, .. } = self;
        let bits = self.bits.unwrap_or(if layout.is_ascend() { 16 } else { 8 });
        let conversion = Conversion::new(layout.logical(), layout).c0(c0);
        let [_, mapping] = conversion.mappings(&dims, bits)?;
        if self.dot {
            return Ok(out.write_all(mapping.graph().to_dot().as_bytes())?);
        }

        let plan = conversion.plan(&dims, bits)?;
        let c0 = c0.or(layout.default_c0(bits));
        let block = c0.map(|c0| format!(", C0 {c0}")).unwrap_or_default();
        writeln!(out, "layout   {layout}, {bits}-bit elements{block}")?;
        writeln!(out, "logical  {}, {} bytes", plan.source_shape(), plan.source_len())?;
        writeln!(out, "storage  {:#}, {} bytes", plan.target_shape(), plan.target_len())?;
        let places = mapping.shape().try_num_elements()?;
        match mapping.padding() {
            0 => writeln!(out, "padding  none")?,
            padding => {
                let (share, fill) = (padding as f64 / places as f64, layout.default_fill(bits));
                let share = 100.0 * share;
                writeln!(
                    out,
                    "padding  {padding} of {places} places ({share:.1}%), fill {fill:#04x}"
                )?;
            }
        }
        if places > 0 {
            writeln!(out, "\nOffsets in elements, with the last index (*) across:")?;
            write_table(out, &offset_table(&mapping, c0)?)?;
        }
        Ok(())
    }
}

/// A row for each telling index of each leading axis, and a column for each of the last axis.
fn offset_table(mapping: &Mapping, c0: Option<u32>) -> Result<Vec<Vec<String>>> {
    let (dims, mut query) = (mapping.dims(), mapping.offset_query()?);
    let last = dims.len() - 1;
    let columns = telling_indexes(&mut query, dims, last, c0)?;
    let mut rows = vec![vec![0; dims.len()]];
    for axis in (0..last).rev() {
        let indexes = telling_indexes(&mut query, dims, axis, c0)?;
        rows.extend(indexes[1..].iter().map(|&index| along(dims, axis, index)));
    }

    let mut table =
        vec![[String::new()].into_iter().chain(columns.iter().map(u64::to_string)).collect()];
    for mut index in rows {
        let leading: String = index[..last].iter().map(|index| format!("{index},")).collect();
        let mut cells = vec![format!("[{leading}*]")];
        for &column in &columns {
            index[last] = column;
            cells.push(query.indexes(&index)?[0].to_string());
        }
        table.push(cells);
    }
    Ok(table)
}

/// The first two and the last index of an axis, and both sides of each new kind of jump.
fn telling_indexes(
    query: &mut CompiledQuery,
    dims: &[u64],
    axis: usize,
    c0: Option<u32>,
) -> Result<Vec<u64>> {
    let mut offset = |index| query.indexes(&along(dims, axis, index)).map(|offsets| offsets[0]);
    let (mut indexes, mut jumps) = (vec![0, dims[axis] - 1], Vec::new());
    // Blocks end at powers of two, or at C0.
    let ends = (0..u64::BITS).map(|power| 1 << power).chain(c0.map(u64::from));
    for end in ends.filter(|&end| end < dims[axis]) {
        let jump = offset(end)?.wrapping_sub(offset(end - 1)?);
        if !jumps.contains(&jump) {
            jumps.push(jump);
            indexes.extend([end - 1, end]);
        }
    }
    indexes.sort_unstable();
    indexes.dedup();
    Ok(indexes)
}

/// The index that is 0 on every axis but one.
fn along(dims: &[u64], axis: usize, index: u64) -> Vec<u64> {
    (0..dims.len()).map(|at| if at == axis { index } else { 0 }).collect()
}

fn write_table(out: &mut Output, table: &[Vec<String>]) -> Result<()> {
    let labels = table.iter().map(|row| row[0].len()).max().unwrap_or(0);
    let width = table.iter().flat_map(|row| &row[1..]).map(String::len).max().unwrap_or(0);
    for row in table {
        write!(out, "{:labels$}", row[0])?;
        row[1..].iter().try_for_each(|cell| write!(out, "  {cell:>width$}"))?;
        writeln!(out)?;
    }
    Ok(())
}
