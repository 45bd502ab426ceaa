#include <gtest/gtest.h>

#include <cmath>

#include "core/io/read_text.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "tensorkeep/tensorkeep.hpp"

namespace tensorkeep::test {
namespace {

constexpr const char* linear = "model.layers.0.q_proj.weight";

Tensor waves(std::uint64_t rows, std::uint64_t columns) {
  std::vector<float> values(rows * columns);
  for (std::size_t at = 0; at < values.size(); ++at) values[at] = std::sin(static_cast<float>(at));
  return memory_tensor(
      {DType::f32, {rows, columns}},
      Bytes::of(std::string(reinterpret_cast<char*>(values.data()), 4 * values.size())));
}

class Steps : public testing::Test {
 protected:
  void SetUp() override {
    Checkpoint checkpoint{.metadata = Metadata{{"lm_head.weight", "model.embed.weight"}}};
    checkpoint.tensors.add("model.embed.weight", waves(4, 64));
    checkpoint.tensors.add(linear, waves(64, 64));
    folder.write("in/config.json", R"({"model_type": "llama", "dtype": "float32"})");
    folder.write("in/tokenizer.json", "{}");
    save(checkpoint, folder / "in/model.safetensors");
    model = open_model(folder / "in");
  }

  static std::vector<float> floats(const Model& of, std::string_view name) {
    return dequantize(of, DType::f32).checkpoint.tensors.at(name).values<float>();
  }

  TempFolder folder;
  Model model;
};

TEST_F(Steps, ComposeInMemoryAsTheyDoThroughFiles) {
  for (const char* scheme : {"fp8", "fp8-block", "mxfp4", "nf4"}) {
    const Model result =
        rename(select(quantize(model, scheme), {.root = "model"}), {{"layers", "h"}});
    const Report report = save(result, folder / scheme);
    EXPECT_EQ(floats(open_model(folder / scheme), "h.0.q_proj.weight"),
              floats(result, "h.0.q_proj.weight"));
    ASSERT_EQ(report.quantized.size(), 1U);
    EXPECT_EQ(report.quantized.front().name, "h.0.q_proj.weight");
    EXPECT_NEAR(report.quantized.front().relative_error, 0.1, 0.095);
    EXPECT_EQ(report.copied, (std::vector<std::string>{"config.json", "tokenizer.json"}));
  }
}

TEST_F(Steps, LeaveARenamedWeightAsEasyToCut) {
  const Model renamed = rename(cast(quantize(model, "nf4"), DType::f16), {{"q_proj", "q"}});
  const std::string name = "model.layers.0.q.weight";
  const Checkpoint share =
      Partition(renamed.checkpoint, parse_plan(R"({"*.q.weight": 0})"), 2).share(1);
  save(share, folder / "share.safetensors");
  const std::vector<float> whole = floats(renamed, name);
  EXPECT_EQ(floats(open_model(folder / "share.safetensors"), name),
            std::vector(whole.begin() + std::ssize(whole) / 2, whole.end()));
}

TEST_F(Steps, ChangeTheConfigOfTheirResultAlone) {
  const Model half = cast(model, DType::bf16);
  EXPECT_NE(read_text(*half.folder->open("config.json")).find("bfloat16"), std::string::npos);
  EXPECT_NE(read_text(*model.folder->open("config.json")).find("float32"), std::string::npos);
}

TEST_F(Steps, RoundASliceOfADequantizedWeightOnce) {
  const Model packed = quantize(cast(model, DType::bf16), "fp8");
  const Tensor own = dequantize(packed).checkpoint.tensors.at(linear);
  ASSERT_EQ(own.dtype(), DType::bf16);
  const Tensor first_row = transpose(crop(transpose(own), {{0, 0}, {64, 1}}));
  const std::vector<float> exact = floats(packed, linear);
  EXPECT_EQ(cast(first_row, DType::f32).values<float>(),
            std::vector(exact.begin(), exact.begin() + 64));
  EXPECT_NE(cast(cast(own, DType::bf16), DType::f32).values<float>(), exact);
}

TEST_F(Steps, DoNotDecodeAWeightWhoseScaleWasCast) {
  const Checkpoint packed = quantize(model, "fp8").checkpoint;
  const Selector scales = [](const NamedTensor& each) { return each.name.ends_with("_scale"); };
  EXPECT_EQ(error_of([&] { dequantize(cast(packed, DType::f16, scales)); }).tensor(), linear);
}

TEST_F(Steps, CountLossesForEachSaveByItself) {
  const Model narrow = cast(model, DType::f8_e4m3);
  const auto lost = [&](const char* name) {
    return save(narrow, folder / name).tensors.back().underflowed;
  };
  const std::uint64_t first = lost("a.safetensors");
  EXPECT_GT(first, 0U);
  EXPECT_EQ(lost("b.safetensors"), first);
}

TEST_F(Steps, TakeAModelThatAProgramMade) {
  Model own;
  own.checkpoint.tensors.add("a.weight", waves(2, 2));
  const Report report = save(rename(own, {{"a", "b"}}), folder / "out/");
  EXPECT_EQ(report.tensors.front().input_name, "a.weight");
  EXPECT_NE(open(folder / "out/model.safetensors").tensors.find("b.weight"), nullptr);
}

}  // namespace
}  // namespace tensorkeep::test
