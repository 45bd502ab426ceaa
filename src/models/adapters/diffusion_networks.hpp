#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/adapters/diffusion_modules.hpp"
#include "tensorkeep/model.hpp"

// A pipeline or a single file holds several networks, and a prefix says which one a name is in.
namespace tensorkeep::adapters::diffusion {

/// What a network does in its pipeline. Text encoders are numbered as SDXL and SD 3 number them.
enum class Duty : std::uint8_t { unknown, denoiser, text_1, text_2, text_3 };

inline bool encodes_text(Duty duty) { return duty >= Duty::text_1; }

struct Network {
  /// With its dot. Empty for the tensors that have no known prefix.
  std::string prefix;
  Duty duty = Duty::unknown;
  Modules modules = {};
};

/// The last has no prefix, and may have no modules.
std::vector<Network> networks_of(const Model& base);

/// One way to take an adapter's name for a module apart.
struct Reading {
  /// With the dot or underscore that ends it.
  std::string_view prefix;
  Duty duty = Duty::unknown;
  std::string_view rest;
};

/// One for each prefix that `module` may have, and last the one with none. They point into it.
std::vector<Reading> readings_of(std::string_view module);

}  // namespace tensorkeep::adapters::diffusion
