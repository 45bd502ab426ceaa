#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

namespace {

constexpr RopeSupport ministral3_rope{.factors = true, .yarn_betas = true, .log_multiplier = 1};
constexpr const char* temperature_key = "attention.temperature_scale";
/// Not among the defaults, where its base would take the place of an older config's own.
constexpr const char* ministral3_usual_rope = R"({"rope_type": "yarn", "rope_theta": 1e6,
    "factor": 16, "original_max_position_embeddings": 16384, "mscale": 1, "mscale_all_dim": 1,
    "llama_4_scaling_beta": 0.1})";

}  // namespace

constexpr Family ministral3{
    .title = "Ministral 3",
    .model_types = "ministral3",
    .class_name = "Ministral3ForCausalLM",
    .gguf = "mistral3",
    .like = &mistral,
    .defaults = R"({"vocab_size": 131072, "num_hidden_layers": 34, "head_dim": 128,
        "max_position_embeddings": 262144, "rms_norm_eps": 1e-5, "sliding_window": null})",
    .to_gguf =
        [](GgufExport& out) {
          if (out.config.value("rope_scaling").empty())
            out.config.fill("rope_parameters", parse_editable(ministral3_usual_rope, "a family"));
          export_decoder(out, ministral3_rope);
          cut_context_to_window(out);
          const Settings& rope = rope_of(out.config);
          out.keys[temperature_key] = rope.number_or("llama_4_scaling_beta", 0);
          out.keys["rope.scaling.original_context_length"] =
              rope.size("original_max_position_embeddings");
        },
    .from_gguf =
        [](GgufImport& in) {
          import_decoder(in, ministral3_rope);
          EditableJson& rope = in.config["rope_parameters"];
          rope["llama_4_scaling_beta"] = in.keys.number_or(temperature_key, 0);
          rope.emplace("original_max_position_embeddings",
                       in.keys.count_or("rope.scaling.original_context_length",
                                        in.keys.size("context_length")));
        },
};

constexpr Family mistral3{
    .title = "Mistral 3",
    .model_types = "mistral3",
    .caveat = "GGUF gets the text model only",
    .defaults = R"({"tie_word_embeddings": true})",
    .harmless =
        "vision_config image_token_index image_token_id projector_hidden_act "
        "vision_feature_layer multimodal_projector_bias spatial_merge_size",
    .tensors =
        [](Layout& model) {
          for (const char* start : {"vision_tower.", "multi_modal_projector."})
            model.apart({start, "no vision projector is written for this architecture", true});
        },
    .wraps = "mistral",
};

}  // namespace tensorkeep::families
