// Makes every call of the library. It prints a checksum of each result, which must be what
// examples/checksums.rs prints, and tries misaligned, strided, overlapping and wrong arguments.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensorbits.h>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

#define ROWS 24
#define COLUMNS 256
#define COUNT (ROWS * COLUMNS)
#define REQUIRE(condition) require(condition, #condition, __LINE__)
#define OK(call) REQUIRE((call) == TENSORBITS_STATUS_OK)
#define FAILS(status, text, call) \
  REQUIRE((call) == TENSORBITS_STATUS_##status && strstr(tensorbits_last_error(), text))

static const int64_t shape[] = {ROWS, COLUMNS};
static float values[COUNT];

static void require(int holds, const char *text, int line) {
  if (!holds) {
    fprintf(stderr, "line %d: %s\nlast error: %s\n", line, text, tensorbits_last_error());
    exit(1);
  }
}

static void print_checksum(const char *name, const void *data, size_t len) {
  uint32_t sum = 0;
  for (size_t at = 0; at < len; at++) sum = sum * 31 + ((const uint8_t *)data)[at];
  printf("%s %08x\n", name, (unsigned)sum);
}

// Memory of the exact size, never written, so that valgrind sees any stray access.
typedef struct {
  int64_t len;
  DLTensor tensor;
} Bytes;

static const DLTensor *allocate(Bytes *bytes, size_t len) {
  bytes->len = (int64_t)len;
  bytes->tensor = tensorbits_tensor(len ? malloc(len) : NULL, "uint8", 1, &bytes->len);
  return len ? &bytes->tensor : NULL;
}

typedef struct {
  Bytes parts[6];
  tensorbits_quantized q;
} Owned;

static void quantize(Owned *owned, const char *scheme, const tensorbits_quantize_options *options) {
  tensorbits_quantized q = {.scheme = scheme, .ndim = 2, .shape = shape};
  tensorbits_part_bytes sizes;
  OK(tensorbits_quantized_bytes(&q, &sizes));
  q.data = allocate(&owned->parts[0], sizes.data);
  q.scales = allocate(&owned->parts[1], sizes.scales);
  q.zero_points = allocate(&owned->parts[2], sizes.zero_points);
  q.minimums = allocate(&owned->parts[3], sizes.minimums);
  q.sub_scales = allocate(&owned->parts[4], sizes.sub_scales);
  q.sub_minimums = allocate(&owned->parts[5], sizes.sub_minimums);
  DLTensor source = tensorbits_tensor(values, "float32", 2, shape);
  OK(tensorbits_quantize(&source, &q, options));
  owned->q = q;
}

static void release(Owned *owned) {
  for (int part = 0; part < 6; part++) free(owned->parts[part].tensor.data);
}

static void casts_and_packing(void) {
  static uint8_t codes[COUNT], packed[COUNT * 6 / 8], again[COUNT];
  DLTensor source = tensorbits_tensor(values, "float32", 2, shape);
  DLTensor bytes = tensorbits_tensor(codes, "uint8", 2, shape);
  DLTensor fp6 = tensorbits_tensor(packed, "float6_e2m3fn", 2, shape);
  tensorbits_cast_options options = {.to_format = "fp6", .rounding = "stochastic", .seed = 7};
  OK(tensorbits_cast(&source, &bytes, &options));
  OK(tensorbits_pack(&bytes, 6, &fp6));
  print_checksum("fp6", packed, sizeof packed);

  DLTensor unpacked = tensorbits_tensor(again, "uint8", 2, shape);
  OK(tensorbits_unpack(&fp6, 6, &unpacked));
  REQUIRE(memcmp(codes, again, COUNT) == 0);
  DLTensor fp8 = tensorbits_tensor(again, "float8_e5m2", 2, shape);
  OK(tensorbits_cast(&fp6, &fp8, NULL));
  print_checksum("e5m2", again, COUNT);
}

static void schemes(void) {
  static uint16_t decoded[COUNT];
  const char *names[] = {"mxfp6", "nvfp4", "int4:32:float16:zero_point", "q4_k"};
  tensorbits_quantize_options search = {.rule = "search"}, keep = {.keep_scales = 1};
  DLTensor source = tensorbits_tensor(values, "float32", 2, shape);
  DLTensor out = tensorbits_tensor(decoded, "bfloat16", 2, shape);
  for (int at = 0; at < 4; at++) {
    Owned owned;
    quantize(&owned, names[at], &search);
    print_checksum(names[at], owned.q.data->data, (size_t)owned.parts[0].len);
    memset(owned.q.data->data, 0, (size_t)owned.parts[0].len);
    OK(tensorbits_quantize(&source, &owned.q, &keep));
    OK(tensorbits_dequantize(&owned.q, &out));
    print_checksum(names[at], decoded, sizeof decoded);
    release(&owned);
  }
}

static void layouts(void) {
  static float restored[COUNT];
  DLTensor source = tensorbits_tensor(values, "float32", 2, shape);
  DLTensor out = tensorbits_tensor(restored, "float32", 2, shape);
  tensorbits_layout_options options = {.c0 = 8};
  size_t len;
  Bytes tiles;
  OK(tensorbits_layout_bytes(&source, "fractal_nz", &options, &len));
  OK(tensorbits_to_layout(&source, "fractal_nz", allocate(&tiles, len), &options));
  print_checksum("fractal_nz", tiles.tensor.data, len);
  OK(tensorbits_from_layout(&tiles.tensor, "fractal_nz", &out, &options));
  REQUIRE(memcmp(values, restored, sizeof values) == 0);
  FAILS(BAD_SHAPE, "expected 32768 bytes", tensorbits_to_layout(&source, "fractal_nz", &out, &options));
  FAILS(BAD_ARGUMENT, "C0", tensorbits_to_layout(&source, "fractal_nz", &out, NULL));
  free(tiles.tensor.data);
}

static void products(void) {
  static float sums[ROWS * ROWS];
  const int64_t square[] = {ROWS, ROWS};
  DLTensor d = tensorbits_tensor(sums, "float32", 2, square);
  DLTensor source = tensorbits_tensor(values, "float32", 2, shape);
  Owned owned;
  quantize(&owned, "nvfp4", NULL);
  tensorbits_operand a = {.quantized = &owned.q}, plain = {.tensor = &source}, neither = {0};
  tensorbits_schedule split = {.split_k = 2};
  OK(tensorbits_mma(a, a, NULL, &d, "sm100_tcgen05", &split));
  tensorbits_check_report check;
  OK(tensorbits_check_mma(a, a, NULL, &d, "sm100_tcgen05", NULL, &check));
  REQUIRE(check.wrong == 0 && check.exact + check.within_bound == ROWS * ROWS);
  // c and d are the same memory.
  OK(tensorbits_mma(plain, plain, &d, &d, "gfx942", NULL));
  print_checksum("mma", sums, sizeof sums);

  tensorbits_diff_report diff;
  OK(tensorbits_diff(a, a, &source, &diff));
  REQUIRE(diff.count == 0 && diff.cause[0] == 0 && strcmp(diff.text, "no differences") == 0);

  FAILS(BAD_TYPE, "sm100_tcgen05", tensorbits_mma(a, a, NULL, &d, "sm90_wgmma", NULL));
  FAILS(BAD_ARGUMENT, "unit: expected one of", tensorbits_mma(a, a, NULL, &d, "h100", NULL));
  FAILS(BAD_ARGUMENT, "unit", tensorbits_mma(a, a, NULL, &d, NULL, NULL));
  FAILS(BAD_ARGUMENT, "neither", tensorbits_mma(a, neither, NULL, &d, "gfx942", NULL));
  FAILS(BAD_SHAPE, "d: expected dims", tensorbits_mma(plain, plain, NULL, &source, "gfx942", NULL));
  FAILS(BAD_ARGUMENT, "report", tensorbits_diff(a, a, NULL, NULL));
  owned.q.tensor_scale = 0;
  FAILS(BAD_ARGUMENT, "tensor_scale", tensorbits_dequantize(&owned.q, &source));
  owned.q.zero_points = &d;
  FAILS(BAD_ARGUMENT, "zero_points", tensorbits_dequantize(&owned.q, &source));
  owned.q.zero_points = NULL;
  owned.q.scales = NULL;
  FAILS(BAD_ARGUMENT, "scales", tensorbits_quantize(&source, &owned.q, NULL));
  release(&owned);
}

static void unusual_memory(void) {
  static uint8_t want[COUNT], got[2 * COUNT], shifted[sizeof values + 1];
  DLTensor source = tensorbits_tensor(values, "float32", 2, shape);
  DLTensor codes = tensorbits_tensor(want, "float8_e4m3fn", 2, shape);
  OK(tensorbits_cast(&source, &codes, NULL));

  memcpy(shifted + 1, values, sizeof values);
  DLTensor misaligned = tensorbits_tensor(shifted, "float32", 2, shape);
  misaligned.byte_offset = 1;
  codes.data = got;
  OK(tensorbits_cast(&misaligned, &codes, NULL));
  REQUIRE(memcmp(got, want, COUNT) == 0);

  // The input is transposed and its rows reversed. The output fills every other byte.
  int64_t turned_shape[] = {COLUMNS, ROWS}, backwards[] = {1, -COLUMNS}, sparse[] = {2 * ROWS, 2};
  DLTensor turned = tensorbits_tensor(values + COUNT - COLUMNS, "float32", 2, turned_shape);
  DLTensor spread = tensorbits_tensor(got, "float8_e4m3fn", 2, turned_shape);
  turned.strides = backwards;
  spread.strides = sparse;
  memset(got, 0xAB, sizeof got);
  OK(tensorbits_cast(&turned, &spread, NULL));
  for (int at = 0; at < COUNT; at++) {
    REQUIRE(got[2 * at] == want[(ROWS - 1 - at % ROWS) * COLUMNS + at / ROWS]);
    REQUIRE(got[2 * at + 1] == 0xAB);
  }

  codes.data = shifted;
  OK(tensorbits_cast(&misaligned, &codes, NULL));
  REQUIRE(memcmp(shifted, want, COUNT) == 0);

  const int64_t none[] = {0, 5};
  DLTensor empty = tensorbits_tensor(NULL, "float32", 2, none);
  OK(tensorbits_cast(&empty, &empty, NULL));

  DLTensor nibbles = tensorbits_tensor(got, "float4_e2m1fn", 2, turned_shape);
  nibbles.strides = sparse;
  FAILS(BAD_SHAPE, "whole bytes", tensorbits_cast(&turned, &nibbles, NULL));
}

static void wrong_arguments(void) {
  static uint8_t codes[COUNT];
  const DLTensor source = tensorbits_tensor(values, "float32", 2, shape);
  const DLTensor out = tensorbits_tensor(codes, "float4_e2m1fn", 2, shape);
  int64_t negative[] = {-1, 2}, huge[] = {INT64_MAX, 4}, turned[] = {COLUMNS, ROWS};
  DLTensor bad;
#define WITH(change) (bad = source, change, tensorbits_cast(&bad, &out, NULL))
  FAILS(BAD_ARGUMENT, "from: expected a pointer", tensorbits_cast(NULL, &out, NULL));
  FAILS(BAD_ARGUMENT, "to: expected a pointer", tensorbits_cast(&source, NULL, NULL));
  FAILS(BAD_ARGUMENT, "expected data", WITH(bad.data = NULL));
  FAILS(BAD_ARGUMENT, "expected a shape", WITH(bad.shape = NULL));
  FAILS(BAD_SHAPE, "found -1", WITH(bad.ndim = -1));
  FAILS(BAD_SHAPE, "found -1", WITH(bad.shape = negative));
  FAILS(BAD_SHAPE, "fits in memory", WITH(bad.shape = huge));
  FAILS(BAD_SHAPE, "fits in memory", WITH(bad.strides = huge));
  FAILS(BAD_SHAPE, "to: expected dims", WITH(bad.shape = turned));
  FAILS(BAD_TYPE, "found int32", WITH(bad.dtype.code = kDLInt));
  FAILS(BAD_TYPE, "4 lanes", WITH(bad.dtype.lanes = 4));
  FAILS(BAD_TYPE, "on the CPU", WITH(bad.device.device_type = (DLDeviceType)2));
  FAILS(BAD_TYPE, "0 bits", WITH(bad = tensorbits_tensor(values, "quaternion", 2, shape)));
  FAILS(BAD_TYPE, "uint8", tensorbits_pack(&source, 4, &out));
  FAILS(BAD_ARGUMENT, "quantized", tensorbits_quantize(&source, NULL, NULL));

  uint32_t nan = 0x7FC00000;
  const int64_t one = 1;
  DLTensor not_a_number = tensorbits_tensor(&nan, "float32", 1, &one);
  DLTensor one_code = tensorbits_tensor(codes, "float4_e2m1fn", 1, &one);
  FAILS(BAD_VALUE, "NaN", tensorbits_cast(&not_a_number, &one_code, NULL));
}

int main(int argc, char **argv) {
  (void)argv;
  // The first row is subnormal.
  for (int at = 0; at < COUNT; at++) {
    values[at] = (float)(at * 7919 % 1009 - 504) * (at < COLUMNS ? 0x1p-140f : 0x1p-7f);
  }
#ifdef __SSE__
  // Any argument turns on flush-to-zero and denormals-are-zero.
  if (argc > 1) _mm_setcsr(_mm_getcsr() | 0x8040);
#else
  (void)argc;
#endif
  printf("version %s\n", tensorbits_version());
  casts_and_packing();
  schemes();
  layouts();
  products();
  unusual_memory();
  wrong_arguments();
  return 0;
}
