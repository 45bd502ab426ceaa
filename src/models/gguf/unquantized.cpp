#include "models/gguf/unquantized.hpp"

#include <algorithm>
#include <array>

#include "models/config/words.hpp"

namespace tensorkeep {
namespace {

/// Matrices that stay as they are: llama.cpp's operators need them in floats, or they are small and
/// steer the rest.
struct Unquantized {
  /// Empty for all.
  Words architectures = {};
  /// Any of these may be anywhere in the name.
  Words parts = {};
  Words starts = {};
};

constexpr auto unquantized_matrices = std::to_array<Unquantized>({
    // Norms and gates that multiply element by element.
    {.parts = "_norm.weight engram_gate.weight"},
    // Routers, and the indexers of sparse attention.
    {.parts = "ffn_gate_inp.weight ffn_gate_tid2eid.weight indexer.k_proj.weight "
              "indexer.q_proj.weight"},
    // Positions and token types.
    {.parts = "attn_rel_b.weight .position_embd sam.pos_embd .rel_pos",
     .starts = "position_embd.weight token_types.weight"},
    // Convolutions.
    {.parts = "ssm_conv1d shortconv.conv.weight conv2d_spatial.weight conv_dw sam.neck. sam.net_ "
              ".patch_embd .patch_merger",
     .starts = "a.conv1d."},
    // The codebooks of audio models.
    {.parts = "a.rvq.codebook mm.a.code_embd", .starts = "a.gen.wav.quant."},
    // Gemma 3n and 4.
    {.parts = "altup laurel per_layer_model_proj"},
    // RWKV.
    {.parts = "time_mix_first.weight time_mix_lerp_fused.weight time_mix_decay_w1.weight "
              "time_mix_decay_w2.weight time_mix_w0.weight time_mix_w1.weight time_mix_w2.weight "
              "time_mix_v0.weight time_mix_v1.weight time_mix_v2.weight time_mix_a0.weight "
              "time_mix_a1.weight time_mix_a2.weight time_mix_g1.weight time_mix_g2.weight"},
    {"glm5-next kimi-k31", "indexer.attn_q_b indexer.attn_k indexer.proj"},
    {"glm5-next metis16 xing4_0", "hc_"},
    {"glm5-next",
     "indexer_compressor_gate indexer_compressor_ape ssm_f_a.weight ssm_f_b.weight ssm_g_a.weight "
     "ssm_g_b.weight ssm_beta.weight attn_kv_a_mqa.weight attn_k_b.weight attn_v_b.weight"},
    {"inkling2 inkling2_loop",
     "_conv.weight _clip.weight _res_query.weight attn_rel_bias.weight .loop_"},
    {"limite", "attn_gate.weight attn_ve_gate.weight mudd_"},
    {"metis16", "stream_embd attn_pass_lora ffn_exp_embd", "depth_mem_ cont_"},
    {"vllm-decision2", "", "decision."},
    {"zaya1", "ffn_router_ cca_conv_grp"},
});

}  // namespace

bool is_quantizable(std::string_view architecture, std::string_view name, const TensorType& type) {
  const bool is_float = is_wide_float(type.dtype) || is_float8(type.dtype);
  const bool has_rows = type.shape.size() >= 2 && type.elements() > type.shape.back();
  if (!is_float || !has_rows || !name.ends_with("weight")) return false;
  return std::ranges::none_of(unquantized_matrices, [&](const Unquantized& each) {
    const bool is_for_all = !each.architectures.any([](std::string_view) { return true; });
    return (is_for_all || each.architectures.contains(architecture)) &&
           (each.parts.has_part_of(name) || each.starts.has_start_of(name));
  });
}

bool is_large_unquantized(std::string_view name) { return name == "per_layer_model_proj.weight"; }

}  // namespace tensorkeep
