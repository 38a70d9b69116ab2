#include "model/hf/quantized.h"

#include <array>
#include <cmath>

#include "core/fp8.h"
#include "core/json.h"

namespace lockstep {
namespace {

constexpr int64_t kMxBlock = 32;  // values that share a scale, two in a byte

bool HoldsBytes(const StoredTensor& tensor, const char* dtype) {
  double count = 1;
  for (const int64_t extent : tensor.shape) count *= static_cast<double>(extent);
  return tensor.dtype == dtype && count == static_cast<double>(tensor.bytes);
}

// The rows and columns of a block; zeros if the config does not give them.
std::array<int64_t, 2> BlockOf(const Json& quantization) {
  const Json size = quantization.value("weight_block_size", Json());
  const auto is_size = [](const Json& n) {
    return n.is_number_unsigned() && n > 0 && n <= 1 << 24;
  };
  if (!size.is_array() || size.size() != 2 || !std::ranges::all_of(size, is_size)) return {};
  return {size[0], size[1]};
}

// value = code · the scale of its block.
StatusOr<StoredTensor> FromFp8(const StoredTensor& codes, const StoredTensor& scales,
                               std::array<int64_t, 2> block) {
  if (!HoldsBytes(codes, "F8_E4M3") || codes.shape.size() != 2 || !scales.readable() ||
      scales.shape !=
          std::vector{CeilDiv(codes.shape[0], block[0]), CeilDiv(codes.shape[1], block[1])})
    return BadInput("it is no F8_E4M3 matrix with a scale for each block of ", Join(block, " x "));
  StoredTensor values = codes;
  values.decode = [=](int64_t i) {
    const int64_t cols = codes.shape[1];
    const float scale = scales.At(i / cols / block[0] * scales.shape[1] + i % cols / block[1]);
    return scale * static_cast<float>(codes.file.At<E4M3>(codes.offset + i));
  };
  return values;
}

// The blocks are [expert, out, in / 32, 16], with the earlier value in a byte's low half, and the
// scales are powers of two. The values are [expert, in, out].
StatusOr<StoredTensor> FromMxfp4(const StoredTensor& blocks, const StoredTensor& scales) {
  const std::vector<int64_t>& shape = blocks.shape;
  if (!HoldsBytes(blocks, "U8") || !HoldsBytes(scales, "U8") || shape.size() != 4 ||
      shape[3] != kMxBlock / 2 || scales.shape != std::vector(shape.begin(), shape.end() - 1))
    return BadInput("its blocks and scales are not those of MXFP4");
  const int64_t in = shape[2] * kMxBlock;
  const int64_t out = shape[1];
  StoredTensor values = blocks;
  values.shape = {shape[0], in, out};
  values.decode = [=](int64_t i) {
    constexpr std::array kMagnitudes = {0.F, 0.5F, 1.F, 1.5F, 2.F, 3.F, 4.F, 6.F};
    const int64_t at = (i / (in * out) * out + i % out) * in + i / out % in;
    const int code = blocks.file.At<uint8_t>(blocks.offset + at / 2) >> (at % 2 * 4);
    const int exponent = scales.file.At<uint8_t>(scales.offset + at / kMxBlock) - 127;
    return std::ldexp(code & 8 ? -kMagnitudes[code & 7] : kMagnitudes[code & 7], exponent);
  };
  return values;
}

}  // namespace

bool CanDequantize(const Json& quantization) {
  if (!quantization.is_object()) return false;
  const std::string method = TextAt(quantization, "quant_method");
  return method == "mxfp4" || (method == "fp8" && BlockOf(quantization)[0] > 0);
}

Status Dequantize(const Json& quantization, StoredTensors& tensors) {
  if (!CanDequantize(quantization)) return OkStatus();
  const bool fp8 = quantization["quant_method"] == "fp8";
  const std::string_view suffix = fp8 ? "_scale_inv" : "_scales";
  for (const auto& [scales_name, scales] : StoredTensors(tensors)) {
    if (!scales_name.ends_with(suffix)) continue;
    const std::string name = scales_name.substr(0, scales_name.size() - suffix.size());
    const auto codes = tensors.extract(fp8 ? name : name + "_blocks");
    if (!codes)
      return BadInput(scales.file.path(), " holds ", scales_name, ", but nothing that it scales");
    const StatusOr<StoredTensor> values =
        fp8 ? FromFp8(codes.mapped(), scales, BlockOf(quantization))
            : FromMxfp4(codes.mapped(), scales);
    LS_ASSIGN(tensors[name], Within(Cat(scales.file.path(), ": ", name), values));
    tensors.erase(scales_name);
  }
  return OkStatus();
}

}  // namespace lockstep
