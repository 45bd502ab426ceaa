#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "models/architectures/family.hpp"

// What the vision projectors share. A projector is a family of its own, for `vision_config`.
namespace tensorkeep::families {

/// The usual sizes. `text_hidden_size` is the width of the text model.
extern const Family vision_tower;

namespace roles {

inline constexpr Role vision_positions{"v.position_embd"};
inline constexpr Role vision_attention_norm{"ln1"};
inline constexpr Role vision_attention_output{"attn_out"};
inline constexpr Role vision_feed_forward_norm{"ln2"};
inline constexpr Role vision_final_norm{"v.post_ln"};

}  // namespace roles

/// Writes the keys that each projector has, and checks its heads. `type` is llama.cpp's name.
void export_vision_tower(GgufExport& out, std::string_view type);
/// For a projector whose first files had the up and down matrices under each other's names.
void require_wider_feed_forward(const GgufExport& out);

/// How a model prepares its images, from `preprocessor_config.json` or `processor_config.json`.
class ImageProcessor {
 public:
  /// `defaults` is JSON: what Transformers' class takes for a key that is absent.
  ImageProcessor(GgufExport& out, std::string_view defaults);

  /// Writes the means and deviations, lets `read_others` answer for the family's own settings, and
  /// reports the rest.
  void export_with(const std::function<void(Settings&)>& read_others);
  /// Reports a setting that has another value than the one that llama.cpp works with.
  void expect(const Settings& settings, std::string_view key, const EditableJson& usual);
  void note(std::string_view path, std::string reason);

 private:
  /// False if the folder has no such file.
  bool open(const char* name);

  GgufExport& out_;
  std::string name_;
  std::string file_;
  std::optional<Settings> root_;
  Settings* settings_ = nullptr;
};

}  // namespace tensorkeep::families
