#include <fmt/format.h>

#include <cmath>

#include "core/base/text.hpp"
#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"
#include "models/architectures/rope.hpp"
#include "models/architectures/vision.hpp"

namespace tensorkeep::families {

namespace {

constexpr Role qwen_patch_frames{"v.patch_embd.weight v.patch_embd.weight.1"};
constexpr Role qwen_patch_bias{"v.patch_embd"};
constexpr Role qwen_vision_qkv_apart{"attn_q attn_k attn_v"};
constexpr Role qwen_merger_up{"mm.0"};
constexpr Role qwen_merger_down{"mm.2"};
constexpr Role deepstack_norm{"norm"};
constexpr Role deepstack_up{"fc1"};
constexpr Role deepstack_down{"fc2"};

/// A token is made of two by two patches.
constexpr std::uint64_t patches_in_token = 4;
constexpr std::uint64_t usual_max_image_tokens = 4096;

/// A patch spans two frames, and llama.cpp has a convolution for each.
void add_qwen_patches(Layout& model) {
  const std::uint64_t patch = model.config.size("patch_size");
  model.add("visual.patch_embed.proj", qwen_patch_frames, {model.width, 3, 2, patch, patch})
      .in_gguf_ends("")
      .change(split_into(2, {1, 1}))
      .change(reshaped({model.width, 3, patch, patch}));
}

void add_qwen_merger(Layout& model, const char* up_name, const Role& up, const char* down_name,
                     const Role& down) {
  const std::uint64_t merged_width = patches_in_token * model.width;
  model.add(up_name, up, {merged_width, merged_width}).bias();
  model.add(down_name, down, {model.config.size("out_hidden_size"), merged_width}).bias();
}

void add_qwen2_5_tower(Layout& model) {
  const std::uint64_t width = model.width;
  add_qwen_patches(model);
  model.stack({"visual.blocks.{}", "v.blk.{}"}, model.layers, [&](std::uint64_t) {
    model.add("norm1", roles::vision_attention_norm, {width});
    model.add("attn.qkv", qwen_vision_qkv_apart, {3 * width, width})
        .bias()
        .change(split_into(0, {width, width, width}));
    model.add("attn.proj", roles::vision_attention_output, {width, width}).bias();
    model.add("norm2", roles::vision_feed_forward_norm, {width});
    model.add("mlp.gate_proj", roles::gate, {model.inner, width}).bias();
    model.add("mlp.up_proj", roles::up, {model.inner, width}).bias();
    model.add("mlp.down_proj", roles::down, {width, model.inner}).bias();
  });
  model.add("visual.merger.ln_q", roles::vision_final_norm, {width});
  add_qwen_merger(model, "visual.merger.mlp.0", qwen_merger_up, "visual.merger.mlp.2",
                  qwen_merger_down);
}

void add_qwen3_tower(Layout& model) {
  const std::uint64_t width = model.width;
  add_qwen_patches(model);
  model.add("visual.patch_embed.proj.bias", qwen_patch_bias, {width}).bare().in_gguf_ends(".bias");
  model.add("visual.pos_embed", roles::vision_positions,
            {model.config.size("num_position_embeddings"), width});
  model.stack({"visual.blocks.{}", "v.blk.{}"}, model.layers, [&](std::uint64_t) {
    model.add("norm1", roles::vision_attention_norm, {width}).bias();
    model.add("attn.qkv", roles::query_key_value, {3 * width, width}).bias();
    model.add("attn.proj", roles::vision_attention_output, {width, width}).bias();
    model.add("norm2", roles::vision_feed_forward_norm, {width}).bias();
    model.add("mlp.linear_fc1", roles::up, {model.inner, width}).bias();
    model.add("mlp.linear_fc2", roles::down, {width, model.inner}).bias();
  });
  model.add("visual.merger.norm", roles::vision_final_norm, {width}).bias();
  add_qwen_merger(model, "visual.merger.linear_fc1", qwen_merger_up, "visual.merger.linear_fc2",
                  qwen_merger_down);

  // Transformers numbers these mergers in turn, and llama.cpp by the layer that each follows.
  const std::vector<std::uint64_t> tapped = model.config.counts("deepstack_visual_indexes");
  for (std::size_t at = 0; at < tapped.size() && at < model.layers; ++at) {
    const Stack merger{numbered("visual.deepstack_merger_list.{}", at),
                       numbered("v.deepstack.{}", tapped[at])};
    model.stack(merger, 1, [&](std::uint64_t) {
      model.add("norm", deepstack_norm, {patches_in_token * width}).bias();
      add_qwen_merger(model, "linear_fc1", deepstack_up, "linear_fc2", deepstack_down);
    });
  }
}

/// A limit has an older name at the top, which wins, and two names in `size`.
std::uint64_t qwen_pixel_limit(Settings& settings, const char* key, const char* edge,
                               std::uint64_t usual) {
  const Settings& size = settings.inner("size");
  return settings.count_or(key, size.count_or(edge, size.count_or(key, usual)));
}

void export_qwen_images(GgufExport& out) {
  ImageProcessor images(out, R"({"image_mean": [0.48145466, 0.4578275, 0.40821073],
      "image_std": [0.26862954, 0.26130258, 0.27577711], "patch_size": 14})");
  images.export_with([&](Settings& settings) {
    const std::uint64_t patch = out.config.size("patch_size");
    images.expect(settings, "patch_size", patch);
    images.expect(settings, "temporal_patch_size", 2);
    images.expect(settings, "merge_size", 2);
    // Pillow's number for bicubic.
    images.expect(settings, "resample", 3);

    const std::uint64_t token = patches_in_token * patch * patch;
    const std::uint64_t least = qwen_pixel_limit(settings, "min_pixels", "shortest_edge", 3136);
    const std::uint64_t most = qwen_pixel_limit(settings, "max_pixels", "longest_edge", 1003520);
    if (most == 0 || most < least) settings.reject("max_pixels", "at least min_pixels, and not 0");
    // The published limits would let one photo take tens of gigabytes in llama.cpp.
    const std::uint64_t allowed = std::min(most, usual_max_image_tokens * token);
    out.keys["vision.image_min_pixels"] = std::clamp<std::uint64_t>(least, 1, allowed);
    out.keys["vision.image_max_pixels"] = allowed;
    if (allowed == most) return;
    images.note(
        settings.has("max_pixels") ? settings.path_of("max_pixels") : settings.path_of("size"),
        fmt::format("this allows {} tokens for an image, and llama.cpp shrinks images to "
                    "{}. Its --image-max-tokens raises that limit",
                    with_commas(most / token), with_commas(usual_max_image_tokens)));
  });
}

void export_qwen_tower(GgufExport& out, std::string_view type) {
  export_vision_tower(out, type);
  out.require(out.model.head % 4 == 0, "num_attention_heads",
              "heads whose size is a multiple of 4");
  // A window of 112 pixels must hold a token.
  out.require(out.config.size("patch_size") <= 56, "patch_size", "at most 56");
  const std::uint64_t text_width = out.config.size("text_hidden_size");
  out.require(out.config.size("out_hidden_size") == text_width, "out_hidden_size",
              fmt::format("only the text model's hidden_size, {}", text_width));
  const Settings& rope = rope_of(out.config);
  out.require(Words("axial default").contains(rope.text("rope_type")), "rope_type", "only axial",
              &rope);
  out.require(rope.number("rope_theta") == 10000, "rope_theta", "only 10000", &rope);
  // Transformers has no setting for it.
  out.keys["vision.attention.layer_norm_epsilon"] = 1e-6;
}

/// The layers that see the whole image must be the last of each period.
void export_qwen_windows(GgufExport& out) {
  const char* key = "fullatt_block_indexes";
  std::vector<bool> has_window(out.model.layers, true);
  for (const std::uint64_t layer : out.config.counts(key)) {
    if (layer < has_window.size()) has_window[layer] = false;
  }
  const std::uint64_t period = period_of(has_window);
  out.require(period > 0, key, "only evenly spaced layers, such as [7, 15, 23, 31]");
  out.keys["vision.n_wa_pattern"] = period;
}

void export_deepstack(GgufExport& out) {
  const char* key = "deepstack_visual_indexes";
  std::vector<bool> is_tapped(out.model.layers);
  for (const std::uint64_t layer : out.config.counts(key)) {
    out.require(layer < is_tapped.size() && !is_tapped[layer], key,
                "layers of the tower, each named once");
    is_tapped[layer] = true;
  }
  out.keys["vision.is_deepstack_layers"] = is_tapped;
}

constexpr Family qwen_tower{
    .like = &vision_tower,
    .aliases = "num_hidden_layers=depth num_attention_heads=num_heads",
    .defaults = R"({"num_attention_heads": 16, "out_hidden_size": 3584, "spatial_merge_size": 2})",
    .fixed = R"({"in_channels": 3, "spatial_merge_size": 2, "temporal_patch_size": 2})",
    // Transformers reads neither of the first two, and the third is for videos.
    .harmless = "in_chans spatial_patch_size tokens_per_second",
    .counts = "spatial_merge_size=vision.spatial_merge_size",
};

}  // namespace

