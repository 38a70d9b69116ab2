#include "kernels/cuda/cudnn_attention.h"

#include <cudnn_frontend.h>

#include <algorithm>
#include <map>
#include <vector>

#include "core/device/cuda/runtime.h"
#include "core/log.h"
#include "core/text.h"
#include "kernels/cudnn_staging.h"
#include "kernels/elementwise.h"

// The only file that includes cuDNN's front end, which takes a minute to compile.
namespace lockstep::kernels {
namespace {

namespace fe = cudnn_frontend;
using Attributes = fe::graph::Tensor_attributes;
using Node = std::shared_ptr<Attributes>;

constexpr int kNoWeight = 0xFE;  // each byte of an lse of -1.7e38

// An operand of a graph, which is identified by its place in the graph's list, from 1.
struct Port {
  enum Side { kQueries, kKeys, kLse };

  Tensor tensor;
  Side side;
  bool written = false;
};
using Ports = std::vector<Port>;

// cuDNN's windows reach at least the diagonal. Where a ring's block has only a corner above that
// in its window, cuDNN is given the square around that corner, and the other results are zeros:
//
//              keys   length - live     length
//   queries  0  . . . . . | x x x x |
//               . . . . . | . x x x |
//               . . . . . | . . x x |
//         live  . . . . . | . . . x |
//       length  . . . . . . . . . . .
struct Square {
  template <class Kernel>
  explicit Square(const Kernel& k)
      : shape(k.shape), live(LiveLength(k)), window(std::max(LocalWindow(k), 1)) {}

  auto operator<=>(const Square&) const = default;  // NOLINT(modernize-use-nullptr)

  int first_key() const { return shape.length - live; }

