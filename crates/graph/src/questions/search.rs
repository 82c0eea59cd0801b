//! The questions, and the search for a counter-example to each.

use super::{Collision, IndexMap, OutOfBounds, VectorWidth};
use crate::query::unsigned;
use crate::{CompiledQuery, CoordinateTag, QueryError};

const PADDING: u64 = CompiledQuery::PADDING;

impl IndexMap {
    /// A point at which some dimension on the path gets an index at or past its size, or `None` if
    /// every index is in bounds. Among up to `MOST_POINTS`, it is the first.
    pub fn find_out_of_bounds(&self) -> Result<Option<OutOfBounds>, QueryError> {
        if self.points() == 0 || self.proves_in_bounds() {
            return Ok(None);
        }
        let mut program = self.query.program.clone();
        let size = |register: usize| self.graph.node(program.dimensions[register]).ok()?.size();
        let sized =
            (program.given..program.dimensions.len()).filter_map(|at| Some((at, size(at)?)));
        let (registers, sizes): (Vec<_>, Vec<_>) = sized.unzip();
        let tags: Vec<_> = registers.iter().map(|&register| program.dimensions[register]).collect();
        program.wanted = registers;
        let mut query = CompiledQuery::new(program);
        let fault = |index_of: &dyn Fn(usize) -> u64, point: &dyn Fn() -> Vec<u64>| {
            let at = (0..sizes.len()).find(|&at| (sizes[at]..PADDING).contains(&index_of(at)))?;
            let label = self.graph.node(tags[at]).ok()?.to_string();
            Some(OutOfBounds {
                point: point(),
                dimension: tags[at],
                label,
                index: index_of(at),
                size: sizes[at],
            })
        };
        if self.points() > Self::MOST_POINTS {
            // Tiles that overhang do so at the far corner.
            let corner: Vec<_> = self.ranges.iter().map(|range| range.end - 1).collect();
            let indexes = query.indexes(&corner).ok();
            if let Some(found) =
                indexes.and_then(|indexes| fault(&|at| indexes[at], &|| corner.clone()))
            {
                return Ok(Some(found));
            }
        }
        self.scan(query, |number, columns, row| {
            fault(&|at| columns[at][row], &|| self.point(number))
        })
    }

    /// Two points that give the same wanted indexes, or `None` if the map is one to one.
    pub fn find_collision(&self) -> Result<Option<Collision>, QueryError> {
        if self.points() == 0 || self.proves_one_to_one() {
            return Ok(None);
        }
        let table = self.table()?;
        let row = |point: u32| table.iter().map(move |column| column[point as usize]);
        let mut order: Vec<_> = (0..self.points() as u32).collect();
        order.retain(|&point| row(point).next() != Some(PADDING));
        order.sort_by(|&a, &b| row(a).cmp(row(b)));
        let pairs = order.windows(2).filter(|pair| row(pair[0]).eq(row(pair[1])));
        Ok(pairs.min_by_key(|pair| pair[1]).map(|pair| Collision {
            first: self.point(pair[0].into()),
            second: self.point(pair[1].into()),
            indexes: row(pair[0]).collect(),
        }))
    }

    /// Every point that gives these wanted indexes: which lanes and slots hold an element.
    pub fn locate<I: Copy + TryInto<u64>>(
        &self,
        indexes: &[I],
    ) -> Result<Vec<Vec<u64>>, QueryError> {
        if indexes.len() != self.wanted.len() {
            return Err(QueryError::GivenCount {
                expected: self.wanted.len(),
                found: indexes.len(),
            });
        }
        let indexes =
            indexes.iter().zip(&self.wanted).map(|(&index, &tag)| unsigned(index, || tag));
        let indexes = indexes.collect::<Result<Vec<_>, _>>()?;
        if let Some(found) = self.run_backward(&indexes) {
            return Ok(Vec::from_iter(found));
        }
        self.countable_points()?;
        let mut points = Vec::new();
        self.scan::<()>(self.query.clone(), |number, columns, row| {
            if columns
                .iter()
                .zip(&indexes)
                .all(|(column, &index)| column[row] == index && index != PADDING)
            {
                points.push(self.point(number));
            }
            None
        })?;
        Ok(points)
    }

    /// The widest vector that every lane can load along the given dimension `slot`.
    ///
    /// That is the largest power of two `w` such that each `w` slots, from a multiple of `w`, have
    /// consecutive offsets that start at a multiple of `w`. The offset is the map's only wanted
    /// dimension.
    pub fn vector_width(&self, slot: CoordinateTag) -> Result<VectorWidth, QueryError> {
        let axis = self.axis(slot)?;
        if self.wanted.len() != 1 {
            return Err(QueryError::Columns {
                of: "wanted dimension",
                expected: 1,
                found: self.wanted.len(),
            });
        }
        let offsets = self.table()?.remove(0);
        let shape = self.shape();
        let step = shape[axis + 1..].iter().product::<u64>() as usize;
        let mut elements = 1;
        while !offsets.is_empty() && shape[axis].is_multiple_of(2 * elements) {
            // Each pair of vectors must make one of twice the width.
            let distance = elements as usize * step;
            let mut starts =
                (0..offsets.len()).step_by(2 * distance).flat_map(|row| row..row + step);
            let breaks = |&at: &usize| match (offsets[at], offsets[at + distance]) {
                (PADDING, PADDING) => false,
                (first, second) => {
                    first % (2 * elements) != 0 || first.checked_add(elements) != Some(second)
                }
            };
            if let Some(at) = starts.find(breaks) {
                let found = (0..2 * elements as usize).map(|slot| offsets[at + slot * step]);
                let offsets = found.map(|offset| (offset != PADDING).then_some(offset)).collect();
                return Ok(VectorWidth { elements, point: Some(self.point(at as u64)), offsets });
            }
            elements *= 2;
        }
        Ok(VectorWidth { elements, point: None, offsets: Vec::new() })
    }
}
