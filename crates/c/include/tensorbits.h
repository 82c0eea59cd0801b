// tensorbits: low-precision casts, quantising, layouts and tensor-core arithmetic on the CPU.
//
// Generated from crates/c/src by `cargo xtask c header`. Do not edit.
//
// - A call that can fail returns a tensorbits_status, and tensorbits_last_error() says why.
// - Tensors are DLTensors on the CPU, with any alignment and any strides. The caller owns all
//   memory, and the library keeps no pointer after a call. An output may be one of the inputs.
// - Elements of fewer than 8 bits are packed, low bits first, and must be contiguous.
// - Options are structs in which zero means the default. A pointer to options may be NULL.
// - Any thread may call. Results do not depend on the threads, the instruction set or the
//   floating-point mode, such as flush-to-zero.

#ifndef TENSORBITS_H
#define TENSORBITS_H

#include <stddef.h>
#include <stdint.h>

// DLPack's own header is used if it was included before this one, or can be found.
#if !defined(DLPACK_DLPACK_H_) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif
#ifndef DLPACK_DLPACK_H_
typedef enum { kDLCPU = 1 } DLDeviceType;
typedef struct { DLDeviceType device_type; int32_t device_id; } DLDevice;
typedef enum {
  kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLFloat8_e4m3fn = 10,
  kDLFloat8_e4m3fnuz = 11, kDLFloat8_e5m2 = 12, kDLFloat8_e5m2fnuz = 13, kDLFloat8_e8m0fnu = 14,
  kDLFloat6_e2m3fn = 15, kDLFloat6_e3m2fn = 16, kDLFloat4_e2m1fn = 17
} DLDataTypeCode;
typedef struct { uint8_t code; uint8_t bits; uint16_t lanes; } DLDataType;
typedef struct {
  void *data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t *shape;
  int64_t *strides;
  uint64_t byte_offset;
} DLTensor;
#endif

// What a call returns. A call that fails may have written part of its output.
typedef enum tensorbits_status {
  // The call has done its work.
  TENSORBITS_STATUS_OK = 0,
  // A null pointer, an unknown name, or an option out of range.
  TENSORBITS_STATUS_BAD_ARGUMENT = 1,
  // A tensor's type or device is not one that the call takes.
  TENSORBITS_STATUS_BAD_TYPE = 2,
  // A tensor's shape or size does not fit.
  TENSORBITS_STATUS_BAD_SHAPE = 3,
  // An element is one that cannot be converted, such as a NaN for FP4.
  TENSORBITS_STATUS_BAD_VALUE = 4,
  // A fault in the library.
  TENSORBITS_STATUS_INTERNAL_ERROR = 5,
} tensorbits_status;

// The options of tensorbits_cast.
typedef struct tensorbits_cast_options {
  // If set, `from` is uint8 with one code of this format in each byte, such as "fp6" or
  // "hifloat8".
  const char *from_format;
  // The same for `to`.
  const char *to_format;
  // "nearest_even", "nearest_away", "toward_zero", "up", "down" or "stochastic". The default is
  // the format's standard one.
  const char *rounding;
  // The seed of stochastic rounding. Use a new one for each tensor.
  uint64_t seed;
  // If not 0, overflow gives infinity or NaN where the format has one, and not the largest value.
  int32_t no_saturation;
} tensorbits_cast_options;

// The options of the calls on layouts.
typedef struct tensorbits_layout_options {
  // The layout of the plain tensor. The default is "nd", which suits the layouts of matrices.
  // One that names axes, such as "nc1hwc0", needs "nchw", "nhwc" or the like.
  const char *plain_layout;
  // The elements in the innermost block. The default is the maker's for the type's width.
  uint32_t c0;
  // Points to the bits of each padding element. The default is the maker's.
  const uint64_t *fill;
} tensorbits_layout_options;

