#pragma once

#include <optional>
#include <string>

#include "tensorkeep/model.hpp"

// Whether weights mean the same under the config that they are about to lie beside.
namespace tensorkeep {

/// The settings of quantization in a folder, which may be null. Empty if it has none, or if they
/// cannot be read.
std::string settings_text(const Folder* folder);

/// A warning if a quantized weight would no longer be recognised in `folder`, which may be null.
/// Throws if one would be decoded to other values.
std::optional<Note> check_reading(const Checkpoint& weights, const Folder* folder);

/// For weights that go into the folder `there` without a config. `own` holds the config that
/// describes them, or is null. With `is_main`, libraries will take them for that folder's model.
/// Throws if the config there contradicts them.
void check_foreign_config(const Checkpoint& weights, const Folder* own, const Folder& there,
                          bool is_main, Report& report);

}  // namespace tensorkeep
