//! The kernels need IEEE arithmetic, which `torch.set_flush_denormal` and libraries built with
//! `-ffast-math` switch off for a whole thread.

/// Runs `work` with subnormals and rounding to nearest, then restores the caller's mode.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) fn standard<T>(work: impl FnOnce() -> T) -> T {
    let callers = register::read();
    let differs = callers & register::MODE_BITS != 0;
    if differs {
        register::write(callers & !register::MODE_BITS);
    }
    let result = work();
    if differs {
        register::write(callers);
    }
    result
}

/// Runs `work`. Only on x86-64 and 64-bit Arm is the mode looked at.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(crate) fn standard<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code, reason = "the mode lives in a control register")]
mod register {
    use std::arch::asm;

    /// MXCSR's bits for flush-to-zero, the rounding direction and denormals-are-zero.
    pub(super) const MODE_BITS: u32 = 0xE040;

    pub(super) fn read() -> u32 {
        let mut mode = 0_u32;
        // SAFETY: this stores four bytes in `mode`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack)) };
        mode
    }

    pub(super) fn write(mode: u32) {
        // SAFETY: the value is one that the register held, perhaps less its mode bits. Between the
        // two writes the mode is the one that Rust assumes.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
#[allow(unsafe_code, reason = "the mode lives in a control register")]
mod register {
    use std::arch::asm;

    /// FPCR's bits for flush-to-zero and the rounding direction.
    pub(super) const MODE_BITS: u64 = 0x01C0_0000;

    pub(super) fn read() -> u64 {
        let mode;
        // SAFETY: this only reads a register that every program may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack)) };
        mode
    }

    pub(super) fn write(mode: u64) {
        // SAFETY: the value is one that the register held, perhaps less its mode bits. Between the
        // two writes the mode is the one that Rust assumes.
        unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}
