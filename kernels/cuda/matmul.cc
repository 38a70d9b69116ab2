#include "kernels/matmul.h"

#include <cublasLt.h>

#include <algorithm>
#include <map>
#include <vector>

#include "core/device/cuda/runtime.h"
#include "core/device/spare_sms.h"
#include "core/device/stamps.h"
#include "core/fp8.h"

#define LS_CUBLAS(call)                                            \
  do {                                                             \
    const cublasStatus_t ls_status = (call);                       \
    if (ls_status != CUBLAS_STATUS_SUCCESS)                        \
      Die(__FILE__, __LINE__, cublasLtGetStatusString(ls_status)); \
  } while (false)

// cuBLAS is column-major, so it is asked for cᵀ = bᵀ · aᵀ: its first operand is our b.
namespace lockstep::kernels {
namespace {

constexpr double kWorthTiming = 2e10;  // FLOPs
constexpr size_t kCandidates = 8;
constexpr size_t kRounds = 4;     // of which the first loads the kernels
constexpr double kNoise = 0.985;  // cuBLAS's own choice stays unless another takes less of its time
constexpr float kNegligible = 0x1p-100;  // a trial's scale, which leaves a running sum as it is

cudaDataType TypeOf(const Tensor& t) {
  constexpr std::array kTypes = {CUDA_R_32F, CUDA_R_16BF,    CUDA_R_64F,
                                 CUDA_R_32I, CUDA_R_8F_E4M3, CUDA_R_8F_E5M2};
  return kTypes[static_cast<int>(t.dtype)];
}

void Describe(const Tensor& t, int64_t batch, cublasLtMatrixLayoutOpaque_t& layout) {
  LS_CUBLAS(cublasLtMatrixLayoutInit(&layout, TypeOf(t), t.cols, t.rows / batch, t.stride));
  if (batch == 1) return;
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    LS_CUBLAS(cublasLtMatrixLayoutSetAttribute(&layout, attribute, &value, sizeof value));
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, t.rows / batch * t.stride);
}

// The largest power of two, up to 256, that divides the addresses of all matrices.
uint32_t AlignmentOf(const Matmul& k) {
  uintptr_t bits = 256;
  for (const Tensor& t : std::initializer_list<Tensor>{k.a, k.b, k.c}) {
    bits |= reinterpret_cast<uintptr_t>(t.data());
    if (k.batch > 1) bits |= reinterpret_cast<uintptr_t>(t.Part(1, k.batch).data());
  }
  return bits & -bits;
}

class Plan {
 public:
  Plan(cublasLtHandle_t handle, const Matmul& k, Stream& stream) {
    LS_CUBLAS(cublasLtMatmulDescInit(&operation_, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    Set(CUBLASLT_MATMUL_DESC_TRANSA, k.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    Set(CUBLASLT_MATMUL_DESC_TRANSB, k.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (k.bias) Set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    // The FP8 units' own sums keep about 14 bits, which is enough for a result in bf16.
    if (k.a_amax) Set<int8_t>(CUBLASLT_MATMUL_DESC_FAST_ACCUM, k.c.dtype == DType::kBf16 ? 1 : 0);
    if (stream.State<SpareSms>().count > 0 && k.flops() >= kWorthTiming)
      Set<int32_t>(CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, cuda::UsableSms(stream));
    SetPointers(k);
    Describe(k.b, k.batch, first_);
    Describe(k.a, k.batch, second_);
    Describe(k.c, k.batch, result_);

    cublasLtMatmulPreferenceOpaque_t preference;
    LS_CUBLAS(cublasLtMatmulPreferenceInit(&preference));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      LS_CUBLAS(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, Matmul::kCudaWorkspace);
    // Partial sums of a split GEMM stay in f32, and are added in a fixed order.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, AlignmentOf(k));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, AlignmentOf(k));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, AlignmentOf(k));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, AlignmentOf(k));
    Candidates candidates(k.deterministic || k.flops() < kWorthTiming ? 1 : kCandidates);
    int found = 0;
    LS_CUBLAS(cublasLtMatmulAlgoGetHeuristic(handle, &operation_, &first_, &second_, &result_,
                                             &result_, &preference, candidates.size(),
                                             candidates.data(), &found));
    LS_CHECK(found > 0);
    candidates.resize(found);
    timed_ = found > 1;
    choice_ = timed_ ? Fastest(handle, k, candidates, stream) : candidates[0];
  }

  bool timed() const { return timed_; }

  void Run(cublasLtHandle_t handle, const Matmul& k, Stream& stream, float alpha = 1) {
    SetPointers(k);
    if (k.a_amax) alpha /= MaxOf(k.a.dtype) * MaxOf(k.b.dtype);
    const float beta = k.accumulate ? 1 : 0;
    LS_CUBLAS(cublasLtMatmul(handle, &operation_, &alpha, k.b.data(), &first_, k.a.data(), &second_,
                             &beta, k.c.data(), &result_, k.c.data(), &result_, &choice_.algo,
                             stream.Scratch(Matmul::kCudaWorkspace), Matmul::kCudaWorkspace,
                             cuda::Native(stream)));
  }

 private:
  using Candidates = std::vector<cublasLtMatmulHeuristicResult_t>;

  // On the real operands, since a GPU's clock follows the power that they draw. The candidates take
  // turns, so that all meet the same drift.
  cublasLtMatmulHeuristicResult_t Fastest(cublasLtHandle_t handle, const Matmul& k,
                                          const Candidates& candidates, Stream& stream) {
    const auto stamps = NewCudaStamps();
    const size_t runs = kRounds * candidates.size();
    for (size_t run = 0; run < runs; ++run) {
      choice_ = candidates[run % candidates.size()];
      stamps->Begin(stream, "trial");
      Run(handle, k, stream, kNegligible);
      stamps->End(stream);
    }
    stream.Synchronize();
    const std::vector<double> at = stamps->Seconds();
    std::vector<double> seconds(candidates.size());
    for (size_t run = candidates.size(); run < runs; ++run)
      seconds[run % candidates.size()] += at[2 * run + 1] - at[2 * run];
    seconds[0] *= kNoise;
    return candidates[std::ranges::min_element(seconds) - seconds.begin()];
  }

  void SetPointers(const Matmul& k) {
    if (k.bias) Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, k.bias.data());
    if (k.b_amax) Set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, k.b_amax.data());
    if (k.a_amax) Set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, k.a_amax.data());
  }

  template <class T>
  void Set(cublasLtMatmulDescAttributes_t attribute, T value) {
    LS_CUBLAS(cublasLtMatmulDescSetAttribute(&operation_, attribute, &value, sizeof value));
  }

  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatrixLayoutOpaque_t first_{};
  cublasLtMatrixLayoutOpaque_t second_{};
  cublasLtMatrixLayoutOpaque_t result_{};
  cublasLtMatmulHeuristicResult_t choice_{};
  bool timed_ = false;
};

class CublasLt {
 public:
  CublasLt() { LS_CUBLAS(cublasLtCreate(&handle_)); }
  CublasLt(const CublasLt&) = delete;
  ~CublasLt() { cublasLtDestroy(handle_); }

  void Run(const Matmul& k, Stream& stream) {
    if (plans_.size() > Matmul::kMaxPlans) {
      std::erase_if(plans_, [](const auto& entry) { return !entry.second.timed(); });
    }
    Plan& plan =
        plans_.try_emplace({k.Signature(), AlignmentOf(k)}, handle_, k, stream).first->second;
    plan.Run(handle_, k, stream);
  }

 private:
  cublasLtHandle_t handle_ = nullptr;
  std::map<std::pair<Matmul::Key, uint32_t>, Plan> plans_;
};

}  // namespace

void Matmul::OnCuda(Stream& stream) const {
  if (Choose(stream.target()).backend == Backend::kPlain) return Emulate(stream);
  stream.State<CublasLt>().Run(*this, stream);
}

}  // namespace lockstep::kernels
