//! Reports about models as text: aligned tables, folded names and sizes.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::{self, Write};

use indicatif::{DecimalBytes, HumanCount};
use serde::Serialize;
use tensorbits::checkpoint::fold_numbers;

use crate::output::{VisibleJson, printable};

/// The most lines in one listing.
const LONGEST: usize = 100;

pub(crate) fn json(out: &mut impl Write, report: &impl Serialize) -> anyhow::Result<()> {
    serde_json::to_writer_pretty(VisibleJson(&mut *out), report)?;
    Ok(writeln!(out)?)
}

pub(crate) fn size(bytes: u64) -> String {
    DecimalBytes(bytes).to_string()
}

/// Such as `1 tensor` and `1,200 tensors`.
pub(crate) fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

pub(crate) fn decibels(sqnr_db: f64) -> String {
    if sqnr_db == f64::INFINITY { "exact".into() } else { format!("{sqnr_db:.2} dB") }
}

/// Writes `rows` in columns. Those whose index is in `right` are aligned to the right.
pub(crate) fn table(out: &mut impl Write, rows: &[Vec<String>], right: &[usize]) -> io::Result<()> {
    let shown = rows.iter().take(LONGEST);
    let cells: Vec<Vec<_>> = shown.map(|row| row.iter().map(|c| printable(c)).collect()).collect();
    let widths: Vec<_> = (0..cells.iter().map(Vec::len).max().unwrap_or(0))
        .map(|column| {
            let lengths = cells.iter().filter_map(|row| Some(row.get(column)?.chars().count()));
            lengths.max().unwrap_or(0).min(LONGEST)
        })
        .collect();
    for row in &cells {
        let padded = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            if right.contains(&column) {
                format!("  {cell:>width$}")
            } else {
                format!("  {cell:width$}")
            }
        });
        writeln!(out, "{}", padded.collect::<String>().trim_end())?;
    }
    if rows.len() > LONGEST {
        writeln!(out, "  and more; --json lists all")?;
    }
    Ok(())
}

/// Named things that differ only in the numbers in their names.
#[derive(Debug)]
pub(crate) struct Folded<T> {
    /// The name with `*` for each number, or as it is if it stands alone.
    pub(crate) name: String,
    pub(crate) count: usize,
    pub(crate) details: T,
}

impl<T> Folded<T> {
    /// The first two cells of its row.
    pub(crate) fn cells(&self) -> Vec<String> {
        vec![
            self.name.clone(),
            if self.count == 1 { String::new() } else { format!("×{}", self.count) },
        ]
    }
}

/// Folds the items that have equal details, in order of first appearance. It gives one group more
/// than a table shows at most.
pub(crate) fn fold<'a, T: Clone + Eq + Hash>(
    items: impl Iterator<Item = (&'a str, T)> + Clone,
) -> Vec<Folded<T>> {
    let fold_by = |pattern: fn(&str) -> String| {
        let (mut groups, mut places) = (Vec::<Folded<T>>::new(), HashMap::new());
        for (name, details) in items.clone() {
            let key = (pattern(name), details);
            match places.get(&key) {
                Some(&place) => {
                    let group: &mut Folded<T> = &mut groups[place];
                    (group.name, group.count) = (key.0, group.count + 1);
                }
                None if groups.len() > LONGEST => {}
                None => {
                    groups.push(Folded { name: name.into(), count: 1, details: key.1.clone() });
                    places.insert(key, groups.len() - 1);
                }
            }
        }
        groups
    };
    // Digits inside a word, as in `w1` and `w2`, mostly tell different things apart.
    Some(fold_by(fold_numbers))
        .filter(|groups| groups.len() < LONGEST)
        .unwrap_or_else(|| fold_by(fold_digits))
}

fn fold_digits(name: &str) -> String {
    let mut characters: Vec<_> =
        name.chars().map(|c| if c.is_ascii_digit() { '*' } else { c }).collect();
    characters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    characters.into_iter().collect()
}
