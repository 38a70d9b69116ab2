#pragma once

#include <memory>
#include <vector>

#include "graph/emitter.h"
#include "kernels/document_starts.h"

namespace lockstep {

// What context ranks tell each other for an op that carries something small along a sequence: a
// convolution's last inputs, or a recurrence's state. A rank has one or more spans of positions,
// and its rows are laid out [span][sequence][position]. This base class is that of whole sequences.
class Relay {
 public:
  virtual ~Relay() = default;

  // Whether other ranks have spans too. If not, nothing below `ForSpans` is called.
  virtual bool shared() const { return false; }
  // Where each of this rank's spans lies. The op's first input has its rows.
  virtual std::vector<kernels::DocumentStarts> Spans(const Emitter& e) const {
    return {{e.io().ends(e.sequences()), 0, e.Input(0).rows / e.sequences()}};
  }

  // Calls body(where a span lies, a function that gives its part of a tensor) for each of those.
  template <class Body>
  void ForSpans(const Emitter& e, const Body& body) const {
    const std::vector<kernels::DocumentStarts> spans = Spans(e);
    for (int64_t i = 0; i < std::ssize(spans); ++i)
      body(spans[i], [&](const Tensor& t) { return t ? t.Part(i, std::ssize(spans)) : t; });
  }
  // Takes a summary of each of this rank's spans, one below the other, and returns those of all the
  // ranks' spans in the order of their positions. It is one all-gather, for which no rank waits on
  // another's result.
  virtual std::vector<Tensor> Gather(Emitter& /*e*/, const Tensor& /*own*/) const { return {}; }
  // Where this rank's span `own` stands in that order.
  virtual int PlaceOf(int /*own*/) const { return 0; }
};

// An op that can take a Relay.
class Relayed {
 public:
  virtual ~Relayed() = default;

  virtual std::shared_ptr<const Op> With(std::shared_ptr<const Relay> relay) const = 0;
};

}  // namespace lockstep
