#include "models/architectures/vision.hpp"

#include <cmath>

#include "core/base/fail.hpp"
#include "models/architectures/decoder.hpp"
#include "models/config/model_config.hpp"

namespace tensorkeep::families {
namespace {

constexpr std::size_t colours = 3;

// These say how arrays are passed, or are for videos, or follow from other settings. llama.cpp
// makes each image RGB.
constexpr Words harmless_for_images =
    "image_processor_type feature_extractor_type processor_class data_format input_data_format "
    "device disable_grouping return_tensors default_to_square do_convert_rgb crop_size pad_size "
    "image_seq_length video_processor";

/// One number may stand for all three.
std::vector<double> for_each_colour(const Settings& settings, const char* key) {
  std::vector<double> values = settings.value(key).is_number()
                                   ? std::vector<double>(colours, settings.number(key))
                                   : settings.numbers(key);
  if (values.size() != colours) settings.reject(key, "a number for each of red, green and blue");
  return values;
}

/// llama.cpp always divides by 255, so another scale goes into the means and the deviations.
void export_normalization(GgufExport& out, Settings& settings) {
  const double scale = 255 * (settings.flag("do_rescale") ? settings.number("rescale_factor") : 1);
  if (scale <= 0) settings.reject("rescale_factor", "more than 0");
  const bool normalizes = settings.flag("do_normalize");
  for (const auto& [key, neutral] : {std::pair{"image_mean", 0.0}, {"image_std", 1.0}}) {
    std::vector<double> values =
        normalizes ? for_each_colour(settings, key) : std::vector<double>(colours, neutral);
    for (double& value : values) {
      value /= scale;
      if (std::abs(value) > 1e30) settings.reject(key, "within the range of F32 after rescaling");
      if (neutral == 1 && value < 1e-30) settings.reject(key, "more than 0");
    }
    out.keys[std::string("vision.") + key] = values;
  }
  settings.ignore("rescale_factor image_mean image_std");
}

}  // namespace

constexpr Family vision_tower{
    .counts =
        "text_hidden_size=vision.projection_dim patch_size=vision.patch_size "
        "hidden_size=vision.embedding_length intermediate_size=vision.feed_forward_length "
        "num_hidden_layers=vision.block_count num_attention_heads=vision.attention.head_count",
};

void export_vision_tower(GgufExport& out, std::string_view type) {
  out.require(out.model.width % out.model.heads == 0, "num_attention_heads",
              "a number that divides hidden_size");
  require_even_heads(out);
  out.keys["has_vision_encoder"] = true;
  out.keys["projector_type"] = std::string(type);
}

void require_wider_feed_forward(const GgufExport& out) {
  // llama.cpp tells such files by the shape, and would swap square matrices.
  out.require(out.model.inner != out.model.width, "intermediate_size",
              "any size other than hidden_size");
}

ImageProcessor::ImageProcessor(GgufExport& out, std::string_view defaults) : out_(out) {
  if (open("processor_config.json") && root_->has("image_processor")) {
    settings_ = with_file(file_, [&] { return &root_->inner("image_processor"); });
  } else if (open("preprocessor_config.json")) {
    settings_ = &*root_;
  } else {
    throw Error(ErrorCode::not_found,
                "this file is missing, and the vision projector needs its means and deviations. "
                "Copy it from the original model")
        .in_file(out.folder->path_of("preprocessor_config.json"));
  }
  EditableJson usual{{"do_rescale", true}, {"rescale_factor", 1.0 / 255}, {"do_normalize", true}};
  usual.update(parse_editable(defaults, "a family"));
  for (const auto& [key, value] : usual.items()) settings_->set_default(key, value);
}

bool ImageProcessor::open(const char* name) {
  const auto config = ModelConfig::in(out_.folder, name);
  if (!config) return false;
  name_ = name;
  file_ = config->file();
  with_file(file_, [&] { root_.emplace(editable_copy(*config), "", "this file"); });
  return true;
}

void ImageProcessor::export_with(const std::function<void(Settings&)>& read_others) {
  with_file(file_, [&] {
    export_normalization(out_, *settings_);
    read_others(*settings_);
  });
  expect(*settings_, "do_resize", true);
  expect(*settings_, "do_center_crop", false);
  expect(*settings_, "do_pad", false);
  root_->ignore(harmless_for_images);
  settings_->ignore(harmless_for_images);
  for (const std::string& path : root_->unread())
    note(path, "this setting for images is not known, and is not written to GGUF");
}

void ImageProcessor::expect(const Settings& settings, std::string_view key,
                            const EditableJson& usual) {
  if (!settings.has(key) || settings.value(key) == usual) return;
  note(settings.path_of(key),
       fmt::format("llama.cpp prepares images as if this setting were {}", json_text(usual)));
}

void ImageProcessor::note(std::string_view path, std::string reason) {
  out_.notes.push_back({fmt::format("{}: {}", name_, path), std::move(reason)});
}

}  // namespace tensorkeep::families
