#include "transforms/views/low_rank_sum.hpp"

#include <cmath>
#include <random>

#include "core/kernels/simd_levels.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "tensorkeep/transfer.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/packed_tensor.hpp"

namespace tensorkeep::test {
namespace {

/// Of many magnitudes, so that the sums round in every way.
Tensor scattered_floats(Shape shape, std::mt19937_64& random) {
  std::vector<float> values(element_count(shape));
  for (float& value : values)
    value =
        std::ldexp(std::normal_distribution<float>()(random), static_cast<int>(random() % 20) - 15);
  return reshape(float_tensor(values), std::move(shape));
}

Product scattered_product(const Box& place, std::uint64_t rank, std::mt19937_64& random) {
  return {
      std::make_shared<Factors>(scattered_floats({place.size[0], rank}, random),
                                scattered_floats({rank, place.size[1]}, random), "lora", "file"),
      0.3F, place.start[0], place.start[1]};
}

float fused(float left, float right, float term) {
#ifdef __MINGW32__
  // MinGW-w64's `fma` rounds more than once. Its long double holds the product exactly.
  return static_cast<float>(static_cast<long double>(left) * right + term);
#else
  return std::fma(left, right, term);
#endif
}

void add_plainly(const Product& product, std::vector<float>& sums, std::uint64_t width) {
  const Factors& factors = *product.factors;
  const std::vector<float> up = factors.up().values<float>();
  const std::vector<float> down = factors.down().values<float>();
  for (std::uint64_t row = 0; row < factors.rows(); ++row) {
    for (std::uint64_t column = 0; column < factors.columns(); ++column) {
      float sum = 0;
      for (std::uint64_t step = 0; step < factors.rank(); ++step)
        sum = fused(up[row * factors.rank() + step], down[step * factors.columns() + column], sum);
      sums[(product.first_row + row) * width + product.first_column + column] +=
          sum * product.scale;
    }
  }
}

TEST(LowRankSum, EveryInstructionSetGivesTheBitsOfThePlainSum) {
  std::mt19937_64 random(1);
  for (const Shape& shape : {Shape{1, 1}, Shape{13, 33}, Shape{57, 531}}) {
    const Tensor base = cast(scattered_floats(shape, random), DType::bf16);
    const Shape start{shape[0] / 3, shape[1] / 2};
    const std::vector products{
        scattered_product(Box::whole(shape), 5, random),
        scattered_product({start, {(shape[0] + 1) / 2, (shape[1] + 2) / 3}}, 1, random)};
    std::vector<float> sums = cast(base, DType::f32).values<float>();
    for (const Product& product : products) add_plainly(product, sums, shape[1]);
    const Tensor sum = low_rank_sum(base, 1, products);
    at_every_level([&] {
      EXPECT_EQ(contents(sum), contents(cast(float_tensor(sums), DType::bf16)));
      for (const DType dtype : {DType::f32, DType::f16, DType::f64})
        EXPECT_EQ(contents(cast(sum, dtype)), contents(cast(float_tensor(sums), dtype)));
    });
  }
}

TEST(LowRankSum, AnyBoxHasTheValuesOfTheWhole) {
  std::mt19937_64 random(2);
  const Tensor base = scattered_floats({4, 9, 21}, random);
  for (const std::size_t row_dimensions : {1, 2}) {
    const Box place = row_dimensions == 1 ? Box{{1, 0}, {3, 189}} : Box{{7, 2}, {20, 18}};
    const Tensor sum = low_rank_sum(base, row_dimensions, {scattered_product(place, 3, random)});
    const Tensor whole = memory_tensor(sum.type(), Bytes::of(contents(sum)));
    EXPECT_NE(contents(whole), contents(base));
    for (int turn = 0; turn < 100; ++turn) {
      Box box = Box::whole(base.shape());
      for (std::size_t d = 0; d < 3; ++d) {
        box.start[d] = random() % base.shape()[d];
        box.size[d] = 1 + random() % (base.shape()[d] - box.start[d]);
      }
      EXPECT_EQ(contents(crop(sum, box)), contents(crop(whole, box)));
    }
  }
}

TEST(LowRankSum, ThreadsShareTheFactors) {
  std::mt19937_64 random(3);
  const Shape shape{1100, 2000};
  const Tensor base = reshape(float_tensor(std::vector<float>(element_count(shape), 1)), shape);
  const Tensor sum = low_rank_sum(base, 1, {scattered_product({{520, 3}, {560, 40}}, 2, random)});
  Checkpoint checkpoint;
  checkpoint.tensors.add("weight", sum);
  const Buffer loaded = load(checkpoint, {.threads = 3})[0];
  EXPECT_TRUE(same_bytes(contents(memory_tensor(sum.type(), Bytes::of(loaded))), contents(sum)));
}

TEST(LowRankSum, AFactorThatIsNotFiniteNamesTheAdapter) {
  const Tensor one = reshape(float_tensor({1}), {1, 1});
  const Tensor sum =
      low_rank_sum(one, 1,
                   {{std::make_shared<Factors>(one, reshape(float_tensor({INFINITY}), {1, 1}),
                                               "lora", "file")}});
  const Error error = error_of([&] { contents(sum); });
  EXPECT_EQ(error.tensor(), "lora");
  EXPECT_EQ(error.file(), "file");
}

}  // namespace
}  // namespace tensorkeep::test
