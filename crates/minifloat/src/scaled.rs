//! The element kernels for blocks that each have a scale, for building a quantiser.
//!
//! ```
//! use tensorbits_minifloat::scaled::{DecodeKernel, EncodeInput, EncodeKernel, Scales, Scaling};
//! use tensorbits_minifloat::{FloatFormat, Floats, Overflow, Rounding};
//!
//! let (values, scales) = ([6.0_f32; 32], Scales::Per16(&[1.0, 4.0]));
//! let source = Floats::from(&values);
//! let plain = EncodeInput::plain(source.bytes(), source);
//! let mut codes = [0; 16];
//! EncodeKernel::new(FloatFormat::E2M1, Rounding::NearestEven, Overflow::Saturate, 4)
//!     .run(EncodeInput { scaling: Scaling::Divide(scales), ..plain }, &mut codes);
//! assert_eq!((codes[0], codes[8]), (0x77, 0x33));
//!
//! let mut decoded = [0.0_f32; 32];
//! DecodeKernel::with(FloatFormat::E2M1, 4, |it| it.run(&codes, Some(scales), (&mut decoded).into()));
//! assert_eq!(decoded, values);
//! ```
//!
//! A kernel is prepared once and run on many pieces that fit the cache, so it checks less than
//! [`Encoder`](crate::Encoder) does: a buffer that is too short is a panic, and on a thread that
//! may flush subnormals to zero the caller wraps its loop in [`with_ieee_floats`].

pub use tensorbits_simd::with_ieee_floats;

pub use crate::kernel::{
    DecodeKernel, EncodeInput, EncodeKernel, Scales, Scaling, Upcoming, fill_random, stage,
};
