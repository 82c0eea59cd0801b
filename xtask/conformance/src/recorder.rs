//! The tally of one suite.

use std::fmt::{Debug, Display};

const DIFFERENCES_KEPT: usize = 10;

/// Counts a suite's cases and keeps the first differences.
///
/// Labels are only formatted for a difference that is kept, so `format_args!` costs nothing on the
/// way through a passing case.
#[derive(Debug, Default)]
pub struct Recorder {
    pub(crate) passed: u64,
    pub(crate) failed: u64,
    pub(crate) differences: Vec<String>,
}

impl Recorder {
    /// Counts `count` cases that the suite has itself found to be right.
    pub fn pass(&mut self, count: u64) {
        self.passed += count;
    }

    /// Counts one failed case.
    pub fn fail(&mut self, difference: impl Display) {
        self.failed += 1;
        if self.differences.len() < DIFFERENCES_KEPT {
            self.differences.push(difference.to_string());
        }
    }

    /// Counts one case, which passes if `holds`.
    pub fn check(&mut self, holds: bool, difference: impl Display) {
        if holds { self.pass(1) } else { self.fail(difference) }
    }

    /// Counts one case, which passes if `found` equals `expected`.
    pub fn equal<T: PartialEq<U> + Debug, U: Debug>(
        &mut self,
        case: impl Display,
        found: T,
        expected: U,
    ) {
        self.check(
            found == expected,
            format_args!("{case}: expected {expected:?}, found {found:?}"),
        );
    }

    /// Counts one case, which passes if the slices are equal. Only the first difference is shown.
    pub fn equal_slices<T: PartialEq + Debug>(
        &mut self,
        case: impl Display,
        found: &[T],
        expected: &[T],
    ) {
        match found.iter().zip(expected).position(|(found, expected)| found != expected) {
            Some(at) => self.equal(format_args!("{case}, element {at}"), &found[at], &expected[at]),
            None => self.equal(format_args!("{case}, length"), found.len(), expected.len()),
        }
    }

    /// Adds the tally of another thread.
    pub fn merge(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
        self.differences.extend(other.differences);
        self.differences.truncate(DIFFERENCES_KEPT);
    }
}
