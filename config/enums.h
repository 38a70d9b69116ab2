#pragma once

#include <array>

// The values of the settings that are choices. Most code needs these, and not config/settings.h.
namespace lockstep {

enum class DeviceChoice { kAuto, kCpu, kCuda };
enum class Precision { kAuto, kFp32, kBf16, kFp8 };
enum class Fp8Scaling { kTensor, kBlock };
enum class Init { kAuto, kPlain, kScaled };
enum class Quantization { kNone, kNf4 };
enum class AdapterInit { kZero, kRandom };
enum class RouterScore { kAuto, kSoftmax, kSigmoid };
enum class DataFormat {
  kAuto,
  kLlmc,
  kMegatron,
  kNanoGpt,
  kText,
  kUint16,
  kUint32,
  kNpy,
  kDatatrove,
  kLitData
};
enum class Packing { kStream, kDocuments };
enum class Moments { kFp32, kBf16, kFp8 };
enum class UpdatePlace { kAuto, kDevice, kHost };
enum class RateSchedule { kConstant, kCosine, kWsd };
enum class DecayShape { kLinear, kSqrt, kCosine };
enum class ContextMode { kRing, kUlysses };
enum class PipelineSchedule { kGpipe, k1F1B, kInterleaved, kZeroBubble, kZbv, kDualPipeV };
inline constexpr std::array kScheduleNames = {"gpipe",       "1f1b", "interleaved",
                                              "zero-bubble", "zbv",  "dualpipev"};
enum class Toggle { kAuto, kOn, kOff };
enum class Collectives { kAuto, kFlat, kHierarchical };
enum class Transport { kFp32, kBf16 };
enum class Compression { kNone, kPowerSgd };
enum class Recompute { kNone, kSelective, kFull, kAuto };

}  // namespace lockstep
