#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "models/architectures/family.hpp"
#include "models/config/model_config.hpp"

namespace tensorkeep::families {

/// A config, read by its family.
class Architecture {
 public:
  /// `unknown` words the error for a `model_type` that is not in the table, with `{}` for that.
  Architecture(const EditableJson& config, std::string_view unknown);
  Architecture(const JsonDocument& config, std::string_view unknown);

  /// That of the text model.
  const Family& family() const { return *family_; }
  /// Null unless the text model is a part of a larger one.
  const Family* wrapper() const { return wrapper_; }
  Settings& outer_settings() const { return *root_; }
  const Layout& layout() const { return *layout_; }
  /// Whether the head is the embedding.
  bool is_tied() const { return is_tied_; }

  /// A stored tensor's name as the layout has it: with no prefix, and with today's endings.
  std::string short_name(std::string_view stored) const;
  /// What Transformers puts before the names of the text model by itself.
  std::string prefix() const;
  /// The paths of the keys that nothing has read, and that are not known to be harmless.
  std::vector<std::string> unknown_keys() const;

 private:
  std::unique_ptr<Settings> root_;
  Settings* text_;
  const Family* family_ = nullptr;
  const Family* wrapper_ = nullptr;
  std::unique_ptr<Layout> layout_;
  std::vector<std::string> prefixes_;
  bool is_tied_ = false;
};

/// Ignores what is harmless in any config, and in those of `family`.
void ignore_harmless(const Family& family, Settings& settings);

}  // namespace tensorkeep::families
