// The reference cases at many layouts. The CPU's lists need 16 ranks, and CUDA's shorter ones 8.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/log.h"
#include "tests/reference/cases.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"

namespace lockstep::test {
namespace {

struct Launch {
  int ranks = 1;
  std::string words;
};
using Launches = std::vector<Launch>;
using Cases = std::vector<ReferenceCase>;

// The launch that has the axes and settings of both.
Launch operator*(const Launch& a, const Launch& b) {
  return {a.ranks * b.ranks, a.words + " " + b.words};
}

// Each of `some` with each of `others`.
Launches operator*(const Launches& some, const Launches& others) {
  Launches all;
  for (const Launch& a : some) {
    for (const Launch& b : others) all.push_back(a * b);
  }
  return all;
}

Launches operator+(Launches some, const Launches& more) {
  some.insert(some.end(), more.begin(), more.end());
  return some;
}

// Settings that take no more ranks.
Launch With(const std::string& words) { return {1, words}; }

Cases CasesWithExperts(bool experts) {
  Cases cases = ListReferenceCases();
  std::erase_if(cases, [&](const ReferenceCase& c) { return c.has_experts != experts; });
  return cases;
}

// In bf16, two cases' routing flips so often that a step's gradient norm is off by 6 or 7%. In
// transformers' own autocast, deepseek-v3's is off by 3% and nemotron-h's by 38%. deepseek-v3-mtp
// and nemotron-h-latent have the same parts.
Cases SteadyInBf16(Cases cases) {
  std::erase_if(cases, [](const ReferenceCase& c) {
    return c.name == "deepseek-v3" || c.name == "nemotron-h";
  });
  return cases;
}

// A test lists its runs with Each and InTurn, and then calls RunAll.
class RanksReference : public OnDevice {
 protected:
  static bool OnCpu() { return GetParam() == DeviceKind::kCpu; }

  void Each(const Cases& cases, const Launches& launches) {
    ASSERT_FALSE(cases.empty());
    for (const Launch& launch : launches) {
      for (const ReferenceCase& reference : cases)
        runs_[launch.ranks].emplace_back(reference, launch.words);
    }
  }

  // Each launch takes one case and not all, unless LOCKSTEP_EVERY_CASE is set.
  void InTurn(const Cases& cases, const Launches& launches) {
    if (cases.empty() || std::getenv("LOCKSTEP_EVERY_CASE") != nullptr)
      return Each(cases, launches);
    for (size_t i = 0; i < launches.size(); ++i) Each({cases[i % cases.size()]}, {launches[i]});
  }

  // Four dense cases take every launch, and the others take turns, so more families add no runs.
  void Widely(const Launches& launches) {
    Cases first;
    Cases others;
    const std::set<std::string> names = {"gpt2", "llama", "qwen2", "qwen3"};
    for (const ReferenceCase& c : dense_) (names.contains(c.name) ? first : others).push_back(c);
    Each(first, launches);
    if (!others.empty()) InTurn(others, launches);
  }

  void RunAll() {
    device_.reset();  // each run opens its own
    for (const auto& [ranks, runs] : runs_) RunInGroups(ranks, runs);
  }

  const Cases dense_ = CasesWithExperts(false);
  const Cases sparse_ = CasesWithExperts(true);
  const Cases llama_ = {{"llama"}};

  const Launch data_ = {2, ""};
  const Launch tensor_ = {2, "parallel.tensor=2"};
  const Launch sequence_ = {2, "parallel.tensor=2 parallel.sequence=true"};
  const Launch ring_ = {2, "parallel.context=2"};
  const Launch ulysses_ = {2, "parallel.context=2 parallel.context_mode=ulysses"};
  const Launch pipeline_ = {2, "parallel.pipeline=2"};
  const Launches axes_ = {data_, tensor_, sequence_, ring_, ulysses_, pipeline_};
  const Launches schedules_ = {{2, "parallel.pipeline=2 parallel.schedule=gpipe"},
                               {2, "parallel.pipeline=2 parallel.schedule=interleaved"},
                               {2, "parallel.pipeline=2 parallel.schedule=zero-bubble"}};
  const Launches precisions_ = {With("run.precision=fp32"), With("run.precision=bf16")};
  const Launch hierarchical_ = With("parallel.collectives=hierarchical parallel.ranks_per_node=2");

 private:
  using Runs = std::vector<std::pair<ReferenceCase, std::string>>;

  // The ranks form as many groups of `size` as they can, which share the runs.
  static void RunInGroups(int size, const Runs& runs) {
    const std::string common = Cat("run.device=", OnCpu() ? "cpu" : "cuda", " data.micro_batch=4 ");
    const int groups = std::max(Everyone().size() / size, 1);
    OnRanks(groups * size, [&](const World& members) {
      const int group = members.rank() / size;
      const World world = members.Split(group);
      for (size_t i = group; i < runs.size(); i += groups) {
        const auto& [reference, words] = runs[i];
        const std::string label = Cat(reference.name, " -n ", size, " ", common, words);
        SCOPED_TRACE(label);
        // A crash leaves no trace but this line.
        if (world.is_root()) Print(Cat("from rank ", members.rank(), ": ", label));
        ExpectAsTransformers(reference, common + words, world);
      }
    });
  }

