#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "models/derive/map_weights.hpp"

namespace tensorkeep {

/// How an entry of a config names modules.
enum class Naming : std::uint8_t {
  /// A whole name, or its start, its end or any part of it.
  plain,
  /// A regular expression that matches at the start of a name.
  regex_start,
  /// One that matches all of it.
  regex_whole,
  /// One that matches its end, from after a dot.
  regex_end,
};

/// What a step did to the names of modules, and so what an entry that names some must become.
class ModuleMoves {
 public:
  using Rename = std::function<std::optional<std::string>(const std::string&)>;

  /// `module_of` takes a tensor's name. `rename` may be empty, and is as in `Draft`.
  ModuleMoves(const std::vector<Move>& moves,
              const std::function<std::string(const std::string&)>& module_of, Rename rename);

  /// Entries that name, after the step, exactly the modules that `entry` named before it. Empty if
  /// that cannot be worked out, as for a regular expression that only Python takes.
  std::optional<std::vector<std::string>> follow(const std::string& entry, Naming naming);
  /// Whether a module had this name before the step, and none has it or its tensors now.
  bool is_left_out(const std::string& module) const;

 private:
  using Matcher = std::function<bool(const std::string&)>;
  enum class Place : std::uint8_t { start, end, anywhere };

  std::optional<Matcher> matcher(const std::string& entry, Naming naming, Place place);
  Place place_of(const std::string& entry) const;
  std::set<std::string> matches_after(const Matcher& matches) const;
  std::string follow_unmatched(const std::string& entry) const;

  std::map<std::string, std::optional<std::string>> moves_;
  std::set<std::string> after_;
  Rename rename_;
  std::uint64_t name_bytes_ = 0;
  /// Patterns come from a file, so the work that they can ask for is bounded.
  std::uint64_t work_left_;
};

}  // namespace tensorkeep
