#include "core/kernels/cast.hpp"

#include <array>
#include <cmath>

#include "core/kernels/simd_levels.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/reference_cast.hpp"

namespace tensorkeep::test {
namespace {

constexpr std::array castable{DType::f8_e5m2,     DType::f8_e4m3,     DType::f8_e8m0,
                              DType::f8_e4m3fnuz, DType::f8_e5m2fnuz, DType::f16,
                              DType::bf16,        DType::f32,         DType::f64};

/// From and to odd addresses, with a guard byte on either side of the output.
std::string run_kernel(DType from, const std::string& bytes, DType to) {
  const std::size_t count = bytes.size() * 8 / dtype_bits(from);
  std::string in = "<" + bytes;
  std::string out(count * dtype_bits(to) / 8 + 2, '#');
  cast_elements(from, writable(in).data() + 1, to, writable(out).data() + 1, count);
  EXPECT_TRUE(out.front() == '#' && out.back() == '#');
  return out.substr(1, out.size() - 2);
}

/// Any NaN matches the definition's, but every instruction set must give the same one.
void expect_reference_on_every_target(DType from, const std::string& in, DType to) {
  const std::string expected = reference_cast(from, in, to);
  const std::string actual = run_kernel(from, in, to);
  for (std::size_t index = 0; index < in.size() * 8 / dtype_bits(from); ++index) {
    const std::uint64_t got = code_at(to, actual, index);
    const std::uint64_t wanted = code_at(to, expected, index);
    if (got == wanted) continue;
    ASSERT_TRUE(std::isnan(reference_decode(to, got)) && std::isnan(reference_decode(to, wanted)))
        << std::hex << dtype_name(from) << " " << code_at(from, in, index) << " gave "
        << dtype_name(to) << " " << got << ", not " << wanted;
  }
  SCOPED_TRACE(dtype_name(from));
  expect_same_at_every_level([&] { return run_kernel(from, in, to); });
}

/// F32 values on, and one step to either side of, every midpoint between two values of `dtype`.
std::string rounding_edges(DType dtype) {
  std::string bytes;
  double step = 0;
  for (std::uint64_t code = 0; dtype_bits(dtype) <= 16 && code < 1UL << dtype_bits(dtype); ++code) {
    const double value = reference_decode(dtype, code);
    if (!std::isfinite(value)) continue;
    // Past the largest value lies the edge of overflow.
    const double gap = reference_decode(dtype, code + 1) - value;
    if (std::isfinite(gap) && gap * value >= 0) step = gap;
    const std::uint64_t middle = reference_encode(DType::f32, value + step / 2);
    for (const auto near : {middle - 1, middle, middle + 1}) append_code(DType::f32, bytes, near);
  }
  return bytes;
}

TEST(SimdLevel, ArmRunsNeonUnlessItIsCapped) {
#ifdef __aarch64__
  EXPECT_EQ(simd_levels(), (std::vector{SimdLevel::baseline, SimdLevel::neon}));
#else
  EXPECT_NE(simd_level(), SimdLevel::neon);
#endif
  for (const SimdLevel level : simd_levels()) EXPECT_EQ(at_level(level, simd_level), level);
}

class CastTo : public testing::TestWithParam<DType> {};

INSTANTIATE_TEST_SUITE_P(, CastTo, testing::ValuesIn(castable),
                         [](const auto& row) { return std::string(dtype_name(row.param)); });

TEST_P(CastTo, MatchesTheReferenceForEvery8And16BitPattern) {
  for (const DType from : castable) {
    if (dtype_bits(from) > 16) continue;
    std::string in;
    for (unsigned code = 0; code < 1U << dtype_bits(from); ++code) append_code(from, in, code);
    expect_reference_on_every_target(from, in, GetParam());
  }
}

TEST_P(CastTo, RoundsF32AndF64AsTheReferenceDoes) {
  std::string floats = rounding_edges(GetParam()) + random_bytes(40'000);
  for (const std::uint32_t special :
       {0U, 1U, 0x400000U, 0x400001U, 0x7F7FFFFFU, 0x7F800000U, 0x7F800001U, 0x7FFFFFFFU}) {
    append_code(DType::f32, floats, special);
    append_code(DType::f32, floats, special | 0x80000000U);
  }
  expect_reference_on_every_target(DType::f32, floats, GetParam());
  const std::string doubles =
      reference_cast(DType::f32, floats.substr(floats.size() - 40'000), DType::f64);
  expect_reference_on_every_target(DType::f64, doubles + random_bytes(80'000), GetParam());
}

TEST_P(CastTo, HandlesCountsThatFillNoWholeVector) {
  for (const DType from : castable) {
    for (const std::size_t count : {0, 1, 7, 511, 512, 513}) {
      expect_reference_on_every_target(from, random_bytes(count * dtype_bits(from) / 8),
                                       GetParam());
    }
  }
}

TEST(Cast, GivesTheCodesThatTheFormatsDefine) {
  const auto code_of = [](double value, DType to) {
    std::string in;
    append_code(DType::f32, in, reference_encode(DType::f32, value));
    return code_at(to, run_kernel(DType::f32, in, to), 0);
  };
  EXPECT_EQ(code_of(1 + 1.0 / 256, DType::bf16), 0x3F80U);
  EXPECT_EQ(code_of(1 + 3.0 / 256, DType::bf16), 0x3F82U);
  EXPECT_EQ(code_of(65519, DType::f16), 0x7BFFU);
  EXPECT_EQ(code_of(65520, DType::f16), 0x7C00U);
  EXPECT_EQ(code_of(-1e9, DType::f8_e4m3), 0xFEU);
  EXPECT_EQ(code_of(57344, DType::f8_e5m2), 0x7BU);
  EXPECT_EQ(code_of(240, DType::f8_e4m3fnuz), 0x7FU);
  EXPECT_EQ(code_of(-0.0, DType::f8_e5m2fnuz), 0U);
  EXPECT_EQ(code_of(3, DType::f8_e8m0), 129U);
}

}  // namespace
}  // namespace tensorkeep::test
