#include "parallel/expert/separate_dispatch.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/address_answers.h"
#include "kernels/elementwise.h"
#include "parallel/expert/token_dispatch.h"

// A row travels once to each member that holds any of its experts, as usual. But a member keeps the
// senders' rows separate, so each GEMM has the rows that it would have on the sender, and each
// weight gradient is one micro-batch's. It answers with a row for each choice, and the sender adds
// those in the order of the choices. One sender's load has no useful bound, so a member saves no
// activations: inputs travel again with their gradients.
namespace lockstep {
namespace {

class SeparateDispatcher : public TokenDispatcher {
 public:
  SeparateDispatcher(const RoutingOptions& routing, const Membership& members)
      : routing_(routing), members_(members), own_experts_(routing.experts / members.size) {}

  void Forward(Emitter& e, const Router& router) const override {
    auto& trip = e.Memo<Trip>();
    Chain chain;
    SendChoices(e, router.choices(), trip, chain);
    std::vector here = {e.Input(moe::kX), router.weights()};
    trip.leg->Dispatch(e, here, {}, chain);
    const Tensor answers = RoomForAnswers(e);
    for (int sender = 0; sender < members_.size; ++sender) {
      std::ranges::move(
          trip.experts[sender].ForwardSorted(e, Of(sender, here[0]), Of(sender, here[1]),
                                             ExpectedRows(e), Of(sender, answers)),
          std::back_inserter(chain));
    }
    Answer(e, trip, answers, e.Output(), chain);
    for (const Instruction& instruction : chain) e.Emit(instruction);
  }

  void Backward(Emitter& e, const Tensor& dweights) const override {
    auto& trip = e.Memo<Trip>();
    Chain chain;
    std::vector here = {e.Input(moe::kX), e.OutputGradient()};
    trip.leg->Dispatch(e, here, {}, chain);
    const Tensor answers = RoomForAnswers(e);
    const Tensor of_weights = trip.leg->Parts(e, dweights);
    for (int sender = 0; sender < members_.size; ++sender) {
      std::ranges::move(
          trip.experts[sender].BackwardSorted(e, Of(sender, here[0]), Of(sender, here[1]),
                                              Of(sender, answers), Of(sender, of_weights)),
          std::back_inserter(chain));
      // A Release ends a term of the exact sum.
      for (const int parameter : {moe::kGateUp, moe::kDown, moe::kGateUpBias}) {
        if (const Tensor gradient = e.WeightGradient(parameter))
          chain.push_back(Instruction::Of(kernels::Release{gradient}));
      }
    }
    // Only one member finds a weight's gradient, and the others add zeros to it.
    trip.leg->Combine(e, {&of_weights, 1}, {&dweights, 1}, {}, chain);
    Answer(e, trip, answers, e.InputGradient(moe::kX), chain);
    for (const Instruction& instruction : chain) e.Emit(instruction);
  }

 private:
  struct Trip {
    std::optional<DispatchLeg> leg;
    std::vector<LocalExperts> experts;  // by sender
    Tensor slots;                       // of this rank's choices, among the answers that it gets
    Tensor counts;  // on the host: the answers for each member, then those from each
  };

  Tensor Of(int member, const Tensor& parts) const { return parts.Part(member, members_.size); }

  // Of one sender on one member: the rows at an even load, and the most.
  int64_t ExpectedRows(const Emitter& e) const {
    return CeilDiv(e.Input(moe::kX).rows * routing_.top_k, members_.size);
  }
  int64_t MostRows(const Emitter& e) const {
    return e.Input(moe::kX).rows * std::min(routing_.top_k, own_experts_);
  }

  Tensor RoomForAnswers(Emitter& e) const {
    return e.PartlyFilled(
        e.Temporary(e.Output().dtype, members_.size * MostRows(e), e.Output().cols),
        static_cast<double>(ExpectedRows(e)) / static_cast<double>(MostRows(e)));
  }

  void SendChoices(Emitter& e, const Tensor& choices, Trip& trip, Chain& chain) const {
    const auto run = [&](const auto& kernel) { chain.push_back(Instruction::Of(kernel)); };
    const int64_t members = members_.size;
    const Tensor counts = e.Temporary(DType::kI32, 4 * members, 1);
    const Tensor on_host = e.Temporary(DType::kI32, counts.rows, 1, Role::kCounts);
    trip.leg.emplace(
        e, Group::kExpertsWithin, kernels::Destinations{static_cast<int>(own_experts_)}, choices,
        counts.Part(0, 2), on_host.Part(0, 2), ChanceOfAChoice(routing_, own_experts_), chain);
    trip.counts = on_host.Part(1, 2);

    const Tensor starts = e.Temporary(DType::kI32, members, own_experts_ + 1);
    for (int sender = 0; sender < members; ++sender) {
      chain.push_back(trip.experts.emplace_back().Sort(e, Of(sender, trip.leg->choices()),
                                                       members_.index * own_experts_,
                                                       starts.Rows(sender, 1).Flat(), {}));
    }
    run(kernels::Copy{starts.Cols(own_experts_, 1), counts.Part(2, 4)});

    const kernels::SortChoices own = {choices, e.TemporaryLike(choices),
                                      e.Temporary(DType::kI32, choices.size(), 1),
                                      e.Temporary(DType::kI32, routing_.experts + 1, 1)};
    trip.slots = e.TemporaryLike(choices);
    run(own);
    run(kernels::AddressAnswers{choices, own.slots, own.starts, trip.slots, counts.Part(3, 4),
                                static_cast<int>(MostRows(e))});
    run(kernels::Download{counts, on_host});
  }

  // Sends the answers back, and sums those that arrive into `sums`.
  static void Answer(Emitter& e, const Trip& trip, const Tensor& answers, const Tensor& sums,
                     Chain& chain) {
    const Tensor arrived = e.TemporaryLike(answers);
    chain.push_back(Instruction::Uneven(Group::kExpertsWithin)
                        .Carry(answers, arrived, trip.counts.Part(0, 2), trip.counts.Part(1, 2)));
    chain.push_back(Instruction::Of(kernels::CollectRows{arrived, trip.slots, sums}));
  }

  RoutingOptions routing_;
  Membership members_;
  int64_t own_experts_;
};

}  // namespace

std::shared_ptr<const TokenDispatcher> NewSeparateDispatcher(const RoutingOptions& routing,
                                                             const Membership& members) {
  return std::make_shared<SeparateDispatcher>(routing, members);
}

}  // namespace lockstep
