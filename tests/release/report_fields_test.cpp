#include "release.hpp"

// The fields of results: their names, order, types and defaults.
namespace release {
namespace {

TEST_F(Release, StatsKeepsItsFields) {
  const tk::Stats by_position{3, 4, 2};
  const tk::Stats by_name{.bytes = 3, .threads = 4, .passes = 2};
  for (const tk::Stats& each : {by_position, by_name}) {
    EXPECT_FIELD(each.bytes, Count, 3);
    EXPECT_FIELD(each.threads, unsigned, 4);
    EXPECT_FIELD(each.passes, unsigned, 2);
  }
  const tk::Stats plain{};
  EXPECT_TRUE(plain.bytes == 0 && plain.threads == 0 && plain.passes == 1);
}

TEST_F(Release, ModelFileKeepsItsFields) {
  const tk::ModelFile by_position{"name", 1, true};
  const tk::ModelFile by_name{.name = "name", .bytes = 1, .has_checksums = true};
  for (const tk::ModelFile& each : {by_position, by_name}) {
    EXPECT_FIELD(each.name, std::string, "name");
    EXPECT_FIELD(each.bytes, Count, 1);
    EXPECT_FIELD(each.has_checksums, bool, true);
  }
  const tk::ModelFile plain{};
  EXPECT_TRUE(plain.bytes == 0 && !plain.has_checksums);
}

TEST_F(Release, ModelKeepsItsFields) {
  const tk::Model by_position{{two_tensors()}, "format", {{"file", 1}}, Names{"unsafe_imports"}};
  const tk::Model by_name{.checkpoint = {two_tensors()},
                          .format = "format",
                          .files = {{"file", 1}},
                          .unsafe_imports = Names{"unsafe_imports"}};
  for (const tk::Model& each : {by_position, by_name}) {
    static_assert(std::is_same_v<decltype(each.checkpoint), tk::Checkpoint>);
    EXPECT_TRUE(each.checkpoint.tensors.size() == 2);
    EXPECT_FIELD(each.format, std::string, "format");
    static_assert(std::is_same_v<decltype(each.files), std::vector<tk::ModelFile>>);
    EXPECT_TRUE(each.files.at(0).bytes == 1);
    EXPECT_FIELD(each.unsafe_imports, Names, Names{"unsafe_imports"});
  }
}

TEST_F(Release, FormatDescriptionKeepsItsFields) {
  const tk::FormatDescription by_position{"name", "summary", Names{"endings"}};
  const tk::FormatDescription by_name{
      .name = "name", .summary = "summary", .endings = Names{"endings"}};
  for (const tk::FormatDescription& each : {by_position, by_name}) {
    EXPECT_FIELD(each.name, std::string, "name");
    EXPECT_FIELD(each.summary, std::string, "summary");
    EXPECT_FIELD(each.endings, Names, Names{"endings"});
  }
}

TEST_F(Release, ConvertedTensorKeepsItsFields) {
  const tk::ConvertedTensor by_position{"name", "input_name", tk::TensorType{tk::DType::u8, {7}}, 1,
                                        2};
  const tk::ConvertedTensor by_name{.name = "name",
                                    .input_name = "input_name",
                                    .type = tk::TensorType{tk::DType::u8, {7}},
                                    .overflowed = 1,
                                    .underflowed = 2};
  for (const tk::ConvertedTensor& each : {by_position, by_name}) {
    EXPECT_FIELD(each.name, std::string, "name");
    EXPECT_FIELD(each.input_name, std::string, "input_name");
    EXPECT_FIELD(each.type, tk::TensorType, tk::TensorType{tk::DType::u8, {7}});
    EXPECT_FIELD(each.overflowed, Count, 1);
    EXPECT_FIELD(each.underflowed, Count, 2);
  }
  const tk::ConvertedTensor plain{};
  EXPECT_TRUE(plain.overflowed == 0 && plain.underflowed == 0);
}

TEST_F(Release, QuantizedTensorKeepsItsFields) {
  const tk::QuantizedTensor by_position{"name", "scheme", tk::Shape{1}, 2, 3, 4};
  const tk::QuantizedTensor by_name{.name = "name",
                                    .scheme = "scheme",
                                    .shape = tk::Shape{1},
                                    .bits = 2,
                                    .rms_error = 3,
                                    .relative_error = 4};
  for (const tk::QuantizedTensor& each : {by_position, by_name}) {
    EXPECT_FIELD(each.name, std::string, "name");
    EXPECT_FIELD(each.scheme, std::string, "scheme");
    EXPECT_FIELD(each.shape, tk::Shape, tk::Shape{1});
    EXPECT_FIELD(each.bits, double, 2);
    EXPECT_FIELD(each.rms_error, double, 3);
    EXPECT_FIELD(each.relative_error, double, 4);
  }
  const tk::QuantizedTensor plain{};
  EXPECT_TRUE(plain.bits == 0 && plain.rms_error == 0 && plain.relative_error == 0);
}

TEST_F(Release, ConvertReportKeepsItsFields) {
  const tk::ConvertReport by_position{
      "format",      {{"a", "b"}}, 1, {{"s", "why"}}, 2, Names{"copied"}, Names{"unsafe_imports"},
      {{"w", "own"}}};
  const tk::ConvertReport by_name{.format = "format",
                                  .tensors = {{"a", "b"}},
                                  .bytes = 1,
                                  .skipped = {{"s", "why"}},
                                  .deselected = 2,
                                  .copied = Names{"copied"},
                                  .unsafe_imports = Names{"unsafe_imports"},
                                  .quantized = {{"w", "own"}}};
  for (const tk::ConvertReport& each : {by_position, by_name}) {
    EXPECT_FIELD(each.format, std::string, "format");
    static_assert(std::is_same_v<decltype(each.tensors), std::vector<tk::ConvertedTensor>>);
    EXPECT_TRUE(each.tensors.at(0).input_name == "b");
    EXPECT_FIELD(each.bytes, Count, 1);
    static_assert(std::is_same_v<decltype(each.skipped), std::vector<tk::Skipped>>);
    EXPECT_TRUE(each.skipped.at(0).reason == "why");
    EXPECT_FIELD(each.deselected, Count, 2);
    EXPECT_FIELD(each.copied, Names, Names{"copied"});
    EXPECT_FIELD(each.unsafe_imports, Names, Names{"unsafe_imports"});
    static_assert(std::is_same_v<decltype(each.quantized), std::vector<tk::QuantizedTensor>>);
    EXPECT_TRUE(each.quantized.at(0).scheme == "own");
  }
  const tk::ConvertReport plain{};
  EXPECT_TRUE(plain.bytes == 0 && plain.deselected == 0);
}

TEST_F(Release, ValueStatisticsKeepsItsFields) {
  using Histogram = std::array<Count, 16>;
  const tk::ValueStatistics by_position{1, 2, 3, 4, 5, Histogram{6}, 7, 8};
  const tk::ValueStatistics by_name{.finite = 1,
                                    .minimum = 2,
                                    .maximum = 3,
                                    .mean = 4,
                                    .deviation = 5,
                                    .histogram = Histogram{6},
                                    .nans = 7,
                                    .infinities = 8};
  for (const tk::ValueStatistics& each : {by_position, by_name}) {
    EXPECT_FIELD(each.finite, Count, 1);
    EXPECT_FIELD(each.minimum, double, 2);
    EXPECT_FIELD(each.maximum, double, 3);
    EXPECT_FIELD(each.mean, double, 4);
    EXPECT_FIELD(each.deviation, double, 5);
    EXPECT_FIELD(each.histogram, Histogram, Histogram{6});
    EXPECT_FIELD(each.nans, Count, 7);
    EXPECT_FIELD(each.infinities, Count, 8);
  }
  const tk::ValueStatistics plain{};
  EXPECT_TRUE(plain.finite == 0 && plain.minimum == 0 && plain.maximum == 0 && plain.mean == 0 &&
              plain.deviation == 0 && plain.histogram == Histogram{} && plain.nans == 0 &&
              plain.infinities == 0);
}

TEST_F(Release, TensorDiffKeepsItsFields) {
  const tk::TensorDiff by_position{
      "name", tk::TensorType{tk::DType::u8, {7}}, tk::TensorType{}, true, 2, 3, 4, true};
  const tk::TensorDiff by_name{.name = "name",
                               .left = tk::TensorType{tk::DType::u8, {7}},
                               .right = tk::TensorType{},
                               .compared = true,
                               .mismatches = 2,
                               .max_absolute = 3,
                               .max_relative = 4,
                               .agrees = true};
  for (const tk::TensorDiff& each : {by_position, by_name}) {
    EXPECT_FIELD(each.name, std::string, "name");
    EXPECT_FIELD(each.left, tk::TensorType, tk::TensorType{tk::DType::u8, {7}});
    EXPECT_FIELD(each.right, tk::TensorType, tk::TensorType{});
    EXPECT_FIELD(each.compared, bool, true);
    EXPECT_FIELD(each.mismatches, Count, 2);
    EXPECT_FIELD(each.max_absolute, double, 3);
    EXPECT_FIELD(each.max_relative, double, 4);
    EXPECT_FIELD(each.agrees, bool, true);
  }
  const tk::TensorDiff plain{};
  EXPECT_TRUE(!plain.compared && plain.mismatches == 0 && plain.max_absolute == 0 &&
              plain.max_relative == 0 && !plain.agrees);
}

TEST_F(Release, DiffKeepsItsFields) {
  const tk::Diff by_position{Names{"only_left"}, Names{"only_right"}, {{"a", {}}}};
  const tk::Diff by_name{
      .only_left = Names{"only_left"}, .only_right = Names{"only_right"}, .tensors = {{"a", {}}}};
  for (const tk::Diff& each : {by_position, by_name}) {
    EXPECT_FIELD(each.only_left, Names, Names{"only_left"});
    EXPECT_FIELD(each.only_right, Names, Names{"only_right"});
    static_assert(std::is_same_v<decltype(each.tensors), std::vector<tk::TensorDiff>>);
    EXPECT_TRUE(each.tensors.at(0).name == "a");
  }
}

TEST_F(Release, PickleImportKeepsItsFields) {
  const tk::PickleImport by_position{"name", true, false, "where"};
  const tk::PickleImport by_name{
      .name = "name", .called = true, .harmless = false, .where = "where"};
  for (const tk::PickleImport& each : {by_position, by_name}) {
    EXPECT_FIELD(each.name, std::string, "name");
    EXPECT_FIELD(each.called, bool, true);
    EXPECT_FIELD(each.harmless, bool, false);
    EXPECT_FIELD(each.where, std::string, "where");
  }
  const tk::PickleImport plain{};
  EXPECT_TRUE(!plain.called && !plain.harmless);
}

TEST_F(Release, ScanReportKeepsItsFields) {
  const tk::ScanReport by_position{"file", "format", {{"a", true}}, "error"};
  const tk::ScanReport by_name{
      .file = "file", .format = "format", .imports = {{"a", true}}, .error = "error"};
  for (const tk::ScanReport& each : {by_position, by_name}) {
    EXPECT_FIELD(each.file, std::string, "file");
    EXPECT_FIELD(each.format, std::string, "format");
    static_assert(std::is_same_v<decltype(each.imports), std::vector<tk::PickleImport>>);
    EXPECT_TRUE(each.imports.at(0).called);
    EXPECT_FIELD(each.error, std::string, "error");
  }
}

TEST_F(Release, RankFileKeepsItsFields) {
  const tk::RankFile by_position{"name", 1, 2, 3, 4, 5};
  const tk::RankFile by_name{
      .name = "name", .rank = 1, .stage = 2, .tensors = 3, .bytes = 4, .requests = 5};
  for (const tk::RankFile& each : {by_position, by_name}) {
    EXPECT_FIELD(each.name, std::string, "name");
    EXPECT_FIELD(each.rank, unsigned, 1);
    EXPECT_FIELD(each.stage, unsigned, 2);
    EXPECT_FIELD(each.tensors, Count, 3);
    EXPECT_FIELD(each.bytes, Count, 4);
    EXPECT_FIELD(each.requests, Count, 5);
  }
  const tk::RankFile plain{};
  EXPECT_TRUE(plain.rank == 0 && plain.stage == 0 && plain.tensors == 0 && plain.bytes == 0 &&
              plain.requests == 0);
}

TEST_F(Release, SplitReportKeepsItsFields) {
  const tk::SplitReport by_position{{{"file", 1}}, {{"s", "why"}}};
  const tk::SplitReport by_name{.files = {{"file", 1}}, .skipped = {{"s", "why"}}};
  for (const tk::SplitReport& each : {by_position, by_name}) {
    static_assert(std::is_same_v<decltype(each.files), std::vector<tk::RankFile>>);
    EXPECT_TRUE(each.files.at(0).rank == 1);
    static_assert(std::is_same_v<decltype(each.skipped), std::vector<tk::Skipped>>);
    EXPECT_TRUE(each.skipped.at(0).reason == "why");
  }
}

}  // namespace
}  // namespace release
