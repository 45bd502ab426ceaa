#include <cmath>

#include "models/architectures/families/families.hpp"
#include "models/architectures/vision.hpp"

namespace tensorkeep::families {

namespace {

constexpr Role siglip_patches{"v.patch_embd"};
constexpr Role siglip_output_norm{"mm.soft_emb_norm"};
constexpr Role siglip_projection{"mm.input_projection"};

std::uint64_t siglip_patches_a_side(const Settings& config) {
  return config.size("image_size") / config.size("patch_size");
}

void add_siglip(Layout& model, const std::string& start) {
  const std::uint64_t width = model.width;
  const std::uint64_t patch = model.config.size("patch_size");
  const std::uint64_t side = siglip_patches_a_side(model.config);
  model.add(start + "embeddings.patch_embedding", siglip_patches, {width, 3, patch, patch}).bias();
  model.add(start + "embeddings.position_embedding", roles::vision_positions, {side * side, width});
  model.stack({start + "encoder.layers.{}", "v.blk.{}"}, model.layers, [&](std::uint64_t) {
    model.add("layer_norm1", roles::vision_attention_norm, {width}).bias();
    model.add("self_attn.q_proj", roles::query, {width, width}).bias();
    model.add("self_attn.k_proj", roles::key, {width, width}).bias();
    model.add("self_attn.v_proj", roles::value, {width, width}).bias();
    model.add("self_attn.out_proj", roles::vision_attention_output, {width, width}).bias();
    model.add("layer_norm2", roles::vision_feed_forward_norm, {width}).bias();
    model.add("mlp.fc1", roles::up, {model.inner, width}).bias();
    model.add("mlp.fc2", roles::down, {width, model.inner}).bias();
  });
  model.add(start + "post_layernorm", roles::vision_final_norm, {width}).bias();
  model.apart({start + "head.", "Gemma does not use the vision tower's pooling head"});
}

void export_siglip_pooling(GgufExport& out) {
  const char* key = "mm_tokens_per_image";
  const std::uint64_t tokens = out.outer->count_or(key, 256);
  const auto side = static_cast<std::uint64_t>(std::sqrt(static_cast<double>(tokens)));
  const std::uint64_t patches = siglip_patches_a_side(out.config);
  out.require(side > 0 && side * side == tokens && patches >= side && patches % side == 0, key,
              "a square whose side divides the patches along a side of the image", out.outer);
  out.keys["vision.projector.scale_factor"] = patches / side;
}

void export_siglip_images(GgufExport& out) {
  ImageProcessor images(
      out, R"({"image_mean": 0.5, "image_std": 0.5, "size": {"height": 224, "width": 224}})");
  images.export_with([&](Settings& settings) {
    const std::uint64_t size = out.config.size("image_size");
    if (settings.value("size").is_object()) {
      for (const char* side : {"height", "width"})
        images.expect(settings.inner("size"), side, size);
    } else {
      images.expect(settings, "size", size);
    }
    // Pillow's number for bilinear.
    images.expect(settings, "resample", 2);
    images.expect(settings, "do_pan_and_scan", false);
    settings.ignore(
        "pan_and_scan_min_crop_size pan_and_scan_max_num_crops pan_and_scan_min_ratio_to_activate");
  });
}

}  // namespace

constexpr Family gemma3_vision{
    .gguf = "clip",
    .like = &vision_tower,
    .defaults = R"({"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,
        "num_attention_heads": 12, "image_size": 224, "patch_size": 16, "layer_norm_eps": 1e-6})",
    .fixed = R"({"model_type": "siglip_vision_model", "num_channels": 3,
        "hidden_act": ["gelu_pytorch_tanh", "gelu_new"]})",
    .harmless = "vision_use_head",
    .counts = "image_size=vision.image_size",
    .reals = "layer_norm_eps=vision.attention.layer_norm_epsilon",
    .tensors =
        [](Layout& model) {
          model.either({[&] { add_siglip(model, "vision_tower.vision_model."); },
                        [&] { add_siglip(model, "vision_tower."); }});
          model.add("multi_modal_projector.mm_soft_emb_norm", siglip_output_norm, {model.width})
              .change(plus_one());
          // llama.cpp takes this one as it is stored, with its inputs first.
          model
              .add("multi_modal_projector.mm_input_projection_weight", siglip_projection,
                   {model.width, model.config.size("text_hidden_size")})
              .bare();
        },
    .to_gguf =
        [](GgufExport& out) {
          export_vision_tower(out, "gemma3");
          require_wider_feed_forward(out);
          out.keys["use_gelu"] = true;
          export_siglip_pooling(out);
          export_siglip_images(out);
        },
};

}  // namespace tensorkeep::families
