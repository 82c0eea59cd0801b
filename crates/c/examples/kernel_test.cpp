// A test of two kernels against tensorbits: one that quantises to MXFP4, and one that multiplies.
// The kernels here are plain loops. Yours would run on a device and copy their results back.

#include <tensorbits.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

constexpr int64_t rows = 32, depth = 256;
constexpr float e2m1_values[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};

void require(tensorbits_status status) {
  if (status != TENSORBITS_STATUS_OK) {
    std::fprintf(stderr, "%s\n", tensorbits_last_error());
    std::exit(2);
  }
}

// The buffers of an MXFP4 matrix, and their description. That points into the object itself.
struct Mxfp4 {
  std::vector<uint8_t> data = std::vector<uint8_t>(rows * depth / 2);
  std::vector<uint8_t> scales = std::vector<uint8_t>(rows * depth / 32);
  int64_t shape[2] = {rows, depth}, scale_shape[2] = {rows, depth / 32};
  DLTensor data_tensor = tensorbits_tensor(data.data(), "float4_e2m1fn", 2, shape);
  DLTensor scale_tensor = tensorbits_tensor(scales.data(), "float8_e8m0fnu", 2, scale_shape);
  tensorbits_quantized description{};

  Mxfp4() {
    description.scheme = "mxfp4";
    description.ndim = 2;
    description.shape = shape;
    description.data = &data_tensor;
    description.scales = &scale_tensor;
  }
  Mxfp4(const Mxfp4 &) = delete;

  tensorbits_operand operand() const { return {nullptr, &description}; }

  float value(int64_t at) const {
    int code = data[at / 2] >> (at % 2 * 4);
    return std::ldexp(e2m1_values[code & 7], scales[at / 32] - 127) * (code & 8 ? -1 : 1);
  }
};

void quantize_kernel(const std::vector<float> &values, Mxfp4 &out, bool high_nibble_first) {
  for (size_t block = 0; block < out.scales.size(); block++) {
    float largest = 0;
    for (size_t at = block * 32; at < block * 32 + 32; at++) {
      largest = std::max(largest, std::abs(values[at]));
    }
    int exponent = std::ilogb(largest) - 2;
    out.scales[block] = static_cast<uint8_t>(exponent + 127);
    for (size_t at = block * 32; at < block * 32 + 32; at++) {
      float magnitude = std::abs(std::ldexp(values[at], -exponent));
      int code = 0;
      while (code < 7 && magnitude > (e2m1_values[code] + e2m1_values[code + 1]) / 2) code++;
      code |= std::signbit(values[at]) ? 8 : 0;
      out.data[at / 2] |= static_cast<uint8_t>(code << ((at % 2 != high_nibble_first) * 4));
    }
  }
}

std::vector<float> gemm_kernel(const Mxfp4 &a, int64_t depth_used) {
  std::vector<float> product(rows * rows);
  for (int64_t at = 0; at < rows * rows; at++) {
    for (int64_t k = 0; k < depth_used; k++) {
      product[at] += a.value(at / rows * depth + k) * a.value(at % rows * depth + k);
    }
  }
  return product;
}

int main() {
  std::mt19937 generator;
  std::normal_distribution<float> normal;
  std::vector<float> values(rows * depth);
  std::generate(values.begin(), values.end(), [&] { return normal(generator); });

  Mxfp4 want;
  DLTensor source = tensorbits_tensor(values.data(), "float32", 2, want.shape);
  require(tensorbits_quantize(&source, &want.description, nullptr));

  bool passed = true;
  for (bool is_faulty : {false, true}) {
    Mxfp4 got;
    quantize_kernel(values, got, is_faulty);
    tensorbits_diff_report diff;
    require(tensorbits_diff(got.operand(), want.operand(), &source, &diff));
    passed &= is_faulty ? std::string(diff.cause) == "swapped_nibbles" : diff.count == 0;

    // The faulty product forgets the last block of K.
    std::vector<float> product = gemm_kernel(want, is_faulty ? depth - 32 : depth);
    int64_t shape[] = {rows, rows};
    DLTensor d = tensorbits_tensor(product.data(), "float32", 2, shape);
    tensorbits_check_report check;
    require(tensorbits_check_mma(want.operand(), want.operand(), nullptr, &d, "sm100_tcgen05",
                                 nullptr, &check));
    passed &= (check.wrong > 0) == is_faulty;
    std::printf("%s kernels:\n%s\n%s\n\n", is_faulty ? "Faulty" : "Right", diff.text, check.text);
  }
  return passed ? 0 : 1;
}
