//! The kernels need IEEE arithmetic, which `torch.set_flush_denormal` and libraries built with
//! `-ffast-math` switch off for a whole thread.

/// Runs `work` with subnormals and rounding to nearest, then restores the caller's mode.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code, reason = "the mode lives in a control register")]
pub(crate) fn standard<T>(work: impl FnOnce() -> T) -> T {
    use std::arch::asm;

    /// MXCSR's bits for flush-to-zero, the rounding direction and denormals-are-zero.
    const MODE_BITS: u32 = 0xE040;

    let mut callers = 0_u32;
    // SAFETY: this stores four bytes in `callers`.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut callers, options(nostack)) };
    // SAFETY: the value is one that the register held, less some mode bits. Between the two loads
    // the mode is the one that Rust assumes.
    let load =
        |mode: u32| unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    let differs = callers & MODE_BITS != 0;
    if differs {
        load(callers & !MODE_BITS);
    }
    let result = work();
    if differs {
        load(callers);
    }
    result
}

/// Runs `work`. Only on x86-64 is the mode looked at.
#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn standard<T>(work: impl FnOnce() -> T) -> T {
    work()
}