  AttentionShape shape;
  int live;
  int window;
};

// Describes a kernel's operands to cuDNN as [sequence, head, position, feature].
class Describer {
 public:
  Describer(fe::graph::Graph& graph, const Square& square, const Ports& ports)
      : graph_(graph), square_(square), ports_(ports) {
    graph.set_io_data_type(fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  Node Input(int index) const {
    Attributes attributes;
    return graph_.tensor(Describe(attributes, index));
  }
  void Output(const Node& node, int index) const { Describe(*node, index).set_output(true); }

  // The scale and the masks, for a forward or a backward graph.
  template <class Options>
  Options Scoring() const {
    Options options;
    options.set_causal_mask(square_.shape.causal).set_attn_scale(square_.shape.scale());
    if (square_.window < square_.live) options.set_diagonal_band_left_bound(square_.window);
    return options;
  }

 private:
  Attributes& Describe(Attributes& attributes, int index) const {
    const auto& [t, side, written] = ports_[index];
    const AttentionShape& shape = square_.shape;
    const int64_t live = square_.live;
    attributes.set_uid(index + 1);
    if (side == Port::kLse) {
      return attributes.set_data_type(fe::DataType_t::FLOAT)
          .set_dim({shape.sequences, shape.heads, live, 1})
          .set_stride({shape.heads * live, live, 1, 1});
    }
    const int64_t heads = side == Port::kQueries ? shape.heads : shape.kv_heads;
    return attributes.set_dim({shape.sequences, heads, live, t.cols / heads})
        .set_stride({shape.length * t.stride, t.cols / heads, t.stride, 1});
  }

  fe::graph::Graph& graph_;
  const Square& square_;
  const Ports& ports_;
};

void FillBytes(Stream& stream, const Tensor& t, int byte) {
  const int64_t size = SizeOf(t.dtype);
  LS_CUDA(cudaMemset2DAsync(t.data(), t.stride * size, byte, t.cols * size, t.rows,
                            cuda::Native(stream)));
}

class Cudnn {
 public:
  Cudnn() { LS_CHECK(cudnnCreate(&handle_) == CUDNN_STATUS_SUCCESS); }
  Cudnn(const Cudnn&) = delete;
  ~Cudnn() {
    graphs_.clear();
    cudnnDestroy(handle_);
  }

  // `define(graph, describer)` is called once for each square, strides and `variant`.
  template <class Kernel, class Define>
  bool Run(Stream& stream, const Kernel& k, const Ports& ports, bool variant,
           const Define& define) {
    const Square square(k);
    Key key = {square, variant, {}};
    for (const Port& port : ports) std::get<2>(key).push_back(port.tensor.stride);
    LS_CHECK(cudnnSetStream(handle_, cuda::Native(stream)) == CUDNN_STATUS_SUCCESS);

    const auto [entry, is_new] = graphs_.try_emplace(key);
    std::unique_ptr<fe::graph::Graph>& graph = entry->second;
    if (is_new) {
      graph = std::make_unique<fe::graph::Graph>();
      define(*graph, Describer(*graph, square, ports));
      if (auto error = graph->build(handle_, {fe::HeurMode_t::A}); error.is_bad()) {
        Log(Cat("attention uses the plain kernel, since cuDNN refused: ", error.get_message()));
        graph.reset();
      }
    }
    if (!graph) return false;

    std::byte* scratch = stream.Scratch(CudnnStagingBytes(k) + graph->get_workspace_size());
    Tensor staged_lse = CudnnStagedLse(k);
    staged_lse.base = scratch;
    std::unordered_map<int64_t, void*> pointers;
    for (const Port& port : ports)
      pointers.emplace(pointers.size() + 1, Prepare(stream, port, square, staged_lse));
    auto error = graph->execute(handle_, pointers, scratch + CudnnStagingBytes(k));
    if (error.is_bad()) Die(__FILE__, __LINE__, error.get_message());
    if (staged_lse && std::is_same_v<Kernel, AttentionForward>)
      Copy{staged_lse, k.lse.Cols(0, square.live)}.OnCuda(stream);
    return true;
  }

 private:
  using Key = std::tuple<Square, bool, std::vector<int64_t>>;

  // Writes the results that lie outside the square, and returns the address of the port's part
  // within it.
  static void* Prepare(Stream& stream, const Port& port, const Square& square,
                       const Tensor& staged_lse) {
    const auto& [t, side, written] = port;
    if (square.first_key() == 0) return t.data();
    if (written) FillBytes(stream, t, side == Port::kLse ? kNoWeight : 0);
    if (side != Port::kLse) return t.row<Bf16>(side == Port::kKeys ? square.first_key() : 0);
    if (!written) Copy{t.Cols(0, square.live), staged_lse}.OnCuda(stream);
    return staged_lse.data();
  }

  cudnnHandle_t handle_ = nullptr;
  std::map<Key, std::unique_ptr<fe::graph::Graph>> graphs_;
};

}  // namespace

bool TryCudnn(Stream& stream, const AttentionForward& k) {
  const auto define = [&](fe::graph::Graph& graph, const Describer& d) {
    auto options = d.Scoring<fe::graph::SDPA_attributes>();
    options.set_generate_stats(true);
    const auto [out, lse] = graph.sdpa(d.Input(0), d.Input(1), d.Input(2), options);
    d.Output(out, 3);
    d.Output(lse, 4);
  };
  const Ports ports = {{k.q, Port::kQueries},
                       {k.k, Port::kKeys},
                       {k.v, Port::kKeys},
                       {k.out, Port::kQueries, true},
                       {k.lse, Port::kLse, true}};
  return stream.State<Cudnn>().Run(stream, k, ports, false, define);
}

bool TryCudnn(Stream& stream, const AttentionBackward& k) {
  const auto define = [&](fe::graph::Graph& graph, const Describer& d) {
    auto options = d.Scoring<fe::graph::SDPA_backward_attributes>();
    options.set_deterministic_algorithm(k.deterministic);
    const auto [dq, dk, dv] = graph.sdpa_backward(d.Input(0), d.Input(1), d.Input(2), d.Input(3),
                                                  d.Input(4), d.Input(5), options);
    d.Output(dq, 6);
    d.Output(dk, 7);
    d.Output(dv, 8);
  };
  const Ports ports = {
      {k.q, Port::kQueries},        {k.k, Port::kKeys},        {k.v, Port::kKeys},
      {k.out, Port::kQueries},      {k.dout, Port::kQueries},  {k.lse, Port::kLse},
      {k.dq, Port::kQueries, true}, {k.dk, Port::kKeys, true}, {k.dv, Port::kKeys, true}};
  return stream.State<Cudnn>().Run(stream, k, ports, k.deterministic, define);
}

}  // namespace lockstep::kernels