// A quantised tensor, as tensors for its parts.
//
// Each part is flat or has the dims given below. It has its own type, or is uint8 with the size
// that tensorbits_quantized_bytes gives. A part that the scheme lacks is NULL.
typedef struct tensorbits_quantized {
  // A scheme's name, such as "mxfp4" or "nvfp4", or its text, such as
  // "int4:64:float16:zero_point".
  const char *scheme;
  // The number of dims of the values.
  int32_t ndim;
  // The dims of the values.
  const int64_t *shape;
  // The axis along which the blocks run, counted back from the last: 0 is the last.
  uint32_t axis_from_end;
  // The packed elements, with each row starting on a byte.
  const DLTensor *data;
  // The scales in row-major order: the values' dims, counted in blocks.
  const DLTensor *scales;
  // An int8 for each block.
  const DLTensor *zero_points;
  // A minimum for each block, of the scales' type.
  const DLTensor *minimums;
  // A byte for each sub-block of a K-quant.
  const DLTensor *sub_scales;
  // A byte for each sub-block of a K-quant with minimums.
  const DLTensor *sub_minimums;
  // NVFP4's second scale. tensorbits_quantize sets it.
  float tensor_scale;
  // If not 0, the blocks' scales are divided by the tensor scale, and not multiplied.
  int32_t tensor_scale_divides;
} tensorbits_quantized;

// The bytes of each part of a quantised tensor, or 0 for a part that its scheme lacks.
typedef struct tensorbits_part_bytes {
  size_t data;
  size_t scales;
  size_t zero_points;
  size_t minimums;
  size_t sub_scales;
  size_t sub_minimums;
} tensorbits_part_bytes;

// The options of tensorbits_quantize.
typedef struct tensorbits_quantize_options {
  // The rule for the scales: "floor", "ceil", "rceil", "even", "max" or "search". The default is
  // "floor" for MX, and else "max".
  const char *rule;
  // "torchao", "llmcompressor" or "modelopt", to follow that tool's arithmetic to the bit.
  const char *like;
  // How the elements are rounded, as in tensorbits_cast_options.
  const char *rounding;
  // The seed of stochastic rounding.
  uint64_t seed;
  // If not 0, the tensor scale is read and not chosen.
  int32_t keep_tensor_scale;
  // If not 0, every part but the data is read and not chosen.
  int32_t keep_scales;
} tensorbits_quantize_options;

// A plain tensor or a quantised one. Just one of the two is set.
typedef struct tensorbits_operand {
  // Elements without scales.
  const DLTensor *tensor;
  // Elements and their scales.
  const struct tensorbits_quantized *quantized;
} tensorbits_operand;

// How a kernel goes through K. By default one accumulator starts as c and takes the instructions
// in ascending order. With a split, a promotion or float scales, c is added last, in float32.
typedef struct tensorbits_schedule {
  // The products after which the accumulator is added to a float32 register and cleared.
  size_t promote_every;
  // The most pieces that K is cut into. Their sums are added in float32, in order.
  size_t split_k;
  // A piece is a whole number of tiles of this many products.
  size_t tile_k;
  // The K of the instruction, if it is not the unit's usual one.
  size_t instruction_k;
  // How a float16 or bfloat16 result is rounded: "nearest_even" or "toward_zero".
  const char *rounding;
  // If not 0, tensorbits_check_mma covers kernels that take K in any order, with a wider bound.
  int32_t any_order;
} tensorbits_schedule;

// What tensorbits_check_mma found.
typedef struct tensorbits_check_report {
  // The results that have the bits of tensorbits_mma.
  size_t exact;
  // The others that another schedule could give.
  size_t within_bound;
  // The results that no schedule gives.
  size_t wrong;
  // The greatest error of a result, as a multiple of its bound.
  double worst_ratio;
  // A few lines for people, which say where the wrong results lie.
  char text[1024];
} tensorbits_check_report;

// What tensorbits_diff found.
typedef struct tensorbits_diff_report {
  // The values that differ, or the codes and scales together.
  size_t count;
  // The likeliest cause, such as "swapped_nibbles", or "" if none fits.
  char cause[32];
  // A few lines for people, with the first differences, their pattern and every cause that fits.
  char text[4096];
} tensorbits_diff_report;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *tensorbits_version(void);

// Converts between any two float types with a single rounding. Both tensors have the same dims.
//
// A target of 16 bits or more rounds to nearest even and overflows to infinity.
enum tensorbits_status tensorbits_cast(const DLTensor *from,
                                       const DLTensor *to,
                                       const struct tensorbits_cast_options *options);

