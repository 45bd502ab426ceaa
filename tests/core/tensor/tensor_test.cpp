#include <numeric>

#include "core/base/text.hpp"
#include "core/base/workers.hpp"
#include "core/tensor/tensor_kinds.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/faults.hpp"
#include "support/files.hpp"
#include "tensorkeep/transfer.hpp"

namespace tensorkeep::test {
namespace {

std::string read_box(const Tensor& tensor, const Box& box) {
  std::string out(byte_size(tensor.dtype(), box.size), '?');
  tensor.read(box, writable(out));
  return out;
}

Box random_box(const TensorType& type, Random& random) {
  Box box = Box::whole(type.shape);
  for (std::size_t d = 0; d < type.shape.size(); ++d) {
    if (type.shape[d] == 0 || random.between(0, 3) == 0) continue;
    const unsigned unit = d + 1 == type.shape.size() ? 8 / std::gcd(dtype_bits(type.dtype), 8U) : 1;
    const std::uint64_t units = type.shape[d] / unit;
    box.size[d] = random.between(1, units) * unit;
    box.start[d] = random.between(0, units - box.size[d] / unit) * unit;
  }
  return box;
}

class EveryTensor : public testing::TestWithParam<TensorKind> {
 protected:
  const Specimen specimen = GetParam().make();
  const Tensor& tensor = specimen.tensor;
  const std::string& expected = specimen.expected;
  const int rounds = tensor.type().elements() > 20'000 ? 3 : 60;
};

INSTANTIATE_TEST_SUITE_P(, EveryTensor, testing::ValuesIn(tensor_kinds()), row_name);

TEST_P(EveryTensor, GivesAnyBoxAsThatCutOfTheWhole) {
  ASSERT_TRUE(same_bytes(read_box(tensor, Box::whole(tensor.shape())), expected));
  run_workers(2, [&](unsigned worker, const auto&) {
    Random random(worker);
    for (int round = 0; round < rounds; ++round) {
      const Box box = random_box(tensor.type(), random);
      ASSERT_TRUE(same_bytes(read_box(tensor, box), cut(tensor.type(), expected, box)))
          << format_shape(box.size) << " at " << format_shape(box.start);
    }
  });
}

TEST_P(EveryTensor, GivesAnyStretchOfItsBytes) {
  ASSERT_TRUE(same_bytes(contents(tensor), expected));
  Random random(1);
  for (int round = 0; round < rounds; ++round) {
    const std::uint64_t offset = random.between(0, expected.size());
    const std::uint64_t room = expected.size() - offset;
    std::string out(random.between(0, round % 2 == 0 ? room : std::min<std::uint64_t>(room, 9)),
                    '?');
    tensor.read_bytes(offset, writable(out));
    ASSERT_TRUE(same_bytes(out, expected.substr(offset, out.size()))) << "from " << offset;
  }
}

TEST_P(EveryTensor, GivesTheSameBytesThroughItsShortcuts) {
  Checkpoint checkpoint;
  checkpoint.tensors.add("loaded", tensor);
  if (const auto layout = tensor.layout()) {
    checkpoint.tensors.add("by layout", strided_tensor(tensor.type(), *layout));
  }
  if (const auto extent = tensor.extent()) {
    const TensorType raw{DType::u8, {extent->range.size}};
    checkpoint.tensors.add("by extent", stored_tensor(raw, extent->source, extent->range.offset));
  }
  for (const Buffer& buffer : load(checkpoint)) {
    EXPECT_TRUE(same_bytes(as_text(buffer.span), expected));
  }
}

TEST(Tensors, ReadsOutsideThemOrIntoTheWrongSizeAreRefused) {
  const Tensor tensor = byte_tensor("abcd");
  std::string out(2, '?');
  for (const Box& box :
       {Box{{3}, {2}}, Box{{UINT64_MAX}, {2}}, Box{{0}, {3}}, Box{{0, 0}, {1, 2}}}) {
    EXPECT_ERROR(invalid_argument, tensor.read(box, writable(out)));
  }
  EXPECT_ERROR(invalid_argument, tensor.read_bytes(3, writable(out)));
  EXPECT_ERROR(invalid_argument, tensor.read_bytes(UINT64_MAX, writable(out)));
  EXPECT_ERROR(invalid_argument, read_box(reinterpret(tensor, {DType::f4, {8}}), {{1}, {2}}));
}

TEST(Tensors, ViewsThatLeaveTheirStorageAreRefused) {
  const auto source = memory_source(Bytes::of(std::string(16, 'x')));
  const TensorType type{DType::f32, {4}};
  EXPECT_ERROR(corrupt, stored_tensor(type, source, 1));
  EXPECT_ERROR(corrupt, stored_tensor(type, source, UINT64_MAX));
  EXPECT_ERROR(corrupt, strided_tensor(type, {source, 0, {5}}));
  EXPECT_ERROR(corrupt, strided_tensor(type, {source, 11, {-4}}));
  EXPECT_ERROR(limit_exceeded, strided_tensor(type, {source, 0, {INT64_MIN}}));
  EXPECT_ERROR(invalid_argument, strided_tensor(type, {source, 0, {4, 4}}));
}

TEST(Tensors, TypesMustMatchTheirBytes) {
  EXPECT_ERROR(invalid_argument, memory_tensor({DType::f32, {2}}, Bytes::of("1234")));
  EXPECT_ERROR(invalid_argument, memory_tensor({DType::f4, {3}}, Bytes::of("12")));
  EXPECT_ERROR(invalid_argument, reinterpret(byte_tensor("123"), {DType::u16, {2}}));
  EXPECT_ERROR(limit_exceeded, memory_tensor({DType::u8, {1ULL << 32U, 1ULL << 32U}}, {}));
}

TEST(Tensors, TypedValuesNeedTheRightDtypeAndNoAlignment) {
  const Tensor tensor = stored_tensor({DType::u16, {2}}, memory_source(Bytes::of("x\1\2\3\4")), 1);
  EXPECT_EQ(tensor.values<std::uint16_t>(), (std::vector<std::uint16_t>{0x201, 0x403}));
  EXPECT_ERROR(invalid_argument, tensor.values<std::int16_t>());
}

TEST(Tensors, AColumnOfAFileReadsOnlyItsOwnBytes) {
  const TempFolder folder;
  const Tensor tensor = stored_tensor({DType::u8, {50, 10'000}},
                                      open_file(folder.write("a", random_bytes(500'000))), 0);
  Faults faults;
  ssize_t total = 0;
  faults.preadv = [&](auto... arguments) {
    const ssize_t got = faults.real.preadv(arguments...);
    total += got;
    return got;
  };
  read_box(tensor, {{0, 300}, {50, 100}});
  EXPECT_EQ(total, 50 * 100);
}

TEST(TensorMaps, KeepTheirOrderAndRefuseARepeatedName) {
  TensorMap tensors;
  tensors.add("b", byte_tensor("1"));
  tensors.add("a", byte_tensor("2"));
  EXPECT_ERROR(invalid_argument, tensors.add("a", byte_tensor("3")));
  EXPECT_ERROR(not_found, tensors.at("c"));
  EXPECT_EQ(tensors.size(), 2U);
  EXPECT_EQ(tensors[0].name, "b");
  EXPECT_EQ(contents(tensors.at("a")), "2");
}

}  // namespace
}  // namespace tensorkeep::test
