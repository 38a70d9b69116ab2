#pragma once

#include <map>
#include <memory>
#include <string>

#include "config/settings.h"
#include "core/status.h"
#include "graph/builder.h"
#include "model/traits.h"

namespace lockstep {

struct ModelSpec;

// A block's mixer, or its feed-forward part. It holds its own sizes and the names of its tensors.
class Part {
 public:
  virtual ~Part() = default;

  virtual std::unique_ptr<Part> Clone() const = 0;
  // From the hidden width to the hidden width. `b` is already in the part's scope.
  virtual Value Build(const Builder& b, Value x, const ModelSpec& model) const = 0;
  // Takes the model.* keys that concern it, and refuses sizes that do not fit together. `model` has
  // taken its own already.
  virtual Status Override(const ModelSettings& s, int64_t hidden_before,
                          const ModelSpec& model) = 0;
  virtual void Describe(const ModelSpec& model, Traits& traits) const = 0;

  std::string scope;  // within its block, such as "self_attn"
};

template <class Self, class Base = Part>
class PartOf : public Base {
 public:
  std::unique_ptr<Part> Clone() const override {
    return std::make_unique<Self>(static_cast<const Self&>(*this));
  }

 private:
  PartOf() = default;
  friend Self;
};

// The parts from which a model's blocks choose, by names such as those of transformers'
// layer_types. A copy has parts of its own.
class Parts {
 public:
  Parts() = default;
  Parts(const Parts& other) {
    for (const auto& [name, part] : other.parts_) parts_[name] = part->Clone();
  }
  Parts& operator=(Parts other) {
    parts_.swap(other.parts_);
    return *this;
  }
  ~Parts() = default;

  bool Has(const std::string& name) const { return parts_.contains(name); }
  template <class T = Part>
  const T& Get(const std::string& name) const {
    return static_cast<const T&>(*parts_.at(name));
  }
  // Makes the part at the first call. A name always means one type.
  template <class T>
  T& Edit(const std::string& name) {
    std::unique_ptr<Part>& part = parts_[name];
    if (!part) part = std::make_unique<T>();
    return static_cast<T&>(*part);
  }

  auto begin() { return parts_.begin(); }
  auto end() { return parts_.end(); }

 private:
  std::map<std::string, std::unique_ptr<Part>> parts_;
};

}  // namespace lockstep
