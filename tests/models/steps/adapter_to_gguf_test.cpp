#include <gtest/gtest.h>

#include <cmath>

#include "support/expect.hpp"
#include "support/files.hpp"
#include "tensorkeep/tensorkeep.hpp"

namespace tensorkeep::test {
namespace {

class AdapterToGguf : public testing::Test {
 protected:
  void SetUp() override {
    const std::string module = "base_model.model.model.layers.0.self_attn.q_proj";
    Checkpoint factors;
    factors.tensors.add(module + ".lora_A.weight", borrow<float>({1, 4}, values));
    factors.tensors.add(module + ".lora_B.weight", borrow<float>({4, 1}, values));
    folder.write("lora/adapter_config.json", R"({"peft_type": "LORA", "r": 1, "lora_alpha": 3})");
    save(factors, folder / "lora/adapter_model.safetensors");
    folder.write("base/config.json", R"({"model_type": "llama", "hidden_size": 4,
        "num_hidden_layers": 1, "num_attention_heads": 1})");
    save(factors, folder / "base/model.safetensors");
  }

  Model written(double scale, std::string_view type = {}) const {
    const Model lora = adapter_to_gguf(open_model(folder / "lora"),
                                       *open_model(folder / "base").folder, type, scale);
    save(lora, folder / "lora.gguf", {.force = true});
    return open_model(folder / "lora.gguf");
  }

  /// The first column of what llama.cpp adds to the queries' weight.
  static std::vector<float> effect_of(const Model& lora) {
    const float alpha = std::stof(lora.checkpoint.metadata->at("adapter.lora.alpha"));
    std::vector<float> column =
        cast(lora.checkpoint.tensors.at("blk.0.attn_q.weight.lora_b"), DType::f32).values<float>();
    for (float& value : column) value *= alpha == 0 ? 1 : alpha;
    return column;
  }

  const std::vector<float> values{1, 2, 3, 4};
  TempFolder folder;
};

TEST_F(AdapterToGguf, PairsTheRotatedRowsAndTakesAScaleAndAType) {
  EXPECT_EQ(effect_of(written(1)), (std::vector<float>{3, 9, 6, 12}));
  const Model halves = written(-0.5, "F16");
  EXPECT_EQ(effect_of(halves), (std::vector<float>{-1.5, -4.5, -3, -6}));
  EXPECT_EQ(halves.checkpoint.tensors.at("blk.0.attn_q.weight.lora_b").dtype(), DType::f16);
}

TEST_F(AdapterToGguf, AScaleOfZeroHasNoEffectThoughAnAlphaOfZeroWould) {
  EXPECT_EQ(effect_of(written(0)), std::vector<float>(4));
}

TEST_F(AdapterToGguf, RefusesAScaleThatIsNotFinite) {
  EXPECT_ERROR(invalid_argument, written(std::nan("")));
}

}  // namespace
}  // namespace tensorkeep::test
