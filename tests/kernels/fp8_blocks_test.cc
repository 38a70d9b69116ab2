#include <algorithm>
#include <cmath>

#include "kernels/block_matmul.h"
#include "kernels/experts.h"
#include "kernels/fp8_weights.h"
#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

using namespace kernels;

// The least 1.75 · 2^n that is not below the size of any value in a rectangle.
double AmaxOf(const Elements& x, int64_t top, int64_t bottom, int64_t left, int64_t right) {
  double size = 0x1p-40;
  for (int64_t i = top; i < bottom; ++i) {
    for (int64_t j = left; j < right; ++j) size = std::max(size, std::abs(x(i, j)));
  }
  return 1.75 * std::exp2(std::ceil(std::log2(size / 1.75)));
}

// Groups of rows, as the tests know them.
struct Runs {
  static Runs From(const RowGroups& groups, const Array& starts) {
    Runs runs;
    for (int64_t g = 0; g <= groups.count; ++g) {
      runs.begins.push_back(
          groups.starts ? std::clamp<int64_t>(std::lround(starts(g)) - groups.first, 0, groups.rows)
                        : g * groups.rows / groups.count);
    }
    return runs;
  }

  int64_t count() const { return std::ssize(begins) - 1; }
  int64_t Of(int64_t row) const {
    return std::ranges::upper_bound(begins, row) - begins.begin() - 1;
  }

  std::vector<int64_t> begins;
};

// A matrix with each block of `height` x `width` rounded to E4M3. Blocks start anew in each group.
class Rounded {
 public:
  Rounded(const Array& x, const Runs& runs, int64_t height, int64_t width) : x_(x) {
    for (int64_t g = 0; g < runs.count(); ++g) {
      for (int64_t top = runs.begins[g]; top < runs.begins[g + 1]; top += height) {
        for (int64_t left = 0; left < x.cols; left += width)
          Round(top, std::min(top + height, runs.begins[g + 1]), left,
                std::min(left + width, x.cols));
      }
    }
  }
  double operator()(int64_t row, int64_t col) const { return x_(row, col); }

 private:
  void Round(int64_t top, int64_t bottom, int64_t left, int64_t right) {
    const double unit = AmaxOf(std::cref(x_), top, bottom, left, right) / 448;
    for (int64_t i = top; i < bottom; ++i) {
      for (int64_t j = left; j < right; ++j)
        x_.values[i * x_.cols + j] = unit * E4M3(static_cast<float>(x_(i, j) / unit));
    }
  }

  Array x_;
};

double Dot(int64_t begin, int64_t end, const std::function<double(int64_t)>& term) {
  double sum = 0;
  for (int64_t i = begin; i < end; ++i) sum += term(i);
  return sum;
}

class Fp8Blocks : public KernelTest {
 protected:
  void SetUp() override {
    if (dtype() != DType::kBf16) GTEST_SKIP() << "activations in FP8 come of bf16";
    KernelTest::SetUp();
  }

  auto Room() {
    return [this](DType type, int64_t rows, int64_t cols) -> Tensor {
      return rooms_.emplace_back(Blank(type, rows, cols, /*dense=*/true));
    };
  }
  Array Seen(const Tensor& room) {
    return Read(*std::ranges::find(rooms_, room.base, &Tensor::base));
  }

  // Sizes differ between blocks, so an amax of the wrong one shows.
  Array Uneven(DType type, int64_t rows, int64_t cols, bool dense = false) {
    return Filled(
        type, rows, cols,
        [&](int64_t i, int64_t j) {
          const auto exponent = static_cast<int>((i % 3 + i / 100 + j / 90 + j % 2) % 5);
          return std::ldexp(static_cast<double>(Between(-999, 999)) / 999, -exponent);
        },
        dense);
  }

  // Hopper's FP8 units keep about 14 bits of a slab's sum, which hold any down these columns.
  Array Coarse(int64_t rows, int64_t cols) {
    return Filled(DType::kBf16, rows, cols, [&](int64_t i, int64_t j) {
      return std::ldexp(Between(-2, 2), -static_cast<int>(j % 3 + j / 128 % 3 + i / 200 % 2));
    });
  }

