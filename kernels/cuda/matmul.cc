#include "kernels/matmul.h"

#include <cublasLt.h>

#include <map>

#include "core/cuda/runtime.h"

#define LS_CUBLAS(call)                                            \
  do {                                                             \
    const cublasStatus_t ls_status = (call);                       \
    if (ls_status != CUBLAS_STATUS_SUCCESS)                        \
      Die(__FILE__, __LINE__, cublasLtGetStatusString(ls_status)); \
  } while (false)

// cuBLAS is column-major, so it is asked for cᵀ = bᵀ · aᵀ: its first operand is our b.
namespace lockstep::kernels {
namespace {

cudaDataType TypeOf(const Tensor& t) { return t.dtype == DType::kBf16 ? CUDA_R_16BF : CUDA_R_32F; }

// The largest power of two, up to 256, that divides all three addresses.
uint32_t AlignmentOf(const Matmul& k) {
  uintptr_t bits = 256;
  for (const std::byte* data : {k.a.data(), k.b.data(), k.c.data()}) {
    bits |= reinterpret_cast<uintptr_t>(data);
  }
  return bits & -bits;
}

class Plan {
 public:
  Plan(cublasLtHandle_t handle, const Matmul& k) {
    LS_CUBLAS(cublasLtMatmulDescInit(&operation_, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    Set(CUBLASLT_MATMUL_DESC_TRANSA, k.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    Set(CUBLASLT_MATMUL_DESC_TRANSB, k.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (k.bias) {
      Set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, k.bias.data());
    }
    LS_CUBLAS(cublasLtMatrixLayoutInit(&first_, TypeOf(k.b), k.b.cols, k.b.rows, k.b.stride));
    LS_CUBLAS(cublasLtMatrixLayoutInit(&second_, TypeOf(k.a), k.a.cols, k.a.rows, k.a.stride));
    LS_CUBLAS(cublasLtMatrixLayoutInit(&result_, TypeOf(k.c), k.c.cols, k.c.rows, k.c.stride));

    cublasLtMatmulPreferenceOpaque_t preference;
    LS_CUBLAS(cublasLtMatmulPreferenceInit(&preference));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      LS_CUBLAS(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, Matmul::kCudaWorkspace);
    // Partial sums of a split product stay in f32, and are added in a fixed order.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, AlignmentOf(k));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, AlignmentOf(k));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, AlignmentOf(k));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, AlignmentOf(k));
    int found = 0;
    LS_CUBLAS(cublasLtMatmulAlgoGetHeuristic(handle, &operation_, &first_, &second_, &result_,
                                             &result_, &preference, 1, &choice_, &found));
    LS_CHECK(found == 1);
  }

  void Run(cublasLtHandle_t handle, const Matmul& k, Stream& stream) {
    if (k.bias) Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, k.bias.data());
    const float alpha = 1;
    const float beta = k.accumulate ? 1 : 0;
    LS_CUBLAS(cublasLtMatmul(handle, &operation_, &alpha, k.b.data(), &first_, k.a.data(), &second_,
                             &beta, k.c.data(), &result_, k.c.data(), &result_, &choice_.algo,
                             stream.Scratch(Matmul::kCudaWorkspace), Matmul::kCudaWorkspace,
                             cuda::Native(stream)));
  }

 private:
  template <class T>
  void Set(cublasLtMatmulDescAttributes_t attribute, T value) {
    LS_CUBLAS(cublasLtMatmulDescSetAttribute(&operation_, attribute, &value, sizeof value));
  }

  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatrixLayoutOpaque_t first_{};
  cublasLtMatrixLayoutOpaque_t second_{};
  cublasLtMatrixLayoutOpaque_t result_{};
  cublasLtMatmulHeuristicResult_t choice_{};
};

class CublasLt {
 public:
  CublasLt() { LS_CUBLAS(cublasLtCreate(&handle_)); }
  CublasLt(const CublasLt&) = delete;
  ~CublasLt() { cublasLtDestroy(handle_); }

  void Run(const Matmul& k, Stream& stream) {
    if (plans_.size() > Matmul::kMaxPlans) plans_.clear();
    Plan& plan = plans_.try_emplace({k.Signature(), AlignmentOf(k)}, handle_, k).first->second;
    plan.Run(handle_, k, stream);
  }

 private:
  cublasLtHandle_t handle_ = nullptr;
  std::map<std::pair<Matmul::Key, uint32_t>, Plan> plans_;
};

}  // namespace

void Matmul::OnCuda(Stream& stream) const { stream.State<CublasLt>().Run(*this, stream); }

}  // namespace lockstep::kernels
