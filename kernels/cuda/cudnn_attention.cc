#include "kernels/cuda/cudnn_attention.h"

#include <cudnn_frontend.h>

#include <map>
#include <vector>

#include "core/device/cuda/runtime.h"
#include "core/log.h"
#include "core/text.h"

// The only file that includes cuDNN's front end, which takes a minute to compile.
namespace lockstep::kernels {
namespace {

namespace fe = cudnn_frontend;
using Attributes = fe::graph::Tensor_attributes;
using Node = std::shared_ptr<Attributes>;

// A graph's tensors are identified by their place in this list, from 1. The one in f32 is the lse.
using Operands = std::vector<Tensor>;
constexpr int64_t kBiasUid = 100;

// Describes a kernel's operands to cuDNN as [sequence, head, position, feature].
class Describer {
 public:
  Describer(fe::graph::Graph& graph, const AttentionShape& shape, const Operands& operands)
      : graph_(graph), shape_(shape), operands_(operands) {
    graph.set_io_data_type(fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  Node Input(int index) const {
    Attributes attributes;
    return graph_.tensor(Describe(attributes, index));
  }
  Node Bias(int64_t stride) const {
    const int64_t length = shape_.length;
    return graph_.tensor(Attributes()
                             .set_uid(kBiasUid)
                             .set_dim({shape_.sequences, 1, length, length})
                             .set_stride({length * stride, length * stride, stride, 1}));
  }
  void Output(const Node& node, int index) const { Describe(*node, index).set_output(true); }

 private:
  Attributes& Describe(Attributes& attributes, int index) const {
    const Tensor& t = operands_[index];
    const int64_t length = shape_.length;
    attributes.set_uid(index + 1);
    if (t.dtype == DType::kF32) {
      return attributes.set_data_type(fe::DataType_t::FLOAT)
          .set_dim({shape_.sequences, shape_.heads, length, 1})
          .set_stride({shape_.heads * length, length, 1, 1});
    }
    return attributes.set_dim({shape_.sequences, t.cols / shape_.head_dim, length, shape_.head_dim})
        .set_stride({length * t.stride, shape_.head_dim, t.stride, 1});
  }

  fe::graph::Graph& graph_;
  const AttentionShape& shape_;
  const Operands& operands_;
};

class Cudnn {
 public:
  Cudnn() { LS_CHECK(cudnnCreate(&handle_) == CUDNN_STATUS_SUCCESS); }
  Cudnn(const Cudnn&) = delete;
  ~Cudnn() {
    graphs_.clear();
    cudnnDestroy(handle_);
  }

  // `define(graph, describer)` is called once for each shape, strides and `variant`.
  template <class Kernel, class Define>
  bool Run(Stream& stream, const Kernel& k, const Operands& operands, bool variant,
           const Define& define) {
    Tensor bias = DocumentBiasOf(k);
    Key key = {k.shape, variant, {bias.stride}};
    std::unordered_map<int64_t, void*> pointers;
    for (const Tensor& t : operands) {
      std::get<2>(key).push_back(t.stride);
      pointers.emplace(pointers.size() + 1, t.data());
    }
    LS_CHECK(cudnnSetStream(handle_, cuda::Native(stream)) == CUDNN_STATUS_SUCCESS);

    const auto [entry, is_new] = graphs_.try_emplace(key);
    std::unique_ptr<fe::graph::Graph>& graph = entry->second;
    if (is_new) {
      graph = std::make_unique<fe::graph::Graph>();
      define(*graph, Describer(*graph, k.shape, operands));
      if (auto error = graph->build(handle_, {fe::HeurMode_t::A}); error.is_bad()) {
        Log(Cat("attention uses the plain kernel, since cuDNN refused: ", error.get_message()));
        graph.reset();
      }
    }
    if (!graph) return false;
    const int64_t before_workspace = RoundUp(bias.bytes(), 256);
    bias.base = stream.Scratch(before_workspace + graph->get_workspace_size());
    if (bias) {
      FillDocumentBias(stream, k.ends, k.place.first_query, bias);
      pointers.emplace(kBiasUid, bias.base);
    }
    auto error = graph->execute(handle_, pointers, bias.base + before_workspace);
    if (error.is_bad()) Die(__FILE__, __LINE__, error.get_message());
    return true;
  }

 private:
  using Key = std::tuple<AttentionShape, bool, std::vector<int64_t>>;

  cudnnHandle_t handle_ = nullptr;
  std::map<Key, std::unique_ptr<fe::graph::Graph>> graphs_;
};

}  // namespace

bool TryCudnn(Stream& stream, const AttentionForward& k) {
  const auto define = [&](fe::graph::Graph& graph, const Describer& d) {
    auto options = fe::graph::SDPA_attributes().set_generate_stats(true);
    options.set_causal_mask(k.shape.causal).set_attn_scale(k.shape.scale());
    if (k.ends) options.set_bias(d.Bias(DocumentBiasOf(k).stride));
    const auto [out, lse] = graph.sdpa(d.Input(0), d.Input(1), d.Input(2), options);
    d.Output(out, 3);
    d.Output(lse, 4);
  };
  return stream.State<Cudnn>().Run(stream, k, {k.q, k.k, k.v, k.out, k.lse}, false, define);
}

bool TryCudnn(Stream& stream, const AttentionBackward& k) {
  const auto define = [&](fe::graph::Graph& graph, const Describer& d) {
    auto options = fe::graph::SDPA_backward_attributes();
    options.set_causal_mask(k.shape.causal)
        .set_attn_scale(k.shape.scale())
        .set_deterministic_algorithm(k.deterministic);
    if (k.ends) options.set_bias(d.Bias(DocumentBiasOf(k).stride));
    const auto [dq, dk, dv] = graph.sdpa_backward(d.Input(0), d.Input(1), d.Input(2), d.Input(3),
                                                  d.Input(4), d.Input(5), options);
    d.Output(dq, 6);
    d.Output(dk, 7);
    d.Output(dv, 8);
  };
  const Operands operands = {k.q, k.k, k.v, k.out, k.dout, k.lse, k.dq, k.dk, k.dv};
  return stream.State<Cudnn>().Run(stream, k, operands, k.deterministic, define);
}

}  // namespace lockstep::kernels
