#include <algorithm>
#include <stdexcept>

#include "api/scope.h"
#include "cli/commands.h"
#include "core/json.h"
#include "model/hf/common_fields.h"
#include "model/hf/hf_config.h"

namespace lockstep {
namespace {

using Forward = std::function<void(const api::Scope&)>;

template <class... Parts>
[[noreturn]] void Throw(const Parts&... parts) {
  throw std::invalid_argument(Cat(parts...));
}

void RunForward(const Forward& forward, const Builder& b, const ModelSpec& m) {
  const auto& attention = m.parts.Get<AttentionSpec>(kFullAttention);
  const api::Shape shape = {std::ssize(m.blocks),
                            m.hidden,
                            attention.heads,
                            attention.kv_heads,
                            attention.head_dim,
                            m.parts.Get<MlpSpec>(kMlp).width,
                            m.vocab};
  const Json config = HuggingFaceConfig(m);
  api::Scope::State::Pass pass = {m, config};
  forward(api::Scope(std::make_shared<api::Scope::State>(api::Scope::State{b, &pass, shape})));

  // A key that the code has passed over must not seem to hold.
  if (attention.rope->theta_is_set && !pass.uses_configured_rope)
    Throw("model.rope_theta is set, but it gives its rotary base in its own code");
  const int64_t asked = std::ranges::count_if(
      m.blocks, [](const BlockSpec& block) { return block.feed_forward.part == kMoe; });
  const int64_t made =
      std::ranges::count(b.graph().tensors, LogicalTensor::kRouter, &LogicalTensor::use);
  if (made != asked)
    Throw("model.experts asks for experts in ", asked, " blocks, and it has them in ", made);
}

// A program's preset takes the place of any other of its name.
void AddPreset(const std::string& model_type, const Preset& preset) {
  for (auto& [type, family] : Families())
    std::erase_if(family.presets, [&](const Preset& other) { return other.name == preset.name; });
  Families().at(model_type).presets.push_back(preset);
}

void OwnConfig(const api::Family& family, ConfigTable& t, ModelSpec& m) {
  t.Defaults(family.defaults);
  for (const auto& [usual, own] : family.renamed) t.Rename(usual, own);
  FrameFields(t, m);
  BlockFields(t, m);
  RopeFields(t, RopeOf(AttentionOf(m)), m, t.reading() || RopeOf(AttentionOf(m)).share != 1);
  if (t.reading() ? t.Has("num_experts") || t.Has("num_local_experts") : m.parts.Has(kMoe))
    AllExpertFields(t, m);
  t.Rest(family.defaults, m.own_fields);
  if (t.reading()) m.architecture = family.model_type;
}

}  // namespace

void api::Register(const std::string& name, const Shape& defaults, Forward forward) {
  const auto& [layers, hidden, heads, kv_heads, head_dim, ffn, vocab] = defaults;
  if (name.empty() || std::min({layers, hidden, heads, ffn, vocab}) < 1 ||
      std::min(kv_heads, head_dim) < 0)
    Throw("an architecture needs a name, and layers, hidden, heads, ffn and vocab of 1 or more");
  Json fields = {{"architecture", name},     {"num_hidden_layers", layers},
                 {"hidden_size", hidden},    {"num_attention_heads", heads},
                 {"intermediate_size", ffn}, {"vocab_size", vocab},
                 {"rms_norm_eps", 1e-5}};
  if (kv_heads > 0) fields["num_key_value_heads"] = kv_heads;
  if (head_dim > 0) fields["head_dim"] = head_dim;
  AddPreset(kRegisteredType, {name, Dump(fields)});
  RegisteredArchitectures()[name] = std::bind_front(RunForward, std::move(forward));
}

void api::RegisterFamily(const Family& family) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '-';
  };
  if (family.model_type.empty() || !std::ranges::all_of(family.model_type, is_plain) ||
      !family.forward)
    Throw("a family needs a forward pass, and a model_type of letters, digits, _ and -");
  if (const auto parsed = ParseJsonObject(family.defaults, "a family's defaults"); !parsed.ok())
    Throw(parsed.status().message());
  Families()[family.model_type] = {.name = family.model_type,
                                   .class_name = family.class_name,
                                   .config = std::bind_front(OwnConfig, family),
                                   .build = std::bind_front(RunForward, family.forward),
                                   .model_type = family.model_type};
  for (const auto& [name, fields] : family.presets) AddPreset(family.model_type, {name, fields});
}

int api::Main(int argc, char** argv) { return RunCommandLine(argc, argv); }

}  // namespace lockstep
