#pragma once

#include <cstdint>
#include <string_view>

namespace tensorkeep::families {

/// How ranks share a tensor, as Megatron does.
enum class Split : std::uint8_t { none, outputs, inputs, vocabulary, experts };

/// What a tensor is for. Its GGUF name, its rule in a plan and whether it is quantized follow.
struct Role {
  /// With no layer and no ".weight". One that has several is split among them by a `Change`.
  const char* gguf_names;
  Split split = Split::none;
  /// A linear layer, which `quantize` takes.
  bool is_linear = false;
  /// The same for the weights of one module that a server joins.
  std::string_view fused_group = {};
  /// It comes before the layers, and so belongs to the first stage of a pipeline.
  bool is_input = false;
};

/// The roles that many families have. A family's file may define others.
namespace roles {

inline constexpr Role embedding{
    .gguf_names = "token_embd", .split = Split::vocabulary, .is_input = true};
inline constexpr Role positions{.gguf_names = "position_embd", .is_input = true};
inline constexpr Role embedding_norm{.gguf_names = "token_embd_norm", .is_input = true};
inline constexpr Role final_norm{"output_norm"};
inline constexpr Role head{"output", Split::vocabulary};

inline constexpr Role attention_norm{"attn_norm"};
inline constexpr Role query{"attn_q", Split::outputs, true, "qkv"};
inline constexpr Role key{"attn_k", Split::outputs, true, "qkv"};
inline constexpr Role value{"attn_v", Split::outputs, true, "qkv"};
inline constexpr Role query_key_value{"attn_qkv", Split::outputs, true};
inline constexpr Role query_norm{"attn_q_norm"};
inline constexpr Role key_norm{"attn_k_norm"};
inline constexpr Role attention_output{"attn_output", Split::inputs, true};
inline constexpr Role post_attention_norm{"post_attention_norm"};

inline constexpr Role feed_forward_norm{"ffn_norm"};
inline constexpr Role gate{"ffn_gate", Split::outputs, true, "gate_up"};
inline constexpr Role up{"ffn_up", Split::outputs, true, "gate_up"};
/// The gate's rows and then the others, which llama.cpp keeps together.
inline constexpr Role gate_up{"ffn_up", Split::outputs, true};
inline constexpr Role down{"ffn_down", Split::inputs, true};
inline constexpr Role post_feed_forward_norm{"post_ffw_norm"};

inline constexpr Role router{"ffn_gate_inp"};
inline constexpr Role expert_gate{"ffn_gate_exps", Split::experts, true, "gate_up"};
inline constexpr Role expert_up{"ffn_up_exps", Split::experts, true, "gate_up"};
inline constexpr Role expert_gate_and_up{"ffn_gate_exps ffn_up_exps", Split::experts, true};
inline constexpr Role expert_gate_up{"ffn_gate_up_exps", Split::experts, true};
inline constexpr Role expert_down{"ffn_down_exps", Split::experts, true};
inline constexpr Role shared_router{"ffn_gate_inp_shexp"};
inline constexpr Role shared_gate{"ffn_gate_shexp", Split::outputs, true, "gate_up"};
inline constexpr Role shared_up{"ffn_up_shexp", Split::outputs, true, "gate_up"};
inline constexpr Role shared_down{"ffn_down_shexp", Split::inputs, true};

}  // namespace roles
}  // namespace tensorkeep::families
