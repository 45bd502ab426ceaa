#include "release.hpp"

// The fields of tensors and checkpoints: their names, order, types and defaults.
namespace release {
namespace {

TEST_F(Release, RangeKeepsItsFields) {
  const tk::Range by_position{1, 2};
  const tk::Range by_name{.offset = 1, .size = 2};
  for (const tk::Range& each : {by_position, by_name}) {
    EXPECT_FIELD(each.offset, Count, 1);
    EXPECT_FIELD(each.size, Count, 2);
  }
  const tk::Range plain{};
  EXPECT_TRUE(plain.offset == 0 && plain.size == 0);
}

TEST_F(Release, BufferKeepsItsFields) {
  const tk::Buffer memory = tk::allocate(8);
  const tk::Buffer by_position{memory.span, memory.owner};
  const tk::Buffer by_name{.span = memory.span, .owner = memory.owner};
  for (const tk::Buffer& each : {by_position, by_name}) {
    static_assert(std::is_same_v<decltype(each.span), std::span<std::byte>>);
    EXPECT_TRUE(each.span.data() == memory.span.data());
    EXPECT_FIELD(each.owner, std::shared_ptr<const void>, memory.owner);
  }
}

TEST_F(Release, BytesKeepsItsFields) {
  const tk::Buffer memory = tk::allocate(8);
  const tk::Bytes by_position{memory.span, memory.owner};
  const tk::Bytes by_name{.span = memory.span, .owner = memory.owner};
  for (const tk::Bytes& each : {by_position, by_name}) {
    static_assert(std::is_same_v<decltype(each.span), std::span<const std::byte>>);
    EXPECT_TRUE(each.span.data() == memory.span.data());
    EXPECT_FIELD(each.owner, std::shared_ptr<const void>, memory.owner);
  }
}

TEST_F(Release, BoxKeepsItsFields) {
  const tk::Box by_position{tk::Shape{1}, tk::Shape{2}};
  const tk::Box by_name{.start = tk::Shape{1}, .size = tk::Shape{2}};
  for (const tk::Box& each : {by_position, by_name}) {
    EXPECT_FIELD(each.start, tk::Shape, tk::Shape{1});
    EXPECT_FIELD(each.size, tk::Shape, tk::Shape{2});
  }
}

TEST_F(Release, TensorTypeKeepsItsFields) {
  const tk::TensorType by_position{tk::DType::u8, tk::Shape{2}};
  const tk::TensorType by_name{.dtype = tk::DType::u8, .shape = tk::Shape{2}};
  for (const tk::TensorType& each : {by_position, by_name}) {
    EXPECT_FIELD(each.dtype, tk::DType, tk::DType::u8);
    EXPECT_FIELD(each.shape, tk::Shape, tk::Shape{2});
  }
  const tk::TensorType plain{};
  EXPECT_TRUE(plain.dtype == tk::DType::f32);
}

TEST_F(Release, ReadRequestKeepsItsFields) {
  const tk::Buffer memory = tk::allocate(8);
  const tk::ReadRequest by_position{1, memory.span};
  const tk::ReadRequest by_name{.offset = 1, .out = memory.span};
  for (const tk::ReadRequest& each : {by_position, by_name}) {
    EXPECT_FIELD(each.offset, Count, 1);
    static_assert(std::is_same_v<decltype(each.out), std::span<std::byte>>);
    EXPECT_TRUE(each.out.data() == memory.span.data());
  }
  const tk::ReadRequest plain{};
  EXPECT_TRUE(plain.offset == 0);
}

TEST_F(Release, ReadHintsKeepsItsFields) {
  const tk::ReadHints by_position{64, 2};
  const tk::ReadHints by_name{.request_bytes = 64, .merge_gap = 2};
  for (const tk::ReadHints& each : {by_position, by_name}) {
    EXPECT_FIELD(each.request_bytes, Count, 64);
    EXPECT_FIELD(each.merge_gap, Count, 2);
  }
  const tk::ReadHints plain{};
  EXPECT_TRUE(plain.request_bytes == 256 << 10 && plain.merge_gap == 2048);
}

TEST_F(Release, WriteHintsKeepsItsFields) {
  const tk::WriteHints by_position{true, false, 2, true};
  const tk::WriteHints by_name{.in_order = true, .aligned = false, .depth = 2, .can_seek = true};
  for (const tk::WriteHints& each : {by_position, by_name}) {
    EXPECT_FIELD(each.in_order, bool, true);
    EXPECT_FIELD(each.aligned, bool, false);
    EXPECT_FIELD(each.depth, unsigned, 2);
    EXPECT_FIELD(each.can_seek, bool, true);
  }
  const tk::WriteHints plain{};
  EXPECT_TRUE(!plain.in_order && !plain.aligned && plain.depth == 0 && !plain.can_seek);
}

TEST_F(Release, ExtentKeepsItsFields) {
  const SourcePtr source = tk::memory_source({});
  const tk::Extent by_position{source, tk::Range{1, 2}};
  const tk::Extent by_name{.source = source, .range = tk::Range{1, 2}};
  for (const tk::Extent& each : {by_position, by_name}) {
    EXPECT_FIELD(each.source, SourcePtr, source);
    EXPECT_FIELD(each.range, tk::Range, tk::Range{1, 2});
  }
}

TEST_F(Release, StridedLayoutKeepsItsFields) {
  const SourcePtr source = tk::memory_source({});
  const tk::StridedLayout by_position{source, 1, std::vector<std::int64_t>{-4}, std::endian::big};
  const tk::StridedLayout by_name{.source = source,
                                  .offset = 1,
                                  .strides = std::vector<std::int64_t>{-4},
                                  .byte_order = std::endian::big};
  for (const tk::StridedLayout& each : {by_position, by_name}) {
    EXPECT_FIELD(each.source, SourcePtr, source);
    EXPECT_FIELD(each.offset, Count, 1);
    EXPECT_FIELD(each.strides, std::vector<std::int64_t>, std::vector<std::int64_t>{-4});
    EXPECT_FIELD(each.byte_order, std::endian, std::endian::big);
  }
  const tk::StridedLayout plain{};
  EXPECT_TRUE(plain.offset == 0 && plain.byte_order == std::endian::little);
}

TEST_F(Release, SliceKeepsItsFields) {
  const tk::Slice by_position{1, 2, -3};
  const tk::Slice by_name{.start = 1, .count = 2, .step = -3};
  for (const tk::Slice& each : {by_position, by_name}) {
    EXPECT_FIELD(each.start, Count, 1);
    EXPECT_FIELD(each.count, Count, 2);
    EXPECT_FIELD(each.step, std::int64_t, -3);
  }
  const tk::Slice plain{};
  EXPECT_TRUE(plain.start == 0 && plain.count == 0 && plain.step == 1);
}

TEST_F(Release, PieceKeepsItsFields) {
  const tk::Piece by_position{tk::Shape{1}, counting({7})};
  const tk::Piece by_name{.start = tk::Shape{1}, .tensor = counting({7})};
  for (const tk::Piece& each : {by_position, by_name}) {
    EXPECT_FIELD(each.start, tk::Shape, tk::Shape{1});
    static_assert(std::is_same_v<decltype(each.tensor), tk::Tensor>);
    EXPECT_TRUE(each.tensor.bytes() == 28);
  }
}

TEST_F(Release, NamedTensorKeepsItsFields) {
  const tk::NamedTensor by_position{"name", counting({7})};
  const tk::NamedTensor by_name{.name = "name", .tensor = counting({7})};
  for (const tk::NamedTensor& each : {by_position, by_name}) {
    EXPECT_FIELD(each.name, std::string, "name");
    static_assert(std::is_same_v<decltype(each.tensor), tk::Tensor>);
    EXPECT_TRUE(each.tensor.bytes() == 28);
  }
}

TEST_F(Release, SkippedKeepsItsFields) {
  const tk::Skipped by_position{"name", "reason", true};
  const tk::Skipped by_name{.name = "name", .reason = "reason", .is_tensor = true};
  for (const tk::Skipped& each : {by_position, by_name}) {
    EXPECT_FIELD(each.name, std::string, "name");
    EXPECT_FIELD(each.reason, std::string, "reason");
    EXPECT_FIELD(each.is_tensor, bool, true);
  }
  const tk::Skipped plain{};
  EXPECT_TRUE(!plain.is_tensor);
}

TEST_F(Release, QuantizedWeightKeepsItsFields) {
  const auto decode = [](tk::DType) { return counting({7}); };
  const tk::QuantizedWeight by_position{"name",  "scheme",       tk::TensorType{tk::DType::u8, {7}},
                                        decode,  Names{"parts"}, 3,
                                        nullptr, counting({1})};
  const tk::QuantizedWeight by_name{.name = "name",
                                    .scheme = "scheme",
                                    .type = tk::TensorType{tk::DType::u8, {7}},
                                    .decode = decode,
                                    .parts = Names{"parts"},
                                    .stored_bytes = 3,
                                    .packing = nullptr,
                                    .blocks = counting({1})};
  for (const tk::QuantizedWeight& each : {by_position, by_name}) {
    EXPECT_FIELD(each.name, std::string, "name");
    EXPECT_FIELD(each.scheme, std::string, "scheme");
    EXPECT_FIELD(each.type, tk::TensorType, tk::TensorType{tk::DType::u8, {7}});
    static_assert(std::is_same_v<decltype(each.decode), std::function<tk::Tensor(tk::DType)>>);
    EXPECT_TRUE(each.decode(tk::DType::f32).bytes() == 28);
    EXPECT_FIELD(each.parts, Names, Names{"parts"});
    EXPECT_FIELD(each.stored_bytes, Count, 3);
    EXPECT_FIELD(each.packing, std::shared_ptr<const tk::Packing>, nullptr);
    static_assert(std::is_same_v<decltype(each.blocks), std::optional<tk::Tensor>>);
    EXPECT_TRUE(each.blocks.value().bytes() == 4);
  }
  const tk::QuantizedWeight plain{};
  EXPECT_TRUE(plain.stored_bytes == 0 && !plain.blocks);
}

TEST_F(Release, CheckpointKeepsItsFields) {
  const tk::Error fault(tk::ErrorCode::unsupported, "why");
  const tk::Checkpoint by_position{
      two_tensors(), tk::Metadata{{"k", "v"}}, {{"s", "why"}}, {{"w", "own"}}, fault};
  const tk::Checkpoint by_name{.tensors = two_tensors(),
                               .metadata = tk::Metadata{{"k", "v"}},
                               .skipped = {{"s", "why"}},
                               .quantized = {{"w", "own"}},
                               .quantization_fault = fault};
  for (const tk::Checkpoint& each : {by_position, by_name}) {
    static_assert(std::is_same_v<decltype(each.tensors), tk::TensorMap>);
    EXPECT_TRUE(each.tensors.size() == 2);
    EXPECT_FIELD(each.metadata, std::optional<tk::Metadata>, tk::Metadata{{"k", "v"}});
    static_assert(std::is_same_v<decltype(each.skipped), std::vector<tk::Skipped>>);
    EXPECT_TRUE(each.skipped.at(0).reason == "why");
    static_assert(std::is_same_v<decltype(each.quantized), std::vector<tk::QuantizedWeight>>);
    EXPECT_TRUE(each.quantized.at(0).scheme == "own");
    static_assert(std::is_same_v<decltype(each.quantization_fault), std::optional<tk::Error>>);
    EXPECT_TRUE(each.quantization_fault.value().cause() == "why");
  }
  const tk::Checkpoint plain{};
  EXPECT_TRUE(!plain.metadata && !plain.quantization_fault);
}

TEST_F(Release, HeaderEntryKeepsItsFields) {
  const tk::Shape shape{2};
  const tk::Header::Entry by_position{"name", tk::DType::u8, shape, tk::Range{1, 2}};
  const tk::Header::Entry by_name{
      .name = "name", .dtype = tk::DType::u8, .shape = shape, .range = tk::Range{1, 2}};
  for (const tk::Header::Entry& each : {by_position, by_name}) {
    EXPECT_FIELD(each.name, std::string_view, "name");
    EXPECT_FIELD(each.dtype, tk::DType, tk::DType::u8);
    static_assert(std::is_same_v<decltype(each.shape), std::span<const Count>>);
    EXPECT_TRUE(each.shape.data() == shape.data());
    EXPECT_FIELD(each.range, tk::Range, tk::Range{1, 2});
  }
}

TEST_F(Release, DeclarationEntryKeepsItsFields) {
  const tk::Declaration::Entry by_position{"name", tk::TensorType{tk::DType::u8, {7}}};
  const tk::Declaration::Entry by_name{.name = "name", .type = tk::TensorType{tk::DType::u8, {7}}};
  for (const tk::Declaration::Entry& each : {by_position, by_name}) {
    EXPECT_FIELD(each.name, std::string, "name");
    EXPECT_FIELD(each.type, tk::TensorType, tk::TensorType{tk::DType::u8, {7}});
  }
}

TEST_F(Release, DeclarationKeepsItsFields) {
  const tk::Declaration by_position{{{"a", {}}}, tk::Metadata{{"k", "v"}}};
  const tk::Declaration by_name{.tensors = {{"a", {}}}, .metadata = tk::Metadata{{"k", "v"}}};
  for (const tk::Declaration& each : {by_position, by_name}) {
    static_assert(std::is_same_v<decltype(each.tensors), std::vector<tk::Declaration::Entry>>);
    EXPECT_TRUE(each.tensors.at(0).name == "a");
    EXPECT_FIELD(each.metadata, std::optional<tk::Metadata>, tk::Metadata{{"k", "v"}});
  }
  const tk::Declaration plain{};
  EXPECT_TRUE(!plain.metadata);
}

TEST_F(Release, PlacementKeepsItsFields) {
  std::byte first{};
  const tk::Placement by_position{counting({7}), "name", 1, &first};
  const tk::Placement by_name{
      .tensor = counting({7}), .name = "name", .offset = 1, .memory = &first};
  for (const tk::Placement& each : {by_position, by_name}) {
    static_assert(std::is_same_v<decltype(each.tensor), tk::Tensor>);
    EXPECT_TRUE(each.tensor.bytes() == 28);
    EXPECT_FIELD(each.name, std::optional<std::string_view>, "name");
    EXPECT_FIELD(each.offset, Count, 1);
    EXPECT_FIELD(each.memory, std::byte*, &first);
  }
  const tk::Placement plain{counting({1})};
  EXPECT_TRUE(!plain.name && plain.offset == 0 && !plain.memory);
}

TEST_F(Release, SinkPlanKeepsItsFields) {
  const tk::SinkPlan by_position{{{counting({1}), "a"}}, {true}};
  const tk::SinkPlan by_name{.placements = {{counting({1}), "a"}}, .hints = {true}};
  for (const tk::SinkPlan& each : {by_position, by_name}) {
    static_assert(std::is_same_v<decltype(each.placements), std::vector<tk::Placement>>);
    EXPECT_TRUE(each.placements.at(0).name == "a");
    static_assert(std::is_same_v<decltype(each.hints), tk::WriteHints>);
    EXPECT_TRUE(each.hints.in_order);
  }
}

TEST_F(Release, CutKeepsItsFields) {
  const tk::Cut by_position{1U, std::vector<tk::Range>{{1, 2}}, true, tk::Shape{3}, true};
  const tk::Cut by_name{.dimension = 1U,
                        .ranges = std::vector<tk::Range>{{1, 2}},
                        .is_exclusive = true,
                        .view = tk::Shape{3},
                        .is_rewritten = true};
  for (const tk::Cut& each : {by_position, by_name}) {
    EXPECT_FIELD(each.dimension, std::optional<std::size_t>, 1U);
    EXPECT_FIELD(each.ranges, std::vector<tk::Range>, std::vector<tk::Range>{{1, 2}});
    EXPECT_FIELD(each.is_exclusive, bool, true);
    EXPECT_FIELD(each.view, tk::Shape, tk::Shape{3});
    EXPECT_FIELD(each.is_rewritten, bool, true);
  }
  const tk::Cut plain{};
  EXPECT_TRUE(!plain.dimension && !plain.is_exclusive && !plain.is_rewritten);
}

}  // namespace
}  // namespace release
