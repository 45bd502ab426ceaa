#include "models/gguf/type_mix.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <tuple>

#include "core/base/text.hpp"
#include "models/config/words.hpp"
#include "models/gguf/unquantized.hpp"

namespace tensorkeep {
namespace type_mix {
namespace {

using enum BlockId;

/// What a matrix does, as far as that matters to its type.
enum class Use : std::uint8_t {
  head,
  embedding,
  query,
  key,
  /// Also a matrix that holds the values together with the queries or the keys.
  value,
  attention_output,
  gate,
  up,
  down,
  other
};

Use use_of(std::string_view name) {
  constexpr auto by_part = std::to_array<std::pair<Words, Use>>({
      {"attn_v.weight attn_qkv.weight attn_qkv_gate.weight attn_kv_b.weight", Use::value},
      {"attn_k.weight", Use::key},
      {"attn_q.weight", Use::query},
      {"attn_output.weight", Use::attention_output},
      {"ffn_up", Use::up},
      {"ffn_gate", Use::gate},
      {"ffn_down", Use::down},
  });
  if (name == "output.weight") return Use::head;
  if (is_vocabulary_matrix(name)) return Use::embedding;
  for (const auto& [parts, use] : by_part) {
    if (parts.has_part_of(name)) return use;
  }
  return Use::other;
}

/// 3 for "blk.3.attn_v.weight".
std::optional<std::uint64_t> layer_of(std::string_view name) {
  if (!name.starts_with("blk.")) return std::nullopt;
  name.remove_prefix(4);
  return parse_count(name.substr(0, name.find('.')));
}

/// What the rules ask about the whole model.
struct Traits {
  std::string architecture;
  std::uint64_t layers = 0;
  std::uint64_t experts = 0;
  /// How many heads of queries share one of keys, in the first layer.
  std::uint64_t group = 0;
  bool is_70b = false;
  bool has_importance = false;
};

Traits traits_of(const gguf::Header& header, bool has_importance) {
  const gguf::Value* named = header.find("general.architecture");
  const std::string architecture = named != nullptr ? named->as_text() : "";
  const auto count = [&](const char* key, std::uint64_t absent) {
    const gguf::Value* value = header.find(architecture + key);
    if (value == nullptr) return absent;
    const std::vector<gguf::Value> by_layer = value->items();
    return (by_layer.empty() ? *value : by_layer.front()).as_count().value_or(0);
  };
  const std::uint64_t layers = count(".block_count", 0);
  const std::uint64_t heads = count(".attention.head_count", 0);
  const std::uint64_t key_heads = count(".attention.head_count_kv", heads);
  const bool is_deep = layers == (architecture == "jais2" ? 68 : 80);
  const bool has_70b = Words("deci jais2 olmo qwen2").contains(architecture) ||
                       (Words("llama llama-embed").contains(architecture) && heads != key_heads);
  return {.architecture = architecture,
          .layers = layers,
          .experts = count(".expert_count", 0),
          .group = key_heads > 0 ? heads / key_heads : 0,
          .is_70b = is_deep && has_70b,
          .has_importance = has_importance};
}

/// One matrix: the one at `index`, of `count` that have its use.
struct Site {
  const Traits& model;
  std::string_view name;
  Use use;
  std::uint64_t index;
  std::uint64_t count;
};

bool always(const Site& /*at*/) { return true; }
bool is_falcon(const Site& at) { return at.model.architecture == "falcon"; }
bool is_not_falcon(const Site& at) { return !is_falcon(at); }
bool has_eight_experts(const Site& at) { return at.model.experts == 8; }
bool lacks_eight_experts(const Site& at) { return !has_eight_experts(at); }
/// Then the values are few, and more bits for them cost little.
bool shares_values(const Site& at) { return at.model.group >= 4; }
bool shares_values_or_has_experts(const Site& at) {
  return shares_values(at) || at.model.experts >= 4;
}
bool lacks_importance(const Site& at) { return !at.model.has_importance; }
bool has_importance(const Site& at) { return at.model.has_importance; }
bool in_first_two(const Site& at) { return at.index < 2; }
bool in_first_four(const Site& at) { return at.index < 4; }
bool in_first_sixteenth(const Site& at) { return at.index < at.count / 16; }
bool in_first_eighth(const Site& at) { return at.index < at.count / 8; }
bool in_middle(const Site& at) { return !in_first_eighth(at) && at.index < 7 * at.count / 8; }
/// The first and the last eighth, and every third layer between them.
bool is_favoured(const Site& at) { return !in_middle(at) || (at.index - at.count / 8) % 3 == 2; }

struct Rule {
  Use use;
  /// The names of the file types that have this rule.
  Words files;
  BlockId type;
  bool (*when)(const Site&) = always;
  bool (*and_when)(const Site&) = always;
};

constexpr const char* iq2_files = "IQ2_XXS IQ2_XS IQ2_S IQ2_M";
constexpr const char* every_file = "*";

// The first rule that fits decides. With none, a matrix has the base type of the file.
constexpr auto rules = std::to_array<Rule>({
    {Use::head, "Q8_0", q8_0},
    {Use::head, every_file, q8_0, is_falcon},
    {Use::head, "IQ2_XXS IQ2_XS IQ2_S IQ2_M IQ3_XXS", q5_k},
    {Use::head, every_file, q6_k},

    {Use::embedding, "IQ2_XXS IQ2_XS", q2_k},
    {Use::embedding, "IQ2_S IQ2_M IQ3_XXS", iq3_s},

    {Use::query, "IQ3_XS", iq3_xxs},
    {Use::query, "IQ3_XXS", iq2_s},

    {Use::key, iq2_files, q4_k, has_eight_experts},
    {Use::key, every_file, q8_0, has_eight_experts},
    {Use::key, "IQ3_XS", iq3_xxs},
    {Use::key, "IQ3_XXS", iq2_s},

    {Use::value, iq2_files, q4_k, shares_values_or_has_experts},
    {Use::value, "IQ2_XXS IQ2_XS", q2_k},
    {Use::value, "IQ2_S IQ2_M", iq3_s},
    {Use::value, every_file, q8_0, has_eight_experts},
    {Use::value, "Q2_K Q2_K_S IQ3_XXS IQ3_XS IQ3_S", q4_k, shares_values},
    {Use::value, "Q2_K", q3_k},
    {Use::value, "IQ3_XXS", iq3_s, lacks_importance},
    {Use::value, "Q3_K_M", q5_k, in_first_two},
    {Use::value, "Q3_K_M IQ3_M", q4_k},
    {Use::value, "Q3_K_L", q5_k},
    {Use::value, "IQ4_NL IQ4_XS", q5_k, shares_values},
    {Use::value, "Q4_K_S", q5_k, in_first_four},
    {Use::value, "Q4_K_M Q5_K_M", q6_k, is_favoured},

    {Use::attention_output, iq2_files, q5_k, has_eight_experts},
    {Use::attention_output, "IQ2_S IQ2_M", iq3_s},
    {Use::attention_output, "Q3_K_L", q4_k, is_falcon},
    {Use::attention_output,
     "Q2_K Q3_K_S Q3_K_M Q4_K_S Q4_K_M IQ3_XXS IQ3_XS IQ3_S IQ3_M IQ4_NL IQ4_XS", q5_k,
     has_eight_experts, is_not_falcon},
    {Use::attention_output, "Q2_K", q3_k, lacks_eight_experts, is_not_falcon},
    {Use::attention_output, "IQ3_XXS", iq3_s, lacks_eight_experts, is_not_falcon},
    {Use::attention_output, "Q3_K_M IQ3_M", q4_k, lacks_eight_experts, is_not_falcon},
    {Use::attention_output, "Q3_K_L", q5_k, lacks_eight_experts},

    {Use::gate, "IQ3_XS", iq3_xxs, in_middle},
    {Use::up, "IQ3_XS", iq3_xxs, in_middle},

    {Use::down, "IQ2_XXS IQ2_XS", q2_k, in_first_eighth},
    {Use::down, "IQ2_S IQ2_M", iq3_s, in_first_eighth},
    {Use::down, "Q2_K", q3_k},
    {Use::down, "Q2_K_S IQ3_M", q4_k, in_first_eighth},
    {Use::down, "IQ3_M", q4_k, is_favoured, has_eight_experts},
    {Use::down, "IQ3_XXS", q4_k, in_first_eighth, lacks_importance},
    {Use::down, "IQ3_XXS", q3_k, lacks_importance},
    {Use::down, "Q3_K_M", q5_k, in_first_sixteenth},
    {Use::down, "Q3_K_M", q4_k, is_favoured},
    {Use::down, "Q3_K_M", q4_k, is_not_falcon},
    {Use::down, "Q3_K_L", q4_k, is_falcon},
    {Use::down, "Q3_K_L", q5_k},
    {Use::down, "IQ4_NL IQ4_XS", q5_k, in_first_eighth, lacks_importance},
    {Use::down, "Q4_0", q4_1, in_first_eighth, has_importance},
    {Use::down, "Q5_0", q5_1, in_first_eighth, has_importance},
    {Use::down, "Q4_K_S", q5_k, in_first_eighth, is_not_falcon},
    {Use::down, "Q4_K_M", q6_k, in_first_sixteenth},
    {Use::down, "Q4_K_M", q5_k, is_favoured, is_falcon},
    {Use::down, "Q4_K_M Q5_K_M", q6_k, is_favoured},
});

/// Small matrices that two architectures want in 8 bits.
bool wants_eight_bits(const Site& at) {
  if (at.model.architecture == "glm5-next")
    return Words("attn_q_a attn_q_b nextn.eh_proj").has_part_of(at.name);
  return at.model.architecture == "muse-spark" &&
         Words("ffn_latent attn_gate.weight").has_part_of(at.name);
}

bool is_iq2(const FileType& file) { return Words(iq2_files).contains(file.name); }

BlockId wanted_type(const Site& at, const FileType& file, std::uint64_t row) {
  if (wants_eight_bits(at)) return q8_0;
  if (file.base == mxfp4) return Words("_exps. _chexps.").has_part_of(at.name) ? mxfp4 : q8_0;
  if (at.use == Use::head && row % block_type(file.base).values != 0) return q8_0;
  const auto* rule = std::ranges::find_if(rules, [&](const Rule& each) {
    return each.use == at.use &&
           (each.files.contains(file.name) || each.files.contains(every_file)) && each.when(at) &&
           each.and_when(at);
  });
  const BlockId type = rule != rules.end() ? rule->type : file.base;
  // The values of a 70B model are a tiny part of it.
  const bool is_raised = at.use == Use::value && at.model.is_70b && !is_iq2(file);
  return is_raised && (type == q3_k || type == q4_k) ? q5_k : type;
}

/// The type with blocks of 32 that stands in for one with larger blocks.
BlockId with_small_blocks(BlockId type) {
  if (type == q2_k || type == q3_k) return q4_0;
  if (type == q4_k) return q5_0;
  if (type == q5_k) return q5_1;
  return type == q6_k ? q8_0 : iq4_nl;
}

/// llama.cpp counts the matrices of each use in this order: by layer, and then by name.
std::vector<std::size_t> counting_order(const TensorMap& tensors) {
  std::vector<std::tuple<std::optional<std::uint64_t>, std::string_view, std::size_t>> keys;
  keys.reserve(tensors.size());
  for (const NamedTensor& each : tensors)
    keys.emplace_back(layer_of(each.name), each.name, keys.size());
  std::ranges::sort(keys);
  std::vector<std::size_t> order;
  order.reserve(keys.size());
  for (const auto& key : keys) order.push_back(std::get<2>(key));
  return order;
}

}  // namespace
}  // namespace type_mix

BlockId type_that_fits(BlockId type, std::uint64_t row) {
  if (row % block_type(type).values == 0) return type;
  return row % 32 == 0 ? type_mix::with_small_blocks(type) : BlockId::f16;
}

std::vector<const BlockType*> choose_types(const GgufModel& model, const FileType& type,
                                           bool has_importance) {
  using type_mix::Use;
  const TensorMap& tensors = model.checkpoint.tensors;
  const type_mix::Traits traits = type_mix::traits_of(model.header, has_importance);
  const bool is_tied = tensors.find("output.weight") == nullptr;
  // A hybrid has fewer of these than layers, and an encoder with a decoder has more.
  const auto values = static_cast<std::uint64_t>(std::ranges::count_if(
      tensors, [](const NamedTensor& each) { return type_mix::use_of(each.name) == Use::value; }));

  std::map<Use, std::uint64_t> seen;
  std::vector<const BlockType*> chosen(tensors.size());
  for (const std::size_t position : type_mix::counting_order(tensors)) {
    const auto& [name, tensor] = tensors[position];
    if (!is_quantizable(traits.architecture, name, tensor.type())) continue;
    if (block_type(type.base).dtype) {
      chosen[position] = &block_type(type.base);
      continue;
    }
    Use use = type_mix::use_of(name);
    if (use == Use::embedding && is_tied) use = Use::head;
    type_mix::Site at{traits, name, use, seen[use]++, use == Use::value ? values : traits.layers};
    // Shared experts would upset the count. The IQ2 mixes count them all the same.
    if (use != Use::value && traits.experts > 1 && !type_mix::is_iq2(type))
      at.index = type_mix::layer_of(name).value_or(at.index);
    const std::uint64_t row = tensor.shape().back();
    chosen[position] = &block_type(type_that_fits(type_mix::wanted_type(at, type, row), row));
  }
  return chosen;
}

bool is_vocabulary_matrix(std::string_view name) {
  return Words("output.weight token_embd.weight per_layer_token_embd.weight").contains(name);
}

bool needs_importance(std::string_view name, BlockId type, const FileType* file_type) {
  using enum BlockId;
  if (is_vocabulary_matrix(name)) return false;
  if (type == q2_k) return file_type != nullptr && file_type->name == "Q2_K_S";
  return type == iq3_xxs || type == iq2_xxs || type == iq2_xs || type == iq2_s;
}

}  // namespace tensorkeep
