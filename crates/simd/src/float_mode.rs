//! The kernels need IEEE arithmetic, which `torch.set_flush_denormal` and libraries built with
//! `-ffast-math` switch off for a whole thread.

#![expect(unsafe_code, reason = "the mode lives in a control register")]

/// Runs `work` with subnormals and rounding to nearest, then restores the thread's mode, also after
/// a panic. It costs a few nanoseconds. Work that is handed to other threads needs its own call.
///
/// Only x86-64 and 64-bit Arm have their mode looked at.
#[inline]
pub fn with_ieee_floats<T>(work: impl FnOnce() -> T) -> T {
    with_mode(0, work)
}

/// Runs `work` as a thread with flush-to-zero would, to test that a call guards against that.
///
/// # Safety
///
/// Rust assumes IEEE arithmetic, so `work` must not rely on any float result for memory safety.
pub unsafe fn with_flushed_subnormals<T>(work: impl FnOnce() -> T) -> T {
    with_mode(register::FLUSH_BITS, work)
}

#[inline]
fn with_mode<T>(mode: register::Word, work: impl FnOnce() -> T) -> T {
    let mut work = Some(work);
    let mut result = None;
    call_in_mode(mode, &mut || result = work.take().map(|work| work()));
    result.expect("the work was called once")
}

/// The compiler does not know that arithmetic depends on the register, and may move it across a
/// write. It cannot move what it cannot see, so the work is called through a pointer it cannot trace.
#[inline(never)]
fn call_in_mode(mode: register::Word, work: &mut dyn FnMut()) {
    struct Restore(register::Word);

    impl Drop for Restore {
        fn drop(&mut self) {
            register::write(self.0);
        }
    }

    let callers = register::read();
    let wanted = callers & !register::MODE_BITS | mode;
    let _restore = (wanted != callers).then(|| {
        register::write(wanted);
        Restore(callers)
    });
    let work = &raw mut *work;
    // SAFETY: the volatile read gives back the pointer, which comes from a live exclusive reference.
    unsafe { (*(&raw const work).read_volatile())() }
}

#[cfg(target_arch = "x86_64")]
mod register {
    use core::arch::asm;

    pub(super) type Word = u32;
    /// MXCSR's bits for flush-to-zero and denormals-are-zero.
    pub(super) const FLUSH_BITS: Word = 0x8040;
    /// Those, and the rounding direction.
    pub(super) const MODE_BITS: Word = FLUSH_BITS | 0x6000;

    pub(super) fn read() -> Word {
        let mut word = 0;
        // SAFETY: this stores four bytes in `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack)) };
        word
    }

    pub(super) fn write(word: Word) {
        // SAFETY: but for its mode bits, the word is one that the register held.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use core::arch::asm;

    pub(super) type Word = u64;
    /// FPCR's bit for flush-to-zero.
    pub(super) const FLUSH_BITS: Word = 1 << 24;
    /// That, and the rounding direction.
    pub(super) const MODE_BITS: Word = FLUSH_BITS | 3 << 22;

    pub(super) fn read() -> Word {
        let word;
        // SAFETY: this only reads a register that every program may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack)) };
        word
    }

    pub(super) fn write(word: Word) {
        // SAFETY: but for its mode bits, the word is one that the register held.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub(super) type Word = u32;
    pub(super) const FLUSH_BITS: Word = 0;
    pub(super) const MODE_BITS: Word = 0;

    pub(super) fn read() -> Word {
        0
    }

    pub(super) fn write(_: Word) {}
}
