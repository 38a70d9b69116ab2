#include "train/metrics/weights_checksum.h"

#include "core/hash.h"
#include "kernels/logical_checksum.h"

namespace lockstep {

uint64_t WeightsChecksum(Trainer& trainer, const World& world) {
  Executor& executor = trainer.executor();
  const Tensor slot = trainer.program().io.checksums.Rows(0, 1);
  const Tensor total = executor.Bind(slot);
  executor.stream().Zero(total.data(), total.bytes());
  for (const ShardRect& rect : trainer.state().rects) {
    if (!rect.counted()) continue;
    const LogicalTensor& tensor = trainer.state().tensors[rect.tensor];
    const uint64_t corner = Hash(tensor.name, 0) + rect.first_row * tensor.cols + rect.first_col;
    executor.WithRows(
        rect.Of(&Trainable::masters), /*writes=*/false, [&](const Tensor& rows, int64_t first) {
          kernels::Launch(
              executor.stream(),
              kernels::LogicalChecksum{rows, total, corner + first * tensor.cols, tensor.cols});
        });
  }
  uint64_t own = 0;
  executor.Download(&own, slot);
  return world.WrappingSum(own);
}

}  // namespace lockstep
