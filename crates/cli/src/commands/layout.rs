//! `tensorbits layout`: where a layout, or a matrix instruction, puts each element.

use std::io::Write;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use clap::builder::{PathBufValueParser, TypedValueParser};
use tensorbits::graph::{CompiledQuery, Expr, Language};
use tensorbits::layout::{
    Banks, Conversion, Fragment, Instruction, Layout, LayoutError, Mapping, Picture,
    SymbolicMapping,
};
use tensorbits::shape::{ParseShapeError, TensorShape};

use crate::output::Output;
use crate::plot;

const EXAMPLES: &str = "\
Examples:
  tensorbits layout nvidia_scales_128x4 130x5
  tensorbits layout nvidia_scales_128x4 RxC --emit c
  tensorbits layout mma_m16n8k16_f16 A --svg fragment.svg
  tensorbits layout 'Sw<3,3,3> o (16,64):(64,1)' --read-as mfma_16x16x16_f16:A";

/// Show where a layout or a matrix instruction puts each element, as a table, code or a picture
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    #[arg(help = format!("A CuTe layout, a matrix instruction, or one of {}", names()))]
    name: String,
    /// The logical dims, such as 130x5 or RxC: N C H W, N C D H W, or batches, rows and columns.
    /// For an instruction, the operand A, B or D
    dims: Option<String>,
    /// Bits in an element [default: 8 in NVIDIA's and AMD's scales and weights, else 16]
    #[arg(long, value_name = "4|6|8|16|32|64")]
    bits: Option<u32>,
    /// Elements in the innermost block [default: the maker's, for 4, 8 and 16 bits]
    #[arg(long, value_name = "N")]
    c0: Option<u32>,
    /// Print the coordinate graph in Graphviz's DOT language instead
    #[arg(long, conflicts_with_all = ["emit", "read_as"])]
    dot: bool,
    /// Print a function to paste instead. C also serves CUDA and HIP, and Python also Triton
    #[arg(long, value_name = "c|python", conflicts_with = "read_as")]
    emit: Option<Language>,
    /// Draw the tile, coloured by bank or, for an instruction, by lane
    #[arg(long, value_name = "FILE.svg", value_parser = PathBufValueParser::new().try_map(plot::svg_path))]
    svg: Option<PathBuf>,
    /// Count the bank conflicts of reading this operand from the tile
    #[arg(long, value_name = "INSTRUCTION:OPERAND", value_parser = fragment)]
    read_as: Option<Box<Fragment>>,
    /// Whose shared memory holds the tile [default: the instruction's, else nvidia]
    #[arg(long, value_name = "nvidia|cdna3|cdna4")]
    banks: Option<Banks>,
}

fn names() -> String {
    Layout::ALL.iter().map(|layout| layout.name()).collect::<Vec<_>>().join(", ")
}

fn fragment(text: &str) -> Result<Box<Fragment>, LayoutError> {
    let (instruction, operand) = text.split_once(':').unwrap_or((text, ""));
    Fragment::new(instruction.parse()?, operand.parse()?).map(Box::new)
}

/// An argument that does not go with the others.
fn misuse(argument: &'static str, expected: &str, found: &str) -> anyhow::Error {
    LayoutError::Argument { argument, expected: expected.into(), found: found.into() }.into()
}

impl Arguments {
    pub(crate) fn run(self, out: &mut Output) -> Result<()> {
        let name = self.name.to_ascii_lowercase();
        if name.contains(['(', ':']) {
            self.refuse(
                &[("DIMS", self.dims.is_some()), ("--c0", self.c0.is_some())],
                "a CuTe layout",
            )?;
            self.show_mapping(out, &Mapping::from_cute(&self.name)?, None)
        } else if ["mma", "wgmma", "mfma", "wmma"].iter().any(|family| name.starts_with(family)) {
            self.show_fragment(out, self.name.parse()?)
        } else {
            self.show_layout(out, self.name.parse()?)
        }
    }

