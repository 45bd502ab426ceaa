#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "models/architectures/family.hpp"
#include "models/architectures/rope.hpp"

// What most families are made of.
namespace tensorkeep::families {

/// The usual sizes, for every transformer.
extern const Family transformer;
/// A decoder with RMS norms, RoPE and a gated feed-forward layer. Its functions serve Qwen 2's.
extern const Family decoder;

/// `embed_tokens`, the layers, `norm` and `lm_head`.
void add_decoder(Layout& model, const std::function<void(std::uint64_t)>& add_layer);

struct Attention {
  /// llama.cpp rotates neighbours for this architecture, so Q and K are reordered.
  bool pairs_rotary = false;
  Need bias = Need::never;
  Need output_bias = Need::never;
  /// It has `q_norm` and `k_norm`, of the size of a head.
  bool has_head_norms = false;
  /// For a layer whose sizes are not the model's.
  std::uint64_t kv_heads = 0;
  std::uint64_t head = 0;
};

/// The projections of `self_attn`.
void add_attention(Layout& model, const Attention& attention = {});
/// `input_layernorm`, the attention, and `post_attention_layernorm` before the feed-forward layer.
void add_normed_attention(Layout& model, const Attention& attention = {});
/// `gate_proj`, `up_proj` and `down_proj` under `name`.
void add_feed_forward(Layout& model, std::uint64_t inner, Need bias = Need::never,
                      const std::string& name = "mlp");
void add_shared_expert(Layout& model, std::uint64_t inner, const std::string& name);

struct Experts {
  std::uint64_t count;
  std::uint64_t inner;
  std::string name = "mlp.experts";
};

/// One way to store them: one by one, under these three names.
void add_single_experts(Layout& model, const Experts& experts, const char* gate = "gate_proj",
                        const char* up = "up_proj", const char* down = "down_proj");
/// Another: `gate_up_proj` and `down_proj` for all. `stays_fused` keeps the first whole in GGUF.
void add_fused_experts(Layout& model, const Experts& experts, bool has_inputs_first = false,
                       bool stays_fused = false);
/// Either of those.
void add_experts(Layout& model, const Experts& experts);

/// A bias that llama.cpp takes if it is there, and that Transformers has if `key` is set.
Need bias_if(const Settings& config, const char* key);

/// Whether each layer is of `type`, by `layer_types` or else as all but the last of each `period`.
/// The other layers must be "full_attention".
std::vector<bool> layers_of_type(const Layout& model, const char* type, std::uint64_t period);
/// The period with which all layers but the last are set; 0 if there is none. 1 is for no layer.
std::uint64_t period_of(const std::vector<bool>& layers);
/// `layer_types` for a key that is a period or a list of flags.
EditableJson import_layer_types(GgufImport& in, const char* key, const char* type,
                                std::uint64_t usual_period);
/// For an architecture whose window llama.cpp does not slide: no longer text is then allowed.
void cut_context_to_window(GgufExport& out);

/// Checks the heads, and writes the RoPE keys.
void export_decoder(GgufExport& out, const RopeSupport& support = {});
/// Sets the heads as llama.cpp does where a key is absent, and returns the size of one.
std::uint64_t import_heads(GgufImport& in);
void import_decoder(GgufImport& in, const RopeSupport& support = {});
/// For an architecture whose code takes a head to be its share of the width.
void require_even_heads(const GgufExport& out);

}  // namespace tensorkeep::families
