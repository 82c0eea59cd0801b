//! Huge pages for an output file on a RAM disk.
//!
//! tmpfs allocates a file's 4 KiB pages one by one under the lock that all its writers share, which
//! takes several times as long as decoding. Given a huge page beforehand, a write only copies. The
//! request cannot change the file's bytes, and writes report a full disk as they otherwise do.

use std::fs::File;
use std::ops::Range;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const HUGE_PAGE: u64 = 2 << 20;

#[derive(Debug, Default)]
pub(crate) struct HugePages {
    /// One for each that lies wholly inside the file, and none for a file on another disk.
    pages: Box<[Once]>,
    /// A refusal can follow a long search for free memory, so it is taken as final.
    refused: AtomicBool,
}

impl HugePages {
    pub(crate) fn of(file: &File, len: u64) -> Self {
        let count = if system::is_on_ram_disk(file) { len / HUGE_PAGE } else { 0 };
        Self { pages: (0..count).map(|_| Once::new()).collect(), ..Self::default() }
    }

    /// Asks for those that `bytes` of the file lie in.
    pub(crate) fn prepare(&self, file: &File, bytes: Range<u64>) {
        for index in bytes.start / HUGE_PAGE..bytes.end.div_ceil(HUGE_PAGE) {
            let Some(page) = self.pages.get(index as usize) else { return };
            page.call_once(|| {
                if !self.refused.load(Relaxed) && !system::collapse(file, index * HUGE_PAGE) {
                    self.refused.store(true, Relaxed);
                }
            });
        }
    }
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod system {
    use std::fs::File;
    use std::os::fd::AsRawFd;
    use std::ptr;

    use libc::{
        MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_NONE, PROT_READ,
    };

    /// Since Linux 6.1. The `libc` crate has it for glibc alone.
    const MADV_COLLAPSE: i32 = 25;
    const SIZE: usize = super::HUGE_PAGE as usize;

    pub(super) fn is_on_ram_disk(file: &File) -> bool {
        rustix::fs::fstatfs(file)
            .is_ok_and(|disk| disk.f_type == libc::TMPFS_MAGIC as rustix::fs::FsWord)
    }

    /// Whether the file now has a huge page at `offset`. Linux takes the request only through an
    /// aligned mapping that has a small page in it already.
    #[allow(unsafe_code, reason = "no safe interface makes this request")]
    pub(super) fn collapse(file: &File, offset: u64) -> bool {
        // SAFETY: the first call reserves fresh addresses, and the others stay inside them, as any
        // 2 × SIZE bytes hold an aligned SIZE. No reference to them is made and nothing is read
        // through them, so neither a shrinking file nor a full disk can raise a signal.
        unsafe {
            let room = libc::mmap(
                ptr::null_mut(),
                2 * SIZE,
                PROT_NONE,
                MAP_PRIVATE | MAP_ANONYMOUS,
                -1,
                0,
            );
            if room == MAP_FAILED {
                return false;
            }
            let page = room.map_addr(|address| address.next_multiple_of(SIZE));
            let (flags, fd) = (MAP_SHARED | MAP_FIXED, file.as_raw_fd());
            if libc::mmap(page, SIZE, PROT_READ, flags, fd, offset as i64) == MAP_FAILED {
                // This may have freed the addresses for another thread, so they are left alone.
                return false;
            }
            let granted = libc::madvise(page, 1, libc::MADV_POPULATE_READ) == 0
                && libc::madvise(page, SIZE, MADV_COLLAPSE) == 0;
            libc::munmap(room, 2 * SIZE);
            granted
        }
    }
}

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
mod system {
    use std::fs::File;

    pub(super) fn is_on_ram_disk(_: &File) -> bool {
        false
    }

    pub(super) fn collapse(_: &File, _: u64) -> bool {
        false
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn asking_changes_no_byte_and_outlives_a_truncation() {
        let file = tempfile::tempfile_in("/dev/shm").or_else(|_| tempfile::tempfile()).unwrap();
        let len = 3 * HUGE_PAGE + 5;
        file.set_len(len).unwrap();
        let mut expected = vec![0; len as usize];
        for at in [0, 5000, HUGE_PAGE - 1, len - 1] {
            file.write_all_at(&[7], at).unwrap();
            expected[at as usize] = 7;
        }
        HugePages::of(&file, len).prepare(&file, 0..len);
        let mut found = vec![1; len as usize];
        file.read_exact_at(&mut found, 0).unwrap();
        assert!(found == expected);

        file.set_len(0).unwrap();
        HugePages::of(&file, len).prepare(&file, 0..len);
        assert_eq!(file.metadata().unwrap().len(), 0);
    }
}
