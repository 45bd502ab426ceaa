#include "tensorkeep/transform.hpp"

#include <vector>

#include "support/data.hpp"
#include "support/expect.hpp"

// The values that transforms give are checked with every other kind of tensor, in tests/core.
namespace tensorkeep::test {
namespace {

Tensor zeros(DType dtype, const Shape& shape = {4}) {
  return memory_tensor({dtype, shape}, Bytes::of(std::string(byte_size(dtype, shape), '\0')));
}

Tensor sliced(const Tensor& tensor, const std::vector<Slice>& slices) {
  return slice(tensor, slices);
}

TEST(Slices, MustLieInsideTheTensor) {
  const Tensor tensor = byte_tensor("abcd");
  for (const Slice& bad : std::vector<Slice>{{4, 1},
                                             {0, 5},
                                             {0, 3, 2},
                                             {1, 3, -1},
                                             {0, 2, 0},
                                             {3, 2, INT64_MIN},
                                             {0, 3, INT64_MAX}}) {
    EXPECT_ERROR(invalid_argument, sliced(tensor, {bad}));
  }
  EXPECT_ERROR(invalid_argument, sliced(tensor, {{0, 1}, {0, 1}}));
}

TEST(Slices, OfOneOrNoElementsTakeAnyStep) {
  EXPECT_EQ(contents(sliced(byte_tensor("abcd"), {{2, 1, INT64_MIN}})), "c");
  EXPECT_EQ(sliced(zeros(DType::f4, {2, 3}), {{9, 0, -1}}).shape(), (Shape{0, 3}));
}

TEST(Slices, OfWholeRowsStayOneStretchOfTheSource) {
  EXPECT_EQ(sliced(zeros(DType::f32, {5, 3}), {{1, 2}}).extent().value().range, (Range{12, 24}));
  EXPECT_EQ(sliced(zeros(DType::f4, {6, 3}), {{2, 4}}).extent().value().range, (Range{3, 6}));
}

TEST(Slices, CannotSplitAByte) {
  const Tensor tensor = zeros(DType::f4, {2, 8});
  for (const Slice& columns : std::vector<Slice>{{1, 2}, {0, 3}, {0, 2, 2}, {7, 8, -1}}) {
    EXPECT_TRUE(mentions(error_of([&] { sliced(tensor, {{0, 2}, columns}); }), "byte boundary"));
  }
}

TEST(Transforms, RefuseDtypesThatTheyDoNotApplyTo) {
  EXPECT_ERROR(invalid_argument, cast(zeros(DType::i32), DType::f32));
  EXPECT_ERROR(invalid_argument, cast(zeros(DType::f32), DType::f4));
  EXPECT_ERROR(invalid_argument, cast(Checkpoint(), DType::i8));
  EXPECT_ERROR(invalid_argument, unpack_f4(zeros(DType::u8)));
}

TEST(CheckpointCasts, LeaveIntegersNarrowWeightsAndTheirScales) {
  struct Row {
    const char* name;
    DType before;
    DType after;
  };
  const std::vector<Row> rows{
      {"embed.weight", DType::f64, DType::f16},
      {"norm.scale", DType::f32, DType::f16},
      {"position_ids", DType::i64, DType::i64},
      {"attn.q.weight", DType::f8_e4m3, DType::f8_e4m3},
      {"attn.q.weight_scale_inv", DType::f32, DType::f32},
      {"attn.q.bias", DType::bf16, DType::f16},
      {"attn.k_scale", DType::f32, DType::f32},
      {"mlp.weight", DType::f4, DType::f4},
      {"mlp.weight.scale", DType::f32, DType::f32},
  };
  Checkpoint checkpoint{.metadata = Metadata{{"format", "pt"}}};
  for (const Row& row : rows) checkpoint.tensors.add(row.name, zeros(row.before));
  const Checkpoint result = cast(checkpoint, DType::f16);
  for (const Row& row : rows) EXPECT_EQ(result.tensors.at(row.name).dtype(), row.after) << row.name;
  EXPECT_TRUE(result.metadata == checkpoint.metadata);
}

TEST(CheckpointCasts, NameASelectedTensorThatCannotBeCast) {
  Checkpoint checkpoint;
  checkpoint.tensors.add("ids", zeros(DType::i64));
  const Selector all = [](const NamedTensor&) { return true; };
  EXPECT_EQ(error_of([&] { cast(checkpoint, DType::f16, all); }).tensor(), "ids");
}

TEST(Assemble, ManyColumnsAreCheckedWithoutComparingEveryPair) {
  constexpr std::uint64_t columns = 50'000;
  const Tensor column = memory_tensor({DType::u8, {2, 1}}, Bytes::of("ab"));
  std::vector<Piece> pieces;
  pieces.reserve(columns);
  for (std::uint64_t at = 0; at < columns; ++at) pieces.push_back({{0, at}, column});
  const auto values = assemble({DType::u8, {2, columns}}, pieces).values<std::uint8_t>();
  EXPECT_EQ(values.front(), 'a');
  EXPECT_EQ(values.back(), 'b');
  pieces.back() = {{1, 7}, memory_tensor({DType::u8, {1, 2}}, Bytes::of("cd"))};
  EXPECT_THROW(assemble({DType::u8, {2, columns}}, pieces), Error);
}

}  // namespace
}  // namespace tensorkeep::test
