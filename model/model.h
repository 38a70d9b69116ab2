#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "config/settings.h"
#include "core/status.h"
#include "graph/outline.h"

namespace lockstep {

struct ModelSpec;
struct Teacher;

// The bytes of the files that go with a model's weights, by name.
using ModelFiles = std::map<std::string, std::string>;

// What a preset, a folder or a checkpoint says of a model.
struct ModelCard {
  // Everything as text, to tell whether two models are the same.
  std::string Describe() const;

  std::shared_ptr<const ModelSpec> spec;          // which only model/ looks into
  std::vector<int64_t> eos;                       // the ids that end a document
  std::optional<int64_t> bos;                     // the id that starts one
  std::string folder;                             // the Hugging Face folder; empty for a preset
  std::shared_ptr<const ModelFiles> saved_files;  // a checkpoint's, in place of a folder's
  LoraSettings lora;
  std::shared_ptr<const Teacher> teacher;  // null without distillation
};

// A model that is ready to compile.
struct Model : ModelCard, Outline {    // NOLINT(misc-multiple-inheritance): both are plain data
  std::shared_ptr<const Graph> graph;  // as for one token on one device
};

// The preset, folder or cached model of the Hub that the settings name, with their overrides.
StatusOr<Model> ResolveModel(const ModelSettings& settings);

// Builds the Graph of the card, with that description in place of its own.
StatusOr<Model> BuildModel(ModelCard card, ModelSpec spec);

// The model with only those of its blocks, as a sample to measure costs on.
StatusOr<Model> SampleOfBlocks(const Model& model, std::span<const int64_t> blocks);

// The model with no stored weights, and with random ones that start at most `stddev` wide.
Model WithRandomWeights(const Model& model, float stddev);

// Weights that were trained to give a token's one expert the weight 1 go on doing so, though a new
// model of the same settings would give it its score.
Model WithRoutingOf(const ModelCard& saved, const Model& model);

// How a model differs from the one that some weights were trained as.
struct ModelChanges {
  std::vector<std::string> all;      // such as "model.heads is 8 and was 4"
  std::vector<std::string> barring;  // those that not even a branch may make
};
ModelChanges CompareModels(const ModelCard& saved, const ModelCard& now);

}  // namespace lockstep
