#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

// A loader quantizes every linear layer that the config does not exempt, and it goes by its own
// names for them, which may differ from those in the file.
namespace tensorkeep::quant {

struct FloatModules {
  /// As the file has them, which is how vLLM takes them.
  std::vector<std::string> names;
  /// Regular expressions for the same modules, under any of the wrappers that Transformers adds or
  /// removes as it loads.
  std::vector<std::string> patterns;
};

/// `floats` and `quantized` are the modules of a model's matrices. In `floats`, one module stands
/// for all the experts of a layer.
FloatModules describe_float_modules(const std::set<std::string>& floats,
                                    const std::vector<std::string>& quantized);

/// "layers.0.mlp.experts" for "layers.0.mlp.experts.7.up_proj"; empty for what is in no such
/// module.
std::string_view experts_module(std::string_view name);

}  // namespace tensorkeep::quant
