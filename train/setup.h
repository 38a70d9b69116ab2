#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <vector>

#include "dist/topology/topology.h"
#include "train/resume.h"

namespace lockstep {

// Facts about a run that take all ranks to know.
struct Setup {
  std::string device_name;
  double peak_flops = 0;  // of all ranks
  int64_t parameters = 0;
  int64_t planned_bytes = 0;  // of the largest rank
  int64_t offloaded_bytes = 0;
  const ResumePoint* resume_point = nullptr;
  std::vector<Place> places;
  std::vector<int64_t> bytes_by_role;  // the most on any rank
};

// The first line of the metrics.
std::string SetupLine(const Job& job, const Setup& setup);
// Prints the facts of SetupLine for people.
void PrintSetup(const Job& job, const Setup& setup, const Inputs& inputs);
// A line for each reason that keeps a kernel of the training step off a GPU's fast path.
std::vector<std::string> SlowPaths(const Program& program, const Target& target);

// The metrics' form of the tokens read by source, and of the fields `changes` and `notes`.
nlohmann::ordered_json ToJson(const Cursors& cursors);
nlohmann::ordered_json ToJson(const Amendment& amendment);

}  // namespace lockstep
