#include <bit>

#include "faults/nth_failure.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "tensorkeep/tensorkeep.hpp"

namespace tensorkeep::test {
namespace {

/// Two FP8 models whose tensors have the same names and shapes. Only the config says whether the
/// scale multiplies or divides, so weights beside the other's config would read as a third value.
class ReplacingAConfig : public testing::TestWithParam<Fault> {
 protected:
  static constexpr float old_value = 4;
  static constexpr float new_value = 1.0F / 1024;

  static void write_model(const TempFolder& folder, float scale, const std::string& settings) {
    const std::string one(1, '\x38');
    const auto scale_bytes = std::bit_cast<std::array<char, sizeof scale>>(scale);
    Checkpoint model;
    model.tensors.add("fc.weight", memory_tensor({DType::f8_e4m3, {1, 1}}, Bytes::of(one)));
    model.tensors.add(
        "fc.weight_scale_inv",
        memory_tensor({DType::f32, {1}}, Bytes::of({scale_bytes.data(), scale_bytes.size()})));
    save(model, folder / "model.safetensors", {.durable = false});
    folder.write("config.json",
                 R"({"quantization_config": {"quant_method": "fp8")" + settings + "}}");
  }

  /// Empty if the model is refused.
  static std::optional<float> value_in(const TempFolder& folder) {
    try {
      const Model floats = dequantize(open_model(folder.path()), DType::f32);
      float value = 0;
      floats.checkpoint.tensors.at("fc.weight")
          .read_bytes(0, std::as_writable_bytes(std::span(&value, 1)));
      return value;
    } catch (const Error& error) {
      EXPECT_TRUE(mentions(error, "Run that save again"));
      return std::nullopt;
    }
  }
};

TEST_P(ReplacingAConfig, NeverLeavesWeightsThatAreMisread) {
  const TempFolder input;
  write_model(input, 1024, R"(, "weight_scale_semantics": "inverse")");
  const Model wanted = open_model(input.path());
  int refusals = 0;
  for (std::int64_t n = 0; !HasFailure(); ++n) {
    SCOPED_TRACE(n);
    const TempFolder output;
    write_model(output, old_value, "");
    try {
      const NthFailure failure(GetParam(), n, std::nullopt);
      save(wanted, output.path(), {.force = true});
    } catch (const Error& error) {
      EXPECT_TRUE(mentions(error, "Input/output error"));
    }
    const std::optional<float> found = value_in(output);
    if (found) {
      EXPECT_TRUE(found == old_value || found == new_value) << *found;
    } else {
      ++refusals;
      save(wanted, output.path(), {.force = true});
      EXPECT_EQ(value_in(output), new_value);
      EXPECT_EQ(output.names(), input.names());
    }
    if (NthFailure::has_happened()) continue;
    EXPECT_EQ(found, new_value);
    break;
  }
  EXPECT_GT(refusals, 0);
}

constexpr Fault naming = has_fast_paths ? Fault::link : Fault::rename;

INSTANTIATE_TEST_SUITE_P(, ReplacingAConfig, testing::Values(naming, Fault::flush),
                         [](const auto& row) { return row.param == naming ? "Naming" : "Flush"; });

}  // namespace
}  // namespace tensorkeep::test
