//! Block quantisation to MX, NVFP4 and scaled FP8.
