#include <cmath>

#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {
namespace {

struct T5Attention {
  Role norm, query, key, value, output;
};

constexpr T5Attention t5_self_attention{
    roles::attention_norm, roles::query, roles::key, roles::value, {"attn_o", Split::inputs, true}};
constexpr T5Attention t5_cross_attention{{"cross_attn_norm"},
                                         {"cross_attn_q", Split::outputs, true},
                                         {"cross_attn_k", Split::outputs, true, "kv"},
                                         {"cross_attn_v", Split::outputs, true, "kv"},
                                         {"cross_attn_o", Split::inputs, true}};
/// A row for each bucket of distances, and a column for each head.
constexpr Role t5_relative_bias{"attn_rel_b", Split::inputs};
constexpr Role t5_encoder_norm{"enc.output_norm"};
constexpr Role t5_decoder_norm{"dec.output_norm"};

/// Our own key, which llama.cpp ignores: the factor that `dec.output_norm` was multiplied by.
constexpr const char* t5_folded_key = "decoder_output_norm_factor";
/// Set while a file without that key is read.
constexpr const char* t5_unfolded_mark = "_gguf_norm_is_unscaled";

/// Fills in what Transformers derives from `feed_forward_proj`.
void derive_t5_activation(Settings& config) {
  const std::string kind = config.text("feed_forward_proj");
  config.fill("is_gated_act", kind.starts_with("gated-"));
  config.fill("dense_act_fn", kind == "gated-gelu" ? "gelu_new" : kind.substr(kind.rfind('-') + 1));
}

/// The first T5 scales the decoder's output before its tied head, and llama.cpp does not.
double t5_output_factor(const Layout& model) {
  const bool is_scaled = model.config.has("scale_decoder_outputs")
                             ? model.config.flag("scale_decoder_outputs")
                             : model.config.value("tie_word_embeddings") != false;
  return is_scaled ? 1 / std::sqrt(static_cast<double>(model.width)) : 1;
}

void add_t5_attention(Layout& model, const std::string& layer, const char* name,
                      const T5Attention& parts) {
  const std::string start = layer + name;
  const std::uint64_t size = model.heads * model.head;
  model.add(layer + "layer_norm", parts.norm, {model.width});
  model.add(start + ".q", parts.query, {size, model.width}).heads(model.heads);
  model.add(start + ".k", parts.key, {size, model.width}).heads(model.heads);
  model.add(start + ".v", parts.value, {size, model.width}).heads(model.heads);
  model.add(start + ".o", parts.output, {model.width, size}).heads(model.heads);
}

void add_t5_block(Layout& model, std::uint64_t block, bool is_decoder) {
  add_t5_attention(model, "layer.0.", "SelfAttention", t5_self_attention);
  if (block == 0) {
    model
        .add("layer.0.SelfAttention.relative_attention_bias", t5_relative_bias,
             {model.config.size("relative_attention_num_buckets"), model.heads})
        .heads(model.heads);
  }
  if (is_decoder) add_t5_attention(model, "layer.1.", "EncDecAttention", t5_cross_attention);
  const std::string layer = is_decoder ? "layer.2." : "layer.1.";
  const std::string dense = layer + "DenseReluDense.";
  model.add(layer + "layer_norm", roles::feed_forward_norm, {model.width});
  const bool is_gated = model.config.flag("is_gated_act");
  if (is_gated) model.add(dense + "wi_0", roles::gate, {model.inner, model.width});
  model.add(dense + (is_gated ? "wi_1" : "wi"), roles::up, {model.inner, model.width});
  model.add(dense + "wo", roles::down, {model.width, model.inner});
}

void add_t5_encoder(Layout& model) {
  derive_t5_activation(model.config);
  model.add("shared", roles::embedding, {model.vocabulary, model.width})
      .tied_to("encoder.embed_tokens.weight")
      .tied_to("decoder.embed_tokens.weight");
  model.stack({"encoder.block.{}", "enc.blk.{}"}, model.layers,
              [&](std::uint64_t block) { add_t5_block(model, block, false); });
  model.add("encoder.final_layer_norm", t5_encoder_norm, {model.width});
}

void add_t5_decoder(Layout& model) {
  model.config.fill("num_decoder_layers", model.layers);
  model.stack({"decoder.block.{}", "dec.blk.{}"}, model.config.size("num_decoder_layers"),
              [&](std::uint64_t block) { add_t5_block(model, block, true); });
  Module& norm = model.add("decoder.final_layer_norm", t5_decoder_norm, {model.width});
  const auto factor = static_cast<float>(t5_output_factor(model));
  if (factor != 1 && !model.config.flag(t5_unfolded_mark)) norm.change_weight(multiplied(factor));
  model.add("lm_head", roles::head, {model.vocabulary, model.width});
  // The first checkpoints have this tensor, which no implementation uses.
  model.apart({"decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.", ""});
}

/// T5's usual classes put no prefix before their names.
void drop_t5_prefix(Layout& model) {
  for (Module& module : model.modules()) module.outside();
}

void export_t5_encoder(GgufExport& out) {
  const bool is_gated = out.config.flag("is_gated_act");
  const std::string function = out.config.text("dense_act_fn");
  const Words supported = is_gated ? "gelu_new gelu_pytorch_tanh gelu_fast gelu" : "relu";
  const bool is_derived = out.config.text("feed_forward_proj").ends_with(function);
  out.require(supported.contains(function), is_derived ? "feed_forward_proj" : "dense_act_fn",
              "only ReLU, and gated GELU");
  if (function == "gelu") {
    out.notes.push_back(
        {"dense_act_fn", "llama.cpp approximates GELU with tanh, so its results differ slightly"});
  }
  out.require(out.config.size("relative_attention_num_buckets") >= 4,
              "relative_attention_num_buckets", "4 or more");
}

void import_t5_encoder(GgufImport& in) {
  in.config["feed_forward_proj"] =
      in.has_tensor("enc.blk.0.ffn_gate.weight") ? "gated-gelu" : "relu";
  in.config.emplace("head_dim",
                    in.keys.size("embedding_length") / in.keys.size("attention.head_count"));
}

void import_t5(GgufImport& in) {
  import_t5_encoder(in);
  in.settled.emplace_back("dec.blk.0.cross_attn_rel_b.weight");
  const bool has_head = in.has_tensor("output.weight");
  // llama.cpp's converter keeps the norm as it is, and only the head tells the two kinds apart.
  const bool is_ours = in.keys.has(t5_folded_key);
  const bool is_scaled = is_ours ? in.keys.number(t5_folded_key) != 1 : !has_head;
  in.config["scale_decoder_outputs"] = is_scaled;
  in.config["tie_word_embeddings"] = is_scaled || !has_head;
  if (!is_ours) in.config[t5_unfolded_mark] = true;
}

}  // namespace

