//! Tiles as SVG.

use std::f64::consts::TAU;
use std::fmt::{self, Write};

use tensorbits_graph::{CompiledQuery, IndexMap};

use crate::{Banks, LayoutError, Mapping};

/// A larger tile is cut to its first rows and columns.
const MOST_COLUMNS: u64 = 256;
const MOST_ELEMENTS: u64 = 16 << 10;
/// In pixels.
const HEIGHT: usize = 28;
const MARGIN: usize = 36;
const CHARACTER: usize = 7;

/// A grid of a tile's elements, each with a colour and two numbers. `Display` writes the SVG.
///
/// ```
/// use tensorbits_layout::{Banks, Mapping, Picture};
///
/// let tile = Mapping::from_cute("Sw<3,0,3> o (8,8):(8,1)")?;
/// let svg = Picture::by_bank(&tile, 32, Banks::Nvidia)?.with_title("A swizzle").to_string();
/// assert_eq!(svg.matches("<rect").count(), 1 + 64);
/// # Ok::<(), tensorbits_layout::LayoutError>(())
/// ```
///
/// It shows at most 256 columns and 16,384 elements, and says so where it leaves some out.
#[derive(Clone, Debug)]
pub struct Picture {
    title: String,
    legend: String,
    /// Those of the whole tile.
    dims: [u64; 2],
    columns: usize,
    /// In row-major order. `None` where no lane holds the element.
    squares: Vec<Option<Square>>,
}

#[derive(Clone, Debug)]
struct Square {
    /// In turns of the colour wheel.
    hue: f64,
    lines: [String; 2],
}

impl Picture {
    /// Shows the offset of each element of `tile`, coloured by the bank that holds it. Of more than
    /// two axes it shows the last two, with the others at 0.
    pub fn by_bank(tile: &Mapping, bits: u32, banks: Banks) -> Result<Self, LayoutError> {
        let rank = tile.dims().len();
        let from_end = |back: usize| rank.checked_sub(back).map_or(1, |axis| tile.dims()[axis]);
        let dims = if tile.elements == 0 { [0; 2] } else { [from_end(2), from_end(1)] };
        let mut picture =
            Self::blank(dims, format!("offset, and bank of {} on {banks}", banks.count()));
        let mut query = tile.offset_query()?;
        let mut index = vec![0; rank];
        for (number, square) in picture.squares.iter_mut().enumerate() {
            let place = [number % picture.columns, number / picture.columns];
            index.iter_mut().rev().zip(place).for_each(|(index, place)| *index = place);
            let offset = query.indexes(&index)?[0];
            let bank = banks.bank_of(offset, bits);
            let hue = bank as f64 / banks.count() as f64;
            *square = Some(Square { hue, lines: [offset.to_string(), format!("b{bank}")] });
        }
        Ok(picture)
    }

    /// Shows the lane and the slot that hold each element, coloured by the lane. Where several
    /// do, it shows the first with a `+`.
    ///
    /// `map` leads from a lane and a slot to a row and a column, as that of a
    /// [`Fragment`](crate::Fragment) does. Any given dimensions before the lane are not shown.
    pub fn by_lane(map: &IndexMap) -> Result<Self, LayoutError> {
        let (&[.., _, _], &[_, _]) = (map.given(), map.wanted()) else {
            return Err(LayoutError::LaneMap {
                wanted: 2,
                found: [map.given().len(), map.wanted().len()],
            });
        };
        let table = map.table()?;
        let elements = (0..).zip(table[0].iter().zip(&table[1]));
        let elements = elements.filter(|(_, (row, _))| **row != CompiledQuery::PADDING);
        let extent =
            |column: &[u64]| column.iter().map(|index| index.wrapping_add(1)).max().unwrap_or(0);
        let mut picture =
            Self::blank([extent(&table[0]), extent(&table[1])], "lane, and slot".into());
        let columns = picture.columns as u64;
        for (number, (&row, &column)) in elements.filter(|(_, (_, column))| **column < columns) {
            let place = row.saturating_mul(columns).saturating_add(column);
            match picture.squares.get_mut(usize::try_from(place).unwrap_or(usize::MAX)) {
                Some(Some(Square { lines: [lane, _], .. })) if !lane.ends_with('+') => {
                    lane.push('+')
                }
                Some(square @ None) => {
                    let [.., lane, slot] = map.point(number)[..] else {
                        unreachable!("checked above")
                    };
                    // Steps of the golden angle keep neighbouring lanes far apart in colour.
                    let hue = (lane as f64 * 0.381_966).fract();
                    *square = Some(Square { hue, lines: [format!("L{lane}"), format!("s{slot}")] });
                }
                _ => {}
            }
        }
        Ok(picture)
    }

