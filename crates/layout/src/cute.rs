//! Reads a layout in the notation of CuTe, NVIDIA's layout algebra.

use tensorbits_graph::dimension::{Linear, SubDimension, User};
use tensorbits_graph::{CoordinateEdge, CoordinateGraph, Expr};

use crate::{LayoutError, Mapping};

const LONGEST_TEXT: usize = 4096;
const DEEPEST: usize = 16;

/// A number, or a tuple of these.
enum Tree {
    Leaf(u64),
    Tuple(Vec<Tree>),
}

/// What follows the layout proper, which CuTe writes before it.
#[derive(Default)]
struct Composition {
    /// The bits, the base and the shift.
    swizzle: Option<[i64; 3]>,
    offset: u64,
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl Mapping {
    /// The mapping of a CuTe layout, as CuTe, its Python DSL, pycute or tensor-layouts print it.
    ///
    /// Each top-level mode is an axis, and a nested mode is split with its first part fastest.
    /// Without strides the layout is column-major. A swizzle and an offset may come first.
    ///
    /// ```
    /// use tensorbits_layout::Mapping;
    ///
    /// let nested = Mapping::from_cute("((2,4),8):((1,16),2)")?;
    /// assert_eq!((nested.dims(), nested.offset_query()?.indexes(&[3, 1])?), (&[8, 8][..], &[19][..]));
    /// let swizzled = Mapping::from_cute("Sw<3,3,3> o _0 o (_8,_64):(_64,_1)")?;
    /// assert_eq!(swizzled.offset_query()?.indexes(&[1, 0])?, [72]);
    /// # Ok::<(), tensorbits_layout::LayoutError>(())
    /// ```
    ///
    /// Fails on negative strides, and on text of over 4,096 bytes or 16 levels.
    pub fn from_cute(text: &str) -> Result<Self, LayoutError> {
        let mut parser = Parser { text, rest: text };
        if text.len() > LONGEST_TEXT {
            return Err(parser.error("a layout of at most 4096 bytes"));
        }
        let composition = parser.composition()?;
        let is_wrapped = composition.swizzle.is_some() && parser.is_wrapped() && parser.take("(");
        let shape = parser.tree(0)?;
        let before_strides = Parser { ..parser };
        let strides = match parser.take(":") {
            true => parser.tree(0)?,
            false => column_major(&shape, &mut 1),
        };
        if is_wrapped {
            parser.require(")")?;
        }
        if !parser.rest.trim().is_empty() {
            return Err(parser.error("the end of the layout"));
        }
        let modes = modes(&shape, &strides)
            .ok_or_else(|| before_strides.error("strides nested as the shape is"))?;
        build(&modes, &composition)
    }
}

/// The sizes and strides in each top-level mode, fastest first. `None` unless the trees match.
fn modes(shape: &Tree, strides: &Tree) -> Option<Vec<Vec<[u64; 2]>>> {
    match (shape, strides) {
        (&Tree::Leaf(size), &Tree::Leaf(stride)) => Some(vec![vec![[size, stride]]]),
        (Tree::Tuple(sizes), Tree::Tuple(strides)) if sizes.len() == strides.len() => sizes
            .iter()
            .zip(strides)
            .map(|(size, stride)| Some(modes(size, stride)?.concat()))
            .collect(),
        _ => None,
    }
}

fn column_major(shape: &Tree, next: &mut u64) -> Tree {
    match shape {
        Tree::Leaf(size) => Tree::Leaf(std::mem::replace(next, next.saturating_mul(*size))),
        Tree::Tuple(parts) => {
            Tree::Tuple(parts.iter().map(|part| column_major(part, next)).collect())
        }
    }
}

fn build(modes: &[Vec<[u64; 2]>], composition: &Composition) -> Result<Mapping, LayoutError> {
    let mut graph = CoordinateGraph::new();
    let mut axes = Vec::new();
    let mut leaves = Vec::new();
    for (dim, mode) in (0..).zip(modes) {
        if let [[size, stride]] = mode[..] {
            axes.push(graph.add_node(SubDimension::sized(size).with_dim(dim).with_stride(stride)));
            leaves.push(axes[dim as usize]);
            continue;
        }
        let size = mode.iter().fold(Expr::from(1), |product, &[size, _]| product * size);
        axes.push(graph.add_node(
            SubDimension::sized(size.constant().ok_or(LayoutError::TooLarge)?).with_dim(dim),
        ));
        let part =
            |&[size, stride]: &[u64; 2]| graph.add_node(Linear::sized(size).with_stride(stride));
        let parts: Vec<_> = mode.iter().rev().map(part).collect();
        graph.add_edge(CoordinateEdge::Tile, &axes[dim as usize..], &parts)?;
        leaves.extend(parts);
    }

    let reach = modes.iter().flatten().map(|&[size, stride]| Expr::from(size - 1) * stride);
    let mut places = reach.fold(Expr::from(1), |sum, reach| sum + reach);
    let mut chain = vec![CoordinateEdge::Join];
    let mut sizes = Vec::new();
    if let left @ 1.. = composition.offset {
        sizes.push(places.clone());
        chain.push(CoordinateEdge::Pad { left });
        places = places + left;
    }
    if let Some([bits, base, shift]) = composition.swizzle {
        // A swizzle moves an offset within a block that ends with the bits that it changes.
        let block = 1_u64 << (base + bits + (-shift).max(0));
        places = places.div_ceil(block) * block;
        sizes.push(places.clone());
        chain.push(CoordinateEdge::Swizzle {
            bits: bits as u32,
            base: base as u32,
            shift: shift as i32,
        });
    }
    places.constant().ok_or(LayoutError::TooLarge)?;
    let mut outputs: Vec<_> =
        sizes.into_iter().map(|size| graph.add_node(Linear::sized(size))).collect();
    let offset = graph.add_node(User::sized(places));
    outputs.push(offset);
    for (edge, output) in chain.into_iter().zip(outputs) {
        graph.add_edge(edge, &std::mem::replace(&mut leaves, vec![output]), &[output])?;
    }
    Mapping::new(graph, &axes, offset)
}

impl Parser<'_> {
    /// Reads `SWIZZLE o`, and then `OFFSET o` or `smem_ptr[16b](unset) o`, where they are there.
    fn composition(&mut self) -> Result<Composition, LayoutError> {
        const SWIZZLES: [[&str; 3]; 6] = [
            ["Sw<", ",", ">"],
            ["S<", ",", ">"],
            ["Swizzle<", ",", ">"],
            ["Swizzle(", ",", ")"],
            ["(Swizzle(", ",", "))"],
            ["SW_", "_", ""],
        ];
        let start = Parser { ..*self };
        let Some([_, comma, end]) = SWIZZLES.into_iter().find(|[start, ..]| self.take(start))
        else {
            return Ok(Composition::default());
        };
        let bits = self.number(comma)?;
        let mut base = self.number(comma)?;
        let sign = if self.take("-") { -1 } else { 1 };
        let distance = self.number(end)?;
        self.require("o")?;
        let mut offset = 0;
        if self.take("smem_ptr[") {
            // This swizzle works on byte addresses, and the layout counts elements.
            let width = self.number("b](unset)")?;
            let base_in_elements = width
                .checked_ilog2()
                .and_then(|log| base.saturating_add(3).checked_sub(log.into()));
            base = base_in_elements.filter(|_| width.is_power_of_two()).ok_or_else(|| {
                start.error("elements of a power of two of bits that the swizzle keeps whole")
            })?;
            self.require("o")?;
        } else {
            let mut ahead = Parser { ..*self };
            if let Ok(number) = ahead.number("o") {
                offset = number;
                *self = ahead;
            }
        }
        if distance < bits || bits.saturating_add(base).saturating_add(distance) > 62 {
            return Err(start.error("a swizzle within 62 bits whose shift is at least its width"));
        }
        Ok(Composition {
            swizzle: Some([bits as i64, base as i64, sign * distance as i64]),
            offset,
        })
    }