constexpr Family t5_encoder{
    .title = "T5's encoder",
    .model_types = "t5",
    .class_name = "T5EncoderModel",
    .gguf = "t5encoder",
    .like = &transformer,
    .caveat = "For a config that names `T5EncoderModel`",
    .aliases =
        "num_hidden_layers=num_layers hidden_size=d_model num_attention_heads=num_heads "
        "intermediate_size=d_ff head_dim=d_kv max_position_embeddings=n_positions",
    .defaults = R"({"vocab_size": 32128, "hidden_size": 512, "head_dim": 64,
        "intermediate_size": 2048, "num_hidden_layers": 6, "num_attention_heads": 8,
        "relative_attention_num_buckets": 32, "layer_norm_epsilon": 1e-6,
        "feed_forward_proj": "relu", "max_position_embeddings": 512, "pad_token_id": 0,
        "tie_word_embeddings": true})",
    .fixed = R"({"relative_attention_max_distance": 128, "is_decoder": false})",
    .harmless =
        "dropout_rate classifier_dropout initializer_factor is_encoder_decoder output_past "
        "num_decoder_layers decoder_start_token_id scale_decoder_outputs",
    .counts =
        "head_dim=attention.key_length head_dim=attention.value_length "
        "relative_attention_num_buckets=attention.relative_buckets_count",
    .reals =
        "layer_norm_epsilon=attention.layer_norm_rms_epsilon "
        "layer_norm_epsilon=attention.layer_norm_epsilon",
    .prefixes = "transformer.",
    .tensors =
        [](Layout& model) {
          add_t5_encoder(model);
          drop_t5_prefix(model);
          for (const char* start : {"decoder.", "lm_head."})
            model.apart({start, "the config's class is the encoder alone"});
        },
    .to_gguf =
        [](GgufExport& out) {
          export_t5_encoder(out);
          // Without this key, llama.cpp's programs hide each token's successors from it.
          out.keys["attention.causal"] = false;
        },
    .from_gguf = import_t5_encoder,
};

constexpr Family t5{
    .title = "T5, Flan-T5",
    .model_types = "t5",
    .class_name = "T5ForConditionalGeneration",
    .gguf = "t5",
    .like = &t5_encoder,
    .caveat = "Transformers loads neither `mxfp4` nor `nvfp4`",
    .counts =
        "num_decoder_layers=decoder_block_count decoder_start_token_id=decoder_start_token_id",
    .tensors =
        [](Layout& model) {
          add_t5_encoder(model);
          add_t5_decoder(model);
          drop_t5_prefix(model);
        },
    .to_gguf =
        [](GgufExport& out) {
          export_t5_encoder(out);
          // An import has no folder, and Transformers has no such limit.
          out.require(
              out.folder == nullptr || out.config.size("num_decoder_layers") <= out.model.layers,
              "num_decoder_layers", "no more layers than the encoder has");
          out.keys[t5_folded_key] = t5_output_factor(out.model);
          // T5 starts with its padding token, and has no BOS for llama.cpp to fall back on.
          out.keys.emplace("decoder_start_token_id", out.config.count_or("pad_token_id", 0));
        },
    .from_gguf = import_t5,
};

}  // namespace tensorkeep::families
