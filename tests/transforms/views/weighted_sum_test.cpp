#include "transforms/views/weighted_sum.hpp"

#include <cmath>

#include "core/kernels/simd_levels.hpp"
#include "support/counting_source.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/reference_cast.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/slerp.hpp"

namespace tensorkeep::test {
namespace {

/// Any bits at all, so with NaNs, infinities and subnormals.
Tensor arbitrary_floats(DType dtype, std::uint64_t count, std::uint64_t seed) {
  const TensorType type{dtype, {count}};
  return memory_tensor(type, Bytes::of(random_bytes(type.bytes(), seed)));
}

template <class T>
Tensor owned_values(std::vector<T> values) {
  const TensorType type{*dtype_of<T>, {values.size()}};
  const std::string bytes(reinterpret_cast<const char*>(values.data()), type.bytes());
  return memory_tensor(type, Bytes::of(bytes));
}

void expect_plain_f32_sums(const std::vector<Term>& terms, const std::string& actual) {
  const DType dtype = terms.front().tensor.dtype();
  std::vector<float> sums(terms.front().tensor.type().elements(), -0.0F);
  for (const auto& [tensor, factor] : terms) {
    const std::string bytes = contents(tensor);
    for (std::size_t at = 0; at < sums.size(); ++at) {
      const double value = reference_decode(tensor.dtype(), code_at(tensor.dtype(), bytes, at));
      sums[at] += static_cast<float>(value) * static_cast<float>(factor);
    }
  }
  for (std::size_t at = 0; at < sums.size(); ++at) {
    const std::uint64_t code = code_at(dtype, actual, at);
    if (std::isnan(sums[at]) && std::isnan(reference_decode(dtype, code))) continue;
    ASSERT_EQ(code, reference_encode(dtype, sums[at])) << dtype_name(dtype) << " at " << at;
  }
}

TEST(WeightedSum, GivesThePlainF32SumOnEveryInstructionSet) {
  using enum DType;
  const std::vector<std::vector<DType>> cases{
      {bf16},     {bf16, bf16},     {bf16, bf16, bf16}, {bf16, bf16, bf16, bf16},
      {f32, f32}, {f16, f32, bf16}, {f8_e4m3, f16}};
  for (const std::vector<DType>& dtypes : cases) {
    std::vector<Term> terms;
    terms.reserve(dtypes.size());
    for (const DType dtype : dtypes) {
      const std::size_t index = terms.size();
      terms.push_back(
          {arbitrary_floats(dtype, 5003, index + 1), 0.7 - 0.6 * static_cast<double>(index)});
    }
    expect_plain_f32_sums(terms, contents(weighted_sum(terms)));
    expect_same_at_every_level([&] { return contents(weighted_sum(terms)); });
  }
}

TEST(WeightedSum, IsRoundedOnceThroughSumsViewsAndCasts) {
  const Tensor one = cast(owned_values<float>({1, 1}), DType::bf16);
  const Tensor inner = weighted_sum({{one}, {one, 0x1p-12}});
  EXPECT_EQ(contents(inner), contents(one));
  const Tensor outer = reshape(weighted_sum({{inner, 2}, {one, -1}}), {2, 1});
  EXPECT_EQ(outer.dtype(), DType::bf16);
  EXPECT_EQ(cast(outer, DType::f32).values<float>(), std::vector<float>(2, 1 + 0x1p-11F));
}

TEST(WeightedSum, IsInF64IfATermIs) {
  const Tensor sum =
      weighted_sum({{owned_values<float>({1})}, {owned_values<double>({1 + 0x1p-40}), -1}});
  EXPECT_EQ(sum.values<float>(), std::vector{-0x1p-40F});
}

TEST(WeightedSum, ReadsOnlyTheBoxThatIsAskedFor) {
  const TensorType type{DType::f32, {1000, 1000}};
  const auto source = std::make_shared<CountingSource>(std::string(type.bytes(), '\0'));
  const Tensor stored = stored_tensor(type, source, 0);
  contents(crop(weighted_sum({{stored}, {stored}}), {{500, 0}, {2, 1000}}));
  EXPECT_EQ(source->bytes_sent, 2 * 2 * 1000 * sizeof(float));
}

TEST(WeightedSum, ReadsADeviceInLongRequests) {
  const TensorType type{DType::bf16, {std::uint64_t{1} << 20U}};
  const auto source = std::make_shared<CountingSource>(std::string(type.bytes(), '\0'), 16);
  const Tensor stored = stored_tensor(type, source, 0);
  contents(weighted_sum({{stored}, {stored}, {stored}}));
  EXPECT_EQ(source->requests, 3U);
}

TEST(WeightedSum, RefusesWhatItCannotSum) {
  const Tensor two = owned_values<float>({1, 2});
  const auto error_for = [](const std::vector<Term>& terms) {
    return error_of([&] { weighted_sum(terms); });
  };
  EXPECT_TRUE(mentions(error_for({}), "at least one term"));
  EXPECT_TRUE(mentions(error_for({{two}, {owned_values<float>({1})}}), "[2] and [1]"));
  EXPECT_TRUE(mentions(error_for({{two}, {byte_tensor("ab")}}), "one term is U8"));
  EXPECT_TRUE(mentions(error_for({{two, INFINITY}}), "must be finite"));
}

TEST(Mixture, KeepsSharedValuesOnlyIfItsFactorsAddUpToOne) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor left = cast(owned_values<float>({-INFINITY, 3e38F, 1}), dtype);
    const Tensor right = cast(owned_values<float>({-INFINITY, 3e38F, 2}), dtype);
    const auto mixed = [&](std::vector<double> factors) {
      return mixed_tensor({{left, right}, fixed_factors(std::move(factors)), DType::f32, true})
          .values<float>();
    };
    EXPECT_EQ(mixed({2, -1}), (std::vector<float>{-INFINITY, 3e38F, 0}));
    EXPECT_EQ(mixed({1, -1}), (std::vector<float>{-INFINITY, 0, -1}));
  }
}

TEST(Slerp, FindsTheAngleWhenItIsFirstRead) {
  const SlerpEnds ends{"w", {}, {owned_values<float>({3, 0}), owned_values<float>({0, 5})}};
  const std::vector<double> factors = slerp_factors(ends, 1.0 / 3).values<double>();
  EXPECT_NEAR(factors[0], std::sqrt(0.75), 1e-15);
  EXPECT_NEAR(factors[1], 0.5, 1e-15);
}

}  // namespace
}  // namespace tensorkeep::test