  std::map<int, Runs> runs_;  // by rank count
};
LS_ON_BOTH_DEVICES(RanksReference);

TEST_P(RanksReference, RankCountsAndMicroBatches) {
  if (!OnCpu()) GTEST_SKIP() << "a GPU takes the shorter list";
  const Launches sizes = {With("data.micro_batch=1"), With("data.micro_batch=2"),
                          With("data.micro_batch=4")};
  InTurn(dense_, Launches{{1}, {2}, {3}} * sizes);
  RunAll();
}

TEST_P(RanksReference, Precisions) {
  Each(dense_, Launches{{1}, {2}} * precisions_);
  RunAll();
}

TEST_P(RanksReference, EachAxisAndSchedule) {
  if (OnCpu()) {
    const Launches axes = axes_ * Launches{With("data.micro_batch=12")};
    Each(dense_, axes);
    Each(sparse_, axes);
    Widely(schedules_);
  } else {
    Each(llama_, (axes_ + schedules_) * Launches{With("data.micro_batch=12")} * precisions_);
  }
  RunAll();
}

TEST_P(RanksReference, Hybrids) {
  if (OnCpu()) GTEST_SKIP() << "the CPU's longer lists have them";
  const Cases hybrids = {{"qwen3.5"},           {"qwen3.5-moe", true}, {"qwen3-next", true},
                         {"kimi-linear", true}, {"nemotron-h", true},  {"nemotron-h-latent", true}};
  const Launches whole = {With("data.micro_batch=12")};
  Each(hybrids, Launches{{1}, data_} * whole);
  Each(SteadyInBf16(hybrids), Launches{{1}, data_} * whole * Launches{precisions_[1]});
  InTurn(hybrids, Launches{ring_, sequence_, ulysses_, ring_, ring_, ulysses_} * whole);
  RunAll();
}

TEST_P(RanksReference, EveryPairOfAxes) {
  if (!OnCpu()) GTEST_SKIP() << "a GPU takes the shorter list";
  InTurn(dense_, Launches{data_} * Launches{tensor_, sequence_, ring_, ulysses_, pipeline_} +
                     Launches{tensor_, sequence_} * Launches{ring_, ulysses_, pipeline_} +
                     Launches{ring_, ulysses_} * Launches{pipeline_});
  RunAll();
}

TEST_P(RanksReference, SizesOfThreeAndManyAxes) {
  if (OnCpu()) {
    Widely({{3, "parallel.context=3"},
            {3, "parallel.pipeline=3 parallel.schedule=interleaved"},
            data_ * sequence_ * ring_ * pipeline_});
  } else {
    const Launches mixes = {
        sequence_ * ring_ * pipeline_ *
            With("parallel.schedule=interleaved parallel.tensor_pieces=2"),
        data_ * ulysses_ * pipeline_ * With("parallel.schedule=zero-bubble memory.recompute=full")};
    Each(llama_, mixes * Launches{With("data.micro_batch=12")} * precisions_);
  }
  RunAll();
}

TEST_P(RanksReference, ZeroAndHierarchicalCollectives) {
  const Launches sharded = {
      {2, "parallel.zero=1"},
      {2, "parallel.zero=2"},
      {2, "parallel.zero=3"},
      Launch{3, "parallel.zero=3"} * hierarchical_,
      Launch{4, "parallel.zero=1 parallel.context=2"} * hierarchical_,
      {4, "parallel.zero=3 parallel.pipeline=2 parallel.schedule=zero-bubble"}};
  if (OnCpu()) {
    Widely(sharded +
           Launches{data_ * sequence_ * ring_ * With("parallel.zero=3 parallel.shard_group=2")});
  } else {
    Each(llama_, sharded * precisions_);
  }
  RunAll();
}

TEST_P(RanksReference, Offload) {
  const auto offload = [](const char* kinds) {
    return With(Cat("memory.offload=", kinds, " memory.offload_pace=1e6"));
  };
  const Launch all = offload("optimizer,weights,activations");
  const Scratch own;
  const Launch on_disk = With("memory.offload_dir=" + Everyone().Broadcast(own.path()));
  Widely({offload("optimizer"), offload("weights"), offload("activations"), all,
          all * on_disk * Launch{2, "parallel.zero=3"}});
  RunAll();
}

TEST_P(RanksReference, Fp8) {
  const Launch fp8 = With("run.precision=fp8");
  Each(dense_, {fp8});
  InTurn(dense_, {data_ * sequence_ * With("parallel.zero=3 memory.recompute=selective") * fp8});
  RunAll();
}

TEST_P(RanksReference, Experts) {
  const Launches split = {
      {1}, {2, "parallel.expert=2"}, Launch{4, "parallel.expert=4"} * hierarchical_};
  const Launch micro_batch = With("data.micro_batch=6");
  Each(sparse_, split * Launches{micro_batch});
  const Cases steady = SteadyInBf16(sparse_);
  const Launch bf16 = micro_batch * With("run.precision=bf16");
  Each(steady, {split[1] * bf16});
  InTurn(steady, {split[0] * bf16, split[2] * bf16});
  RunAll();
}

TEST_P(RanksReference, ExpertsWithEachOtherAxis) {
  if (!OnCpu()) GTEST_SKIP() << "a GPU takes the shorter list";
  const Launches more = {{2, "parallel.expert_tensor=2"},
                         {2, "parallel.zero=3 memory.recompute=full"}};
  InTurn(sparse_,
         (axes_ + schedules_ + more) * Launches{{2, "parallel.expert=2 data.micro_batch=6"}});
  RunAll();
}

}  // namespace
}  // namespace lockstep::test
