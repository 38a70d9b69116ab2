#include "kernels/factorize.h"

#include <cusolverDn.h>
#include <dlfcn.h>

#include <algorithm>
#include <string>

#include "core/device/cuda/runtime.h"

// Calls a function of the library by its name, with the types of its declaration.
#define LS_CUSOLVER(function, ...) \
  LS_CHECK(Find<decltype(function)>(#function)(__VA_ARGS__) == CUSOLVER_STATUS_SUCCESS)

// cuSOLVER is column-major, so its columns are our rows.
namespace lockstep::kernels {
namespace {

struct Library {
  std::string name = Cat("libcusolver.so.", CUSOLVER_VER_MAJOR);
  void* handle = dlopen(name.c_str(), RTLD_NOW);
  std::string error = handle == nullptr ? dlerror() : "";
};

const Library& Loaded() {
  static const Library library;
  return library;
}

template <class Function>
Function* Find(const char* name) {
  if (const Status status = LoadCusolver(); !status.ok())
    Die(__FILE__, __LINE__, std::string(status.message()));
  void* function = dlsym(Loaded().handle, name);
  LS_CHECK(function != nullptr);
  return reinterpret_cast<Function*>(function);
}

class Solver {
 public:
  Solver() { LS_CUSOLVER(cusolverDnCreate, &handle_); }
  Solver(const Solver&) = delete;
  ~Solver() { Find<decltype(cusolverDnDestroy)>("cusolverDnDestroy")(handle_); }

  static cusolverDnHandle_t On(Stream& stream) {
    cusolverDnHandle_t handle = stream.State<Solver>().handle_;
    LS_CUSOLVER(cusolverDnSetStream, handle, cuda::Native(stream));
    return handle;
  }

 private:
  cusolverDnHandle_t handle_ = nullptr;
};

// The parts of a stream's scratch: a call's status, a number for each row, and the workspace.
template <class T>
struct Workspace {
  Workspace(Stream& stream, int rows, int work_size) {
    constexpr int64_t kAlignment = 64;
    const int64_t work_at = kAlignment + RoundUp(rows, kAlignment);
    auto* all = reinterpret_cast<T*>(stream.Scratch((work_at + work_size) * int64_t{sizeof(T)}));
    info = reinterpret_cast<int*>(all);
    scales = all + kAlignment;
    work = all + work_at;
  }

  int* info;
  T* scales;
  T* work;
};

}  // namespace

Status LoadCusolver() {
  if (Loaded().handle != nullptr) return OkStatus();
  return BadInput("this optimizer.name needs cuSOLVER on a GPU, but ", Loaded().error,
                  "; put the CUDA toolkit's ", Loaded().name, " on LD_LIBRARY_PATH");
}

bool cusolver::Eigendecompose(Stream& stream, const Tensor& matrix, const Tensor& values) {
  cusolverDnHandle_t handle = Solver::On(stream);
  const auto n = static_cast<int>(matrix.rows);
  int work_size = 0;
  LS_CUSOLVER(cusolverDnDsyevd_bufferSize, handle, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER,
              n, matrix.data<double>(), n, values.data<double>(), &work_size);
  const Workspace<double> room(stream, n, work_size);
  LS_CUSOLVER(cusolverDnDsyevd, handle, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, n,
              matrix.data<double>(), n, values.data<double>(), room.work, work_size, room.info);
  int info = 0;
  stream.Download(&info, room.info, sizeof info);
  return info == 0;
}

void cusolver::OrthonormalizeByQr(Stream& stream, const Tensor& matrix) {
  cusolverDnHandle_t handle = Solver::On(stream);
  const auto n = static_cast<int>(matrix.rows);
  auto* a = matrix.data<float>();
  int to_factor = 0;
  int to_form = 0;
  LS_CUSOLVER(cusolverDnSgeqrf_bufferSize, handle, n, n, a, n, &to_factor);
  LS_CUSOLVER(cusolverDnSorgqr_bufferSize, handle, n, n, n, a, n, a, &to_form);
  const int work_size = std::max(to_factor, to_form);
  const Workspace<float> room(stream, n, work_size);
  LS_CUSOLVER(cusolverDnSgeqrf, handle, n, n, a, n, room.scales, room.work, work_size, room.info);
  LS_CUSOLVER(cusolverDnSorgqr, handle, n, n, n, a, n, room.scales, room.work, work_size,
              room.info);
}

}  // namespace lockstep::kernels
