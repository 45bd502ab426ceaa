#include <array>
#include <cerrno>
#include <thread>

#include "capi/helpers.hpp"
#include "support/data.hpp"
#include "support/files.hpp"

namespace tensorkeep::test {
namespace {

using namespace std::string_literals;

// 1.0 and -2.5.
const std::string floats = "\0\0\x80\x3f\0\0\x20\xc0"s;
const std::string sample =
    file_with_header(R"({"__metadata__":{"z":"last","a":"x\u0000y"},)"
                     R"("w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},)"
                     R"("grid":{"dtype":"U8","shape":[2,3],"data_offsets":[8,14]},)"
                     R"("w\u0000x":{"dtype":"U8","shape":[],"data_offsets":[14,15]}})",
                     floats + "abcdef!");

void count_call(void* calls) { ++*static_cast<int*>(calls); }

class CReading : public testing::Test {
 protected:
  TempFolder folder_;
  std::string path_ = folder_.write("model.safetensors", sample).string();
  Owned<tensorkeep_checkpoint> model_ = open_path(path_);
};

TEST_F(CReading, ListsAndDescribesTensorsInStorageOrder) {
  ASSERT_EQ(tensorkeep_checkpoint_count(model_.get()), 3U);
  EXPECT_STREQ(tensorkeep_checkpoint_name(model_.get(), 1, nullptr), "grid");
  EXPECT_EQ(tensorkeep_checkpoint_name(model_.get(), 3, nullptr), nullptr);
  const auto grid = make<tensorkeep_tensor>(tensorkeep_checkpoint_at, model_.get(), 1);
  EXPECT_STREQ(tensorkeep_tensor_dtype(grid.get()), "U8");
  ASSERT_EQ(tensorkeep_tensor_rank(grid.get()), 2U);
  EXPECT_EQ(tensorkeep_tensor_shape(grid.get())[1], 3U);
  EXPECT_EQ(read_whole(grid), "abcdef");
}

TEST_F(CReading, TextWithNulComesWithItsSize) {
  std::size_t size = 0;
  const char* name = tensorkeep_checkpoint_name(model_.get(), 2, &size);
  EXPECT_EQ(std::string(name, size), "w\0x"s);
  const char* value = tensorkeep_metadata_find(model_.get(), "a", &size);
  EXPECT_EQ(std::string(value, size), "x\0y"s);
  EXPECT_EQ(tensorkeep_metadata_find(model_.get(), "b", &size), nullptr);
  EXPECT_EQ(size, 0U);
}

TEST_F(CReading, MetadataStaysSortedAsItChanges) {
  check(tensorkeep_metadata_set(model_.get(), "m", "middle"));
  check(tensorkeep_metadata_set(model_.get(), "a", "first"));
  std::string listed;
  for (std::size_t at = 0; tensorkeep_metadata_key(model_.get(), at, nullptr) != nullptr; ++at) {
    listed += tensorkeep_metadata_key(model_.get(), at, nullptr) + "="s +
              tensorkeep_metadata_value(model_.get(), at, nullptr) + " ";
  }
  EXPECT_EQ(listed, "a=first m=middle z=last ");
}

TEST_F(CReading, ATensorOutlivesItsCheckpointAndItsPath) {
  const auto weight = find(model_, "w");
  model_.reset();
  std::filesystem::remove(path_);
  EXPECT_EQ(read_whole(weight), floats);
}

TEST_F(CReading, SlicesWithAndWithoutSteps) {
  const auto grid = find(model_, "grid");
  const std::array<std::uint64_t, 2> starts{1, 2};
  const std::array<std::uint64_t, 2> counts{1, 2};
  const std::array<std::int64_t, 2> steps{1, -2};
  const auto cut = [&](const std::int64_t* each_step, std::size_t dimensions) {
    return read_whole(make<tensorkeep_tensor>(tensorkeep_tensor_slice, grid.get(), starts.data(),
                                              counts.data(), each_step, dimensions));
  };
  EXPECT_EQ(cut(nullptr, 1), "def");
  EXPECT_EQ(cut(steps.data(), 2), "fd");
  tensorkeep_tensor* result = nullptr;
  EXPECT_TRUE(refused(
      tensorkeep_tensor_slice(grid.get(), starts.data(), counts.data(), nullptr, 2, &result),
      path_ + ": tensor 'grid': 2 indices from 2"));
}

