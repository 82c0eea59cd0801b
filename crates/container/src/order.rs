//! The order in which people list tensors.

use std::cmp::Ordering;

/// Whether a dotted part of a name is a number, such as that of a layer.
pub fn is_number(part: &str) -> bool {
    !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())
}

/// Orders names by their dotted parts, with layer 2 before layer 10.
///
/// ```
/// let mut names = ["l.10.a", "l.2.b", "é", "l.2", "l.x", "è", "l.2.a"];
/// names.sort_by(|a, b| tensorbits_container::natural_order(a, b));
/// assert_eq!(names, ["l.2", "l.2.a", "l.2.b", "l.10.a", "l.x", "è", "é"]);
/// ```
pub fn natural_order(a: &str, b: &str) -> Ordering {
    fn key(part: &str) -> (usize, &str) {
        (if is_number(part) { part.len() } else { usize::MAX }, part)
    }
    // Names in a model share long prefixes, which need no splitting.
    let common = a.bytes().zip(b.bytes()).take_while(|(x, y)| x == y).count();
    let start = a.as_bytes()[..common].iter().rposition(|&byte| byte == b'.').map_or(0, |i| i + 1);
    a[start..].split('.').map(key).cmp(b[start..].split('.').map(key))
}
