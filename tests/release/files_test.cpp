#include "release.hpp"

namespace release {
namespace {

TEST_F(Release, SaveTakesBracedCheckpointsAndEveryKindOfPath) {
  const tk::TensorMap tensors = two_tensors();
  const std::string text = "text.safetensors";
  const Path path = "path.safetensors";
  tk::save({}, path);
  EXPECT_TRUE(tk::open(path).tensors.empty());
  tk::save({}, "empty.safetensors", {});
  EXPECT_FALSE(tk::open("empty.safetensors", {}).metadata);
  const tk::Stats stats = tk::save({.tensors = tensors}, path);
  EXPECT_EQ(stats.bytes, std::filesystem::file_size(path));
  tk::save({tensors}, text, {false});
  EXPECT_EQ(names_in(tk::open(text)), (Names{"a", "b"}));
  tk::save({tensors, tk::Metadata{{"k", "v"}}}, text.c_str(), {.durable = false});
  EXPECT_EQ(tk::open(std::string_view(text)).metadata, (tk::Metadata{{"k", "v"}}));
  tk::save(tk::open(text), "literal.safetensors", {.checksum = true});
  EXPECT_TRUE(tk::has_checksums(tk::open("literal.safetensors").metadata));
}

TEST_F(Release, ShardsAreSavedAndOpened) {
  const tk::TensorMap tensors = two_tensors();
  tk::save_sharded({}, "none");
  EXPECT_TRUE(tk::open("none").tensors.empty());
  tk::save_sharded({.tensors = tensors}, std::string("one"), {});
  EXPECT_EQ(tk::open_model(std::string("one")).files.size(), 1U);
  const tk::Stats stats = tk::save_sharded({tensors}, Path("two"), {.max_shard_bytes = 24});
  EXPECT_GE(stats.bytes, 40U);
  const tk::Model model = tk::open_model("two", {.read_ahead = false});
  EXPECT_EQ(model.format, "safetensors");
  EXPECT_EQ(model.files.size(), 2U);
  EXPECT_EQ(names_in(model.checkpoint), (Names{"a", "b"}));
  tk::save_sharded(model.checkpoint, "again", {24, false});
  EXPECT_EQ(tk::open_model(Path("again")).files.size(), 2U);
}

TEST_F(Release, FilesAreSerializedInMemory) {
  const tk::Buffer file = tk::serialize({two_tensors()});
  std::vector<std::byte> own;
  const auto reserve = [&](Count size) {
    own.resize(size);
    return own.data();
  };
  tk::serialize_into({.tensors = two_tensors()}, reserve);
  EXPECT_TRUE(std::ranges::equal(own, file.span));
  tk::serialize_into({}, reserve, {.threads = 1});
  EXPECT_TRUE(std::ranges::equal(own, tk::serialize({}, {.threads = 1}).span));
}

TEST_F(Release, HeadersListTheirEntries) {
  const tk::Buffer file = tk::serialize({two_tensors(), tk::Metadata{{"k", "v"}}});
  const tk::Header header = tk::parse_header(file.span, file.span.size());
  EXPECT_EQ(header.size(), 2U);
  EXPECT_EQ(header.find("b"), 1U);
  EXPECT_EQ(header.find(std::string("c")), std::nullopt);
  const std::span<const std::uint32_t> by_name = header.by_name();
  const tk::Header::Entry entry = header[by_name[0]];
  EXPECT_EQ(entry.name, "a");
  EXPECT_EQ(entry.type(), (tk::TensorType{tk::DType::f32, {2, 3}}));
  EXPECT_EQ(entry.range, (tk::Range{header.data_offset(), 24}));
  EXPECT_EQ(header.metadata(), (tk::Metadata{{"k", "v"}}));
}

TEST_F(Release, SourcesAreOpenedByPath) {
  write_text("file", "12345");
  const std::string text = "file";
  const Path path = text;
  for (const SourcePtr& source :
       {tk::open_file("file"), tk::open_file(text), tk::open_file(path), tk::map_file("file"),
        tk::map_file(text), tk::map_file(path), tk::open_source("file"), tk::open_source(text),
        tk::open_source(path, false), tk::memory_source(tk::Bytes::of("12345"), "file")}) {
    EXPECT_EQ(source->name(), "file");
    EXPECT_EQ(source->size(), 5U);
  }
  EXPECT_TRUE(tk::map_file(path)->view({1, 2}));
  EXPECT_EQ(tk::memory_source({})->name(), "");
}

TEST_F(Release, ASafetensorsFileGivesAndVerifiesTensors) {
  tk::Checkpoint model{two_tensors()};
  tk::save(model, "plain.safetensors");
  EXPECT_FALSE(tk::has_checksums(model.metadata) || tk::has_checksums({}));
  tk::request_checksums(model.metadata);
  const std::string text = "summed.safetensors";
  tk::save(model, text);
  for (const tk::SafetensorsFile& file :
       {tk::SafetensorsFile("summed.safetensors"), tk::SafetensorsFile(text),
        tk::SafetensorsFile(Path(text)), tk::SafetensorsFile(tk::open_file(text)),
        tk::SafetensorsFile(tk::Bytes::of(tk::serialize(model)))}) {
    EXPECT_EQ(file.source()->size(), file.header().data_offset() + 40);
    EXPECT_EQ(file.tensor_at(file.index_of("b")).shape(), tk::Shape{4});
    EXPECT_EQ(file.verifying().tensor("b").values<float>(), (Floats{0, 1, 2, 3}));
    EXPECT_TRUE(file.checkpoint().metadata.value().contains(tk::checksums_key));
  }
  const tk::SafetensorsFile plain("plain.safetensors");
  EXPECT_THROW(plain.verifying(), tk::Error);
  EXPECT_EQ(plain.verifying(tk::Verify::if_present).header().size(), 2U);
  EXPECT_THROW(tk::open("plain.safetensors", {.verify = tk::Verify::always}), tk::Error);
}

TEST_F(Release, AStreamWriterTakesTensorsInAnyOrder) {
  const tk::Declaration declaration{{{"a", {tk::DType::f32, {2}}}, {"b", {tk::DType::f32, {1}}}}};
  tk::StreamWriter first(declaration, "streamed.safetensors");
  first.write("b", counting({1}));
  tk::StreamWriter second = std::move(first);
  tk::StreamWriter third({}, std::string("other.safetensors"), {.durable = false});
  third = std::move(second);
  EXPECT_EQ(third.remaining(), Names{"a"});
  third.write(std::string("a"), counting({2}));
  third.commit();
  EXPECT_EQ(tk::open("streamed.safetensors").tensors.at("a").values<float>(), (Floats{0, 1}));
  EXPECT_FALSE(std::filesystem::exists("other.safetensors"));
}

TEST_F(Release, MetadataIsEdited) {
  static_assert(std::is_same_v<tk::Metadata, std::map<std::string, std::string>>);
  tk::save({.metadata = tk::Metadata{{"old", "1"}}}, "m.safetensors");
  EXPECT_EQ(tk::edit_metadata("m.safetensors", {{"old", std::nullopt}, {"new", "2"}}),
            (tk::Metadata{{"new", "2"}}));
  EXPECT_EQ(tk::edit_metadata(std::string("m.safetensors"), {}, {.threads = 1}).size(), 1U);
}

TEST_F(Release, OtherFormatsAreListedAndOpened) {
  const Names names = tk::format_names();
  const std::vector<tk::FormatDescription> formats = tk::describe_formats();
  EXPECT_EQ(formats.size(), names.size());
  for (const char* name :
       {"safetensors", "torch", "keras", "npz", "npy", "gguf", "ggml", "tflite", "executorch",
        "pickle", "matlab", "orbax", "tensorflow", "onnx", "coreml", "caffe", "flax", "text"})
    EXPECT_EQ(std::ranges::count(names, name), 1) << name;
  write_text("table.csv", "1,5;2,5\n");
  const tk::Checkpoint table = tk::open("table.csv", {.text = {';', ',', false, false}});
  EXPECT_EQ(tk::statistics(table).at(0).mean, 2);
}

TEST_F(Release, PicklesAreScanned) {
  write_text("call.pkl",
             "\x80\x02"
             "cbuiltins\nprint\n)R.");
  const std::vector<tk::ScanReport> reports = tk::scan("call.pkl");
  EXPECT_FALSE(reports.at(0).is_harmless());
  EXPECT_EQ(reports.at(0).imports.at(0).name, "builtins.print");
  EXPECT_EQ(tk::scan(std::string("call.pkl")).size(), 1U);
  EXPECT_EQ(tk::scan(Path("call.pkl")).size(), 1U);
  const tk::ScanReport report = tk::scan(tk::open_file("call.pkl"));
  EXPECT_TRUE(report.imports.at(0).called);
}

TEST_F(Release, FilesAreConverted) {
  tk::save({two_tensors()}, "in.safetensors");
  EXPECT_EQ(tk::convert("in.safetensors", "copy.safetensors").bytes, 40U);
  EXPECT_EQ(tk::convert(Path("in.safetensors"), Path("folder/"), {}).format, "safetensors");
  const tk::ConvertReport report =
      tk::convert(std::string("in.safetensors"), std::string("out.safetensors"),
                  {.exclude = {"b"}, .rename = {{"a", "c"}}, .dtype = tk::DType::f16});
  EXPECT_EQ(report.deselected, 1U);
  EXPECT_EQ(report.tensors.at(0).input_name, "a");
  EXPECT_EQ(tk::open("out.safetensors").tensors.at("c").dtype(), tk::DType::f16);
}

TEST_F(Release, FoldersAreQuantized) {
  write_model("model");
  const tk::ConvertReport report = tk::convert("model", "fp8", {.quantize = "fp8"});
  EXPECT_EQ(report.quantized.at(0).name, up_proj);
  const tk::Checkpoint stored = tk::open("fp8");
  const tk::QuantizedWeight& weight = stored.quantized.at(0);
  EXPECT_EQ(weight.name, up_proj);
  EXPECT_EQ(weight.parts, (Names{up_proj, std::string(up_proj) + "_scale"}));
  EXPECT_TRUE(weight.packing && !weight.blocks);
  EXPECT_EQ(weight.decode(tk::DType::f32).shape(), (tk::Shape{4, 32}));
  EXPECT_TRUE(
      tk::diff(tk::open("fp8", {.dequantize = true}), tk::open("model"), {.rtol = 0.1}).agrees());
}

}  // namespace
}  // namespace release
