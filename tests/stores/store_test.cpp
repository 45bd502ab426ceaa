// What every store must do.
#include "tensorkeep/store.hpp"

#include <array>
#include <cstdio>
#include <deque>

#include "core/io/folder.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/memory_store.hpp"
#include "support/variable.hpp"
#include "tensorkeep/tensorkeep.hpp"

namespace tensorkeep::test {
namespace {

/// Files on the disk, and whatever makes a store show them.
class Site {
 public:
  TempFolder files;

  /// Starts one of the servers of the Python tests, and returns its URL.
  std::string serve(const char* kind, const std::string& prefix) {
    for (const char* name : {"AWS_PROFILE", "AWS_DEFAULT_PROFILE", "HF_TOKEN", "HF_HUB_OFFLINE",
                             "HUGGING_FACE_HUB_TOKEN", "TRANSFORMERS_OFFLINE"})
      variables_.emplace_back(name, "");
    for (const char* name : {"AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "HF_HOME",
                             "HF_HUB_CACHE", "HF_TOKEN_PATH"})
      variables_.emplace_back(name, (files / "none").string().c_str());
    variables_.emplace_back("AWS_NO_SIGN_REQUEST", "1");
    variables_.emplace_back("no_proxy", "127.0.0.1");
    const std::string command = fmt::format(R"({} "{}" {} {} "{}")", python_command, STORE_SERVER,
                                            kind, prefix, files.path().string());
    server_.reset(::popen(command.c_str(), "r"));
    std::array<char, 64> line{};
    if (!server_ || std::fgets(line.data(), line.size(), server_.get()) == nullptr)
      throw std::runtime_error("the tests of remote stores need python3");
    std::string url(line.data());
    url.pop_back();
    for (const char* name : {"AWS_ENDPOINT_URL_S3", "STORAGE_EMULATOR_HOST", "HF_ENDPOINT"})
      variables_.emplace_back(name, url.c_str());
    return url;
  }

 private:
  std::deque<ScopedVariable> variables_;
  std::unique_ptr<FILE, int (*)(FILE*)> server_{nullptr, ::pclose};
};

struct StoreKind {
  const char* name;
  /// Where the site's files can now be found.
  Location (*publish)(Site& site);
  bool is_writable;
};

const StoreKind store_kinds[] = {
    {"Path", [](Site& site) -> Location { return site.files.path(); }, true},
    {"FileUrl",
     [](Site& site) -> Location {
       return (is_windows ? "file:///" : "file://") + site.files.path().string();
     },
     true},
    {"Http", [](Site& site) -> Location { return site.serve("Web", "top") + "/top/"; }, false},
    {"S3",
     [](Site& site) -> Location {
       site.serve("S3", "bucket/top");
       return "s3://bucket/top";
     },
     true},
    {"Google",
     [](Site& site) -> Location {
       site.serve("S3", "bucket/top");
       return "gs://bucket/top";
     },
     true},
    {"Hub",
     [](Site& site) -> Location {
       site.serve("Hub", std::string(40, 'a'));
       return "hf://owner/name";
     },
     false},
    {"AddedByAProgram",
     [](Site& site) -> Location {
       const auto store = std::make_shared<MemoryStore>();
       const Location top = "mem://site/top";
       for (const auto& entry : std::filesystem::recursive_directory_iterator(site.files.path())) {
         if (!entry.is_regular_file()) continue;
         store->put(top / entry.path().lexically_relative(site.files.path()).generic_string(),
                    read_file(entry));
       }
       add_store("mem", store);
       return top;
     },
     true},
};

constexpr const char* odd_name = "a b+c%20#ü.txt";

class EveryStore : public testing::TestWithParam<StoreKind> {
 protected:
  void SetUp() override {
    site_.files.write("model.safetensors", serialized(model_));
    site_.files.write("config.json", "{}");
    site_.files.write("vocab.txt", "");
    site_.files.write(odd_name, "odd");
    site_.files.write("inner/tokenizer.json", "[1]");
    const Location given = GetParam().publish(site_);
    store_ = &store_for(given);
    top_ = store_->resolve(given);
  }

