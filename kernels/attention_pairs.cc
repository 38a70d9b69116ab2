#include "kernels/attention_pairs.h"

#include <algorithm>

namespace lockstep::kernels {

double AttentionMask::Pairs() const {
  const auto triangle = [](double side) { return side * (side + 1) / 2; };
  const double length = shape.length;
  const int window = LocalWindow(*this);
  if (window <= 0) return shape.causal ? 0 : triangle(LiveLength(*this));
  const double hidden = triangle(length - window);
  return shape.causal ? std::min(triangle(length) - hidden, length * length / 2)
                      : length * length - hidden;
}

double AttentionMask::ShareWithinDocuments(std::span<const int32_t> ends, int64_t seq_len) const {
  const double most = Pairs();
  const int64_t sequences = std::ssize(ends) / seq_len;
  if (most == 0 || sequences == 0) return 1;
  const int window = LocalWindow(*this);
  double sum = 0;
  for (int64_t sequence = 0; sequence < sequences; ++sequence) {
    const std::span<const int32_t> own = ends.subspan(sequence * seq_len + place.first_key);
    int64_t pairs = 0;
    for (int key = 0; key < shape.length; ++key) {
      const int blind = std::min({own[key] - place.first_query, key + window, shape.length});
      pairs += std::max(blind - (shape.causal ? key : 0), 0);
    }
    sum += std::min(static_cast<double>(pairs), most);
  }
  return sum / most / static_cast<double>(sequences);
}

}  // namespace lockstep::kernels