// Packs `codes`, which is uint8 with one code of 1 to 8 `bits` in each byte, into a bit stream.
// `packed` is uint8 or a type of that width, and has just the bytes that the codes take.
enum tensorbits_status tensorbits_pack(const DLTensor *codes,
                                       uint32_t bits,
                                       const DLTensor *packed);

// Undoes tensorbits_pack, for as many codes as `codes` holds.
enum tensorbits_status tensorbits_unpack(const DLTensor *packed,
                                         uint32_t bits,
                                         const DLTensor *codes);

// The message of this thread's latest call that failed, or "". It is valid until the next failure
// on this thread.
const char *tensorbits_last_error(void);

// Gives the bytes that `plain` takes in `layout`, with its padding.
enum tensorbits_status tensorbits_layout_bytes(const DLTensor *plain,
                                               const char *layout,
                                               const struct tensorbits_layout_options *options,
                                               size_t *bytes);

// Copies `plain` into a layout such as "fractal_nz" or "nvidia_scales_128x4". `laid_out` has its
// type or is uint8, and has any dims with the size that tensorbits_layout_bytes gives.
enum tensorbits_status tensorbits_to_layout(const DLTensor *plain,
                                            const char *layout,
                                            const DLTensor *laid_out,
                                            const struct tensorbits_layout_options *options);

// Undoes tensorbits_to_layout.
enum tensorbits_status tensorbits_from_layout(const DLTensor *laid_out,
                                              const char *layout,
                                              const DLTensor *plain,
                                              const struct tensorbits_layout_options *options);

// Gives the size of each part. Only the scheme, the dims and the axis of `quantized` are read.
enum tensorbits_status tensorbits_quantized_bytes(const struct tensorbits_quantized *quantized,
                                                  struct tensorbits_part_bytes *bytes);

// Quantises float64, float32, float16 or bfloat16 `values` into the parts of `quantized`, and sets
// its tensor scale if the scheme has one.
enum tensorbits_status tensorbits_quantize(const DLTensor *values,
                                           struct tensorbits_quantized *quantized,
                                           const struct tensorbits_quantize_options *options);

// Writes each element times its scale to float64, float32, float16 or bfloat16 `values`.
enum tensorbits_status tensorbits_dequantize(const struct tensorbits_quantized *quantized,
                                             const DLTensor *values);

// Describes contiguous memory, and keeps both pointers. `type_name` is one of NumPy or ml_dtypes,
// such as "float32", "bfloat16", "uint8" or "float8_e4m3fn". An unknown name gives a tensor that
// every call refuses.
DLTensor tensorbits_tensor(const void *data,
                           const char *type_name,
                           int32_t ndim,
                           const int64_t *shape);

// Computes d = a * transpose(b) + c with the very bits of a GPU's matrix unit, such as
// "sm90_wgmma", "sm100_tcgen05" or "gfx942".
//
// a is [..., M, K] and b is [..., N, K]: float16, bfloat16, float32 (read as TF32), FP8, FP6, FP4,
// or quantised along K. c may be NULL; its type, float32 or float16, is the accumulator's. d is
// float32, float16 or bfloat16.
enum tensorbits_status tensorbits_mma(struct tensorbits_operand a,
                                      struct tensorbits_operand b,
                                      const DLTensor *c,
                                      const DLTensor *d,
                                      const char *unit,
                                      const struct tensorbits_schedule *schedule);

// Judges `got`, a kernel's d, against a bound that holds under any split, any promotion and any
// rounding of the output. Wrong results are no failure of the call: look at `report->wrong`.
enum tensorbits_status tensorbits_check_mma(struct tensorbits_operand a,
                                            struct tensorbits_operand b,
                                            const DLTensor *c,
                                            const DLTensor *got,
                                            const char *unit,
                                            const struct tensorbits_schedule *schedule,
                                            struct tensorbits_check_report *report);

// Compares `got` with `want` bit for bit, and tries the usual mistakes on any difference. `source`
// holds the values that both were made from, or is NULL. Differences are no failure of the call:
// look at `report->count`.
enum tensorbits_status tensorbits_diff(struct tensorbits_operand got,
                                       struct tensorbits_operand want,
                                       const DLTensor *source,
                                       struct tensorbits_diff_report *report);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TENSORBITS_H */
