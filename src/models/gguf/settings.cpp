#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/gguf/recipe.hpp"
#include "transforms/views/packed_tensor.hpp"

namespace tensorkeep::recipes {
namespace {

using gguf::Value;

/// Reads the config, and writes the architecture's keys.
class Translator {
 public:
  Translator(const Recipe& recipe, const JsonDocument& config, gguf::Header& header)
      : config_(config), header_(header), prefix_(std::string(recipe.architecture) + ".") {}

  std::uint64_t size(std::string_view key, std::uint64_t absent = 0) const {
    return size_in(config_.root(), key, absent);
  }

  std::uint64_t size_in(Json object, std::string_view key, std::uint64_t absent) const {
    const std::uint64_t found = config_.count_or(object, key, absent);
    if (found == 0 || found > std::numeric_limits<std::int32_t>::max())
      config_.reject(key, "a size");
    return found;
  }

  void put_count(const char* key, std::uint64_t number) {
    put(key, Value::count(static_cast<std::uint32_t>(number)));
  }
  void put_real(const char* key, double number) {
    put(key, Value::real(static_cast<float>(number)));
  }
  void put(const char* key, Value value) { header_.set(prefix_ + key, std::move(value)); }

  void put_sizes(const Sizes& sizes) {
    put_count("block_count", sizes.layers);
    put_count("context_length", sizes.context);
    put_count("embedding_length", sizes.width);
    put_count("feed_forward_length", sizes.inner);
    put_count("attention.head_count", sizes.heads);
  }

