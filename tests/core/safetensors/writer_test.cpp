#include "core/base/text.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep::test {
namespace {

TEST(Writer, OrdersByDescendingDtypeThenNameAndSortsMetadata) {
  Checkpoint checkpoint{.metadata = Metadata{{"z", "1"}, {"a", "\"\n"}}};
  checkpoint.tensors.add("\u00e9", byte_tensor("e"));
  checkpoint.tensors.add("b", byte_tensor("bb"));
  checkpoint.tensors.add("x{", memory_tensor({DType::f32, {}}, Bytes::of("xxxx")));
  checkpoint.tensors.add("a", memory_tensor({DType::f4, {1, 2}}, Bytes::of("a")));
  checkpoint.tensors.add("", memory_tensor({DType::i64, {0, 3}}, {}));
  EXPECT_EQ(serialized(checkpoint),
            file_with_header(R"({"__metadata__":{"a":"\"\n","z":"1"},)"
                             R"("":{"dtype":"I64","shape":[0,3],"data_offsets":[0,0]},)"
                             R"("x{":{"dtype":"F32","shape":[],"data_offsets":[0,4]},)"
                             R"("b":{"dtype":"U8","shape":[2],"data_offsets":[4,6]},)"
                             "\"\u00e9\""
                             R"(:{"dtype":"U8","shape":[1],"data_offsets":[6,7]},)"
                             R"("a":{"dtype":"F4","shape":[1,2],"data_offsets":[7,8]}} )",
                             "xxxxbbea"));
}

TEST(Writer, TellsNoMetadataFromEmptyMetadataAndPadsToEightBytes) {
  EXPECT_EQ(serialized({}), file_with_header("{}      "));
  EXPECT_EQ(serialized({.metadata = Metadata()}), file_with_header(R"({"__metadata__":{}}     )"));
  EXPECT_EQ(serialized({.metadata = Metadata{{"", ""}}}),
            file_with_header(R"({"__metadata__":{"":""}})"));
}

TEST(Writer, WritesEveryDtypeAlignedAndReadably) {
  Checkpoint checkpoint;
  for (std::size_t index = 0; index < dtype_count; ++index) {
    const TensorType type{static_cast<DType>(index),
                          {dtype_bits(static_cast<DType>(index)) < 8 ? 4U : 3U}};
    checkpoint.tensors.add(std::string(1, static_cast<char>(index)),
                           memory_tensor(type, Bytes::of(random_bytes(type.bytes(), index))));
  }
  const SafetensorsFile file(Bytes::of(serialized(checkpoint)));
  for (const auto& [name, tensor] : checkpoint.tensors) {
    EXPECT_TRUE(file.tensor(name).type() == tensor.type());
    EXPECT_EQ(contents(file.tensor(name)), contents(tensor));
    const std::uint64_t offset = file.header()[file.index_of(name)].range.offset;
    EXPECT_EQ(offset % std::max(1U, dtype_bits(tensor.dtype()) / 8), 0U);
  }
}

TEST(Writer, RefusesWhatItCouldNotReadBeforeTouchingTheDisk) {
  const TempFolder folder;
  for (const char* name : {"__metadata__", "\xff", "\xed\xa0\x80"}) {
    Checkpoint checkpoint;
    checkpoint.tensors.add(name, byte_tensor("x"));
    EXPECT_ERROR(invalid_argument, save(checkpoint, folder / "model"));
  }
  EXPECT_ERROR(invalid_argument, save({.metadata = Metadata{{"key", "\xff"}}}, folder / "model"));
  const Checkpoint huge{.metadata = Metadata{{"key", std::string(max_header_bytes, 'x')}}};
  EXPECT_TRUE(mentions(error_of([&] { save(huge, folder / "model"); }), "header too large"));
  EXPECT_TRUE(folder.names().empty());
}

TEST(Writer, PlacesATensorAboveFourGibibytes) {
  struct EndTiles final : Output {
    WriteHints prepare(std::uint64_t total) override {
      size = total;
      return {};
    }
    void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
      if (offset == 0) first = as_text(bytes);
      if (offset + bytes.size() == size) last = as_text(bytes);
    }
    void commit() override {}

    std::uint64_t size = 0;
    std::string first;
    std::string last;
  };
  // Pages that are never touched cost nothing, and tiles inside one tensor are not copied.
  constexpr std::uint64_t size = (1ULL << 32U) + 5;
  const TempFolder folder;
  std::filesystem::resize_file(folder.write("sparse", ""), size);
  Checkpoint checkpoint;
  checkpoint.tensors.add("a", stored_tensor({DType::u8, {size}}, map_file(folder / "sparse"), 0));
  checkpoint.tensors.add("b", byte_tensor("end"));
  EndTiles output;
  save(checkpoint, output);
  const Header header = parse_header(writable(output.first), output.size);
  EXPECT_EQ(header[1].range, (Range{header.data_offset() + size, 3}));
  EXPECT_TRUE(output.last.ends_with("end"));
}

}  // namespace
}  // namespace tensorkeep::test