  InBlocks Weights(const Array& masters, int64_t matrices) {
    const int64_t rows = masters.rows / matrices;
    const InBlocks w = {Room()(DType::kE4M3, masters.rows, masters.cols),
                        Room()(DType::kF32, matrices * Blocks(rows), Blocks(masters.cols))};
    Run(CastWeightBlocks{.masters = masters.Flat(),
                         .amax = Tensor(w.amax),
                         .y = w.values.Flat(),
                         .rows = rows,
                         .cols = masters.cols});
    return w;
  }
  CastBlocks BothForms(const Tensor& x, const RowGroups& groups, BlockShape shape) {
    return {x,
            {},
            groups,
            RoomForRows(groups.rows, x.cols, Room()),
            RoomForTranspose(groups, x.cols, shape, Room())};
  }
  // Some are empty, and one is large.
  Array SkewedStarts(int64_t groups) {
    int64_t total = 0;
    return Filled(DType::kI32, groups + 1, 1, [&](int64_t g, auto) {
      return total += g == 0 ? 0 : (g == 2 ? Between(250, 700) : Between(0, 1) * Between(1, 140));
    });
  }
  void ExpectSame(const OutBlocks& got, const OutBlocks& expected) {
    const auto bits = [&](const Tensor& room) {
      std::vector<double> values = Seen(room).values;
      std::ranges::replace_if(
          values, [](double value) { return std::isnan(value); }, -1e9);
      return values;
    };
    EXPECT_EQ(bits(got.values), bits(expected.values));
    EXPECT_EQ(bits(got.amax), bits(expected.amax));
  }

 private:
  std::vector<Array> rooms_;
};
LS_INSTANTIATE_KERNEL_SUITE(Fp8Blocks);

// The last rounds are dense layers with a bias, one with split-K. Rows of no group are left alone.
// A weight gradient in f32 would show the FP8 units' short sums, so only coarse values take those
// units, and the others check the casts through the emulation.
TEST_P(Fp8Blocks, AllThreeGemmsMatchAnOracleThatRoundsAlike) {
  int round = 0;
  ForRounds([&] {
    const bool coarse = round % 4 == 3;
    const bool dense = round++ >= 8;
    const int64_t count = dense ? 1 : Between(2, 5);
    const int64_t in = Side(wide() ? 700 : 150);
    const int64_t out = Side(wide() ? 400 : 150);
    const Array starts = SkewedStarts(count);
    const auto total = static_cast<int64_t>(starts(count));
    const int64_t first = dense ? 0 : Between(0, 1) * Between(0, total / 2);
    const int64_t rows =
        dense ? (wide() ? 512 : Between(1, 600)) : total - first + Between(-20, 20);
    const RowGroups groups =
        dense ? RowGroups::Equal(rows, 1) : RowGroups::Sorted(starts, first, rows);
    const Runs runs = Runs::From(groups, starts);
    const Runs matrices = Runs::From(RowGroups::Equal(count * out, count), starts);

    const Array x = coarse ? Coarse(rows, in) : Uneven(DType::kBf16, rows, in);
    const Array dy = coarse ? Coarse(rows, out) : Uneven(DType::kBf16, rows, out);
    const Array masters = Uneven(DType::kF32, count * out, in, /*dense=*/true);
    const Array bias = Random(out, 1);
    const auto unset = [](auto, auto) { return -7; };
    const Array y = Filled(DType::kBf16, rows, out, unset);
    const Array dx = Filled(DType::kBf16, rows, in, unset);
    const Array dw = Filled(DType::kF32, count * out, in, unset, /*dense=*/true);
    const bool accumulate = Between(0, 1) == 1;
    const InBlocks w = Weights(masters, count);
    const CastBlocks of_w = TransposeOfWeights(w, count, Room());
    const CastBlocks of_x = BothForms(x, groups, BlockShape::k128x128);
    const CastBlocks of_dy = BothForms(dy, groups, BlockShape::k1x128);
    for (const CastBlocks& cast : {of_w, of_x, of_dy}) Run(cast);
    Run(BlockMatmul{
        .a = of_x.y, .b = w, .groups = groups, .c = y, .bias = dense ? Tensor(bias) : Tensor{}});
    Run(BlockMatmul{of_dy.y, of_w.transposed, groups, dx, GroupedMatmul::kInputGradient});
    BlockMatmul sum = {of_dy.transposed, of_x.transposed, groups, dw,
                       GroupedMatmul::kWeightGradient};
    sum.accumulate = accumulate;
    sum.deterministic = false;
    coarse ? Run(sum) : sum.Emulate(stream());

    const Rounded weights(masters, matrices, 128, 128);
    const Rounded x_rows(x, runs, 1, 128);
    const Rounded x_blocks(x, runs, 128, 128);
    const Rounded dy_rows(dy, runs, 1, 128);
    const Rounded dy_columns(dy, runs, 128, 1);
    ExpectNear(y, [&](int64_t row, int64_t o) {
      const int64_t g = runs.Of(row);
      if (g == count) return -7.0;
      return (dense ? bias(o) : 0) +
             Dot(0, in, [&](int64_t i) { return x_rows(row, i) * weights(g * out + o, i); });
    });
    ExpectNear(dx, [&](int64_t row, int64_t i) {
      const int64_t g = runs.Of(row);
      if (g == count) return -7.0;
      return Dot(0, out, [&](int64_t o) { return dy_rows(row, o) * weights(g * out + o, i); });
    });
    ExpectNear(dw, [&](int64_t o, int64_t i) {
      return (accumulate ? -7 : 0) +
             Dot(runs.begins[o / out], runs.begins[o / out + 1],
                 [&](int64_t row) { return dy_columns(row, o % out) * x_blocks(row, i); });
    });
  });
}

