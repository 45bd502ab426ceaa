#include "core/io/file_names.hpp"

#include "core/base/text.hpp"
#include "core/io/output_folder.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/faults.hpp"
#include "support/files.hpp"
#include "tensorkeep/tensorkeep.h"
#include "tensorkeep/tensorkeep.hpp"

namespace tensorkeep::test {
namespace {

const std::vector<std::string> special_names{
    "CON",          "nul.txt", "Aux .bin", "com1", "LPT\xC2\xB9.x", "CONOUT$", "a:b",
    "C:x",          "..\\out", "\\out",    "a\\b", "dot.",          "space ",  ".. ",
    "CONFIG~1.JSO", "a*",      "a?",       "a\tb", "in/NUL",        "in./x"};

TEST(FileNames, ThoseThatAreSpecialOnWindowsAreKnown) {
  for (const std::string& name : special_names) EXPECT_TRUE(is_special_on_windows(name)) << name;
  for (const char* name : {"config.json", "./a/.b", "console", "com10", "null.bin", "模型 1.bin",
                           "backup~1.safetensors", "a~b"})
    EXPECT_FALSE(is_special_on_windows(name)) << name;
}

TEST(FileNames, AnIndexCannotReachOutsideItsFolderThroughThem) {
  const TempFolder around;
  Checkpoint model;
  model.tensors.add("a", byte_tensor("outside"));
  around.write("out", serialized(model));
  around.write("model/dot", serialized(model));
  for (const std::string& name : special_names) {
    around.write("model/model.safetensors.index.json",
                 R"({"weight_map": {"a": )" + json_string(name) + "}}");
    const Error error = error_of([&] { open(around / "model"); });
    EXPECT_EQ(error.code(), is_windows ? ErrorCode::unsafe_content : ErrorCode::not_found) << name;
    EXPECT_EQ(local_folder(around / "model")->open_if_there(name), nullptr) << name;
  }
}

TEST(FileNames, ASaveWritesThemInsideItsFolderOrRefusesThem) {
  for (const std::string& name : special_names) {
    const TempFolder around;
    const std::size_t leaf = name.rfind('/') + 1;
    const auto write = [&] {
      local_output_folder(around / "model", {})
          ->subfolder(name.substr(0, leaf))
          ->write(name.substr(leaf), "text");
    };
    if (is_windows) {
      EXPECT_ERROR(unsafe_content, write()) << name;
      EXPECT_TRUE(around.names().empty());
    } else {
      write();
      EXPECT_EQ(read_file(around / ("model/" + name)), "text");
      EXPECT_EQ(around.names(), std::vector<std::string>{"model"});
    }
  }
}

TEST(FileNames, AreMadeNormalAsTheStandardLibraryDoesOnPosix) {
  SKIP_ON_WINDOWS("the standard library reads names otherwise");
  Random random(1);
  const std::vector<std::string> pieces{"a", "b", ".", "..", "/", "/", "/", "\\"};
  for (int turn = 0; turn < 5000; ++turn) {
    std::string name;
    for (std::uint64_t left = random.between(0, 8); left > 0; --left)
      name += pieces[random.between(0, pieces.size() - 1)];
    ASSERT_EQ(lexically_normal(name),
              std::filesystem::path(name).lexically_normal().generic_string())
        << name;
  }
}

class NamesAlike : public testing::TestWithParam<std::pair<std::string, std::string>> {
 protected:
  const std::string& first = GetParam().first;
  const std::string& second = GetParam().second;
  const TempFolder folder;
};

INSTANTIATE_TEST_SUITE_P(, NamesAlike,
                         testing::Values(std::pair("README.md", "readme.md"),
                                         std::pair("config", "con\xEF\xAC\x81g"),
                                         std::pair("\xC3\x89t\xC3\xA9", "\xC3\xA9t\xC3\xA9"),
                                         std::pair("caf\xC3\xA9", "cafe\xCC\x81")));

TEST_P(NamesAlike, AreRefusedBeforeAnyFileIsNamedWhereTheyAreOneFile) {
  Faults faults;
  // As macOS does, whatever this file system would do.
  const auto folded = [&](NativePath path) {
    std::string text = platform::text_of(path);
    if (const std::size_t at = text.rfind(second); at != std::string::npos)
      text.replace(at, second.size(), first);
    return platform::path_of(text);
  };
  faults.open = [&](NativePath path, int flags, mode_t mode) {
    return faults.real.open(folded(path).c_str(), flags, mode);
  };
  faults.unlink = [&](NativePath path) { return faults.real.unlink(folded(path).c_str()); };
  {
    const auto output = local_output_folder(folder.path(), {});
    const auto staged = output->subfolder("in")->stage(first, "first");
    const Error error = error_of([&] { output->subfolder("in")->stage(second, "second"); });
    EXPECT_TRUE(mentions(error, "would overwrite"));
  }
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder.path()))
    EXPECT_TRUE(entry.is_directory()) << entry;
}

TEST_P(NamesAlike, AreBothWrittenWhereTheyAreTwoFiles) {
  folder.write("trial/" + first, "");
  const bool are_one = std::filesystem::exists(folder / ("trial/" + second));
  const auto output = local_output_folder(folder / "out", {});
  output->write(first, "old");
  output->write(first, "first");
  if (are_one) {
    EXPECT_ERROR(invalid_argument, output->write(second, "second"));
  } else {
    output->write(second, "second");
    EXPECT_EQ(read_file(folder / ("out/" + second)), "second");
  }
  EXPECT_EQ(read_file(folder / ("out/" + first)), "first");
  EXPECT_EQ(output->files().list().size(), are_one ? 1U : 2U);
}

TEST(FileNames, MayBeLongAndInAnyScript) {
  const TempFolder folder;
  std::filesystem::path deep = folder.path();
  for (int level = 0; level < 8; ++level)
    deep /= platform::path_of("模型 ü 🙂 " + std::string(50, 'x'));
  const Checkpoint model = sample_checkpoint(10'000);
  for (int turn = 0; turn < 2; ++turn) {
    save_sharded(model, deep, {.max_shard_bytes = 5000});
    const Checkpoint found = open(deep);
    ASSERT_EQ(found.tensors.size(), model.tensors.size());
    for (const auto& [name, tensor] : model.tensors)
      EXPECT_TRUE(same_bytes(contents(found.tensors.at(name)), contents(tensor)));
  }
  tensorkeep_checkpoint* from_c = nullptr;
  EXPECT_EQ(tensorkeep_open(platform::text_of(deep).c_str(), &from_c), TENSORKEEP_OK);
  tensorkeep_checkpoint_free(from_c);
  EXPECT_TRUE(std::filesystem::exists(folder.path() / (u8"模型 ü 🙂 " + std::u8string(50, u8'x'))));
}

}  // namespace
}  // namespace tensorkeep::test
