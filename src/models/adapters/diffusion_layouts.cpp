#include "models/adapters/diffusion_layouts.hpp"

#include <fmt/format.h>

#include <initializer_list>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace tensorkeep::adapters::diffusion {
namespace {

/// A module of the original layout, and the modules of Diffusers or Transformers that it is.
struct Pairing {
  const char* original;
  std::vector<const char*> parts;
};

void relate_all(Modules& modules, const std::string& original_block, const std::string& block,
                std::initializer_list<Pairing> pairings) {
  for (const Pairing& pairing : pairings) {
    std::vector<std::string> parts;
    parts.reserve(pairing.parts.size());
    for (const char* part : pairing.parts) parts.push_back(block + part);
    if (parts.size() == 1) {
      modules.relate(original_block + pairing.original, parts.front());
    } else {
      modules.relate_fused(original_block + pairing.original, parts);
    }
  }
}

/// What follows the name of a list of blocks in either layout, such as "0." and "1.".
std::set<std::string> blocks_in(const Modules& modules, std::string_view original,
                                std::string_view other) {
  std::set<std::string> blocks;
  for (const std::string_view list : {original, other}) {
    for (const std::string& rest : modules.names_below(list)) {
      if (const auto dot = rest.find('.'); dot != std::string::npos) {
        blocks.insert(rest.substr(0, dot + 1));
      }
    }
  }
  return blocks;
}

void relate_resnet(Modules& modules, const std::string& original, const std::string& resnet) {
  relate_all(modules, original, resnet,
             {{"in_layers.0", {"norm1"}},
              {"in_layers.2", {"conv1"}},
              {"emb_layers.1", {"time_emb_proj"}},
              {"out_layers.0", {"norm2"}},
              {"out_layers.3", {"conv2"}},
              {"skip_connection", {"conv_shortcut"}}});
}

// LDM numbers the steps of each half of a UNet in one list. Diffusers groups them by resolution,
// and a group ends with the step that resamples. Each walk follows both numberings at once.
void relate_way_down(Modules& modules) {
  for (std::size_t step = 1, level = 0, layer = 0;; ++step) {
    const std::string original = fmt::format("input_blocks.{}.", step);
    const std::string resnet = fmt::format("down_blocks.{}.resnets.{}.", level, layer);
    const std::string sampler = fmt::format("down_blocks.{}.downsamplers.0.conv", level);
    if (modules.find(original + "0.op") || (!modules.has_below(resnet) && modules.find(sampler))) {
      modules.relate(original + "0.op", sampler);
      ++level;
      layer = 0;
    } else if (modules.has_below(original) || modules.has_below(resnet)) {
      relate_resnet(modules, original + "0.", resnet);
      modules.relate_below(original + "1.",
                           fmt::format("down_blocks.{}.attentions.{}.", level, layer));
      ++layer;
    } else {
      return;
    }
  }
}

void relate_way_up(Modules& modules) {
  for (std::size_t step = 0, level = 0, layer = 0;; ++step) {
    const std::string original = fmt::format("output_blocks.{}.", step);
    const std::string resnet = fmt::format("up_blocks.{}.resnets.{}.", level, layer);
    if (!modules.has_below(original) && !modules.has_below(resnet)) return;
    relate_resnet(modules, original + "0.", resnet);

    const std::string attention = fmt::format("up_blocks.{}.attentions.{}.", level, layer);
    const bool attends =
        modules.has_below(attention) || modules.has_below(original + "1.transformer_blocks.");
    if (attends) modules.relate_below(original + "1.", attention);

    ++layer;
    const std::string original_sampler = original + (attends ? "2.conv" : "1.conv");
    const std::string sampler = fmt::format("up_blocks.{}.upsamplers.0.conv", level);
    const bool goes_on = modules.has_below(fmt::format("up_blocks.{}.resnets.{}.", level, layer));
    if (modules.find(original_sampler) || (!goes_on && modules.find(sampler))) {
      modules.relate(original_sampler, sampler);
      ++level;
      layer = 0;
    }
  }
}

void relate_unet(Modules& modules) {
  relate_all(modules, "", "",
             {{"input_blocks.0.0", {"conv_in"}},
              {"time_embed.0", {"time_embedding.linear_1"}},
              {"time_embed.2", {"time_embedding.linear_2"}},
              {"label_emb.0.0", {"add_embedding.linear_1"}},
              {"label_emb.0.2", {"add_embedding.linear_2"}},
              {"label_emb.0.0", {"class_embedding.linear_1"}},
              {"label_emb.0.2", {"class_embedding.linear_2"}},
              {"out.0", {"conv_norm_out"}},
              {"out.2", {"conv_out"}}});
  relate_way_down(modules);
  relate_resnet(modules, "middle_block.0.", "mid_block.resnets.0.");
  modules.relate_below("middle_block.1.", "mid_block.attentions.0.");
  relate_resnet(modules, "middle_block.2.", "mid_block.resnets.1.");
  relate_way_up(modules);
}

void relate_double_block(Modules& modules, const std::string& number) {
  const std::string original = "double_blocks." + number;
  relate_all(modules, original, "transformer_blocks." + number,
             {{"img_mod.lin", {"norm1.linear"}},
              {"img_attn.qkv", {"attn.to_q", "attn.to_k", "attn.to_v"}},
              {"img_attn.qkv", {"attn.to_qkv"}},
              {"img_attn.norm.query_norm", {"attn.norm_q"}},
              {"img_attn.norm.key_norm", {"attn.norm_k"}},
              {"img_attn.proj", {"attn.to_out.0"}},
              {"img_mlp.0", {"ff.net.0.proj"}},
              {"img_mlp.2", {"ff.net.2"}},
              {"txt_mod.lin", {"norm1_context.linear"}},
              {"txt_attn.qkv", {"attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"}},
              {"txt_attn.qkv", {"attn.to_added_qkv"}},
              {"txt_attn.norm.query_norm", {"attn.norm_added_q"}},
              {"txt_attn.norm.key_norm", {"attn.norm_added_k"}},
              {"txt_attn.proj", {"attn.to_add_out"}},
              {"txt_mlp.0", {"ff_context.net.0.proj"}},
              {"txt_mlp.2", {"ff_context.net.2"}}});
  // XLabs names the image's stream 1, and the text's 2.
  relate_all(modules, original, original + "processor.",
             {{"img_attn.qkv", {"qkv_lora1"}},
              {"img_attn.proj", {"proj_lora1"}},
              {"txt_attn.qkv", {"qkv_lora2"}},
              {"txt_attn.proj", {"proj_lora2"}}});
}

void relate_single_block(Modules& modules, const std::string& number) {
  const std::string original = "single_blocks." + number;
  // ComfyUI has "linear1_qkv" for the outputs of "linear1" that go to attention.
  relate_all(modules, original, "single_transformer_blocks." + number,
             {{"modulation.lin", {"norm.linear"}},
              {"linear1", {"attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp"}},
              {"linear1_qkv", {"attn.to_q", "attn.to_k", "attn.to_v"}},
              {"linear1_qkv", {"attn.to_qkv"}},
              {"norm.query_norm", {"attn.norm_q"}},
              {"norm.key_norm", {"attn.norm_k"}},
              {"linear2", {"proj_out"}}});
  // XLabs' "qkv_lora.down.weight" and "proj_lora.down.weight", without their endings.
  relate_all(modules, original, original + "processor.",
             {{"linear1_qkv", {"qkv"}}, {"linear2", {"proj"}}});
}

void relate_flux(Modules& modules) {
  relate_all(modules, "", "",
             {{"img_in", {"x_embedder"}},
              {"txt_in", {"context_embedder"}},
              {"time_in.in_layer", {"time_text_embed.timestep_embedder.linear_1"}},
              {"time_in.out_layer", {"time_text_embed.timestep_embedder.linear_2"}},
              {"vector_in.in_layer", {"time_text_embed.text_embedder.linear_1"}},
              {"vector_in.out_layer", {"time_text_embed.text_embedder.linear_2"}},
              {"guidance_in.in_layer", {"time_text_embed.guidance_embedder.linear_1"}},
              {"guidance_in.out_layer", {"time_text_embed.guidance_embedder.linear_2"}},
              {"final_layer.linear", {"proj_out"}}});
  // The original gives the shift first, and Diffusers the scale.
  modules.relate_swapped("final_layer.adaLN_modulation.1", "norm_out.linear");
  for (const std::string& number : blocks_in(modules, "double_blocks.", "transformer_blocks.")) {
    relate_double_block(modules, number);
  }
  for (const std::string& number :
       blocks_in(modules, "single_blocks.", "single_transformer_blocks.")) {
    relate_single_block(modules, number);
  }
}

void relate_clip(Modules& modules) {
  // Transformers 5 dropped "text_model." from the names of some of its classes.
  const auto relate_wrapped = [&] {
    modules.relate_below("text_model.embeddings.", "embeddings.");
    modules.relate_below("text_model.encoder.", "encoder.");
    modules.relate("text_model.final_layer_norm", "final_layer_norm");
  };
  relate_wrapped();
  relate_all(modules, "", "",
             {{"token_embedding", {"embeddings.token_embedding"}},
              {"positional_embedding", {"embeddings.position_embedding"}},
              {"ln_final", {"final_layer_norm"}}});
  for (const std::string& number :
       blocks_in(modules, "transformer.resblocks.", "encoder.layers.")) {
    relate_all(modules, "transformer.resblocks." + number, "encoder.layers." + number,
               {{"ln_1", {"layer_norm1"}},
                {"attn.in_proj", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}},
                {"attn.out_proj", {"self_attn.out_proj"}},
                {"ln_2", {"layer_norm2"}},
                {"mlp.c_fc", {"mlp.fc1"}},
                {"mlp.c_proj", {"mlp.fc2"}}});
  }
  relate_wrapped();
}

bool is_clip(const Modules& modules) {
  // Beside a vision tower, a name without "text_model." could mean either.
  if (modules.has_below("vision_model.")) return false;
  return modules.has_below("text_model.encoder.layers.") ||
         modules.has_below("transformer.resblocks.") ||
         modules.find("embeddings.token_embedding") != nullptr;
}

}  // namespace

void add_other_layouts(Modules& modules) {
  if (is_unet(modules)) {
    relate_unet(modules);
  } else if (is_flux(modules)) {
    relate_flux(modules);
  } else if (is_clip(modules)) {
    relate_clip(modules);
  }
}

bool is_unet(const Modules& modules) {
  return modules.has_below("input_blocks.") || modules.has_below("down_blocks.");
}

bool is_flux(const Modules& modules) {
  return modules.has_below("single_blocks.") || modules.has_below("single_transformer_blocks.");
}

bool is_t5(const Modules& modules) { return modules.has_below("encoder.block."); }

bool is_text_encoder(const Modules& modules) { return is_clip(modules) || is_t5(modules); }

}  // namespace tensorkeep::adapters::diffusion
