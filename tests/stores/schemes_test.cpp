#include <functional>

#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/memory_store.hpp"
#include "tensorkeep/tensorkeep.h"
#include "tensorkeep/tensorkeep.hpp"

namespace tensorkeep::test {
namespace {

/// Runs in an empty folder, where a URL that is taken for a path would leave a trace.
class Schemes : public testing::Test {
 protected:
  void SetUp() override {
    save(model_, input_);
    std::filesystem::current_path(here_.path());
  }
  void TearDown() override { std::filesystem::current_path(before_); }

  std::filesystem::path before_ = std::filesystem::current_path();
  TempFolder here_;
  TempFolder inputs_;
  std::filesystem::path input_ = inputs_ / "in.safetensors";
  Checkpoint model_ = sample_checkpoint(1000);
};

TEST_F(Schemes, OneThatNoStoreServesIsRefusedByNameEverywhere) {
  using Url = const std::string&;
  const std::vector<std::function<void(Url)>> calls{
      [&](Url url) { tensorkeep::open(url); },
      [&](Url url) { open_source(url); },
      [&](Url url) { open_file(url); },
      [&](Url url) { map_file(url); },
      [&](Url url) { SafetensorsFile{url}; },
      [&](Url url) { scan(url); },
      [&](Url url) { builtin_plan_at(url); },
      [&](Url url) { open_rank(url, {}, {}); },
      [&](Url url) { save(model_, url); },
      [&](Url url) { save_sharded(model_, url); },
      [&](Url url) { StreamWriter({}, url); },
      [&](Url url) { convert(input_, url); },
      [&](Url url) { convert(input_, url + ".gguf"); },
      [&](Url url) { convert(url, "out/"); },
      [&](Url url) { split(input_, url, {}); },
      [&](Url url) { split(url, "out", {}); },
      [&](Url url) { edit_metadata(url, {{"a", "b"}}); },
  };
  for (const std::string scheme : {"az://", "a-much+longer.one://", "cache::s3://"}) {
    for (const char* rest : {"bucket/out/", "me:hunter2@bucket/out.safetensors"}) {
      for (const auto& call : calls) {
        const Error error = error_of([&] { call(scheme + rest); });
        EXPECT_NE(error.cause().find(scheme), std::string::npos) << error.what();
        EXPECT_FALSE(mentions(error, "hunter2"));
      }
    }
  }
  EXPECT_TRUE(here_.names().empty());
}

TEST_F(Schemes, TheCApiRefusesThemToo) {
  tensorkeep_checkpoint* model = nullptr;
  EXPECT_EQ(tensorkeep_open("az://bucket/in/", &model), TENSORKEEP_UNSUPPORTED);
  ASSERT_EQ(tensorkeep_open(input_.string().c_str(), &model), TENSORKEEP_OK);
  EXPECT_EQ(tensorkeep_save(model, "az://bucket/out", nullptr), TENSORKEEP_UNSUPPORTED);
  EXPECT_EQ(tensorkeep_save_sharded(model, "az://bucket/out/", 100, nullptr),
            TENSORKEEP_UNSUPPORTED);
  tensorkeep_checkpoint_free(model);
  EXPECT_TRUE(here_.names().empty());
}

TEST_F(Schemes, AUrlThatLostASlashMakesNoFolder) {
  EXPECT_TRUE(mentions(error_of([&] { save_sharded(model_, "s3:/bucket/out"); }), "s3://"));
  EXPECT_TRUE(here_.names().empty());
  save_sharded(model_, "./s3:/bucket/out");
  EXPECT_ERROR(invalid_argument, save_sharded(model_, "s3:/bucket/other"));
  EXPECT_EQ(here_.names(), std::vector<std::string>{"s3:"});
}

TEST_F(Schemes, AFileUrlIsAPathOfThisMachine) {
  save_sharded(model_, "file://" + here_.path().string() + "/a%20b");
  EXPECT_EQ(here_.names(), std::vector<std::string>{"a b"});
  const std::string file = (here_ / "a%20b/model.safetensors").string();
  EXPECT_EQ(contents(*open_file((is_windows ? "FILE://localhost/" : "FILE://localhost") + file)),
            serialized(model_));
  EXPECT_ERROR(invalid_argument, save_sharded(model_, "file://other/out"));
  EXPECT_ERROR(invalid_argument, tensorkeep::open("file://a%20b/model.safetensors"));
  EXPECT_EQ(here_.names().size(), 1);
}

TEST_F(Schemes, TheStoreThatWasAddedLastServesItsScheme) {
  add_store("twice", std::make_shared<MemoryStore>());
  const auto store = std::make_shared<MemoryStore>();
  add_store("Twice", store);
  EXPECT_EQ(&store_for("TWICE://a"), store.get());
  EXPECT_TRUE(mentions(error_of([] { store_for("az://a"); }), "twice://"));
  for (const char* scheme : {"file", "", "gs://", "3d", "a/b"})
    EXPECT_ERROR(invalid_argument, add_store(scheme, store)) << scheme;
  EXPECT_ERROR(invalid_argument, add_store("null", nullptr));
}

}  // namespace
}  // namespace tensorkeep::test