TEST_F(CReading, CastsATensorOrTheFloatsOfACheckpoint) {
  const std::string halves = "\x80\x3f\x20\xc0";
  EXPECT_EQ(
      read_whole(make<tensorkeep_tensor>(tensorkeep_tensor_cast, find(model_, "w").get(), "BF16")),
      halves);
  const auto half = make<tensorkeep_checkpoint>(tensorkeep_checkpoint_cast, model_.get(), "BF16");
  EXPECT_EQ(read_whole(find(half, "w")), halves);
  EXPECT_EQ(read_whole(find(half, "grid")), "abcdef");
  EXPECT_STREQ(tensorkeep_metadata_find(half.get(), "z", nullptr), "last");
  tensorkeep_tensor* result = nullptr;
  EXPECT_TRUE(
      refused(tensorkeep_tensor_cast(find(model_, "w").get(), "half", &result), "not a dtype"));
}

TEST_F(CReading, ReadsEveryTensorInOneCall) {
  std::string out(15, '.');
  std::array<void*, 3> destinations{&out[7], &out[1], &out[0]};
  std::array<std::size_t, 3> sizes{8, 6, 1};
  const auto read = [&](std::size_t count) {
    return tensorkeep_checkpoint_read(model_.get(), destinations.data(), sizes.data(), count,
                                      nullptr);
  };
  EXPECT_TRUE(refused(read(2), "3 tensors and 2 destinations"));
  sizes[1] = 5;
  EXPECT_TRUE(refused(read(3), "6 bytes, not 5"));
  EXPECT_EQ(out, std::string(15, '.'));
  sizes[1] = 6;
  check(read(3));
  EXPECT_EQ(out, "!abcdef" + floats);
  destinations[1] = nullptr;
  EXPECT_TRUE(refused(read(3), "grid"));
}

TEST_F(CReading, ABufferOfTheWrongSizeIsLeftAlone) {
  std::string out(7, '.');
  EXPECT_TRUE(
      refused(tensorkeep_tensor_read(find(model_, "w").get(), out.data(), out.size(), nullptr),
              "8 bytes, not 7"));
  EXPECT_EQ(out, ".......");
}

TEST_F(CReading, AnIndexTellsWhatItLeavesOut) {
  const auto indexed = open_path(
      folder_.write("model.safetensors.index.json", R"({"weight_map":{"w":"model.safetensors"}})")
          .string());
  EXPECT_EQ(tensorkeep_checkpoint_count(indexed.get()), 1U);
  EXPECT_STREQ(tensorkeep_skipped_name(indexed.get(), 0, nullptr), "grid");
  EXPECT_NE(
      std::string(tensorkeep_skipped_reason(indexed.get(), 0, nullptr)).find("not in the index"),
      std::string::npos);
  EXPECT_EQ(tensorkeep_skipped_name(indexed.get(), 2, nullptr), nullptr);
}

TEST_F(CReading, AFailureGivesACodeAMessageAndANullResult) {
  tensorkeep_checkpoint* result = model_.get();
  EXPECT_TRUE(failed(tensorkeep_open((folder_ / "absent").string().c_str(), &result),
                     TENSORKEEP_NOT_FOUND, "absent"));
  EXPECT_EQ(tensorkeep_error_errno(), ENOENT);
  EXPECT_EQ(result, nullptr);
  const auto cut = folder_.write("cut", sample.substr(0, sample.size() - 1)).string();
  EXPECT_TRUE(failed(tensorkeep_open(cut.c_str(), &result), TENSORKEEP_CORRUPT, "truncated"));
  EXPECT_EQ(tensorkeep_error_errno(), 0);
  tensorkeep_tensor* tensor = nullptr;
  EXPECT_TRUE(
      failed(tensorkeep_checkpoint_find(model_.get(), "b", &tensor), TENSORKEEP_NOT_FOUND, path_));
  EXPECT_TRUE(refused(tensorkeep_checkpoint_at(model_.get(), 3, &tensor), "no index 3"));
}

