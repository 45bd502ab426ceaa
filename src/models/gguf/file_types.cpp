#include "models/gguf/file_types.hpp"

#include <algorithm>
#include <array>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep {
namespace {

using enum BlockId;

constexpr auto types = std::to_array<FileType>({
    {"F32", 0, f32},
    {"F16", 1, f16},
    {"BF16", 32, bf16},
    {"Q8_0", 7, q8_0},
    {"Q4_0", 2, q4_0},
    {"Q4_1", 3, q4_1},
    {"Q5_0", 8, q5_0},
    {"Q5_1", 9, q5_1},
    {"Q4_K_S", 14, q4_k},
    {"Q4_K_M", 15, q4_k},
    {"Q5_K_S", 16, q5_k},
    {"Q5_K_M", 17, q5_k},
    {"Q6_K", 18, q6_k},
});

/// "blk.3.attn_v.weight" is "attn_v" in layer 3.
struct Place {
  std::string_view role;
  std::uint64_t layer = 0;

  explicit Place(std::string_view name) {
    const auto [block, leaf] = split_module(split_module(name).first);
    role = leaf;
    layer = parse_count(split_module(block).second).value_or(0);
  }
};

// llama.cpp's operators need every other matrix, such as positions and routers, in floats.
constexpr auto quantized_roles = std::to_array<std::string_view>(
    {"token_embd", "output", "attn_q", "attn_k", "attn_v", "attn_qkv", "attn_output", "ffn_gate",
     "ffn_up", "ffn_down", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps", "ffn_gate_shexp",
     "ffn_up_shexp", "ffn_down_shexp"});

class Mix {
 public:
  Mix(const GgufModel& model, const FileType& type)
      : type_(type), is_tied_(model.checkpoint.tensors.find("output.weight") == nullptr) {
    const gguf::Value* named = model.header.find("general.architecture");
    const std::string architecture = named != nullptr ? named->as_text() : "";
    const auto count = [&](const char* key) {
      const gguf::Value* value = model.header.find(architecture + key);
      return value != nullptr ? value->as_count().value_or(0) : 0;
    };
    layers_ = count(".block_count");
    has_eight_experts_ = count(".expert_count") == 8;
    const bool shares_keys = count(".attention.head_count_kv") < count(".attention.head_count");
    is_70b_ =
        layers_ == 80 && (architecture == "qwen2" || (architecture == "llama" && shares_keys));
  }

  BlockId choose(const Place& place, std::uint64_t row) const {
    if (block_type(type_.base).dtype) return type_.base;
    const BlockId wanted = wanted_for(place, row);
    if (row % block_type(wanted).values == 0) return wanted;
    if (row % 32 != 0) return f16;
    return wanted == q4_k ? q5_0 : wanted == q5_k ? q5_1 : q8_0;
  }

 private:
  BlockId wanted_for(const Place& place, std::uint64_t row) const {
    const std::uint64_t layer = place.layer;
    const std::uint64_t eighth = layers_ / 8;
    const bool is_small_q4 = type_.name == "Q4_K_S";
    // The first and last layers get more bits, and every third between them.
    const bool gets_more =
        type_.name.ends_with("_M") &&
        (layer < eighth || layer >= 7 * layers_ / 8 || (layer - eighth) % 3 == 2);
    if (place.role == "output" || (is_tied_ && place.role == "token_embd"))
      return type_.base == q8_0 || row % block_type(type_.base).values != 0 ? q8_0 : q6_k;
    if (place.role == "attn_v" || place.role == "attn_qkv") {
      if (has_eight_experts_) return q8_0;
      if (gets_more) return q6_k;
      return (is_small_q4 && layer < 4) || (is_70b_ && type_.base == q4_k) ? q5_k : type_.base;
    }
    if (place.role.starts_with("ffn_down"))
      return gets_more ? q6_k : is_small_q4 && layer < eighth ? q5_k : type_.base;
    if (has_eight_experts_ && place.role == "attn_k") return q8_0;
    if (has_eight_experts_ && place.role == "attn_output" && type_.base == q4_k) return q5_k;
    return type_.base;
  }

  const FileType& type_;
  bool is_tied_;
  std::uint64_t layers_;
  bool has_eight_experts_;
  bool is_70b_;
};

}  // namespace

std::span<const FileType> file_types() { return types; }

const FileType* find_file_type(std::string_view name) {
  const auto* found = std::ranges::find_if(
      types, [&](const FileType& type) { return lower_case(type.name) == lower_case(name); });
  return found == types.end() ? nullptr : found;
}

const FileType& float_file_type(DType dtype) {
  if (const FileType* type = find_file_type(dtype_name(dtype))) return *type;
  fail(ErrorCode::invalid_argument, "GGUF has no {}. Use f32, f16 or bf16", dtype_name(dtype));
}

const BlockType* plain_block_type(DType dtype) {
  const auto found = std::ranges::find(block_types(), dtype, &BlockType::dtype);
  return found == block_types().end() ? nullptr : &*found;
}

std::vector<const BlockType*> choose_types(const GgufModel& model, const FileType& type) {
  const Mix mix(model, type);
  std::vector<const BlockType*> chosen;
  for (const auto& [name, tensor] : model.checkpoint.tensors) {
    const Place place(name);
    const Shape& shape = tensor.shape();
    const bool is_matrix =
        shape.size() >= 2 && tensor.type().elements() > shape.back() && name.ends_with(".weight");
    const bool is_float = is_wide_float(tensor.dtype()) || is_float8(tensor.dtype());
    const bool is_known = std::ranges::find(quantized_roles, place.role) != quantized_roles.end();
    chosen.push_back(
        is_float && is_matrix && is_known ? &block_type(mix.choose(place, shape.back())) : nullptr);
  }
  return chosen;
}

}  // namespace tensorkeep
