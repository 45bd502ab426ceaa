#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/state/saved_state.hpp"
#include "tensorkeep/report.hpp"

namespace tensorkeep::to_torch {

/// Where a walk through a state is, and what it has remarked there. Equal remarks on places that
/// differ only in their numbers make one note.
class Places {
 public:
  /// Inside the value of a key, or of a position if the key is null. The key outlives the step.
  void enter(const state::Value* key, std::size_t position) { steps_.push_back({key, position}); }
  void leave() { steps_.pop_back(); }
  std::string here() const { return text(false); }

  void remark(std::string reason);
  std::vector<Note> notes() const;

 private:
  struct Step {
    const state::Value* key;
    std::size_t position;
  };
  struct Group {
    std::string first_place;
    std::string pattern;
    std::string reason;
    std::uint64_t count = 0;
  };

  std::string text(bool hides_numbers) const;

  std::vector<Step> steps_;
  std::vector<Group> groups_;
  /// By pattern and reason.
  std::map<std::pair<std::string, std::string>, std::size_t> positions_;
};

}  // namespace tensorkeep::to_torch
