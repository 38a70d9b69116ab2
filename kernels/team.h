#pragma once

#include "core/portable.h"

// Some kernels are written once for both devices, as tasks() independent calls of Task(i, team). A
// team is the threads that share a task: one on the CPU, and on CUDA a warp, or a block if the
// kernel has kTeamIsABlock. One that needs no team may have operator()(row, col) instead, which one
// thread calls for each place in the shape that elements() gives.
#ifdef __CUDACC__
#define LS_TASK __device__ inline
#else
#define LS_TASK inline
#endif

namespace lockstep::kernels {

// A count of the members that raised a flag.
struct Headcount {
  int before;  // this member
  int total;
};

// The team of one, and the interface of all. Every member must make the same calls.
struct Solo {
  static int index() { return 0; }
  static int size() { return 1; }
  template <class T>
  static T Sum(T value) {
    return value;
  }
  static float Max(float value) { return value; }
  static int Min(int value) { return value; }
  static Headcount Count(bool flag) { return {0, flag ? 1 : 0}; }
};

}  // namespace lockstep::kernels