// Three ranks' shares, summed, give each the amaxes of one that has all.
TEST_P(Fp8Blocks, WeightsAreCastAlikeHoweverShardsCutThem) {
  ForRounds([&] {
    const int64_t matrices = Between(1, 3);
    const Array masters = Uneven(DType::kF32, matrices * Width(300), Width(300), /*dense=*/true);
    const InBlocks whole = Weights(masters, matrices);
    const OutBlocks cut = {Room()(DType::kE4M3, masters.rows, masters.cols),
                           Room()(DType::kF32, whole.amax.rows, whole.amax.cols)};
    const Array shares = Filled(DType::kF64, cut.amax.size(), 1, [](auto, auto) { return 0; });
    const int64_t shard = RoundUp(CeilDiv(masters.size(), 3), 64);
    const auto pass = [&](CastWeightBlocks k) {
      k.rows = masters.rows / matrices;
      k.cols = masters.cols;
      for (k.first = 0; k.first < masters.size(); k.first += shard) {
        k.masters = masters.Flat().Rows(k.first, std::min(shard, masters.size() - k.first));
        if (k.given) k.y = cut.values.Flat().Rows(k.first, k.masters.rows);
        Run(k);
      }
    };
    pass({.shares = shares});
    Run(AmaxOfShares{shares, cut.amax});
    pass({.given = Tensor(cut.amax)});
    ExpectSame(cut, whole);
  });
}

TEST_P(Fp8Blocks, RowsThatTravelledPackedAreGatheredAsTheOriginals) {
  int round = 0;
  ForRounds([&] {
    const Array starts = SkewedStarts(3);
    const auto rows = static_cast<int64_t>(starts(3));
    const Array tokens = Uneven(DType::kBf16, Between(1, 200), round++ % 4 == 1 ? 256 : Width(300));
    const Array entries = Integers(rows, 0, 2 * tokens.rows - 1);
    const Array sorted = Filled(DType::kBf16, rows, tokens.cols, [&](int64_t row, int64_t col) {
      return tokens(std::lround(entries(row)) / 2, col);
    });
    const Tensor words = Room()(DType::kF32, tokens.rows, PackRows::Words(tokens.cols));
    Run(PackRows{tokens, words});
    const RowGroups groups = RowGroups::Sorted(starts, 0, rows);
    const CastBlocks plain = BothForms(sorted, groups, BlockShape::k1x128);
    Run(plain);
    // A run whose largest value was rounded down may get half the amax at its second cast.
    const auto meaning = [&](const OutBlocks& y) {
      std::vector<double> values = Seen(y.values).values;
      const Array amax = Seen(y.amax);
      for (size_t i = 0; i < values.size(); ++i) values[i] *= amax.values[i / kFp8Block];
      return values;
    };
    for (const InBlocks& from : {InBlocks{tokens}, PackRows::Unpacked(words, tokens.cols)}) {
      CastBlocks gather = BothForms(from.values, groups, BlockShape::k1x128);
      std::tie(gather.x_amax, gather.entries, gather.choices) = std::tuple(from.amax, entries, 2);
      Run(gather);
      if (!from.amax) ExpectSame(gather.transposed, plain.transposed);
      EXPECT_EQ(meaning(gather.y), meaning(plain.y));
    }
  });
}

