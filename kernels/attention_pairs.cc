#include "kernels/attention_pairs.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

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

// A pair is left if no document ends between its key and its query. The sum goes by diagonals.
double AttentionMask::LikelyShare(int64_t document_tokens) const {
  const double most = Pairs();
  if (most == 0 || document_tokens == 0) return 1;
  const double goes_on = 1 - 1 / static_cast<double>(document_tokens);
  const int nearest = shape.causal ? 0 : 1 - shape.length;
  const int window = LocalWindow(*this);
  double left = std::pow(goes_on, std::max(nearest + place.first_query - place.first_key, 0));
  double pairs = 0;
  for (int diagonal = nearest; diagonal < window && left > 1e-9; ++diagonal) {
    pairs += left * (shape.length - std::abs(diagonal));
    left *= goes_on;
  }
  return std::min(pairs / most, 1.0);
}

}  // namespace lockstep::kernels
