#pragma once

#include <cutlass/epilogue/collective/collective_builder.hpp>

// CUTLASS adds to a result by loading it into the epilogue, while the tensor cores wait. The copy
// engine can add as it stores, which nothing waits for. Each element is added to once, so the sums
// are deterministic.
namespace lockstep::kernels::hopper {

struct AddingStore : cute::SM90_TMA_REDUCE_ADD {};
// The same, through a descriptor that is given at run time.
struct AddingStoreAt : cute::SM90_TMA_REDUCE_ADD {};

// An epilogue with its stores replaced.
template <class Epilogue>
struct Adding;

template <class Policy, class Tile, class Piece, class C, class StrideC, class D, class StrideD,
          class Fusion, class Load, class LayoutC, class Read, class Store, class... Rest>
struct Adding<cutlass::epilogue::collective::CollectiveEpilogue<
    Policy, Tile, Piece, C, StrideC, D, StrideD, Fusion, Load, LayoutC, Read, Store, Rest...>> {
  using Type = cutlass::epilogue::collective::CollectiveEpilogue<Policy, Tile, Piece, C, StrideC, D,
                                                                 StrideD, Fusion, Load, LayoutC,
                                                                 Read, AddingStore, Rest...>;
};

}  // namespace lockstep::kernels::hopper

namespace cute {

template <class Bits>
struct Copy_Traits<lockstep::kernels::hopper::AddingStoreAt, Bits> {
  using ThrID = Layout<_1>;
  using SrcLayout = Layout<Shape<_1, Bits>>;
  using DstLayout = SrcLayout;
  using RefLayout = SrcLayout;

  const TmaDescriptor* descriptor;

  template <class From, class FromLayout, class To, class ToLayout>
  CUTE_HOST_DEVICE friend constexpr void copy_unpack(const Copy_Traits& traits,
                                                     const Tensor<From, FromLayout>& from,
                                                     Tensor<To, ToLayout>& to) {
    const void* tile = raw_pointer_cast(from.data());
    cute::apply(to.data().coord_,
                [&](auto... at) { SM90_TMA_REDUCE_ADD::copy(traits.descriptor, tile, at...); });
  }
};

template <class Bits, class Aux>
struct Copy_Traits<lockstep::kernels::hopper::AddingStore, Bits, Aux>
    : Copy_Traits<SM90_TMA_REDUCE_ADD, Bits, Aux> {
  CUTE_HOST_DEVICE constexpr Copy_Traits<lockstep::kernels::hopper::AddingStoreAt, Bits> with(
      const TmaDescriptor* descriptor) const {
    return {descriptor};
  }
};

}  // namespace cute
