#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "config/settings.h"
#include "core/status.h"
#include "graph/instruction.h"
#include "graph/step_io.h"
#include "kernels/elementwise_update.h"

namespace lockstep {

// State that an optimizer keeps for each element of a weight. It starts as zeros, changes only in
// the update, and is saved as optimizer/TENSOR/NAME.
struct Slot {
  // A moment in FP8 is followed by the ranges of its groups, and checkpoints hold the two as one.
  bool saved() const { return group == 1; }

  std::string name;
  DType dtype = DType::kF32;
  int64_t group = 1;  // so many neighbouring weights share one element
};

// Flat views of equal length, of all that is kept about some weights.
struct Trainable {
  Trainable Rows(int64_t first, int64_t count) const {
    Trainable run = {weights.Rows(first, count),
                     gradients ? gradients.Rows(first, count) : Tensor{},
                     masters.Rows(first, count), slots};
    for (Tensor& slot : run.slots) slot = slot.Rows(first, count);
    return run;
  }

  // The weights, if an update should write them as it goes.
  Tensor narrow_weights() const { return weights.dtype == DType::kBf16 ? weights : Tensor{}; }

  Tensor weights;
  Tensor gradients;           // absent if no optimizer trains the weights
  Tensor masters;             // in fp32 training, the weights themselves
  std::vector<Tensor> slots;  // in the order that the optimizer declares them
};

// Picks one of those views, as &Trainable::masters does.
using StateView = std::function<Tensor(const Trainable&)>;

// What may differ between the tensors that one optimizer trains.
struct StepOptions {
  bool operator==(const StepOptions&) const = default;

  float weight_decay = 0;
  float lr_scale = 1;
  int64_t frozen_until = 0;  // the step after which the tensor's slots started from zeros
  float eps_scale = 1;
};

// What an optimizer's kernels read beside the state. The step's gradient norm is in `io` by then.
struct UpdateInputs {
  const StepIo& io;
  StepOptions options;
  kernels::LogicalPlace place;  // of the elements in their tensor, which keys random rounding
};

// State of its own shape that an optimizer keeps for each whole matrix, in f32. Only the rank that
// transforms the matrix holds it. It too starts as zeros, and changes only in the update.
struct MatrixSlot {
  std::string name;
  int64_t rows = 1;
  int64_t cols = 1;
};

// Whole matrices of one shape. In each tensor they stand one below the other.
struct MatrixStack {
  // What tells a matrix from the others, alike at every layout.
  struct Label {
    int64_t number = 0;  // among the model's, in which those of one shape are neighbours
    uint64_t key = 0;    // of its random values
  };

  int64_t count() const { return std::ssize(labels); }
  int64_t rows() const { return directions.rows / count(); }
  int64_t cols() const { return directions.cols; }

  Tensor directions;          // f32
  std::vector<Tensor> slots;  // in the order that the optimizer declares them
  std::vector<Label> labels;
};

// The two further steps of an optimizer that needs each matrix whole. The compiler brings a
// matrix's shards together on one rank for the first, and takes the result back for the second.
class WholeMatrixSteps {
 public:
  virtual ~WholeMatrixSteps() = default;

  virtual std::vector<MatrixSlot> SlotsOfAMatrix(int64_t /*rows*/, int64_t /*cols*/) const {
    return {};
  }
  // Whether Transform needs LAPACK or cuSOLVER.
  virtual bool factorizes() const { return false; }

  // Changes the stack's directions in place.
  virtual void Transform(const MatrixStack& stack, Buffers& buffers, Routine& routine) const = 0;
  // Moves some elements along the direction in place of their gradient. They belong to matrices
  // of these sizes.
  virtual Instruction Apply(const Trainable& shard, const UpdateInputs& in, int64_t rows,
                            int64_t cols) const = 0;
};

class Compressor;

// An optimizer knows no ranks. Sharding, offload, checksums, checkpoints and plans loop over the
// slots that it declares.
class Optimizer {
 public:
  explicit Optimizer(std::vector<Slot> slots) : slots_(std::move(slots)) {}
  virtual ~Optimizer() = default;

  const std::vector<Slot>& slots() const { return slots_; }
  // Refuses the settings that it does not work with.
  virtual Status Check(const Settings& /*settings*/) const { return OkStatus(); }
  // The tensors that it does not take are left to AdamW.
  virtual bool Takes(const LogicalTensor& /*tensor*/) const { return true; }
  // Whether Step ignores the place, so that one kernel can span many tensors.
  virtual bool spans_tensors() const { return false; }
  // muP's factor on the learning rate of a tensor that it takes.
  virtual float MupLrScale(const LogicalTensor& tensor) const { return tensor.mup.step; }

  // Updates some elements. With whole_matrix(), it only leaves a direction in place of the
  // gradient.
  virtual Instruction Step(const Trainable& state, const UpdateInputs& in) const = 0;
  virtual const WholeMatrixSteps* whole_matrix() const { return nullptr; }
  // What takes the place of the sum of all matrices' gradients between nodes.
  virtual const Compressor* compressor() const { return nullptr; }

 private:
  std::vector<Slot> slots_;
};

// Makes an optimizer whose GEMMs, if it has any, are in `dtype`.
using OptimizerFactory = std::unique_ptr<Optimizer> (*)(const OptimizerSettings&, DType dtype);

// By optimizer.name. Each file optim/optimizers/NAME.cc defines optimizers::NAME::New.
std::map<std::string, OptimizerFactory>& Optimizers();

// The slots of moments in the number format that optimizer.moments asks for.
std::vector<Slot> MomentSlots(const OptimizerSettings& settings,
                              std::initializer_list<std::string> names);

}  // namespace lockstep
