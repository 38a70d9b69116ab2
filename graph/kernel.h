#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <tuple>

#include "graph/scalar_text.h"
#include "kernels/kernel.h"

// A kernel of kernels/, with its type erased.
namespace lockstep {

struct Operand {
  Tensor tensor;
  bool written = false;
};

// A kernel's arguments other than its tensors. Instructions that differ only in those share one.
class Kernel {
 public:
  virtual ~Kernel() = default;

  virtual const char* name() const = 0;
  // Those that are not zero, as " name=value" each.
  virtual std::string Scalars() const = 0;
  virtual double flops() const = 0;
  // The least that it must read and write.
  virtual int64_t bytes(std::span<const Operand> operands) const = 0;
  virtual int64_t ScratchBytes(DeviceKind device) const = 0;
  // `buffers` holds the address of each buffer that an operand may name.
  virtual void Launch(Stream& stream, std::span<const Operand> operands,
                      std::span<std::byte* const> buffers) const = 0;
};

template <class K>
class KernelOf : public Kernel {
 public:
  explicit KernelOf(const K& arguments) : arguments_(arguments) {}

  const char* name() const override { return K::kName; }
  std::string Scalars() const override { return ScalarText::Of(arguments_); }
  double flops() const override {
    if constexpr (requires { arguments_.flops(); }) return arguments_.flops();
    return 0;
  }
  int64_t bytes(std::span<const Operand> operands) const override {
    if constexpr (requires { arguments_.bytes(); }) return arguments_.bytes();
    int64_t sum = 0;
    for (const Operand& operand : operands) sum += operand.tensor.bytes();
    if constexpr (requires { arguments_.extra_bytes(); }) sum += arguments_.extra_bytes();
    return sum;
  }
  int64_t ScratchBytes([[maybe_unused]] DeviceKind device) const override {
    if constexpr (requires { arguments_.ScratchBytes(device); }) {
      return arguments_.ScratchBytes(device);
    }
    return 0;
  }
  void Launch(Stream& stream, std::span<const Operand> operands,
              std::span<std::byte* const> buffers) const override {
    kernels::Launch(stream, With(operands, buffers));
  }

  K With(std::span<const Operand> operands, std::span<std::byte* const> buffers = {}) const {
    K bound = arguments_;
    auto next = operands.begin();
    const auto bind = [&](Tensor& field) {
      if (!field) return;
      field = (next++)->tensor;
      if (!buffers.empty()) field.base = buffers[field.buffer];
    };
    std::apply([&](auto&... fields) { (bind(fields), ...); }, bound.operands());
    return bound;
  }

 private:
  K arguments_;
};

}  // namespace lockstep