  std::string read(const Location& file) const { return contents(*store_->open(file, true)); }
  std::shared_ptr<const Folder> folder() const { return store_->folder(top_, true); }

  std::unique_ptr<Output> written(const Location& file, std::string_view bytes) const {
    auto output = store_->create(file, {});
    output->prepare(bytes.size());
    output->write(0, std::as_bytes(std::span(bytes)));
    return output;
  }

  Checkpoint model_ = sample_checkpoint(300'000);
  Site site_;
  const Store* store_ = nullptr;
  Location top_;
};

TEST_P(EveryStore, GivesTheBytesOfAFile) {
  EXPECT_TRUE(same_bytes(read(top_ / "model.safetensors"), serialized(model_)));
  EXPECT_EQ(read(top_ / "vocab.txt"), "");
  EXPECT_EQ(read(top_ / odd_name), "odd");
  EXPECT_EQ(read(top_ / "inner/tokenizer.json"), "[1]");
  EXPECT_EQ(file_name_of(*store_->open(top_ / odd_name, true)), odd_name);
}

TEST_P(EveryStore, AMissingFileIsNotFound) {
  EXPECT_ERROR(not_found, store_->open(top_ / "missing.json", true));
  EXPECT_EQ(folder()->open_if_there("missing.json"), nullptr);
  EXPECT_TRUE(mentions(error_of([&] { folder()->open("missing.json"); }), "missing.json"));
}

TEST_P(EveryStore, TellsFilesFromFolders) {
  EXPECT_TRUE(store_->is_folder(top_));
  EXPECT_FALSE(store_->is_file(top_));
  EXPECT_TRUE(store_->is_file(store_->resolve(top_ / odd_name)));
  EXPECT_FALSE(store_->is_folder(store_->resolve(top_ / odd_name)));
  EXPECT_FALSE(store_->is_file(top_ / "missing"));
  const bool needs_slash = !folder()->lists_everything();
  EXPECT_TRUE(store_->is_folder(store_->resolve(top_ / (needs_slash ? "inner/" : "inner"))));
}

TEST_P(EveryStore, ListsAFolderInOrderWithSizes) {
  const Listing listing = folder()->list();
  std::vector<std::string> names{odd_name, "config.json", "inner", "model.safetensors",
                                 "vocab.txt"};
  if (!folder()->lists_everything()) names = {"config.json", "model.safetensors", "vocab.txt"};
  ASSERT_EQ(names_of(listing), names);
  EXPECT_EQ(find_entry(listing, "config.json")->size, 2);
  for (const FolderEntry& entry : listing) EXPECT_EQ(entry.is_folder, entry.name == "inner");
  EXPECT_EQ(store_->list(top_.as_folder()).size(), names.size());
  EXPECT_TRUE(folder()->list("missing").empty());
}

TEST_P(EveryStore, AFolderOpensOnlyNamesInsideIt) {
  EXPECT_EQ(contents(*folder()->open("inner/tokenizer.json")), "[1]");
  EXPECT_EQ(store_->folder(top_ / "inner/", true)->name(), "inner");
  for (const char* name : {"../top/config.json", "/config.json", "mem://site/top/config.json", ""})
    EXPECT_ERROR(unsafe_content, folder()->open(name)) << name;
}

TEST_P(EveryStore, KnowsTwoNamesOfOnePlace) {
  EXPECT_EQ(store_->identity(top_), store_->identity((top_ / "config.json").parent()));
  EXPECT_NE(store_->identity(top_), store_->identity(top_ / "inner"));
  EXPECT_TRUE(store_->is_current(*store_->open(top_ / "config.json", true), top_ / "config.json"));
}

TEST_P(EveryStore, AModelOpensAndConvertsFromIt) {
  EXPECT_TRUE(same_bytes(contents(tensorkeep::open(top_.text())), contents(model_)));
  const TempFolder out;
  convert(top_.text(), out / "copy/");
  EXPECT_TRUE(same_bytes(contents(tensorkeep::open(out / "copy")), contents(model_)));
  EXPECT_EQ(read_file(out / "copy/config.json"), "{}");
}

TEST_P(EveryStore, SaysWhetherItCanBeWritten) {
  ASSERT_EQ(store_->is_writable(), GetParam().is_writable);
  if (store_->is_writable()) return;
  EXPECT_ERROR(invalid_argument, store_->create(top_ / "new", {}));
  EXPECT_ERROR(invalid_argument, store_->remove(top_ / "config.json"));
  EXPECT_ERROR(invalid_argument, save(model_, (top_ / "new.safetensors").text()));
  EXPECT_ERROR(invalid_argument, save_sharded(model_, top_.text()));
}

INSTANTIATE_TEST_SUITE_P(, EveryStore, testing::ValuesIn(store_kinds), row_name);

class EveryWritableStore : public EveryStore {};

TEST_P(EveryWritableStore, AFileChangesOnlyAtItsCommit) {
  for (const char* bytes : {"new", ""}) {
    const std::string old = read(top_ / odd_name);
    const auto output = written(top_ / odd_name, bytes);
    output->prepare_commit();
    EXPECT_EQ(read(top_ / odd_name), old);
    output->commit();
    EXPECT_EQ(read(top_ / odd_name), bytes);
  }
}

TEST_P(EveryWritableStore, ACommitNeedsNoPreparation) {
  for (const char* bytes : {"new", ""}) {
    written(top_ / "new", bytes)->commit();
    EXPECT_EQ(read(top_ / "new"), bytes);
  }
}

TEST_P(EveryWritableStore, AnAbandonedFileLeavesNothing) {
  const auto before = names_of(folder()->list());
  written(top_ / "new", "half");
  written(top_ / "config.json", "whole")->prepare_commit();
  EXPECT_EQ(names_of(folder()->list()), before);
  EXPECT_EQ(read(top_ / "config.json"), "{}");
}

TEST_P(EveryWritableStore, RemovesAFileWhetherOrNotItIsThere) {
  store_->remove(top_ / "config.json");
  store_->remove(top_ / "config.json");
  EXPECT_FALSE(store_->is_file(top_ / "config.json"));
}

TEST_P(EveryWritableStore, EverySaveReachesIt) {
  const auto stored = [&](const char* name) {
    return contents(tensorkeep::open((top_ / name).text()));
  };
  save(model_, (top_ / "one.safetensors").text(), {.checksum = true});
  edit_metadata((top_ / "one.safetensors").text(), {{"key", "value"}});
  EXPECT_EQ(SafetensorsFile((top_ / "one.safetensors").text()).header().metadata()->at("key"),
            "value");
  EXPECT_TRUE(same_bytes(stored("one.safetensors"), contents(model_)));

  StreamWriter writer({{{"a", {DType::u8, {3}}}}}, (top_ / "stream.safetensors").text());
  writer.write("a", byte_tensor("abc"));
  writer.commit();
  EXPECT_EQ(stored("stream.safetensors"), "abc");

  convert(top_.text(), (top_ / "copy/").text(), {.max_shard_bytes = 100'000});
  EXPECT_TRUE(same_bytes(stored("copy"), contents(model_)));
  EXPECT_EQ(read(top_ / "copy/config.json"), "{}");
}

TEST_P(EveryWritableStore, ShardsReplaceShardsAndLeaveNoOldOnes) {
  const std::string place = (top_ / "shards").text();
  for (const std::uint64_t bytes : {50'000, 50'000, 150'000, 1'000'000, 50'000}) {
    save_sharded(model_, place, {.max_shard_bytes = bytes});
    const Model found = open_model(place);
    EXPECT_TRUE(same_bytes(contents(found.checkpoint), contents(model_)));
    const std::size_t files = found.files.size();
    EXPECT_EQ(folder()->list("shards").size(), files == 1 ? 1 : files + 1);
  }
}

std::vector<StoreKind> writable_kinds() {
  std::vector<StoreKind> kinds;
  std::ranges::copy_if(store_kinds, std::back_inserter(kinds), &StoreKind::is_writable);
  return kinds;
}

INSTANTIATE_TEST_SUITE_P(, EveryWritableStore, testing::ValuesIn(writable_kinds()), row_name);

}  // namespace
}  // namespace tensorkeep::test
