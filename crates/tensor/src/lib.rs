//! Validated, named tensors and element types, after Ascend's AICPU API.
