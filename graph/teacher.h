#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "config/settings.h"
#include "graph/graph.h"

namespace lockstep {

// Before the names of a teacher's tensors and nodes.
inline constexpr std::string_view kTeacherPrefix = "teacher.";

// Joins a teacher's forward pass to the student's Graph, and both heads in one loss. The teacher's
// block i runs in the layer of the student's block hosts[i], so every pass treats the two as one
// model, and each pipeline stage has its share of both. The vocabularies must be equally large.
void AddTeacher(Graph teacher, std::span<const int64_t> hosts, const DistillSettings& settings,
                Graph& student);

}  // namespace lockstep