TEST_F(CReading, EachThreadHasItsOwnFailure) {
  ASSERT_TRUE(refused(tensorkeep_open("x", nullptr), "`result` is NULL"));
  std::thread([] {
    EXPECT_STREQ(tensorkeep_error_message(), "");
    EXPECT_TRUE(refused(tensorkeep_writer_commit(nullptr), "`writer` is NULL"));
  }).join();
  EXPECT_STREQ(tensorkeep_error_message(), "`result` is NULL");
}

TEST_F(CReading, NullArgumentsAreRefused) {
  tensorkeep_checkpoint* checkpoint = nullptr;
  tensorkeep_tensor* tensor = nullptr;
  const auto weight = find(model_, "w");
  EXPECT_TRUE(refused(tensorkeep_open(nullptr, &checkpoint), "`path`"));
  EXPECT_TRUE(refused(tensorkeep_open_memory(nullptr, 8, nullptr, nullptr, &checkpoint), "`data`"));
  EXPECT_TRUE(refused(tensorkeep_checkpoint_find(nullptr, "w", &tensor), "`checkpoint`"));
  EXPECT_TRUE(refused(tensorkeep_checkpoint_find(model_.get(), nullptr, &tensor), "`name`"));
  EXPECT_TRUE(refused(tensorkeep_checkpoint_add(model_.get(), "n", nullptr), "`tensor`"));
  EXPECT_TRUE(refused(tensorkeep_metadata_set(model_.get(), "k", nullptr), "`value`"));
  EXPECT_TRUE(refused(tensorkeep_tensor_cast(nullptr, "F16", &tensor), "`tensor`"));
  EXPECT_TRUE(refused(tensorkeep_tensor_cast(weight.get(), nullptr, &tensor), "`dtype`"));
  EXPECT_TRUE(refused(tensorkeep_tensor_slice(weight.get(), nullptr, nullptr, nullptr, 1, &tensor),
                      "`starts`"));
  EXPECT_TRUE(refused(tensorkeep_tensor_read(weight.get(), nullptr, 8, nullptr), "`destination`"));
  EXPECT_TRUE(refused(tensorkeep_save(model_.get(), nullptr, nullptr), "`path`"));
  EXPECT_EQ(tensorkeep_checkpoint_count(nullptr), 0U);
  EXPECT_EQ(tensorkeep_tensor_dtype(nullptr), nullptr);
  EXPECT_EQ(tensorkeep_metadata_find(model_.get(), nullptr, nullptr), nullptr);
}

TEST(CMemory, IsReleasedWhenItsLastUserIsFreed) {
  int calls = 0;
  auto model = make<tensorkeep_checkpoint>(tensorkeep_open_memory, sample.data(), sample.size(),
                                           count_call, &calls);
  auto grid = find(model, "grid");
  model.reset();
  EXPECT_EQ(calls, 0);
  EXPECT_EQ(read_whole(grid), "abcdef");
  grid.reset();
  EXPECT_EQ(calls, 1);
}

TEST(CMemory, IsReleasedOnceIfBorrowingFails) {
  int calls = 0;
  tensorkeep_checkpoint* checkpoint = nullptr;
  tensorkeep_tensor* tensor = nullptr;
  EXPECT_EQ(tensorkeep_open_memory(sample.data(), 20, count_call, &calls, &checkpoint),
            TENSORKEEP_CORRUPT);
  EXPECT_EQ(calls, 1);
  const auto borrow_scalar = [&](const char* dtype, tensorkeep_tensor** result) {
    return tensorkeep_tensor_borrow(dtype, nullptr, 0, "abc", 3, count_call, &calls, result);
  };
  EXPECT_EQ(borrow_scalar("F32", &tensor), TENSORKEEP_INVALID_ARGUMENT);
  EXPECT_EQ(borrow_scalar("F24", &tensor), TENSORKEEP_INVALID_ARGUMENT);
  EXPECT_EQ(borrow_scalar("F32", nullptr), TENSORKEEP_INVALID_ARGUMENT);
  EXPECT_EQ(calls, 4);
}

}  // namespace
}  // namespace tensorkeep::test