 private:
  const JsonDocument& config_;
  gguf::Header& header_;
  std::string prefix_;
};

void require(bool holds, std::string_view key, std::string_view supported) {
  if (holds) return;
  fail(ErrorCode::unsupported,
       "llama.cpp would not compute what the config's {} says. It supports {}", key, supported);
}

/// Llama 3 slows its low frequencies, by factors that llama.cpp takes as a tensor.
Tensor llama3_factors(const JsonDocument& config, Json rope, double base, std::uint64_t head) {
  const auto number = [&](const char* key) { return config.number(config.field(rope, key), key); };
  const double low = number("low_freq_factor");
  const double high = number("high_freq_factor");
  std::vector<float> factors;
  for (std::uint64_t pair = 0; pair < head / 2; ++pair) {
    const double wavelength =
        2 * std::numbers::pi *
        std::pow(base, 2 * static_cast<double>(pair) / static_cast<double>(head));
    const double turns = number("original_max_position_embeddings") / wavelength;
    const double kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
    factors.push_back(static_cast<float>(1 / (kept + (1 - kept) / number("factor"))));
  }
  return float_tensor(factors);
}

void describe_rope(const Recipe& recipe, const JsonDocument& config, const Sizes& sizes,
                   Translator& keys, Checkpoint& model) {
  const Json root = config.root();
  const auto given = config.read(root, "rope_scaling");
  const Json rope = given.value_or(config.read(root, "rope_parameters").value_or(root));
  const bool has_own = given || config.read(root, "rope_parameters");
  const double older_base =
      config.number_or(config.read(root, "rope_parameters").value_or(root), "rope_theta",
                       config.number_or(root, "rope_theta", 10000));
  const double base = config.number_or(rope, "rope_theta", older_base);
  const std::string_view type =
      has_own ? config.text_or(rope, "rope_type", config.text_or(rope, "type", "default"))
              : "default";
  require(config.number_or(rope, "partial_rotary_factor",
                           config.number_or(root, "partial_rotary_factor", 1)) == 1,
          "partial_rotary_factor", "only 1");
  require(!config.read(rope, "full_attention") && !config.read(rope, "mrope_section"),
          "rope_parameters", "one kind of RoPE for a model");
  keys.put_count("rope.dimension_count", sizes.head);
  keys.put_real("rope.freq_base", base);

  if (type == "llama3" && recipe.architecture == "llama") {
    model.tensors.add("rope_freqs.weight", llama3_factors(config, rope, base, sizes.head));
  } else if (type == "linear" || type == "yarn") {
    keys.put("rope.scaling.type", Value::text(type));
    keys.put_real("rope.scaling.factor", config.number(config.field(rope, "factor"), "factor"));
  } else {
    // Dynamic scaling starts only past the model's context.
    require(type == "default" || type == "dynamic", "RoPE type " + quote(type),
            "default, linear, dynamic and yarn, and llama3 for Llama");
  }
  if (type != "yarn") return;
  require(config.number_or(rope, "beta_fast", 32) == 32 &&
              config.number_or(rope, "beta_slow", 1) == 1 &&
              config.flag_or(rope, "truncate", true) && !config.read(rope, "attention_factor") &&
              !config.read(rope, "mscale_all_dim"),
          "YaRN", "only its factor and original_max_position_embeddings");
  keys.put_count(
      "rope.scaling.original_context_length",
      keys.size_in(rope, "original_max_position_embeddings", keys.size("max_position_embeddings")));
}

}  // namespace

Sizes describe_rotary(const Recipe& recipe, const JsonDocument& config, gguf::Header& header,
                      Checkpoint& model) {
  Translator keys(recipe, config, header);
  const Json root = config.root();
  const std::uint64_t heads = keys.size("num_attention_heads");
  const std::uint64_t width = keys.size("hidden_size");
  Sizes sizes{keys.size("num_hidden_layers"),
              width,
              keys.size("intermediate_size"),
              heads,
              keys.size("num_key_value_heads", heads),
              keys.size("head_dim", recipe.architecture == "qwen3" ? 128 : width / heads),
              keys.size("max_position_embeddings", 2048),
              keys.size("vocab_size")};
  require(config.text_or(root, "hidden_act", "silu") == "silu", "hidden_act", "only silu");
  require(sizes.head % 2 == 0 && sizes.head <= 65536 &&
              (recipe.architecture != "qwen2" || sizes.head * heads == width),
          "head_dim", "an even size, which for Qwen2 is the heads' share of hidden_size");
  require(heads % sizes.kv_heads == 0, "num_key_value_heads", "a number that divides the heads");

  const bool slides = config.flag_or(root, "use_sliding_window", recipe.model_type == "mistral");
  if (const std::uint64_t window =
          slides ? keys.size("sliding_window", sizes.context) : sizes.context;
      window < sizes.context) {
    sizes.context = window;
    model.skipped.push_back(
        {"sliding_window",
         fmt::format("llama.cpp does not slide it, so the context is set to its {} tokens",
                     window)});
  }
  keys.put_sizes(sizes);
  keys.put_count("vocab_size", sizes.vocabulary);
  keys.put_count("attention.head_count_kv", sizes.kv_heads);
  keys.put_count("attention.key_length", sizes.head);
  keys.put_count("attention.value_length", sizes.head);
  keys.put_real("attention.layer_norm_rms_epsilon", config.number_or(root, "rms_norm_eps", 1e-6));
  describe_rope(recipe, config, sizes, keys, model);
  return sizes;
}

Sizes describe_gpt2(const Recipe& recipe, const JsonDocument& config, gguf::Header& header,
                    Checkpoint& /*model*/) {
  Translator keys(recipe, config, header);
  const Json root = config.root();
  const std::uint64_t width = keys.size("n_embd");
  const std::uint64_t heads = keys.size("n_head");
  const Sizes sizes{keys.size("n_layer"),
                    width,
                    keys.size("n_inner", 4 * width),
                    heads,
                    heads,
                    width / heads,
                    keys.size("n_positions", 1024),
                    keys.size("vocab_size")};
  const std::string_view activation = config.text_or(root, "activation_function", "gelu_new");
  require(
      activation == "gelu_new" || activation == "gelu_pytorch_tanh" || activation == "gelu_fast",
      "activation_function", "only gelu_new");
  require(config.flag_or(root, "scale_attn_weights", true), "scale_attn_weights", "only true");
  require(!config.flag_or(root, "scale_attn_by_inverse_layer_idx", false),
          "scale_attn_by_inverse_layer_idx", "only false");
  require(width % heads == 0, "n_head", "a number that divides n_embd");
  keys.put_sizes(sizes);
  keys.put_real("attention.layer_norm_epsilon", config.number_or(root, "layer_norm_epsilon", 1e-5));
  return sizes;
}

}  // namespace tensorkeep::recipes
