#include "release.hpp"

namespace release {
namespace {

TEST_F(Release, PlansAreParsedOrBuiltIn) {
  static_assert(std::is_same_v<tk::Plan, std::vector<tk::Rule>>);
  const tk::Plan plan = tk::parse_plan(R"({"a": {"dim": -1, "heads": 3}, "b": "replicate"})");
  EXPECT_EQ(plan.at(0).dimension, -1);
  EXPECT_EQ(plan.at(0).sections.at(0).heads, 3U);
  EXPECT_EQ(plan.at(1).split, tk::Rule::Split::replicate);

  write_model("model");
  const std::string text = tk::builtin_plan(R"({"model_type": "llama", "num_attention_heads": 2})");
  EXPECT_FALSE(tk::parse_plan(text).empty());
  EXPECT_EQ(tk::builtin_plan_at("model"), text);
  EXPECT_EQ(tk::builtin_plan_at(std::string("model")), text);
  EXPECT_EQ(tk::builtin_plan_at(Path("model")), text);
}

TEST_F(Release, APartitionGivesCutsAndShares) {
  const tk::Partition halves({two_tensors()}, {{"b", tk::Rule::Split::even}}, 2);
  EXPECT_EQ(halves.checkpoint().tensors.size(), 2U);
  const std::optional<tk::Cut> cut = halves.cut(1, 1);
  EXPECT_EQ(cut.value().ranges, (std::vector<tk::Range>{{2, 2}}));
  const tk::Checkpoint share = halves.share(1);
  EXPECT_EQ(share.tensors.at("b").values<float>(), (Floats{2, 3}));
  EXPECT_EQ(halves.stretches(1), 2U);

  tk::TensorMap layers;
  layers.add("layer.0", counting({2}));
  layers.add("layer.1", counting({2}));
  const tk::Plan plan{{.pattern = "layer.{}", .stage = tk::Rule::Stage::layers}};
  const tk::Partition stages({.tensors = layers}, plan, 1, 2);
  tk::Partition copy({}, {}, 1);
  copy = stages;
  EXPECT_FALSE(copy.cut(1, 0, 0));
  EXPECT_EQ(names_in(copy.share(0, 1)), Names{"layer.1"});
  EXPECT_EQ(copy.stretches(0, 0), 1U);
}

TEST_F(Release, ARankIsOpenedOrLoaded) {
  const std::string text = "in.safetensors";
  tk::save({two_tensors()}, text);
  const tk::Plan plan = tk::parse_plan(R"({"b": 0})");
  const tk::RankOptions options{.dtype = tk::DType::f32};
  for (const tk::Checkpoint& share :
       {tk::open_rank("in.safetensors", plan, {1, 2}), tk::open_rank(text, plan, {1, 2}, options),
        tk::open_rank(Path(text), {{"b", tk::Rule::Split::chunk}}, {1, 2}, {}),
        tk::load_rank("in.safetensors", plan, {.rank = 1, .world_size = 2}),
        tk::load_rank(text, plan, {1, 2}, {.dtype = tk::DType::f32}),
        tk::load_rank(Path(text), plan, {1, 2, 0, 1}, {})})
    EXPECT_EQ(share.tensors.at("b").values<float>(), (Floats{2, 3}));

  const tk::Extent extent = tk::load_rank(text, {}, {}).tensors.at("b").extent().value();
  EXPECT_EQ(floats_in(extent.source->view(extent.range).value().span), (Floats{0, 1, 2, 3}));
}

TEST_F(Release, ASplitOpensAsTheWhole) {
  tk::save({two_tensors()}, "in.safetensors");
  const tk::Plan plan = tk::parse_plan(R"({"a": 0})");
  const auto [files, skipped] =
      tk::split("in.safetensors", "ranks", {.plan = plan, .world_size = 2});
  EXPECT_EQ(files.at(1).name, "rank-00001.safetensors");
  EXPECT_EQ(files.at(1).bytes, 28U);
  EXPECT_TRUE(skipped.empty());
  EXPECT_EQ(tk::hash(tk::open("ranks")), tk::hash({two_tensors()}));

  const tk::SplitReport dry =
      tk::split(std::string("in.safetensors"), Path("dry"), {{}, plan, 2, 1, true});
  EXPECT_EQ(dry.files.size(), 2U);
  EXPECT_FALSE(std::filesystem::exists("dry"));
}

}  // namespace
}  // namespace release
