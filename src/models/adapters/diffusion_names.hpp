#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "models/adapters/landing.hpp"
#include "tensorkeep/model.hpp"

namespace tensorkeep::adapters {

/// Finds the modules of kohya's, Diffusers' and ComfyUI's adapters in a pipeline, one component of
/// it, or a single file.
class DiffusionNames {
 public:
  /// `base` has floats, and must outlive this.
  explicit DiffusionNames(const Model& base);
  DiffusionNames(const DiffusionNames&) = delete;
  DiffusionNames& operator=(const DiffusionNames&) = delete;
  ~DiffusionNames();

  /// `module` is a name in the adapter without its ending, such as ".lora_down.weight", and it has
  /// this many `outputs`. Empty if the base has no such module. Throws if the name fits two, or if
  /// the module is a part of a weight, or several weights, and has another number of outputs.
  std::vector<Landing> find(std::string_view module, std::uint64_t outputs) const;
  /// What to tell a user about a module that was not found, if more is known than that, such as
  /// that the base has no text encoder. A sentence with no full stop, or empty.
  std::string hint_for(std::string_view module) const;

 private:
  class Index;
  std::unique_ptr<const Index> index_;
};

}  // namespace tensorkeep::adapters
