#include <array>
#include <cmath>
#include <filesystem>
#include <map>

#include "capi/helpers.hpp"
#include "support/files.hpp"
#include "tensorkeep/open.hpp"
#include "tensorkeep/safetensors.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::test {
namespace {

using Floats = std::vector<float>;
using NoteTexts = std::map<std::string, std::string>;

NoteTexts notes_of(const Owned<tensorkeep_report>& report, tensorkeep_note_kind kind) {
  NoteTexts notes;
  const std::size_t count = tensorkeep_report_count(report.get(), kind);
  for (std::size_t index = 0; index < count; ++index) {
    notes.emplace(tensorkeep_report_name(report.get(), kind, index, nullptr),
                  tensorkeep_report_text(report.get(), kind, index, nullptr));
  }
  EXPECT_EQ(tensorkeep_report_name(report.get(), kind, count, nullptr), nullptr);
  return notes;
}

class CConverting : public testing::Test {
 protected:
  /// Each tensor has one column.
  std::string write(const std::string& name, const std::map<std::string, Floats>& tensors) {
    Checkpoint checkpoint{.metadata = Metadata{{"sshs_model_hash", "0"}}};
    for (const auto& [key, values] : tensors)
      checkpoint.tensors.add(key, borrow<float>({values.size(), 1}, values));
    const std::filesystem::path path = folder_ / name;
    std::filesystem::create_directories(path.parent_path());
    save(checkpoint, path);
    return path.string();
  }

  tensorkeep_status set(const char* name, const char* value) {
    return tensorkeep_conversion_set(conversion_.get(), name, value);
  }

  tensorkeep_status convert(tensorkeep_report** report = nullptr) {
    return tensorkeep_convert(input_.c_str(), output_.c_str(), conversion_.get(), options_.get(),
                              report);
  }

  Owned<tensorkeep_report> report() {
    return make<tensorkeep_report>([&](tensorkeep_report** result) { return convert(result); });
  }

  Floats written(const char* name) const {
    return cast(open(output_).tensors.at(name), DType::f32).values<float>();
  }

