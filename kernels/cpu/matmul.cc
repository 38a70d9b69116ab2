#include "kernels/matmul.h"

#include <omp.h>
#include <dnnl.hpp>

#include <algorithm>
#include <array>
#include <deque>
#include <map>

#include "core/device/fixed_tiles.h"
#include "kernels/elementwise.h"

namespace lockstep::kernels {
namespace {

// On Arm, oneDNN's bf16 depends on how it was built, so the GEMMs are always in fp32.
bool HasBf16Gemms() {
#ifdef __x86_64__
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
#else
  return false;
#endif
}

dnnl::memory::desc Describe(const Tensor& t, bool transposed = false) {
  using Type = dnnl::memory::data_type;
  const Type type = t.dtype == DType::kBf16 ? Type::bf16 : Type::f32;
  if (transposed) return {{t.cols, t.rows}, type, dnnl::memory::dims{1, t.stride}};
  return {{t.rows, t.cols}, type, dnnl::memory::dims{t.stride, 1}};
}

class OneDnn {
 public:
  // oneDNN's own scratchpad belongs to the thread that made a GEMM, which must also destroy it.
  explicit OneDnn(bool own_scratchpad = false) : own_scratchpad_(own_scratchpad) {}

  void Run(const Matmul& k) {
    const dnnl::memory::desc a = Describe(k.a, k.transpose_a);
    const dnnl::memory::desc b = Describe(k.b, k.transpose_b);
    const dnnl::memory::desc c = Describe(k.c);
    const auto bias = k.bias ? Describe(k.bias.Reshaped(1, k.c.cols)) : dnnl::memory::desc();

    if (gemms_.size() > Matmul::kMaxPlans) gemms_.clear();
    auto& [gemm, scratchpad] = gemms_[k.Signature()];
    if (!gemm) {
      dnnl::post_ops after;
      if (k.accumulate) after.append_sum();
      dnnl::primitive_attr attributes;
      attributes.set_post_ops(after);
      if (own_scratchpad_) attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR >= 3
      const dnnl::matmul::primitive_desc plan(engine_, a, b, bias, c, attributes);
#else
      const dnnl::matmul::primitive_desc plan({a, b, bias, c}, attributes, engine_);
#endif
      gemm = dnnl::matmul(plan);
      scratchpad = plan.scratchpad_desc();
    }
    std::unordered_map<int, dnnl::memory> arguments = {{DNNL_ARG_SRC, {a, engine_, k.a.data()}},
                                                       {DNNL_ARG_WEIGHTS, {b, engine_, k.b.data()}},
                                                       {DNNL_ARG_DST, {c, engine_, k.c.data()}}};
    if (k.bias) arguments[DNNL_ARG_BIAS] = {bias, engine_, k.bias.data()};
    if (scratchpad.get_size() > 0) {
      if (!room_ || room_.get_desc().get_size() < scratchpad.get_size())
        room_ = dnnl::memory(scratchpad, engine_);
      arguments[DNNL_ARG_SCRATCHPAD] = {scratchpad, engine_, room_.get_data_handle()};
    }
    gemm.execute(stream_, arguments);
    stream_.wait();
  }

 private:
  bool own_scratchpad_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<Matmul::Key, std::pair<dnnl::matmul, dnnl::memory::desc>> gemms_;
  dnnl::memory room_;
};

// Runs a GEMM in FixedTiles.
class TiledOneDnn {
 public:
  void Run(const Matmul& k) {
    while (std::ssize(by_thread_) < omp_get_max_threads())
      by_thread_.emplace_back(/*own_scratchpad=*/true);
    const int64_t across = CeilDiv(k.c.cols, kCols);
    const int64_t tiles = CeilDiv(k.c.rows, kRows) * across;
#pragma omp parallel if (tiles > 1)
    {
      omp_set_num_threads(1);  // which oneDNN reads, and which holds until the region ends
#pragma omp for schedule(dynamic)
      for (int64_t tile = 0; tile < tiles; ++tile)
        by_thread_[omp_get_thread_num()].Run(
            TileOf(k, tile / across * kRows, tile % across * kCols));
    }
  }

 private:
  static constexpr int64_t kRows = 256;
  static constexpr int64_t kCols = 256;

  static Matmul TileOf(Matmul k, int64_t row, int64_t col) {
    const int64_t rows = std::min(kRows, k.c.rows - row);
    const int64_t cols = std::min(kCols, k.c.cols - col);
    k.a = k.transpose_a ? k.a.Cols(row, rows) : k.a.Rows(row, rows);
    k.b = k.transpose_b ? k.b.Rows(col, cols) : k.b.Cols(col, cols);
    if (k.bias) k.bias = k.bias.Flat().Rows(col, cols);
    k.c = k.c.Rows(row, rows).Cols(col, cols);
    return k;
  }

  std::deque<OneDnn> by_thread_;
};

void RunOneDnn(const Matmul& k, Stream& stream) {
  stream.State<FixedTiles>().on ? stream.State<TiledOneDnn>().Run(k)
                                : stream.State<OneDnn>().Run(k);
}

}  // namespace

int64_t Matmul::WidenedBytes() const {
  if (a.dtype == DType::kF32 || HasBf16Gemms()) return 0;
  return 2 * (a.bytes() + b.bytes() + bias.bytes() + (c.dtype == DType::kBf16 ? c.bytes() : 0)) /
         batch;
}

void Matmul::OnCpu(Stream& stream) const {
  if (Choose(stream.target()).backend == Backend::kPlain) return Emulate(stream);
  if (batch > 1) {
    for (int64_t i = 0; i < batch; ++i) {
      Matmul one = *this;
      one.batch = 1;
      for (Tensor* t : std::array<Tensor*, 3>{&one.a, &one.b, &one.c}) *t = t->Part(i, batch);
      one.OnCpu(stream);
    }
    return;
  }
  const int64_t bytes = WidenedBytes();
  if (bytes == 0) return RunOneDnn(*this, stream);

  std::byte* room = stream.Scratch(bytes);
  const auto widen = [&](Tensor& tensor, bool read) {
    if (!tensor || tensor.dtype == DType::kF32) return;
    const Tensor copy = Tensor::Dense(DType::kF32, tensor.rows, tensor.cols, room);
    if (read) Copy{.from = tensor, .to = copy}.OnCpu(stream);
    room += copy.bytes();
    tensor = copy;
  };
  Matmul wide = *this;
  widen(wide.a, true);
  widen(wide.b, true);
  widen(wide.bias, true);
  widen(wide.c, accumulate);
  RunOneDnn(wide, stream);
  if (c.dtype == DType::kBf16) Copy{.from = wide.c, .to = c}.OnCpu(stream);
}

}  // namespace lockstep::kernels
