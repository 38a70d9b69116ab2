#pragma once

#include "dist/collectives/communicator.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"

namespace lockstep::test {

using Values = std::vector<float>;

class Communicating : public OnDevice {
 protected:
  // Gives `body` a communicator and a stream on as many ranks as `nodes` places.
  void Connected(const std::vector<int>& nodes, Collectives algorithm,
                 const std::function<void(Communicator&, int rank)>& body) {
    OnRanks(static_cast<int>(nodes.size()), [&](const World& world) {
      stream_ = device_->NewStream(Device::Purpose::kCommunication);
      body(*Connect(world.Rearranged(world.rank(), nodes[world.rank()]), algorithm, *device_,
                    traffic_),
           world.rank());
      memory_.clear();
    });
  }
  Tensor New(DType dtype, int64_t size) {
    return Tensor::Dense(dtype, size, 1,
                         memory_.emplace_back(device_->Allocate(size * SizeOf(dtype))).get());
  }
  Tensor Holding(DType dtype, const Values& values) {
    const Tensor tensor = New(dtype, std::ssize(values));
    WithFloatType(dtype, [&]<class T>() {
      stream_->Upload(tensor.data(), std::vector<T>(values.begin(), values.end()).data(),
                      tensor.bytes());
    });
    return tensor;
  }
  Values Read(const Tensor& tensor) {
    Values values;
    WithFloatType(tensor.dtype, [&]<class T>() {
      std::vector<T> host(tensor.size());
      stream_->Download(host.data(), tensor.data(), tensor.bytes());
      values.assign(host.begin(), host.end());
    });
    return values;
  }

  std::shared_ptr<Stream> stream_;
  Traffic traffic_;

 private:
  std::vector<Memory> memory_;
};

}  // namespace lockstep::test
