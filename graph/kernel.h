#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "graph/scalar_text.h"
#include "kernels/kernel.h"

// A kernel of kernels/, with its type erased.
namespace lockstep {

struct Operand {
  Tensor tensor;
  bool written = false;
};

// A kernel's arguments other than its tensors. Instructions that differ only in those share one.
// kernels/kernel.h says what each answer means.
class Kernel {
 public:
  using Operands = std::span<const Operand>;
  using Pointer = std::shared_ptr<const Kernel>;

  virtual ~Kernel() = default;

  // Whether this is a KernelOf<K>.
  template <class K>
  bool Is() const {
    return type_ == &type_tag<K>;
  }
  const kernels::Traits& traits() const { return traits_; }

  virtual const char* name() const = 0;
  // The scalar arguments that are not zero, as " name=value" each.
  virtual std::string Scalars() const = 0;
  // The tensors that the kernel was made with.
  virtual std::vector<Operand> OwnOperands() const = 0;
  virtual double flops() const = 0;
  // The least that it must read and write.
  virtual int64_t bytes(Operands operands) const = 0;

  virtual kernels::Choice Choose(const Target& target, Operands operands) const = 0;
  virtual kernels::Pricing PricingOn(const Target& target, Operands operands) const = 0;
  virtual int64_t ScratchBytes(const Target& target, Operands operands) const = 0;

  // Whether it is a GEMM and no more, in which each row of the one result comes from the same row
  // of the first operand.
  virtual bool IsPlainGemm() const = 0;
  // This kernel on tensors of other shapes.
  virtual Pointer Rebound(Operands operands) const = 0;
  // This kernel, overwriting the result that it now adds to. Null if it does not add, or must.
  virtual Pointer Overwriting(Operands operands) const = 0;
  // A fused GEMM's two kernels. Empty for any other.
  virtual std::vector<Pointer> Unfused(Operands operands) const = 0;

  // `buffers` holds the address of each buffer that an operand may name.
  virtual void Launch(Stream& stream, Operands operands,
                      std::span<std::byte* const> buffers) const = 0;

 protected:
  // Its address stands for K. It is not constant, so that no linker merges two.
  template <class K>
  static inline char type_tag = 0;

  Kernel(const char* type, kernels::Traits traits) : type_(type), traits_(traits) {}

 private:
  const char* type_;
  kernels::Traits traits_;
};

template <class K>
class KernelOf final : public Kernel {
 public:
  explicit KernelOf(const K& arguments) : Kernel(&type_tag<K>, TraitsOf()), arguments_(arguments) {}

  const char* name() const override { return K::kName; }
  std::string Scalars() const override { return ScalarText(arguments_); }
  std::vector<Operand> OwnOperands() const override {
    std::vector<Operand> operands;
    const auto list = [&]<class Field>(const Field& field) {
      if (field) operands.push_back({field, std::is_same_v<Field, kernels::Out>});
    };
    K own = arguments_;
    std::apply([&](const auto&... fields) { (list(fields), ...); }, own.operands());
    return operands;
  }
  double flops() const override {
    if constexpr (requires { arguments_.flops(); }) return arguments_.flops();
    return 0;
  }
  int64_t bytes(Operands operands) const override {
    if constexpr (requires { arguments_.bytes(); }) return arguments_.bytes();
    int64_t sum = 0;
    for (const Operand& operand : operands) sum += operand.tensor.bytes();
    if constexpr (requires { arguments_.extra_bytes(); }) sum += arguments_.extra_bytes();
    return sum;
  }

  kernels::Choice Choose(const Target& target, Operands operands) const override {
    if constexpr (requires { &K::Choose; }) return With(operands).Choose(target);
    return {};
  }
  kernels::Pricing PricingOn(const Target& target, Operands operands) const override {
    if constexpr (requires { &K::PricingOn; }) return With(operands).PricingOn(target);
    return {traits().kind};
  }
  int64_t ScratchBytes(const Target& target, Operands operands) const override {
    if constexpr (requires { &K::ScratchBytes; }) return With(operands).ScratchBytes(target);
    return 0;
  }

  bool IsPlainGemm() const override {
    if constexpr (requires { &K::IsPlainGemm; }) return arguments_.IsPlainGemm();
    return false;
  }
  Pointer Rebound(Operands operands) const override { return Erased(With(operands)); }
  Pointer Overwriting(Operands operands) const override {
    if constexpr (TraitsOf().can_overwrite) {
      K own = With(operands);
      if (std::exchange(own.accumulate, false)) return Erased(own);
    }
    return nullptr;
  }
  std::vector<Pointer> Unfused(Operands operands) const override {
    if constexpr (requires { typename K::Epilogue; }) {
      const K fused = With(operands);
      return {Erased(fused.gemm), Erased<typename K::Epilogue>(fused)};
    }
    return {};
  }

  void Launch(Stream& stream, Operands operands,
              std::span<std::byte* const> buffers) const override {
    kernels::Launch(stream, With(operands, buffers));
  }

  K With(Operands operands, std::span<std::byte* const> buffers = {}) const {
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
  static constexpr kernels::Traits TraitsOf() {
    if constexpr (requires { K::kTraits; }) return K::kTraits;
    return {};
  }
  template <class Other>
  static Pointer Erased(const Other& arguments) {
    return std::make_shared<KernelOf<Other>>(arguments);
  }

  K arguments_;
};

}  // namespace lockstep