    /// Fails if one of these arguments is given, since it would do nothing for `subject`.
    fn refuse(&self, arguments: &[(&'static str, bool)], subject: &str) -> Result<()> {
        match arguments.iter().find(|(_, is_given)| *is_given) {
            Some((argument, _)) => Err(misuse(argument, &format!("none for {subject}"), "one")),
            None => Ok(()),
        }
    }

    fn bits(&self, layout: Option<Layout>) -> u32 {
        let usual = layout.unwrap_or(Layout::Nd).usual_bits();
        self.bits.or(self.read_as.as_deref().map(Fragment::bits)).unwrap_or(usual)
    }

    fn show_layout(&self, out: &mut Output, layout: Layout) -> Result<()> {
        let text = self
            .dims
            .as_deref()
            .ok_or_else(|| misuse("DIMS", "dims such as 130x5 or RxC", "none"))?;
        let bits = self.bits(Some(layout));
        let conversion = Conversion::new(layout.logical(), layout).c0(self.c0);
        let dims = match TensorShape::from_str(text) {
            Ok(dims) => {
                // Planning refuses a tensor whose bytes could not be counted.
                conversion.plan(&dims, bits)?;
                let [_, mapping] = conversion.mappings(&dims, bits)?;
                return self.show_mapping(out, &mapping, Some(layout));
            }
            Err(error) => named_dims(text, error)?,
        };
        let options = [("--svg", self.svg.is_some()), ("--read-as", self.read_as.is_some())];
        self.refuse(&options, "dims with names")?;
        let mapping = conversion.symbolic_target(&dims, bits)?;
        if self.write_source(out, &mapping)? {
            return Ok(());
        }
        let listed = |dims: &[Expr]| Vec::from_iter(dims.iter().map(Expr::to_string)).join(", ");
        let formula = mapping.formula()?;
        self.write_heading(out, Some(layout))?;
        writeln!(out, "logical  [{}]", listed(&dims))?;
        writeln!(out, "storage  [{}]", listed(mapping.storage_dims()))?;
        Ok(writeln!(out, "offset   {formula}")?)
    }

    /// Writes what `--dot` or `--emit` asks for, and tells whether either did.
    fn write_source(&self, out: &mut Output, mapping: &SymbolicMapping) -> Result<bool> {
        match self.emit {
            Some(language) => write!(out, "{}", mapping.emit(language, "offset")?)?,
            None if self.dot => write!(out, "{}", mapping.graph().to_dot())?,
            None => return Ok(false),
        }
        Ok(true)
    }

    fn write_heading(&self, out: &mut Output, layout: Option<Layout>) -> Result<()> {
        let bits = self.bits(layout);
        let c0 = self.c0.or_else(|| layout?.default_c0(bits));
        let block = c0.map(|c0| format!(", C0 {c0}")).unwrap_or_default();
        Ok(writeln!(out, "layout   {}, {bits}-bit elements{block}", self.title(layout))?)
    }

    fn title(&self, layout: Option<Layout>) -> String {
        let on_one_line = || Vec::from_iter(self.name.split_whitespace()).join(" ");
        layout.map_or_else(on_one_line, |layout| layout.to_string())
    }

    fn show_mapping(
        &self,
        out: &mut Output,
        mapping: &Mapping,
        layout: Option<Layout>,
    ) -> Result<()> {
        let bits = self.bits(layout);
        let banks = match (self.banks, &self.read_as) {
            (Some(banks), _) => banks,
            (None, None) => Banks::Nvidia,
            (None, Some(fragment)) => fragment.instruction().banks()?,
        };
        let access =
            self.read_as.as_ref().map(|fragment| fragment.access(mapping, bits)).transpose()?;
        if let Some(path) = &self.svg {
            let picture = Picture::by_bank(mapping, bits, banks)?.with_title(self.title(layout));
            plot::save(path, &picture.to_string())?;
        }
        if self.write_source(out, &mapping.into())? {
            return Ok(());
        }

        let places = mapping.shape().try_num_elements()? as u64;
        let logical = TensorShape::new(mapping.dims());
        let bytes = |count: u64| (u128::from(count) * u128::from(bits)).div_ceil(8);
        // A scalar has one index in the graph, and no dims.
        let logical = if mapping.shape().is_scalar() { mapping.shape() } else { &logical };
        self.write_heading(out, layout)?;
        writeln!(out, "logical  {logical}, {} bytes", bytes(logical.try_num_elements()? as u64))?;
        writeln!(out, "storage  {:#}, {} bytes", mapping.shape(), bytes(places))?;
        write_padding(out, mapping, layout.map(|layout| layout.default_fill(bits)))?;
        if let Some((fragment, access)) = self.read_as.as_ref().zip(access) {
            writeln!(out, "read     as {fragment}, in vectors of {}", access.vector())?;
            writeln!(out, "banks    on {banks}: {}", access.conflicts(banks)?)?;
        }
        if places > 0 {
            writeln!(out, "\nOffsets in elements, with the last index (*) across:")?;
            let c0 = self.c0.or_else(|| layout?.default_c0(bits));
            write_table(out, &offset_table(mapping, c0)?)?;
        }
        Ok(())
    }

    fn show_fragment(&self, out: &mut Output, instruction: Instruction) -> Result<()> {
        let options = [
            ("--bits", self.bits.is_some()),
            ("--c0", self.c0.is_some()),
            ("--read-as", self.read_as.is_some()),
            ("--banks", self.banks.is_some()),
        ];
        self.refuse(&options, "an instruction")?;
        let fragment =
            Fragment::new(instruction, self.dims.as_deref().unwrap_or_default().parse()?)?;
        let map = fragment.index_map();
        if let Some(path) = &self.svg {
            plot::save(path, &Picture::by_lane(map)?.with_title(fragment.to_string()).to_string())?;
        }
        if let Some(language) = self.emit {
            return Ok(write!(out, "{}", fragment.emit(language)?)?);
        }
        if self.dot {
            return Ok(write!(out, "{}", map.graph().to_dot())?);
        }
        let [rows, columns] = fragment.dims();
        let [row, column] = fragment.formulas()?;
        writeln!(out, "fragment {fragment}, {rows} x {columns}, {}-bit elements", fragment.bits())?;
        writeln!(out, "lanes    {}, with {} slots each", instruction.lanes(), map.shape()[1])?;
        writeln!(out, "row      {row}\ncolumn   {column}")?;
        let check = if instruction.is_checked() {
            "against the maker's tool"
        } else {
            "by no outside tool"
        };
        Ok(writeln!(out, "checked  {check}")?)
    }
}

/// Dims of which some are names. Only a small `x` separates them, or a comma if there is one.
fn named_dims(text: &str, error: ParseShapeError) -> Result<Vec<Expr>> {
    if !matches!(error, ParseShapeError::Dim { .. }) {
        return Err(misuse("DIMS", "dims such as 130x5 or RxC", &format!("{text:?}")));
    }
    let list = text.trim().trim_start_matches(['[', '(']).trim_end_matches([']', ')']);
    let separators: &[char] = if list.contains(',') { &[','] } else { &['x', '×'] };
    let dim = |(axis, dim): (usize, &str)| {
        let refusal =
            || misuse("DIMS", &format!("a size or a name on axis {axis}"), &format!("{dim:?}"));
        dim.parse::<u64>().map(Expr::from).or_else(|_| Expr::symbol(dim)).map_err(|_| refusal())
    };
    list.strip_suffix(',')
        .unwrap_or(list)
        .split(separators)
        .map(str::trim)
        .enumerate()
        .map(dim)
        .collect()
}

/// `fill` is that of a named layout. Any other may also send two elements to one place.
fn write_padding(out: &mut Output, mapping: &Mapping, fill: Option<u64>) -> Result<()> {
    if fill.is_none() {
        match mapping.index_map()?.find_collision() {
            Ok(None) => {}
            Ok(Some(collision)) => return Ok(writeln!(out, "overlap  {collision}")?),
            Err(error) => return Ok(writeln!(out, "overlap  not known: {error}")?),
        }
    }
    let places = mapping.shape().try_num_elements()?;
    let padding @ 1.. = mapping.padding() else { return Ok(writeln!(out, "padding  none")?) };
    let share = 100.0 * padding as f64 / places as f64;
    let fill = fill.map(|fill| format!(", fill {fill:#04x}")).unwrap_or_default();
    Ok(writeln!(out, "padding  {padding} of {places} places ({share:.1}%){fill}")?)
}

/// A row for each telling index of each leading axis, and a column for each of the last axis.
fn offset_table(mapping: &Mapping, c0: Option<u32>) -> Result<Vec<Vec<String>>> {
    let dims = mapping.dims();
    let mut query = mapping.offset_query()?;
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
    let mut indexes = vec![0, dims[axis] - 1];
    let mut jumps = Vec::new();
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
