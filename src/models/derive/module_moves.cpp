#include "models/derive/module_moves.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/interruption.hpp"
#include "core/base/text.hpp"
#include "models/config/name_regex.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t most_work = 2'000'000'000;

std::string escaped(std::string_view text) {
  std::string out;
  for (const char each : text) {
    if (std::string_view(R"(\.^$*+?()[]{}|)").find(each) != std::string_view::npos) out += '\\';
    out += each;
  }
  return out;
}

/// Edits of `entry` that might do to it what turned `before` into `after`.
std::vector<std::string> edits_like(const std::string& entry, std::string_view before,
                                    std::string_view after, bool is_regex) {
  // Whole components, so that an edit is found in the entry as it was written.
  const auto shares_last = [&] {
    const std::string_view last = split_module(before).second;
    return !before.empty() && !after.empty() && last == split_module(after).second;
  };
  while (shares_last()) {
    before = split_module(before).first;
    after = split_module(after).first;
  }
  const auto dotted = [](std::string_view text) {
    return text.empty() ? "" : std::string(text) + ".";
  };
  const std::vector<std::pair<std::string, std::string>> changes{
      {dotted(before), dotted(after)},
      {std::string(before), std::string(after)},
      {std::string(split_module(before).second), std::string(split_module(after).second)}};

  std::vector<std::string> edits;
  for (const auto& [from, to] : changes) {
    for (const std::string& written : {from, escaped(from)}) {
      const std::size_t at = entry.find(written, is_regex && entry.starts_with('^') ? 1 : 0);
      if (at != std::string::npos)
        edits.push_back(
            std::string(entry).replace(at, written.size(), is_regex ? escaped(to) : to));
    }
  }
  return edits;
}

}  // namespace

ModuleMoves::ModuleMoves(const std::vector<Move>& moves,
                         const std::function<std::string(const std::string&)>& module_of,
                         Rename rename)
    : rename_(std::move(rename)), work_left_(most_work) {
  // Where the tensors of a module go different ways, its weight decides.
  for (const bool is_weight : {true, false}) {
    for (const auto& [before, after] : moves) {
      if (before.ends_with("weight") != is_weight) continue;
      auto& moved = moves_[module_of(before)];
      if (after && !moved) moved = module_of(*after);
      if (after) after_.insert(module_of(*after));
      name_bytes_ += before.size() + (after ? after->size() : 0);
    }
  }
}

bool ModuleMoves::is_left_out(const std::string& module) const {
  const auto found = moves_.find(module);
  return found != moves_.end() && !found->second && !after_.contains(module);
}

ModuleMoves::Place ModuleMoves::place_of(const std::string& entry) const {
  const std::string start = entry.ends_with('.') ? entry : entry + ".";
  const auto below = moves_.lower_bound(start);
  if (below != moves_.end() && below->first.starts_with(start)) return Place::start;
  const auto ends = [&](const auto& move) { return move.first.ends_with(entry); };
  return std::ranges::any_of(moves_, ends) ? Place::end : Place::anywhere;
}

std::optional<ModuleMoves::Matcher> ModuleMoves::matcher(const std::string& entry, Naming naming,
                                                         Place place) {
  InterruptionScope::poll();
  const std::uint64_t work = name_bytes_ * (naming == Naming::plain ? 1 : entry.size() + 1);
  if (work > work_left_) return std::nullopt;
  work_left_ -= work;

  if (naming == Naming::plain) {
    return [entry, place](const std::string& name) {
      if (place == Place::end) return name.ends_with(entry);
      if (place == Place::anywhere) return name.find(entry) != std::string::npos;
      return name == entry || name.starts_with(entry.ends_with('.') ? entry : entry + ".");
    };
  }
  const std::string whole = naming == Naming::regex_start ? "(?:" + entry + ").*"
                            : naming == Naming::regex_end ? R"((?:.*\.)?(?:)" + entry + ")"
                                                          : entry;
  return name_regex(whole);
}

std::set<std::string> ModuleMoves::matches_after(const Matcher& matches) const {
  std::set<std::string> found;
  std::ranges::copy_if(after_, std::inserter(found, found.end()), matches);
  return found;
}

/// Such as a head that is tied, and so has no tensor. A name with a capital is that of a class.
std::string ModuleMoves::follow_unmatched(const std::string& entry) const {
  const bool is_class = !entry.empty() && entry.front() >= 'A' && entry.front() <= 'Z';
  const auto renamed = rename_ && !is_class ? rename_(entry + ".weight") : std::nullopt;
  const std::string_view module = renamed ? split_module(*renamed).first : "";
  return module.empty() ? entry : std::string(module);
}

std::optional<std::vector<std::string>> ModuleMoves::follow(const std::string& entry,
                                                            Naming naming) {
  using Entries = std::vector<std::string>;
  const bool is_plain = naming == Naming::plain;
  if (const auto exact = moves_.find(entry); is_plain && exact != moves_.end())
    return exact->second ? Entries{*exact->second} : Entries();
  // The renaming may be what makes the tensors fit the config.
  if (is_plain && after_.contains(entry)) return Entries{entry};
  if (is_plain && work_left_ < name_bytes_) return std::nullopt;

  const Place place = is_plain ? place_of(entry) : Place::anywhere;
  const auto matches = matcher(entry, naming, place);
  if (!matches) return std::nullopt;
  std::set<std::string> wanted;
  const std::pair<const std::string, std::optional<std::string>>* example = nullptr;
  bool has_matched = false;
  for (const auto& move : moves_) {
    if (!(*matches)(move.first)) continue;
    has_matched = true;
    if (move.second) wanted.insert(*move.second);
    if (move.second && *move.second != move.first) example = &move;
  }
  const std::set<std::string> found = matches_after(*matches);
  if (!has_matched) return Entries{is_plain && found.empty() ? follow_unmatched(entry) : entry};
  if (found == wanted) return Entries{entry};

  if (example != nullptr) {
    for (const std::string& edit : edits_like(entry, example->first, *example->second, !is_plain)) {
      const auto edited = edit.empty() ? std::nullopt : matcher(edit, naming, place);
      if (edited && matches_after(*edited) == wanted) return Entries{edit};
    }
  }
  if (is_plain) return Entries(wanted.begin(), wanted.end());
  Entries names;
  std::ranges::transform(wanted, std::back_inserter(names), escaped);
  return names.empty() ? names : Entries{fmt::format("(?:{})$", fmt::join(names, "|"))};
}

}  // namespace tensorkeep
