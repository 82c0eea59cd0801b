//! Streaming quantisation and dequantisation of safetensors models.