  TempFolder folder_;
  std::string input_ =
      write("in.safetensors", {{"m.a.weight", {1, 1e9}}, {"m.b", {2}}, {"m.c", {3}}});
  std::string output_ = (folder_ / "out.safetensors").string();
  Owned<tensorkeep_conversion> conversion_ = make<tensorkeep_conversion>(tensorkeep_conversion_new);
  Owned<tensorkeep_options> options_ = make<tensorkeep_options>(tensorkeep_options_new);
};

TEST_F(CConverting, NeedsNoOptionsAndNoReport) {
  check(tensorkeep_convert(input_.c_str(), output_.c_str(), nullptr, nullptr, nullptr));
  EXPECT_EQ(written("m.c"), Floats{3});
}

TEST_F(CConverting, WritesForTorchAndKeepsAStructure) {
  output_ = (folder_ / "out.pt").string();
  check(set("to-torch", "yes"));
  check(set("keep-classes", "yes"));
  check(convert());
  EXPECT_EQ(open_model(output_).format, "torch");
  EXPECT_EQ(written("m.c"), Floats{3});

  input_ = std::exchange(output_, (folder_ / "state.safetensors").string());
  check(set("to-torch", "no"));
  EXPECT_TRUE(refused(convert(), "--keep-classes needs --to-torch"));
  check(set("keep-classes", "no"));
  check(set("keep-structure", "yes"));
  check(convert());
  EXPECT_EQ(open(output_).metadata.value().at("tensorkeep.state"),
            R"({"dict":[["m.a.weight",{"tensor":"m.a.weight"}],["m.b",{"tensor":"m.b"}],)"
            R"(["m.c",{"tensor":"m.c"}]]})");
  EXPECT_EQ(written("m.b"), Floats{2});
}

TEST_F(CConverting, AppliesTheSettingsAndReports) {
  check(set("root", "m"));
  check(set("exclude", "c"));
  check(set("dtype", "F16"));
  check(tensorkeep_conversion_add_rename(conversion_.get(), "b", "x=y"));
  check(tensorkeep_conversion_add_dtype_for(conversion_.get(), "x*", "F64"));
  check(tensorkeep_conversion_set_metadata(conversion_.get(), "author", "me"));
  tensorkeep_options_set_checksum(options_.get(), 1);
  const auto done = report();

  EXPECT_EQ(notes_of(done, TENSORKEEP_NOTE_TENSOR),
            (NoteTexts{{"a.weight", "F16 [2, 1]"}, {"x=y", "F64 [1, 1]"}}));
  EXPECT_EQ(notes_of(done, TENSORKEEP_NOTE_WARNING),
            (NoteTexts{{"a.weight", "1 of its values were too large for the dtype"}}));
  EXPECT_TRUE(notes_of(done, TENSORKEEP_NOTE_SKIPPED).contains("sshs_model_hash"));
  EXPECT_EQ(tensorkeep_report_bytes(done.get()), 12U);
  EXPECT_EQ(tensorkeep_report_deselected(done.get()), 1U);
  EXPECT_TRUE(notes_of(done, -1).empty() && notes_of(done, 99).empty());
  EXPECT_EQ(open(output_, {.verify = Verify::always}).metadata.value().at("author"), "me");
}

TEST_F(CConverting, QuantizesAFolderAndListsItsFiles) {
  input_ = std::filesystem::path(write("in/model.safetensors", {{"a.weight", {1, 2}}}))
               .parent_path()
               .string();
  folder_.write("in/config.json", "{}");
  output_ = (folder_ / "out").string();
  check(set("quantize", "fp8"));
  check(set("quantize-only", "a.*"));
  const auto done = report();
  EXPECT_TRUE(notes_of(done, TENSORKEEP_NOTE_QUANTIZED).at("a.weight").starts_with("FP8"));
  EXPECT_TRUE(notes_of(done, TENSORKEEP_NOTE_CHANGED).contains("config.json"));
  EXPECT_EQ(notes_of(done, TENSORKEEP_NOTE_FILE), (NoteTexts{{"config.json", "copied"}}));
}

TEST_F(CConverting, WritesAndReplacesOnlyWhenAsked) {
  check(set("dry-run", "yes"));
  check(convert());
  EXPECT_FALSE(std::filesystem::exists(output_));
  check(set("dry-run", "no"));
  const auto first = report();
  tensorkeep_report* second = first.get();
  EXPECT_TRUE(refused(convert(&second), "it exists"));
  EXPECT_EQ(second, nullptr);
  check(set("force", "yes"));
  check(convert());
}

TEST_F(CConverting, CanBeCancelled) {
  const auto cancel = [](void*, std::uint64_t, std::uint64_t) { return 1; };
  tensorkeep_options_set_progress(options_.get(), cancel, nullptr);
  EXPECT_EQ(convert(), TENSORKEEP_CANCELLED);
  EXPECT_FALSE(std::filesystem::exists(output_));
}

TEST_F(CConverting, MergesAdaptersAsItOpensOrConverts) {
  write("lora/adapter_model.safetensors", {{"base_model.model.m.a.lora_A.weight", {1}},
                                           {"base_model.model.m.a.lora_B.weight", {2, 0}}});
  folder_.write("lora/adapter_config.json",
                R"({"peft_type": "LORA", "r": 1, "lora_alpha": 1, "target_modules": ["a"]})");
  check(tensorkeep_options_add_adapter(options_.get(), (folder_ / "lora").string().c_str(), -3));
  check(convert());
  EXPECT_EQ(written("m.a.weight"), (Floats{-5, 1e9}));
  const auto opened =
      make<tensorkeep_checkpoint>(tensorkeep_open_with, input_.c_str(), options_.get());
  EXPECT_EQ(read_whole(find(opened, "m.a.weight")),
            read_whole(find(open_path(output_), "m.a.weight")));
}

TEST_F(CConverting, MergesModels) {
  const std::string a = write("a.safetensors", {{"w", {2, 0}}});
  const std::string b = write("b.safetensors", {{"w", {0, 2}}});
  const std::array inputs{a.c_str(), b.c_str()};
  check(set("force", "yes"));
  const auto merge = [&](const double* weights, const char* method) {
    return tensorkeep_merge(inputs.data(), weights, 2, method, output_.c_str(), conversion_.get(),
                            nullptr, nullptr);
  };
  check(merge(nullptr, nullptr));
  EXPECT_EQ(written("w"), (Floats{1, 1}));
  check(merge(std::array{2.0, -1.0}.data(), "sum"));
  EXPECT_EQ(written("w"), (Floats{4, -2}));
  check(merge(nullptr, "slerp"));
  EXPECT_EQ(written("w"), Floats(2, std::sqrt(2.0F)));
  EXPECT_TRUE(refused(merge(nullptr, "ties"), "'ties' is neither"));
}

TEST_F(CConverting, RefusesBadArguments) {
  EXPECT_TRUE(refused(set("quantise", "fp8"), "no setting 'quantise'. It has format, "));
  EXPECT_TRUE(refused(set("force", "1"), "'force' is wrong: '1' is neither yes nor no"));
  EXPECT_TRUE(refused(set("tied", "both"), "neither keep nor drop"));
  EXPECT_TRUE(refused(set("dtype", "half"), "'half' is not a dtype"));
  EXPECT_TRUE(refused(set("root", nullptr), "`value` is NULL"));
  EXPECT_TRUE(refused(tensorkeep_conversion_set(nullptr, "root", "m"), "`conversion` is NULL"));
  EXPECT_TRUE(refused(tensorkeep_options_add_adapter(options_.get(), "lora", NAN), "finite"));
  EXPECT_TRUE(
      refused(tensorkeep_convert(nullptr, "out", nullptr, nullptr, nullptr), "`from` is NULL"));
  EXPECT_TRUE(
      refused(tensorkeep_merge(nullptr, nullptr, 0, nullptr, "out", nullptr, nullptr, nullptr),
              "at least 2 models"));
  EXPECT_EQ(tensorkeep_report_count(nullptr, TENSORKEEP_NOTE_TENSOR), 0U);
}

}  // namespace
}  // namespace tensorkeep::test
