#include <cerrno>

#include "release.hpp"

namespace release {
namespace {

TEST_F(Release, EnumeratorsKeepTheirValues) {
  using D = tk::DType;
  EXPECT_TRUE(
      count_up_from(0, {D::boolean, D::f4,      D::f6_e2m3, D::f6_e3m2,     D::u8,          D::i8,
                        D::f8_e5m2, D::f8_e4m3, D::f8_e8m0, D::f8_e4m3fnuz, D::f8_e5m2fnuz, D::i16,
                        D::u16,     D::f16,     D::bf16,    D::i32,         D::u32,         D::f32,
                        D::c64,     D::f64,     D::i64,     D::u64}));
  using E = tk::ErrorCode;
  EXPECT_TRUE(count_up_from(
      1, {E::invalid_argument, E::not_found, E::corrupt, E::unsupported, E::limit_exceeded,
          E::unsafe_content, E::io, E::unavailable, E::cancelled}));
  using L = tk::Limit;
  EXPECT_TRUE(count_up_from(0, {L::header_bytes, L::tensors, L::rank, L::nesting, L::pickle_steps,
                                L::expansion, L::line_bytes}));
  using Split = tk::Rule::Split;
  EXPECT_TRUE(count_up_from(
      0, {Split::unspecified, Split::replicate, Split::even, Split::chunk, Split::experts}));
  using Stage = tk::Rule::Stage;
  EXPECT_TRUE(count_up_from(0, {Stage::unspecified, Stage::every, Stage::first, Stage::last,
                                Stage::ends, Stage::layers}));
  EXPECT_TRUE(count_up_from(0, {tk::Tied::keep, tk::Tied::drop}));
  EXPECT_TRUE(count_up_from(0, {tk::Verify::never, tk::Verify::if_present, tk::Verify::always}));
  EXPECT_TRUE(count_up_from(0, {tk::DeviceKind::cuda, tk::DeviceKind::hip}));
}

TEST_F(Release, ConstantsAreConstant) {
  static_assert(tk::buffer_alignment == 64);
  static_assert(tk::dtype_count >= 22);
  static_assert(tk::max_header_bytes == 100'000'000);
  static_assert(tk::tile_bytes == 4 << 20);
  static_assert(std::string_view(tk::checksums_key) == "tensorkeep.checksums.v1");
  constexpr const char* version = tk::version;
  EXPECT_EQ(std::ranges::count(std::string_view(version), '.'), 2);
}

TEST_F(Release, DTypesHaveNamesAndSizes) {
  using D = tk::DType;
  static_assert(tk::dtype_of<std::uint8_t> == D::u8 && tk::dtype_of<std::int8_t> == D::i8);
  static_assert(tk::dtype_of<std::uint16_t> == D::u16 && tk::dtype_of<std::int16_t> == D::i16);
  static_assert(tk::dtype_of<std::uint32_t> == D::u32 && tk::dtype_of<std::int32_t> == D::i32);
  static_assert(tk::dtype_of<std::uint64_t> == D::u64 && tk::dtype_of<std::int64_t> == D::i64);
  static_assert(tk::dtype_of<float> == D::f32 && tk::dtype_of<double> == D::f64);
  static_assert(tk::dtype_of<std::complex<float>> == D::c64 && !tk::dtype_of<std::string>);
  static_assert(noexcept(tk::dtype_name(D::f32), tk::dtype_bits(D::f32)));
  EXPECT_EQ(tk::dtype_name(D::bf16), "BF16");
  EXPECT_EQ(tk::parse_dtype("F8_E4M3"), D::f8_e4m3);
  EXPECT_EQ(tk::parse_dtype(std::string("bf16")), std::nullopt);
  EXPECT_EQ(tk::dtype_bits(D::f4), 4U);
  EXPECT_TRUE(tk::is_wide_float(D::f16) && !tk::is_wide_float(D::f8_e5m2));
  EXPECT_TRUE(tk::is_float8(D::f8_e5m2) && !tk::is_float8(D::u8));
}

TEST_F(Release, ShapesCountElementsAndBytes) {
  static_assert(std::is_same_v<tk::Shape, std::vector<Count>>);
  const tk::Shape shape{2, 3};
  EXPECT_EQ(tk::element_count(shape), 6U);
  EXPECT_EQ(tk::element_count({}), 1U);
  EXPECT_EQ(tk::byte_size(tk::DType::f16, shape), 12U);
  const tk::TensorType type{tk::DType::i64, shape};
  EXPECT_EQ(type.elements(), 6U);
  EXPECT_EQ(type.bytes(), 48U);
  EXPECT_NE(type, tk::TensorType{});
  EXPECT_EQ(tk::Box::whole({2, 3}).start, (tk::Shape{0, 0}));
  EXPECT_EQ(tk::Box::whole(shape).size, shape);
  EXPECT_EQ((tk::Range{2, 3}.exclusive_end()), 5U);
  EXPECT_NE((tk::Range{2, 3}), tk::Range{});
  EXPECT_EQ(tk::parse_size("1.5 KiB"), 1536U);
  EXPECT_EQ(tk::parse_size(std::string("5GB")), 5'000'000'000U);
}

TEST_F(Release, MemoryIsAlignedAndShared) {
  const tk::Buffer buffer = tk::allocate(100);
  EXPECT_EQ(buffer.span.size(), 100U);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.span.data()) % tk::buffer_alignment, 0U);
  EXPECT_EQ(tk::Bytes::of(buffer).span.data(), buffer.span.data());
  EXPECT_EQ(tk::Bytes::of("text").span.size(), 4U);
  EXPECT_EQ(tk::Bytes::of(std::string(3, 'x')).span.size(), 3U);
  const std::vector<tk::Buffer> each = tk::allocate_each(std::vector<Count>{1, 2});
  EXPECT_EQ(each.at(1).span.size(), 2U);
}

TEST_F(Release, ErrorsCarryTheirContext) {
  tk::Error error(tk::ErrorCode::corrupt, "it is damaged");
  EXPECT_EQ(&error.in_tensor("t").in_file("f").known_as("a phrase"), &error);
  EXPECT_EQ(error.code(), tk::ErrorCode::corrupt);
  EXPECT_EQ(error.cause(), "it is damaged");
  EXPECT_EQ(error.file(), "f");
  EXPECT_EQ(error.tensor(), "t");
  EXPECT_EQ(error.phrase(), "a phrase");
  EXPECT_EQ(error.system_error(), 0);
  const std::exception& base = error;
  EXPECT_TRUE(std::string(base.what()).starts_with(error.message()));
  EXPECT_EQ(tk::Error::from_errno(ENOSPC, "write").system_error(), ENOSPC);
}

TEST_F(Release, LimitsAndThreadsCanBeSet) {
  const std::vector<std::string_view> names = tk::limit_names();
  EXPECT_EQ(names.at(2), "rank");
  EXPECT_EQ(tk::limit_named("line_bytes"), tk::Limit::line_bytes);
  const Count before = tk::get_limit(tk::Limit::tensors);
  tk::set_limit(tk::Limit::tensors, 7);
  EXPECT_EQ(tk::get_limit(tk::Limit::tensors), 7U);
  tk::set_limit(tk::Limit::tensors, 0);
  EXPECT_EQ(tk::get_limit(tk::Limit::tensors), before);

  static_assert(noexcept(tk::set_num_threads(0)));
  tk::set_num_threads(3);
  EXPECT_EQ(tk::num_threads(), 3U);
  tk::set_num_threads(0);
}

TEST_F(Release, ATensorMapKeepsItsOrder) {
  tk::TensorMap tensors = two_tensors();
  EXPECT_TRUE(tk::TensorMap().empty());
  EXPECT_EQ(tensors.size(), 2U);
  EXPECT_EQ(tensors.end() - tensors.begin(), 2);
  EXPECT_EQ(tensors.begin()->name, "a");
  const auto& [name, tensor] = tensors[1];
  EXPECT_EQ(name, "b");
  EXPECT_EQ(tensors.find(name), &tensor);
  EXPECT_EQ(&tensors.at("b"), &tensor);
  EXPECT_EQ(tensors.find("c"), nullptr);
  EXPECT_EQ(code_thrown_by([&] { tensors.at("c"); }), tk::ErrorCode::not_found);
  EXPECT_THROW(tensors.add("a", counting({1})), tk::Error);
}

TEST_F(Release, DevicesTakeAnEmptyLoadOrSayThatThereIsNoDriver) {
  // The other tests simulate a driver. These calls name no device memory, so they are safe on any.
  const tk::DeviceStream stream{.kind = tk::DeviceKind::hip};
  const auto expect_works_or_is_unavailable = [&](const auto& call) {
    const std::optional<tk::ErrorCode> code = code_thrown_by(call);
    EXPECT_TRUE(!code || (code == tk::ErrorCode::unavailable && !tk::has_driver(stream.kind)));
  };
  expect_works_or_is_unavailable([&] { EXPECT_EQ(tk::load_to_device({}, {}, stream).bytes, 0U); });
  expect_works_or_is_unavailable(
      [&] { tk::load_to_device({}, std::vector<Count>{}, {tk::DeviceKind::hip}, {.threads = 1}); });
  expect_works_or_is_unavailable(
      [&] { EXPECT_EQ(tk::device_tensor({tk::DType::u8, {0}}, 0, stream).bytes(), 0U); });
  EXPECT_NE(stream, tk::DeviceStream{});
}

}  // namespace
}  // namespace release
