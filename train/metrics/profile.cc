#include "train/metrics/profile.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <map>

#include "core/io/file.h"
#include "core/log.h"

namespace lockstep {
namespace {

// Bytes a second, read and written, of the fastest of a few copies.
double CopyBandwidth(Executor& executor) {
  const std::span<std::byte> idle = executor.Idle();
  const int64_t bytes = std::min<int64_t>(std::ssize(idle) / 512 * 256, 1 << 30);
  Stream& stream = executor.stream();
  const auto stamps = NewStamps(stream.device().kind());
  for (int i = 0; i < 4; ++i) {
    stamps->Begin(stream, "copy");
    stream.Copy(idle.data(), idle.data() + bytes, bytes);
    stamps->End(stream);
  }
  stream.Synchronize();
  const std::vector<double> at = stamps->Seconds();
  return 2 * static_cast<double>(bytes) /
         std::max(std::min({at[3] - at[2], at[5] - at[4], at[7] - at[6]}), 1e-9);
}

}  // namespace

Profile::Profile(Executor& executor, const World& world)
    : executor_(executor), world_(world), stamps_(NewStamps(executor.stream().device().kind())) {
  const auto before = [this](const Instruction& instruction, Stream& stream) {
    spans_.push_back({&instruction});
    stamps_->Begin(stream, instruction.name());
  };
  const auto after = [this](const Instruction&, Stream& stream) { stamps_->End(stream); };
  observation_ = executor.Observe({before, after});
  world.Sum(0);  // so that the ranks' clocks start together
}

Status Profile::Finish(const std::string& dir) {
  const std::vector<std::string> events = world_.Gather(TraceEvents(world_.rank(), Spans()));
  return world_.OnRoot([&] {
    const std::string table = Table();
    Print(table);
    LS_TRY(WriteText(dir + "/profile.txt", table + "\n"));
    return WriteText(dir + "/trace.json", TraceFile(events));
  });
}

std::vector<Span> Profile::Spans() {
  executor_.stream().Synchronize();
  const std::vector<double> seconds = stamps_->Seconds();
  for (size_t i = 0; i < spans_.size(); ++i)
    spans_[i] = {spans_[i].instruction, seconds[2 * i], seconds[2 * i + 1]};
  return spans_;
}

std::string Profile::Table() {
  const double bandwidth = CopyBandwidth(executor_);
  struct Line {
    int calls = 0;
    double seconds = 0;
    double flops = 0;
    double bytes = 0;
    double speed = 1;  // the peak of its GEMMs over that in bf16
  };
  std::map<std::string, Line> lines;
  double step = 0;
  for (const auto& [instruction, start, end] : Spans()) {
    step = std::max(step, end);
    Line& line = lines[LabelOf(*instruction)];
    ++line.calls;
    line.seconds += end - start;
    if (instruction->communicates()) continue;
    line.flops += flops_.Of(*instruction);
    if (IsFp8(instruction->operands[0].tensor.dtype)) line.speed = 2;
    line.bytes += static_cast<double>(instruction->kernel->bytes(instruction->operands));
  }
  std::vector<std::pair<std::string, Line>> sorted(lines.begin(), lines.end());
  std::ranges::sort(sorted, {}, [](const auto& entry) { return -entry.second.seconds; });

  const double peak = executor_.stream().device().PeakFlops();
  std::string table = absl::StrFormat(
      "rank 0: %.2f ms; bounds are %.4g TFLOP/s, twice that in fp8, and %.4g GB/s as a copy "
      "moves\n%9s %6s %6s %9s "
      "%9s %8s  op",
      1e3 * step, peak / 1e12, bandwidth / 1e9, "ms", "step", "calls", "TFLOP/s", "GB/s",
      "of bound");
  for (const auto& [label, line] : sorted) {
    const double time = std::max(line.seconds, 1e-9);
    absl::StrAppendFormat(
        &table, "\n%9.3f %5.1f%% %6d %9.4g %9.0f %7.0f%%  %s", 1e3 * time, 100 * time / step,
        line.calls, line.flops / time / 1e12, line.bytes / time / 1e9,
        100 * std::max(line.flops / (peak * line.speed), line.bytes / bandwidth) / time, label);
  }
  return table;
}

}  // namespace lockstep
