//! Files that earlier releases wrote, beside what those releases decoded them to.

use std::fs;
use std::path::Path;

use tensorbits_checkpoint::{Monitor, check};

use crate::support::*;

#[test]
fn files_of_format_1_decode_to_the_same_bytes() {
    let bench = Bench::new();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1");
    let written = fs::read_dir(root.join("written")).unwrap().map(|entry| entry.unwrap().path());
    let checked = written.inspect(|path| {
        let expected = read(&root.join("decoded").join(path.file_name().unwrap()));
        assert!(read(&bench.decode_to(path, None).unwrap()) == expected, "{path:?}");
        let report = check(path, &Monitor::default()).unwrap();
        assert_eq!((report.findings, report.not_checked), (vec![], vec![]), "{path:?}");
    });
    assert_eq!(checked.count(), 8);
}
