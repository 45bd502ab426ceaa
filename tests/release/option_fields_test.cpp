#include "release.hpp"

// The fields of options: their names, order, types and defaults.
namespace release {
namespace {

TEST_F(Release, TextOptionsKeepsItsFields) {
  const tk::TextOptions by_position{';', ',', true, false};
  const tk::TextOptions by_name{.separator = ';', .decimal = ',', .header = true, .index = false};
  for (const tk::TextOptions& each : {by_position, by_name}) {
    EXPECT_FIELD(each.separator, std::optional<char>, ';');
    EXPECT_FIELD(each.decimal, std::optional<char>, ',');
    EXPECT_FIELD(each.header, std::optional<bool>, true);
    EXPECT_FIELD(each.index, std::optional<bool>, false);
  }
  const tk::TextOptions plain{};
  EXPECT_TRUE(!plain.separator && !plain.decimal && !plain.header && !plain.index);
}

TEST_F(Release, OpenOptionsKeepsItsFields) {
  const tk::OpenOptions by_position{"format", true, 5U, false, true, {';'}, tk::Verify::always};
  const tk::OpenOptions by_name{.format = "format",
                                .skip_unsupported = true,
                                .max_bytes = 5U,
                                .read_ahead = false,
                                .dequantize = true,
                                .text = {';'},
                                .verify = tk::Verify::always};
  for (const tk::OpenOptions& each : {by_position, by_name}) {
    EXPECT_FIELD(each.format, std::string, "format");
    EXPECT_FIELD(each.skip_unsupported, bool, true);
    EXPECT_FIELD(each.max_bytes, std::optional<Count>, 5U);
    EXPECT_FIELD(each.read_ahead, bool, false);
    EXPECT_FIELD(each.dequantize, bool, true);
    static_assert(std::is_same_v<decltype(each.text), tk::TextOptions>);
    EXPECT_TRUE(each.text.separator == ';');
    EXPECT_FIELD(each.verify, tk::Verify, tk::Verify::always);
  }
  const tk::OpenOptions plain{};
  EXPECT_TRUE(!plain.skip_unsupported && !plain.max_bytes && plain.read_ahead &&
              !plain.dequantize && plain.verify == tk::Verify::never);
}

TEST_F(Release, TransferOptionsKeepsItsFields) {
  using Progress = std::function<void(Count, Count)>;
  const tk::TransferOptions by_position{2, [](Count, Count) {}};
  const tk::TransferOptions by_name{.threads = 2, .progress = [](Count, Count) {}};
  for (const tk::TransferOptions& each : {by_position, by_name}) {
    EXPECT_FIELD(each.threads, unsigned, 2);
    static_assert(std::is_same_v<decltype(each.progress), Progress>);
    EXPECT_TRUE(each.progress != nullptr);
  }
  const tk::TransferOptions plain{};
  EXPECT_TRUE(plain.threads == 0);
}

TEST_F(Release, SaveOptionsKeepsItsFields) {
  const tk::SaveOptions by_position{false, {9}, true};
  const tk::SaveOptions by_name{.durable = false, .transfer = {9}, .checksum = true};
  for (const tk::SaveOptions& each : {by_position, by_name}) {
    EXPECT_FIELD(each.durable, bool, false);
    static_assert(std::is_same_v<decltype(each.transfer), tk::TransferOptions>);
    EXPECT_TRUE(each.transfer.threads == 9);
    EXPECT_FIELD(each.checksum, bool, true);
  }
  const tk::SaveOptions plain{};
  EXPECT_TRUE(plain.durable && !plain.checksum);
}

TEST_F(Release, ShardOptionsKeepsItsFields) {
  const tk::ShardOptions by_position{5, false, {9}, true};
  const tk::ShardOptions by_name{
      .max_shard_bytes = 5, .durable = false, .transfer = {9}, .checksum = true};
  for (const tk::ShardOptions& each : {by_position, by_name}) {
    EXPECT_FIELD(each.max_shard_bytes, Count, 5);
    EXPECT_FIELD(each.durable, bool, false);
    static_assert(std::is_same_v<decltype(each.transfer), tk::TransferOptions>);
    EXPECT_TRUE(each.transfer.threads == 9);
    EXPECT_FIELD(each.checksum, bool, true);
  }
  const tk::ShardOptions plain{};
  EXPECT_TRUE(plain.max_shard_bytes == 5'000'000'000 && plain.durable && !plain.checksum);
}

TEST_F(Release, RenamingKeepsItsFields) {
  const tk::Renaming by_position{"from", "to"};
  const tk::Renaming by_name{.from = "from", .to = "to"};
  for (const tk::Renaming& each : {by_position, by_name}) {
    EXPECT_FIELD(each.from, std::string, "from");
    EXPECT_FIELD(each.to, std::string, "to");
  }
}

TEST_F(Release, ConvertOptionsKeepsItsFields) {
  const tk::ConvertOptions by_position{{"npy"},
                                       "root",
                                       Names{"include"},
                                       Names{"exclude"},
                                       {{"a", "b"}},
                                       tk::Tied::drop,
                                       tk::DType::f16,
                                       tk::Metadata{{"k", "v"}},
                                       5U,
                                       true,
                                       false,
                                       true,
                                       {9},
                                       "quantize",
                                       Names{"keep_float"},
                                       true};
  const tk::ConvertOptions by_name{.input = {"npy"},
                                   .root = "root",
                                   .include = Names{"include"},
                                   .exclude = Names{"exclude"},
                                   .rename = {{"a", "b"}},
                                   .tied = tk::Tied::drop,
                                   .dtype = tk::DType::f16,
                                   .metadata = tk::Metadata{{"k", "v"}},
                                   .max_shard_bytes = 5U,
                                   .dry_run = true,
                                   .force = false,
                                   .durable = true,
                                   .transfer = {9},
                                   .quantize = "quantize",
                                   .keep_float = Names{"keep_float"},
                                   .checksum = true};
  for (const tk::ConvertOptions& each : {by_position, by_name}) {
    static_assert(std::is_same_v<decltype(each.input), tk::OpenOptions>);
    EXPECT_TRUE(each.input.format == "npy");
    EXPECT_FIELD(each.root, std::string, "root");
    EXPECT_FIELD(each.include, Names, Names{"include"});
    EXPECT_FIELD(each.exclude, Names, Names{"exclude"});
    static_assert(std::is_same_v<decltype(each.rename), std::vector<tk::Renaming>>);
    EXPECT_TRUE(each.rename.at(0).to == "b");
    EXPECT_FIELD(each.tied, tk::Tied, tk::Tied::drop);
    EXPECT_FIELD(each.dtype, std::optional<tk::DType>, tk::DType::f16);
    EXPECT_FIELD(each.metadata, tk::Metadata, tk::Metadata{{"k", "v"}});
    EXPECT_FIELD(each.max_shard_bytes, std::optional<Count>, 5U);
    EXPECT_FIELD(each.dry_run, bool, true);
    EXPECT_FIELD(each.force, bool, false);
    EXPECT_FIELD(each.durable, bool, true);
    static_assert(std::is_same_v<decltype(each.transfer), tk::TransferOptions>);
    EXPECT_TRUE(each.transfer.threads == 9);
    EXPECT_FIELD(each.quantize, std::string, "quantize");
    EXPECT_FIELD(each.keep_float, Names, Names{"keep_float"});
    EXPECT_FIELD(each.checksum, bool, true);
  }
  const tk::ConvertOptions plain{};
  EXPECT_TRUE(plain.tied == tk::Tied::keep && !plain.dtype && !plain.max_shard_bytes &&
              !plain.dry_run && !plain.force && plain.durable && !plain.checksum);
}

TEST_F(Release, DiffOptionsKeepsItsFields) {
  const tk::DiffOptions by_position{0.5, 0.25, {9}};
  const tk::DiffOptions by_name{.atol = 0.5, .rtol = 0.25, .transfer = {9}};
  for (const tk::DiffOptions& each : {by_position, by_name}) {
    EXPECT_FIELD(each.atol, double, 0.5);
    EXPECT_FIELD(each.rtol, double, 0.25);
    static_assert(std::is_same_v<decltype(each.transfer), tk::TransferOptions>);
    EXPECT_TRUE(each.transfer.threads == 9);
  }
  const tk::DiffOptions plain{};
  EXPECT_TRUE(plain.atol == 0 && plain.rtol == 0);
}

TEST_F(Release, DeviceStreamKeepsItsFields) {
  int handle = 0;
  const tk::DeviceStream by_position{tk::DeviceKind::hip, 2, &handle};
  const tk::DeviceStream by_name{.kind = tk::DeviceKind::hip, .device = 2, .stream = &handle};
  for (const tk::DeviceStream& each : {by_position, by_name}) {
    EXPECT_FIELD(each.kind, tk::DeviceKind, tk::DeviceKind::hip);
    EXPECT_FIELD(each.device, int, 2);
    EXPECT_FIELD(each.stream, void*, &handle);
  }
  const tk::DeviceStream plain{};
  EXPECT_TRUE(plain.kind == tk::DeviceKind::cuda && plain.device == 0 && !plain.stream);
}

TEST_F(Release, SectionKeepsItsFields) {
  const tk::Section by_position{1, 2, true};
  const tk::Section by_name{.size = 1, .heads = 2, .shares_heads = true};
  for (const tk::Section& each : {by_position, by_name}) {
    EXPECT_FIELD(each.size, Count, 1);
    EXPECT_FIELD(each.heads, Count, 2);
    EXPECT_FIELD(each.shares_heads, bool, true);
  }
  const tk::Section plain{};
  EXPECT_TRUE(plain.size == 0 && plain.heads == 0 && !plain.shares_heads);
}

TEST_F(Release, RuleKeepsItsFields) {
  const tk::Rule by_position{"pattern", tk::Rule::Split::even, -1,
                             {{1, 2}},  tk::Rule::Stage::ends, true};
  const tk::Rule by_name{.pattern = "pattern",
                         .split = tk::Rule::Split::even,
                         .dimension = -1,
                         .sections = {{1, 2}},
                         .stage = tk::Rule::Stage::ends,
                         .optional = true};
  for (const tk::Rule& each : {by_position, by_name}) {
    EXPECT_FIELD(each.pattern, std::string, "pattern");
    EXPECT_FIELD(each.split, tk::Rule::Split, tk::Rule::Split::even);
    EXPECT_FIELD(each.dimension, int, -1);
    static_assert(std::is_same_v<decltype(each.sections), std::vector<tk::Section>>);
    EXPECT_TRUE(each.sections.at(0).heads == 2);
    EXPECT_FIELD(each.stage, tk::Rule::Stage, tk::Rule::Stage::ends);
    EXPECT_FIELD(each.optional, bool, true);
  }
  const tk::Rule plain{};
  EXPECT_TRUE(plain.split == tk::Rule::Split::unspecified && plain.dimension == 0 &&
              plain.stage == tk::Rule::Stage::unspecified && !plain.optional);
}

TEST_F(Release, RankKeepsItsFields) {
  const tk::Rank by_position{2, 3, 4, 5};
  const tk::Rank by_name{.rank = 2, .world_size = 3, .stage = 4, .stages = 5};
  for (const tk::Rank& each : {by_position, by_name}) {
    EXPECT_FIELD(each.rank, unsigned, 2);
    EXPECT_FIELD(each.world_size, unsigned, 3);
    EXPECT_FIELD(each.stage, unsigned, 4);
    EXPECT_FIELD(each.stages, unsigned, 5);
  }
  const tk::Rank plain{};
  EXPECT_TRUE(plain.rank == 0 && plain.world_size == 1 && plain.stage == 0 && plain.stages == 1);
}

TEST_F(Release, RankOptionsKeepsItsFields) {
  const tk::RankOptions by_position{{"npy"}, tk::DType::f16, {9}};
  const tk::RankOptions by_name{.input = {"npy"}, .dtype = tk::DType::f16, .transfer = {9}};
  for (const tk::RankOptions& each : {by_position, by_name}) {
    static_assert(std::is_same_v<decltype(each.input), tk::OpenOptions>);
    EXPECT_TRUE(each.input.format == "npy");
    EXPECT_FIELD(each.dtype, std::optional<tk::DType>, tk::DType::f16);
    static_assert(std::is_same_v<decltype(each.transfer), tk::TransferOptions>);
    EXPECT_TRUE(each.transfer.threads == 9);
  }
  const tk::RankOptions plain{};
  EXPECT_TRUE(!plain.dtype);
}

TEST_F(Release, SplitOptionsKeepsItsFields) {
  const tk::SplitOptions by_position{{"npy"}, tk::Plan(2), 2, 3, true, false, true, {9}, true};
  const tk::SplitOptions by_name{.input = {"npy"},
                                 .plan = tk::Plan(2),
                                 .world_size = 2,
                                 .stages = 3,
                                 .dry_run = true,
                                 .force = false,
                                 .durable = true,
                                 .transfer = {9},
                                 .checksum = true};
  for (const tk::SplitOptions& each : {by_position, by_name}) {
    static_assert(std::is_same_v<decltype(each.input), tk::OpenOptions>);
    EXPECT_TRUE(each.input.format == "npy");
    static_assert(std::is_same_v<decltype(each.plan), std::optional<tk::Plan>>);
    EXPECT_TRUE(each.plan.value().size() == 2);
    EXPECT_FIELD(each.world_size, unsigned, 2);
    EXPECT_FIELD(each.stages, unsigned, 3);
    EXPECT_FIELD(each.dry_run, bool, true);
    EXPECT_FIELD(each.force, bool, false);
    EXPECT_FIELD(each.durable, bool, true);
    static_assert(std::is_same_v<decltype(each.transfer), tk::TransferOptions>);
    EXPECT_TRUE(each.transfer.threads == 9);
    EXPECT_FIELD(each.checksum, bool, true);
  }
  const tk::SplitOptions plain{};
  EXPECT_TRUE(!plain.plan && plain.world_size == 1 && plain.stages == 1 && !plain.dry_run &&
              !plain.force && plain.durable && !plain.checksum);
}

}  // namespace
}  // namespace release