    /// This picture under a title.
    #[must_use]
    pub fn with_title(self, title: impl Into<String>) -> Self {
        Self { title: title.into(), ..self }
    }

    fn blank(dims: [u64; 2], legend: String) -> Self {
        let columns = dims[1].clamp(1, MOST_COLUMNS);
        let rows = dims[0].min(MOST_ELEMENTS / columns);
        let squares = vec![None; (rows * columns) as usize];
        Self { title: String::new(), legend, dims, columns: columns as usize, squares }
    }

    fn caption(&self, rows: usize) -> String {
        let [all_rows, all_columns] = self.dims;
        let mut caption = format!("{all_rows} x {all_columns}: {}", self.legend);
        if (rows as u64) < all_rows || (self.columns as u64) < all_columns {
            _ = write!(caption, " (the first {rows} x {})", self.columns);
        }
        if self.title.is_empty() { caption } else { format!("{}, {caption}", self.title) }
    }
}

impl fmt::Display for Picture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.squares.len() / self.columns;
        let caption = self.caption(rows);
        let longest =
            self.squares.iter().flatten().flat_map(|square| &square.lines).map(String::len).max();
        let step = (longest.unwrap_or(0) * CHARACTER + 4).max(HEIGHT);
        let width = (MARGIN + self.columns * step).max(caption.chars().count() * CHARACTER) + 8;
        let height = MARGIN + rows * HEIGHT + 8;
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="monospace" font-size="10" text-anchor="middle">"#
        )?;
        writeln!(f, r#"<rect width="{width}" height="{height}" fill="white"/>"#)?;
        writeln!(
            f,
            r#"<text x="4" y="14" font-size="11" text-anchor="start">{}</text>"#,
            escaped(&caption)
        )?;
        let text = |f: &mut fmt::Formatter<'_>, x: usize, y: usize, text: &dyn fmt::Display| {
            write!(f, r#"<text x="{x}" y="{y}">{text}</text>"#)
        };
        (0..self.columns)
            .try_for_each(|at| text(f, MARGIN + at * step + step / 2, MARGIN - 4, &at))?;
        (0..rows).try_for_each(|at| text(f, MARGIN / 2, MARGIN + at * HEIGHT + 18, &at))?;
        for (number, square) in self.squares.iter().enumerate() {
            let x = MARGIN + number % self.columns * step;
            let y = MARGIN + number / self.columns * HEIGHT;
            let fill = square.as_ref().map_or("#eeeeee".into(), |square| pastel(square.hue));
            write!(
                f,
                "\n<rect x=\"{x}\" y=\"{y}\" width=\"{}\" height=\"{}\" fill=\"{fill}\"/>",
                step - 1,
                HEIGHT - 1
            )?;
            for (line, below) in square.iter().flat_map(|square| &square.lines).zip([12, 23]) {
                text(f, x + step / 2, y + below, line)?;
            }
        }
        writeln!(f, "\n</svg>")
    }
}

/// A colour that is light enough for black text.
fn pastel(hue: f64) -> String {
    let [red, green, blue] =
        [0.0, 1.0, 2.0].map(|third| (200.0 + 55.0 * (TAU * (hue - third / 3.0)).cos()) as u8);
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// `text` as it must stand in XML to be shown literally.
fn escaped(text: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        text.chars().try_for_each(|character| match character {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(character)),
            // XML has no way to hold these.
            '\0'..' ' | '\u{FFFE}' | '\u{FFFF}' => write!(f, "{}", character.escape_default()),
            _ => f.write_char(character),
        })
    })
}
