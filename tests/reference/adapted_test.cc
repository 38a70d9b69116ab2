#include <string>
#include <vector>

#include "tests/reference/cases.h"
#include "tests/support/files.h"
#include "tests/support/jobs.h"
#include "tests/support/ranks.h"

// The cases of tests/reference/adapted, in which peft trains adapters and PyTorch distils.
namespace lockstep::test {
namespace {

struct AdaptedCase {
  std::string name;
  int ranks = 1;
  std::string words;
};

class RanksAsPeftAndPyTorch : public OnDevice {
 protected:
  // Each run takes the next ranks that are free, so most go on side by side.
  void ExpectAll(const std::vector<AdaptedCase>& runs) {
    if (Everyone().size() < 4) GTEST_SKIP() << "needs 4 ranks";
    device_.reset();  // each run opens its own
    for (size_t next = 0; next < runs.size();) {
      std::vector<size_t> run_of_rank;
      for (; next < runs.size() && std::ssize(run_of_rank) + runs[next].ranks <= Everyone().size();
           ++next)
        run_of_rank.insert(run_of_rank.end(), runs[next].ranks, next);
      OnRanks(static_cast<int>(run_of_rank.size()), [&](const World& members) {
        const size_t own = run_of_rank[members.rank()];
        Expect(runs[own], members.Split(static_cast<int>(own)));
      });
    }
  }

 private:
  static void Expect(const AdaptedCase& run, const World& world) {
    SCOPED_TRACE(Cat(run.name, " -n ", run.ranks, " ", run.words));
    const std::string name = "adapted/" + run.name;
    const std::string model = Must(ReadWords("tests/reference/" + name + "/run.toml")).model.from;
    ExpectAsTransformers({name, run.name.ends_with("experts")},
                         Cat("run.device=", GetParam() == DeviceKind::kCpu ? "cpu" : "cuda",
                             " data.micro_batch=12 model.from=", model, " data.train=", model,
                             "/tokens.bin ", run.words),
                         world);
  }
};
LS_ON_BOTH_DEVICES(RanksAsPeftAndPyTorch);

TEST_P(RanksAsPeftAndPyTorch, OnOneRank) {
  ExpectAll({{"lora-llama"},
             {"lora-gpt2"},
             {"lora-nf4"},
             {"lora-experts"},
             {"lora-stacked-experts"},
             {"distill-capped-teacher"},
             {"distill-sparse-teacher"}});
}

TEST_P(RanksAsPeftAndPyTorch, InBf16) {
  const std::string bf16 = "run.precision=bf16";
  ExpectAll({{"lora-llama", 1, bf16}, {"lora-nf4", 1, bf16}, {"distill-capped-teacher", 1, bf16}});
}

TEST_P(RanksAsPeftAndPyTorch, AtLayouts) {
  ExpectAll(
      {{"lora-llama", 4, "parallel.tensor=4 parallel.sequence=true"},
       {"lora-nf4", 4, "parallel.tensor=2 parallel.zero=3 memory.offload=weights"},
       {"lora-experts", 4, "parallel.expert=2 parallel.expert_tensor=2 data.micro_batch=6"},
       {"lora-stacked-experts", 2, "parallel.expert=2 memory.expert_rows=0.5"},
       {"lora-gpt2", 2, "parallel.pipeline=2 parallel.schedule=zbv"},
       {"distill-capped-teacher", 4, "parallel.tensor=2 parallel.context=2"},
       {"distill-sparse-teacher", 4, "parallel.pipeline=2 parallel.expert=2 parallel.zero=3"}});
}

}  // namespace
}  // namespace lockstep::test
