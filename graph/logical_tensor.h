#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/initial_law.h"

namespace lockstep {

// A weight as Hugging Face names and stores it, whatever the layout.
struct LogicalTensor {
  // What the weight is for. Its optimizer, decay and number format follow from that.
  enum Use : uint8_t {
    kEmbedding,  // also a table that is tied to the head
    kHead,
    kHidden,  // the matrix of a block's linear
    kExpert,
    kExpertBias,
    kRouter,  // or another gate of few rows
    kFilter,  // a convolution's taps, or another matrix whose fan-in does not grow with the width
    kGain,
    kBias,
    kRoutingBias,  // has no gradient: its router moves it
    kAdapter,      // one of LoRA's two matrices
    kExpertAdapter,
  };

  // Whose weight it is. The base of adapters and a teacher are *fixed*: they are read from their
  // own files at each launch, and have no masters and no place in a checkpoint.
  enum Owner : uint8_t { kRun, kBase, kTeacher };
  // How files hold it.
  enum Form : uint8_t {
    kVector,      // [rows]
    kMatrix,      // [rows, cols]
    kTransposed,  // [cols, rows], as GPT-2's linears are
  };
  // Each element starts as mean + stddev · a draw from the law.
  struct Initializer {
    float mean = 0;
    float stddev = 0;
    InitialLaw law;
  };
  // muP's factors, from the model at its base width to this one.
  struct MupScales {
    float step = 1;      // of an elementwise optimizer
    float gradient = 1;  // of its elements
  };

  int64_t size() const { return rows * cols; }
  bool has_gradient() const { return use != kRoutingBias; }
  bool lives_with_experts() const {
    return use == kExpert || use == kExpertBias || use == kExpertAdapter;
  }
  bool is_adapter() const { return use == kAdapter || use == kExpertAdapter; }
  bool fixed() const { return owner != kRun; }

  // The name and the shape of the file's tensor, which for a stack holds all its members.
  std::string StoredName() const {
    return stack_size == 0 ? name : name.substr(0, name.rfind('['));
  }
  std::vector<int64_t> StoredShape() const {
    if (!shape.empty()) return shape;
    if (stack_size > 0)
      return use == kExpertBias ? std::vector{stack_size, rows}
                                : std::vector{stack_size, cols, rows};
    if (form == kVector) return {rows};
    return form == kMatrix ? std::vector{rows, cols} : std::vector{cols, rows};
  }

  std::string name;
  Use use = kHidden;
  Form form = kMatrix;
  int64_t rows = 0;
  int64_t cols = 0;
  Initializer initial;
  int layer = 0;  // where it is first used
  // Neighbours may be one tensor in files, each kTransposed and one below the other.
  int64_t stack_size = 0;
  int64_t stack_index = 0;
  bool only_in_training = false;  // so a model's files may lack it
  MupScales mup;
  std::vector<int64_t> shape;  // in files, if that has further dimensions of 1
  Owner owner = kRun;
};

}  // namespace lockstep
