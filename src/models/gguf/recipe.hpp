#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/json/document.hpp"
#include "formats/containers/gguf.hpp"
#include "tensorkeep/checkpoint.hpp"

// How an architecture of Transformers becomes one of llama.cpp.
namespace tensorkeep::recipes {

struct Sizes {
  std::uint64_t layers;
  std::uint64_t width;
  std::uint64_t inner;
  std::uint64_t heads;
  std::uint64_t kv_heads;
  std::uint64_t head;
  std::uint64_t context;
  std::uint64_t vocabulary;
};

enum class Size : std::uint8_t {
  none,
  width,
  inner,
  queries,
  keys,
  fused,
  head,
  context,
  vocabulary
};

/// A module, which has a weight and may have a bias.
struct Module {
  enum class Bias : std::uint8_t { never, optional, always };
  enum class Change : std::uint8_t { none, transpose, pair_rotary_halves };

  /// In Transformers, without the model's prefix. `{}` stands for the layer, in both names.
  std::string_view name;
  std::string_view gguf_name;
  Size rows;
  Size columns = Size::none;
  Bias bias = Bias::never;
  Change change = Change::none;
};

struct Recipe {
  std::string_view model_type;
  std::string_view architecture;
  std::string_view prefix;
  bool is_tied_by_default;
  /// The token embedding comes first.
  std::span<const Module> modules;
  /// Checks that llama.cpp computes what the config says, and adds the settings to the header.
  Sizes (*describe)(const Recipe& recipe, const JsonDocument& config, gguf::Header& header,
                    Checkpoint& model);
};

/// Throws for an architecture that has none.
const Recipe& recipe_for(const JsonDocument& config);

Sizes describe_rotary(const Recipe& recipe, const JsonDocument& config, gguf::Header& header,
                      Checkpoint& model);
Sizes describe_gpt2(const Recipe& recipe, const JsonDocument& config, gguf::Header& header,
                    Checkpoint& model);

}  // namespace tensorkeep::recipes
