#include "model/model.h"

#include <algorithm>
#include <set>
#include <stdexcept>

#include "graph/lora.h"
#include "graph/teacher.h"
#include "model/family.h"
#include "model/feed_forward/moe.h"
#include "model/hf/hf_config.h"
#include "model/mup.h"
#include "model/teacher.h"

namespace lockstep {
namespace {

// What the compiler takes for granted of a whole model.
Status CheckFlow(const Graph& graph) {
  std::vector<bool> used(graph.values.size());
  std::vector<bool> read(graph.parameters.size());
  for (const Node& node : graph.nodes) {
    for (const int input : node.inputs) used[input] = true;
    for (const int p : node.parameters) read[p] = true;
  }
  for (const Node& node : graph.nodes) {
    if (!std::ranges::all_of(node.outputs, [&](int value) { return used[value]; }))
      return BadInput("a value of `", node.name, "` is never used");
  }
  if (std::ranges::count_if(
          graph.nodes, [](const Node& n) { return n.outputs.empty() && !n.only_in_training; }) != 1)
    return BadInput("it must end with one NextTokenLoss");
  std::set<std::string_view> names;
  for (const LogicalTensor& tensor : graph.tensors) {
    if (!names.insert(tensor.name).second)
      return BadInput("two weights are named `", tensor.name, "`");
  }
  return std::find(read.begin(), read.end(), false) == read.end()
             ? OkStatus()
             : BadInput("a table is never used");
}

StatusOr<Graph> BuildGraph(const ModelSpec& spec) {
  Graph graph;
  try {
    spec.family->build(Builder(graph, spec.init_stddev), spec);
  } catch (const std::invalid_argument& error) {
    return BadInput(error.what());
  }
  LS_TRY(CheckFlow(graph));
  if (spec.mup_base_hidden > 0) ApplyMup(spec, graph);
  return graph;
}

}  // namespace

std::string ModelCard::Describe() const { return Cat(spec->Describe().Text(), "eos=", Join(eos)); }

StatusOr<Model> BuildModel(ModelCard card, ModelSpec spec) {
  StatusOr<Graph> graph = BuildGraph(spec);
  LS_TRY(Within(spec.architecture.empty() ? spec.family->name
                                          : Cat("the architecture `", spec.architecture, "`"),
                graph.status()));
  if (card.lora.rank > 0) LS_TRY(AddAdapters(card.lora, *graph));
  if (const Teacher* teacher = card.teacher.get()) {
    LS_ASSIGN(Graph of_teacher, BuildGraph(*teacher->card.spec));
    AddTeacher(std::move(of_teacher), teacher->hosts, teacher->settings, *graph);
  }
  card.spec = std::make_shared<ModelSpec>(std::move(spec));
  return Model{std::move(card), Outline::Of(*graph), std::make_shared<Graph>(*std::move(graph))};
}

StatusOr<Model> SampleOfBlocks(const Model& model, std::span<const int64_t> blocks) {
  ModelSpec spec = *model.spec;
  spec.blocks.clear();
  for (const int64_t block : blocks) spec.blocks.push_back(model.spec->blocks[block]);
  ModelCard card = static_cast<const ModelCard&>(model);
  if (card.teacher) card.teacher = std::make_shared<Teacher>(card.teacher->OfBlocks(blocks));
  return BuildModel(card, spec);
}

Model WithRandomWeights(const Model& model, float stddev) {
  ModelSpec spec = *model.spec;
  spec.init_stddev = std::min(spec.init_stddev, stddev);
  ModelCard card = static_cast<const ModelCard&>(model);
  card.lora.from.clear();
  if (card.teacher) {
    const auto teacher = std::make_shared<Teacher>(*card.teacher);
    teacher->card = static_cast<ModelCard>(
        WithRandomWeights(*BuildModel(teacher->card, *teacher->card.spec), stddev));
    card.teacher = teacher;
  }
  Model random = *BuildModel(card, spec);
  random.folder.clear();
  return random;
}

Model WithRoutingOf(const ModelCard& saved, const Model& model) {
  const auto has_one_expert = [](const ModelSpec& spec) {
    return spec.parts.Has(kMoe) && spec.parts.Get<MoeSpec>(kMoe).routing.top_k == 1;
  };
  if (!has_one_expert(*saved.spec) || !has_one_expert(*model.spec)) return model;
  ModelSpec spec = *model.spec;
  MoeOf(spec).routing.normalize = saved.spec->parts.Get<MoeSpec>(kMoe).routing.normalize;
  return ChooseFamily(spec).ok() ? *BuildModel(model, spec) : model;
}

ModelChanges CompareModels(const ModelCard& saved, const ModelCard& now) {
  ModelChanges changes;
  for (const auto& d : now.spec->Describe().DifferencesFrom(saved.spec->Describe())) {
    changes.all.push_back(Cat(d.name, " is ", d.value, " and was ", d.other));
    const bool grows = d.name == "model.vocab" && now.spec->vocab > saved.spec->vocab;
    if (d.effect == Traits::kFixed && !grows) changes.barring.push_back(changes.all.back());
  }
  // MTP blocks change no other weight's function, so a branch may leave them behind.
  if (const int64_t depth = now.spec->stored_mtp_layers, was = saved.spec->stored_mtp_layers;
      depth != was) {
    changes.all.push_back(Cat("model.mtp_layers is ", depth, " and was ", was));
    if (depth > was) changes.barring.push_back(changes.all.back());
  }
  return changes;
}

}  // namespace lockstep
