#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <fstream>

#include "capi/helpers.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/faults.hpp"
#include "support/files.hpp"
#include "tensorkeep/version.hpp"

namespace tensorkeep::test {
namespace {

using Names = std::vector<std::string>;

std::string expected_file() {
  std::string json = R"({"__metadata__":{"format":"pt"},)"
                     R"("wide":{"dtype":"I32","shape":[1],"data_offsets":[0,4]},)"
                     R"("narrow":{"dtype":"U8","shape":[3],"data_offsets":[4,7]}})";
  json.resize((json.size() + 7) / 8 * 8, ' ');
  return file_with_header(json, "WIDEabc");
}

class CWriting : public testing::Test {
 protected:
  CWriting() {
    check(tensorkeep_checkpoint_add(model_.get(), "narrow", lend("U8", {3}, "abc").get()));
    check(tensorkeep_checkpoint_add(model_.get(), "wide", lend("I32", {1}, "WIDE").get()));
    check(tensorkeep_metadata_set(model_.get(), "format", "pt"));
  }

  tensorkeep_status save() { return tensorkeep_save(model_.get(), path_.c_str(), options_.get()); }

  Owned<tensorkeep_writer> start_writer() {
    const auto declaration = make<tensorkeep_declaration>(tensorkeep_declaration_new);
    const std::uint64_t one = 1;
    const std::uint64_t three = 3;
    check(tensorkeep_declaration_add(declaration.get(), "narrow", "U8", &three, 1));
    check(tensorkeep_declaration_add(declaration.get(), "wide", "I32", &one, 1));
    check(tensorkeep_declaration_set_metadata(declaration.get(), "format", "pt"));
    auto writer =
        make<tensorkeep_writer>(tensorkeep_writer_new, declaration.get(), path_.c_str(), nullptr);
    check(tensorkeep_writer_write(writer.get(), "narrow", find(model_, "narrow").get()));
    return writer;
  }

