#pragma once

#include <algorithm>
#include <vector>

namespace lockstep {

// A model is cut into chunks of neighbouring layers, and this says on which stage each lives.
struct StageMap {
  // Deals the chunks out in turn, as 1F1B and its interleaved form do.
  static StageMap Loop(int stages, int chunks_of_a_stage) {
    StageMap map = {stages, std::vector<int>(stages * chunks_of_a_stage)};
    for (int chunk = 0; chunk < map.chunks(); ++chunk) map.stage_of[chunk] = chunk % stages;
    return map;
  }

  // Deals them down the stages and back up, so the first stage has both ends of the model.
  static StageMap V(int stages) {
    StageMap map = Loop(stages, 2);
    std::reverse(map.stage_of.begin() + stages, map.stage_of.end());
    return map;
  }

  int chunks() const { return static_cast<int>(stage_of.size()); }
  std::vector<int> ChunksOf(int stage) const {
    std::vector<int> own;
    for (int chunk = 0; chunk < chunks(); ++chunk) {
      if (stage_of[chunk] == stage) own.push_back(chunk);
    }
    return own;
  }

  int stages = 1;
  std::vector<int> stage_of = {0};  // by chunk
};

}  // namespace lockstep
