#pragma once

#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "kernels/cuda/hopper/adding_store.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/grouped_matmul.h"

namespace lockstep::kernels::hopper {

// CUTLASS's grouped product in bf16. A small kernel first writes each group's sizes and addresses,
// so the host never learns them.
template <GroupedMatmul::Form kForm, int kTileM, int kTileN, int kClusterM, int kClusterN,
          bool kPingpong, bool kAddingStore = true>
class Product {
  using Rows = cutlass::layout::RowMajor;
  using Columns = cutlass::layout::ColumnMajor;
  static constexpr bool kSums = kForm == GroupedMatmul::kWeightGradient;
  using Input = cutlass::bfloat16_t;
  using Output = std::conditional_t<kSums, float, Input>;
  static constexpr int kOutputPack = 16 / sizeof(Output);
  using Tile = cute::Shape<cute::Int<kTileM>, cute::Int<kTileN>, cute::_64>;
  using Cluster = cute::Shape<cute::Int<kClusterM>, cute::Int<kClusterN>, cute::_1>;

  using Storing = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster,
      cutlass::epilogue::collective::EpilogueTileAuto, float, float,
      std::conditional_t<kSums && !kAddingStore, float, void>, Rows*, kOutputPack, Output, Rows*,
      kOutputPack,
      std::conditional_t<kPingpong, cutlass::epilogue::PtrArrayTmaWarpSpecializedPingpong,
                         cutlass::epilogue::PtrArrayTmaWarpSpecializedCooperative>>::CollectiveOp;
  using Epilogue =
      std::conditional_t<kSums && kAddingStore, typename Adding<Storing>::Type, Storing>;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Input,
      std::conditional_t<kSums, Columns, Rows>*, 8, Input,
      std::conditional_t<kForm == GroupedMatmul::kForward, Columns, Rows>*, 8, float, Tile, Cluster,
      cutlass::gemm::collective::StageCountAutoCarveout<sizeof(typename Epilogue::SharedStorage)>,
      std::conditional_t<kPingpong, cutlass::gemm::KernelPtrArrayTmaWarpSpecializedPingpong,
                         cutlass::gemm::KernelPtrArrayTmaWarpSpecializedCooperative>>::CollectiveOp;
  using Sizes = cute::Shape<int, int, int>;
  using Kernel = cutlass::gemm::kernel::GemmUniversal<cutlass::gemm::GroupProblemShape<Sizes>,
                                                      Mainloop, Epilogue>;
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

 public:
  struct Table {
    Sizes sizes[GroupedMatmul::kMaxGroups];
    const Input* a[GroupedMatmul::kMaxGroups];
    const Input* b[GroupedMatmul::kMaxGroups];
    Output* c[GroupedMatmul::kMaxGroups];
    typename Kernel::InternalStrideA a_strides[GroupedMatmul::kMaxGroups];
    typename Kernel::InternalStrideB b_strides[GroupedMatmul::kMaxGroups];
    typename Kernel::InternalStrideD c_strides[GroupedMatmul::kMaxGroups];
  };

  struct Describe : GroupedMatmul {
    Table* table;

    __device__ void operator()(int64_t group, int64_t /*col*/) const {
      const int64_t begin = Clamped(starts.data<int>()[group]);
      const int rows = Clamped(starts.data<int>()[group + 1]) - begin;
      // A product of no depth would still store a tile, so it gets no tiles.
      table->sizes[group] =
          kSums ? Sizes(rows > 0 ? a.cols : 0, b.cols, rows) : Sizes(rows, c.cols, a.cols);
      table->a[group] = a.row<Input>(begin);
      table->b[group] = b.row<Input>(kSums ? begin : group * (b.rows / groups()));
      table->c[group] = c.row<Output>(kSums ? group * a.cols : begin);
      cute::get<kSums ? 1 : 0>(table->a_strides[group]) = a.stride;
      cute::get<kForm == kForward ? 0 : 1>(table->b_strides[group]) = b.stride;
      cute::get<0>(table->c_strides[group]) = c.stride;
    }
  };

  static void Run(const GroupedMatmul& k, int multiprocessors, Stream& stream, int raster = 0) {
    constexpr int64_t kTableBytes = RoundUp(sizeof(Table), 256);
    std::byte* scratch = stream.Scratch(Matmul::kCudaWorkspace);
    auto* table = reinterpret_cast<Table*>(scratch);
    ForEachPack<1>(stream, k.starts.Rows(0, k.groups()), Describe{k, table});

    typename Gemm::Arguments arguments = {
        cutlass::gemm::GemmUniversalMode::kGrouped,
        {static_cast<int>(k.groups()), table->sizes, nullptr},
        {table->a, table->a_strides, table->b, table->b_strides},
        {{}, nullptr, table->c_strides, table->c, table->c_strides}};
    if constexpr (kSums && !kAddingStore) {
      arguments.epilogue.ptr_C = const_cast<const float**>(table->c);
      arguments.epilogue.thread.beta = 1;
    }
    arguments.hw_info.sm_count = multiprocessors;
    arguments.scheduler.raster_order =
        static_cast<decltype(arguments.scheduler.raster_order)>(raster);
    LS_CHECK(kTableBytes + Gemm::get_workspace_size(arguments) <= Matmul::kCudaWorkspace);
    LS_CHECK(Gemm()(arguments, scratch + kTableBytes, cuda::Native(stream)) ==
             cutlass::Status::kSuccess);
  }
};

}  // namespace lockstep::kernels::hopper
