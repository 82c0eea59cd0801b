//! Tensor shapes and storage formats, after Ascend's AICPU API.