    /// Whether the colon lies inside a bracket, as when tensor-layouts prints a composition.
    fn is_wrapped(&self) -> bool {
        let shape = self.rest.split_once(':').map_or("", |(shape, _)| shape);
        shape.matches('(').count() > shape.matches(')').count()
    }

    fn tree(&mut self, depth: usize) -> Result<Tree, LayoutError> {
        if depth > DEEPEST {
            return Err(self.error("at most 16 levels of brackets"));
        }
        if !self.take("(") {
            let start = Parser { ..*self };
            let is_size = !self.text[..self.text.len() - self.rest.len()].contains(':');
            return match self.number("")? {
                0 if is_size => Err(start.error("a size of at least 1")),
                number => Ok(Tree::Leaf(number)),
            };
        }
        let mut parts = vec![self.tree(depth + 1)?];
        while self.take(",") && !self.rest.trim_start().starts_with(')') {
            parts.push(self.tree(depth + 1)?);
        }
        self.require(")").map(|()| Tree::Tuple(parts))
    }

    /// Reads a number, which CuTe marks with `_` if it is static, and then `end`.
    fn number(&mut self, end: &'static str) -> Result<u64, LayoutError> {
        self.take("_");
        let rest = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &self.rest[..self.rest.len() - rest.len()];
        let number = digits.parse().map_err(|_| self.error("a number from 0 to 2^64 - 1"))?;
        self.rest = rest;
        self.require(end).map(|()| number)
    }

    fn take(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn require(&mut self, token: &str) -> Result<(), LayoutError> {
        if self.take(token) { Ok(()) } else { Err(self.error(&format!("{token:?}"))) }
    }

    fn error(&self, expected: &str) -> LayoutError {
        let at = self.text.len() - self.rest.len();
        LayoutError::Cute {
            at,
            expected: expected.into(),
            found: self.rest.chars().take(24).collect(),
        }
    }
}
