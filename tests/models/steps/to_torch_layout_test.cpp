#include <gtest/gtest.h>

#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/system.hpp"
#include "tensorkeep/tensorkeep.hpp"

namespace tensorkeep::test {
namespace {

Model layout_fixture(const std::string& name) {
  return open_model(std::string(TENSORKEEP_FIXTURES) + "/layouts/" + name);
}

TEST(ToTorchLayout, GivesBackWhatWasExportedToOnnx) {
  for (const auto& [exported, original] :
       {std::pair{"onnx/exported_traced.onnx", "onnx/exported.safetensors"},
        std::pair{"onnx/exported_dynamo.onnx", "onnx/exported.safetensors"},
        std::pair{"onnx/bert_fused.onnx", "onnx/bert.safetensors"}}) {
    const TensorMap placed = to_torch_layout(layout_fixture(exported)).checkpoint.tensors;
    const TensorMap expected = layout_fixture(original).checkpoint.tensors;
    EXPECT_EQ(placed.size(), expected.size()) << exported;
    for (const auto& entry : expected) {
      EXPECT_EQ(placed.at(entry.name).shape(), entry.tensor.shape()) << entry.name;
      EXPECT_TRUE(same_bytes(contents(placed.at(entry.name)), contents(entry.tensor)))
          << entry.name;
    }
  }
}

TEST(ToTorchLayout, GivesTheSameWeightsFromBothOfKerasFormats) {
  SKIP_ON_WINDOWS("there is no HDF5");
  const TensorMap zipped = to_torch_layout(layout_fixture("keras3.keras")).checkpoint.tensors;
  const TensorMap legacy = to_torch_layout(layout_fixture("keras3.h5")).checkpoint.tensors;
  EXPECT_EQ(zipped.at("narrow.weight").shape(), (Shape{3, 4}));
  EXPECT_EQ(zipped.size(), legacy.size());
  for (const auto& entry : legacy)
    EXPECT_TRUE(same_bytes(contents(zipped.at(entry.name)), contents(entry.tensor))) << entry.name;
}

TEST(ToTorchLayout, RefusesNamesThatAStepHasChanged) {
  const Model rooted = select(layout_fixture("linen.msgpack"), {.root = "params"});
  EXPECT_TRUE(mentions(error_of([&] { to_torch_layout(rooted); }), "Change the layout first"));
}

}  // namespace
}  // namespace tensorkeep::test