TEST_P(Fp8Blocks, ActivationsAreCastAlikeWithinTheirKernels) {
  ForRounds([&] {
    const int64_t width = Width(300);
    const bool gated = Between(0, 1) == 1;
    const auto kind = gated ? Nonlinearity::kSilu : Nonlinearity::kGeluTanh;
    const Array halves = Random(Between(1, 300), gated ? 2 * width : width);
    const Array y = Random(halves.rows, width);
    const Array dhalves = Blank(halves.rows, halves.cols);
    const auto up = [&](const Tensor& both) { return gated ? both.Cols(width, width) : Tensor{}; };
    const auto check = [&]<class K>(const K& activation) {
      const auto both = [&] {
        return ActivatedCast<K>{
            activation,
            BothForms(activation.result(), RowGroups::Equal(y.rows, 1), BlockShape::k1x128)};
      };
      const auto together = both();
      const auto apart = both();
      Run(together);
      apart.RunUnfused(stream());
      ExpectSame(together.cast.y, apart.cast.y);
      ExpectSame(together.cast.transposed, apart.cast.transposed);
    };
    check(ActivationBackward{halves.Cols(0, width), up(halves), y, dhalves.Cols(0, width),
                             up(dhalves), kind});
    check(ActivationForward{halves.Cols(0, width), up(halves), y, kind});
  });
}

TEST_P(Fp8Blocks, ExpertsActivateAlikeWithinAGemm) {
  ForRounds(
      [&] {
        const int64_t width = wide() ? 128 * Between(1, 3) : Width(100);
        const Array starts = SkewedStarts(3);
        const auto rows = static_cast<int64_t>(starts(3));
        const RowGroups groups = RowGroups::Sorted(starts, 0, rows);
        const Array entries =
            Filled(DType::kI32, rows, 1, [&](int64_t row, auto) { return rows - 1 - row; });
        const Array weights = Random(DType::kF32, rows, 1);
        const Array x = Uneven(DType::kBf16, rows, Side(300));
        const CastBlocks of_x = BothForms(x, groups, BlockShape::k1x128);
        const InBlocks gate_up = Weights(Uneven(DType::kF32, 3 * 2 * width, x.cols, true), 3);
        const CastBlocks down =
            TransposeOfWeights(Weights(Uneven(DType::kF32, 3 * x.cols, width, true), 3), 3, Room());
        Run(of_x);
        Run(down);
        const auto results = [&](const auto& run) {
          std::array all = {Blank(rows, 2 * width), Blank(rows, width), Blank(rows, width),
                            Blank(rows, 2 * width), Blank(DType::kF32, rows, 1)};
          const auto& [halves, y, dy, dhalves, dweights] = all;
          run(Experts::Fused(BlockMatmul{of_x.y, gate_up, groups, halves},
                             ExpertActivation{halves, entries, weights, y}));
          run(Experts::Fused(
              BlockMatmul{of_x.y, down.transposed, groups, dy, GroupedMatmul::kInputGradient},
              ExpertActivationBackward{halves, entries, weights, dy, dhalves, dweights}));
          return all;
        };
        const auto together = results([&](const auto& k) { Run(k); });
        const auto apart = results([&](const auto& k) { k.RunUnfused(stream()); });
        for (size_t i = 0; i < apart.size(); ++i) ExpectNear(together[i], Read(apart[i]));
      },
      6);
}

}  // namespace
}  // namespace lockstep::test