  TempFolder folder_;
  std::string path_ = (folder_ / "model.safetensors").string();
  Owned<tensorkeep_checkpoint> model_ = make<tensorkeep_checkpoint>(tensorkeep_checkpoint_new);
  Owned<tensorkeep_options> options_ = make<tensorkeep_options>(tensorkeep_options_new);
};

TEST_F(CWriting, SavesToAFileOrToMemory) {
  check(save());
  EXPECT_EQ(read_file(path_), expected_file());
  void* data = nullptr;
  std::size_t size = 0;
  check(tensorkeep_save_memory(model_.get(), nullptr, &data, &size));
  EXPECT_EQ(std::string(static_cast<const char*>(data), size), expected_file());
  std::free(data);
}

TEST_F(CWriting, ANameIsTakenOnce) {
  EXPECT_TRUE(refused(tensorkeep_checkpoint_add(model_.get(), "wide", lend("U8", {0}, {}).get()),
                      "two tensors"));
  EXPECT_EQ(read_whole(find(model_, "wide")), "WIDE");
}

TEST_F(CWriting, TextThatIsNotUtf8IsNotSaved) {
  check(tensorkeep_checkpoint_add(model_.get(), "\xff", lend("U8", {0}, {}).get()));
  EXPECT_TRUE(refused(save(), "UTF-8"));
  EXPECT_EQ(folder_.names(), Names{});
}

TEST_F(CWriting, ShardsOpenAsOneCheckpoint) {
  EXPECT_EQ(tensorkeep_save_sharded(model_.get(), folder_.path().string().c_str(), 0, nullptr),
            TENSORKEEP_INVALID_ARGUMENT);
  check(tensorkeep_save_sharded(model_.get(), folder_.path().string().c_str(), 4, nullptr));
  EXPECT_EQ(folder_.names(),
            (Names{"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
                   "model.safetensors.index.json"}));
  const auto opened = open_path(folder_.path().string());
  EXPECT_EQ(read_whole(find(opened, "narrow")) + read_whole(find(opened, "wide")), "abcWIDE");
}

TEST_F(CWriting, OnlyADurableSaveFlushes) {
  Faults faults;
  faults.fsync = always_fail(EIO);
  EXPECT_TRUE(failed(save(), TENSORKEEP_IO, path_));
  EXPECT_EQ(tensorkeep_error_errno(), EIO);
  tensorkeep_options_set_durable(options_.get(), 0);
  EXPECT_EQ(save(), TENSORKEEP_OK);
}

TEST_F(CWriting, ProgressCanCancelAndTheOldFileStays) {
  folder_.write("model.safetensors", "old");
  std::uint64_t seen = 0;
  const tensorkeep_progress cancel = [](void* context, std::uint64_t, std::uint64_t total) {
    *static_cast<std::uint64_t*>(context) = total;
    return 1;
  };
  tensorkeep_options_set_progress(options_.get(), cancel, &seen);
  EXPECT_TRUE(failed(save(), TENSORKEEP_CANCELLED, "cancelled"));
  EXPECT_EQ(seen, expected_file().size());
  EXPECT_EQ(read_file(path_), "old");
  tensorkeep_options_set_progress(options_.get(), nullptr, nullptr);
  EXPECT_EQ(save(), TENSORKEEP_OK);
}

TEST_F(CWriting, NoExceptionCrossesTheAbi) {
  const auto save_with = [&](tensorkeep_progress progress) {
    tensorkeep_options_set_progress(options_.get(), progress, nullptr);
    return save();
  };
  EXPECT_TRUE(failed(save_with([](auto...) -> int { throw std::bad_alloc(); }),
                     TENSORKEEP_OUT_OF_MEMORY, "out of memory"));
  EXPECT_TRUE(failed(save_with([](auto...) -> int { throw std::range_error("odd"); }),
                     TENSORKEEP_INTERNAL, "odd"));
  EXPECT_TRUE(failed(save_with([](auto...) -> int { throw 7; }), TENSORKEEP_INTERNAL, "exception"));
  EXPECT_EQ(folder_.names(), Names{});
}

TEST_F(CWriting, OneThreadMeansTheCallingThread) {
  const std::string bytes = random_bytes(std::size_t{20} << 20);
  check(tensorkeep_checkpoint_add(model_.get(), "large", lend("U8", {bytes.size()}, bytes).get()));
  const pthread_t caller = pthread_self();
  std::atomic<int> writes_elsewhere{0};
  Faults faults;
  faults.pwrite = [&](auto... arguments) {
    writes_elsewhere += pthread_equal(pthread_self(), caller) == 0;
    return faults.real.pwrite(arguments...);
  };
  tensorkeep_options_set_threads(options_.get(), 1);
  check(save());
  EXPECT_EQ(writes_elsewhere, 0);
  EXPECT_TRUE(same_bytes(read_whole(find(open_path(path_), "large")), bytes));
}

TEST_F(CWriting, TheWriterGivesTheSameFileAtItsCommit) {
  const auto writer = start_writer();
  EXPECT_STREQ(tensorkeep_writer_name(writer.get(), 0), "wide");
  EXPECT_EQ(tensorkeep_writer_name(writer.get(), 2), nullptr);
  check(tensorkeep_writer_write(writer.get(), "wide", find(model_, "wide").get()));
  EXPECT_FALSE(std::filesystem::exists(path_));
  check(tensorkeep_writer_commit(writer.get()));
  EXPECT_EQ(read_file(path_), expected_file());
}

TEST_F(CWriting, AWriterThatStopsEarlyLeavesNoFile) {
  start_writer().reset();
  EXPECT_TRUE(refused(tensorkeep_writer_commit(start_writer().get()), "never written"));
  EXPECT_EQ(folder_.names(), Names{});
}

TEST_F(CWriting, AnyFailedWriteAbandonsTheFile) {
  const auto wrong_shape = lend("I32", {}, "WIDE");
  for (const tensorkeep_tensor* tensor :
       {wrong_shape.get(), static_cast<tensorkeep_tensor*>(nullptr)}) {
    const auto writer = start_writer();
    EXPECT_EQ(tensorkeep_writer_write(writer.get(), "wide", tensor), TENSORKEEP_INVALID_ARGUMENT);
    EXPECT_TRUE(refused(tensorkeep_writer_write(writer.get(), "wide", find(model_, "wide").get()),
                        "Start a new one"));
    EXPECT_TRUE(refused(tensorkeep_writer_commit(writer.get()), "Start a new one"));
    EXPECT_EQ(folder_.names(), Names{});
  }
}

TEST(CSettings, GiveTheVersionAndCapTheThreads) {
  EXPECT_STREQ(tensorkeep_version(), version);
  const std::uint32_t before = tensorkeep_num_threads();
  tensorkeep_set_num_threads(before + 1);
  EXPECT_EQ(tensorkeep_num_threads(), before + 1);
  tensorkeep_set_num_threads(0);
  EXPECT_EQ(tensorkeep_num_threads(), before);
}

TEST_F(CWriting, ChecksumsFindDamageThatChangesTheHash) {
  const auto hash_of = [](const Owned<tensorkeep_checkpoint>& model) {
    std::string digest(65, 'x');
    check(tensorkeep_checkpoint_hash(model.get(), nullptr, digest.data()));
    return digest;
  };
  tensorkeep_options_set_checksum(options_.get(), 1);
  tensorkeep_options_set_verify(options_.get(), 1);
  check(save());
  EXPECT_EQ(hash_of(open_path(path_)), hash_of(model_));
  EXPECT_EQ(hash_of(model_).find('\0'), 64U);
  std::string file = read_file(path_);
  file.back() = 'C';
  std::ofstream(path_, std::ios::binary) << file;
  EXPECT_NE(hash_of(open_path(path_)), hash_of(model_));
  const auto opened =
      make<tensorkeep_checkpoint>(tensorkeep_open_with, path_.c_str(), options_.get());
  EXPECT_EQ(read_whole(find(opened, "wide")), "WIDE");
  EXPECT_TRUE(failed(tensorkeep_tensor_read(find(opened, "narrow").get(), file.data(), 3, nullptr),
                     TENSORKEEP_CORRUPT, "narrow"));
}

TEST_F(CWriting, LimitsAreSetByName) {
  check(save());
  check(tensorkeep_set_limit("header_bytes", 10));
  tensorkeep_checkpoint* opened = nullptr;
  EXPECT_TRUE(failed(tensorkeep_open(path_.c_str(), &opened), TENSORKEEP_CORRUPT, "limit is 10"));
  check(tensorkeep_set_limit("header_bytes", 0));
  std::uint64_t value = 0;
  check(tensorkeep_get_limit("header_bytes", &value));
  EXPECT_EQ(value, 100'000'000U);
  EXPECT_TRUE(refused(tensorkeep_set_limit("size", 1), "header_bytes"));
}

}  // namespace
}  // namespace tensorkeep::test