constexpr Family qwen2_5_vision{
    .gguf = "clip",
    .like = &qwen_tower,
    .defaults = R"({"num_hidden_layers": 32, "hidden_size": 3584, "intermediate_size": 3420,
        "patch_size": 14, "fullatt_block_indexes": [7, 15, 23, 31]})",
    .fixed = R"({"hidden_act": ["silu", "swish"], "window_size": 112})",
    .tensors = add_qwen2_5_tower,
    .to_gguf =
        [](GgufExport& out) {
          export_qwen_tower(out, "qwen2.5vl_merger");
          require_wider_feed_forward(out);
          out.keys["use_silu"] = true;
          // llama.cpp wants the key, though images keep their own size. This is its converter's.
          out.keys["vision.image_size"] = 560;
          export_qwen_windows(out);
          export_qwen_images(out);
        },
};

constexpr Family qwen3_vision{
    .gguf = "clip",
    .like = &qwen_tower,
    .defaults = R"({"num_hidden_layers": 27, "hidden_size": 1152, "intermediate_size": 4304,
        "patch_size": 16, "num_position_embeddings": 2304,
        "deepstack_visual_indexes": [8, 16, 24]})",
    .fixed = R"({"hidden_act": ["gelu_pytorch_tanh", "gelu_new"]})",
    .tensors = add_qwen3_tower,
    .to_gguf =
        [](GgufExport& out) {
          export_qwen_tower(out, "qwen3vl_merger");
          out.keys["use_gelu"] = true;
          const std::uint64_t positions = out.config.size("num_position_embeddings");
          const auto side = static_cast<std::uint64_t>(std::sqrt(static_cast<double>(positions)));
          out.require(side * side == positions, "num_position_embeddings", "only a square");
          out.keys["vision.image_size"] = side * out.config.size("patch_size");
          export_deepstack(out);
          export_qwen_images(out);
        },
};

constexpr Family qwen3_5_vision{
    .gguf = "clip",
    .like = &qwen3_vision,
    .defaults = R"({"deepstack_visual_indexes": []})",
    .fixed = R"({"deepstack_visual_indexes": [[]]})",
};

}  // namespace tensorkeep::families
