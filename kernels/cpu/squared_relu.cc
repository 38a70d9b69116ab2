#include "kernels/squared_relu.h"

#include "kernels/cpu/loops.h"

namespace lockstep::kernels {
namespace {

template <class T>
struct OneValue {
  static OneValue Load(const Tensor& from, int64_t row, int64_t col) {
    return {from.row<T>(row)[col]};
  }
  void Store(const Tensor& to, int64_t row, int64_t col) const { to.row<T>(row)[col] = value; }
  float& operator[](int /*i*/) { return value; }

  float value = 0;
};

}  // namespace

void SquaredRelu::OnCpu(Stream& /*stream*/) const {
  ParallelRows(x.Rows(0, tasks()), [&]<class T>(int64_t row) { Row<OneValue<T>, 1>(row, Solo{}); });
}

}  // namespace lockstep::kernels
