#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tensorkeep/report.hpp"
#include "tensorkeep/tensorkeep.h"

struct tensorkeep_report {
  explicit tensorkeep_report(const tensorkeep::Report& report);

  std::uint64_t bytes;
  std::uint64_t deselected;
  /// For each `tensorkeep_note_kind`.
  std::array<std::vector<tensorkeep::Note>, TENSORKEEP_NOTE_QUANTIZED + 1> notes;
};
