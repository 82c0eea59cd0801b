//! How much memory a job may count on.

use std::fs;

/// What is assumed where the system does not say.
const ASSUMED: u64 = 8 << 30;

/// Three quarters of the free memory, or of the container's limit if that is less.
pub(super) fn spare_bytes() -> u64 {
    let number_after = |file: &str, label: &str| {
        let text = fs::read_to_string(file).ok()?;
        text.split_once(label)?.1.split_whitespace().next()?.parse::<u64>().ok()
    };
    let free = number_after("/proc/meminfo", "MemAvailable:").map(|kibibytes| kibibytes << 10);
    let limit = number_after("/sys/fs/cgroup/memory.max", "");
    free.into_iter().chain(limit).min().map_or(ASSUMED, |bytes| bytes / 4 * 3)
}
