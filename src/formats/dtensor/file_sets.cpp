#include "formats/dtensor/file_sets.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::dtensor {
namespace {

constexpr std::string_view digits = "0123456789";
constexpr auto saved_endings = std::to_array<std::string_view>({".pt", ".pth", ".bin", ".ckpt"});
constexpr auto rank_words = std::to_array<std::string_view>({"rank", "shard", "dp", "tp", "pp"});
constexpr auto training_words = std::to_array<std::string_view>(
    {"optim", "extra_state", "rng", "random_state", "scheduler", "scaler", "dataloader"});
constexpr std::size_t max_unlisted_ranks = 1 << 16;

struct Number {
  std::size_t start;
  std::size_t size;
  bool is_called_rank;
};

/// Those that follow a word for a rank or, if there is none, the last.
std::vector<Number> rank_numbers_in(std::string_view name) {
  std::vector<Number> numbers;
  for (std::size_t at = name.find_first_of(digits); at != std::string_view::npos;) {
    const std::size_t end = std::min(name.find_first_not_of(digits, at), name.size());
    std::string before = lower_case(name.substr(0, at));
    before.erase(before.find_last_not_of("_-.=") + 1);
    const auto precedes = [&](std::string_view word) { return before.ends_with(word); };
    numbers.push_back({at, end - at, std::ranges::any_of(rank_words, precedes)});
    at = name.find_first_of(digits, end);
  }
  if (std::ranges::none_of(numbers, &Number::is_called_rank))
    return numbers.empty() ? numbers : std::vector{numbers.back()};
  std::erase_if(numbers, [](const Number& number) { return !number.is_called_rank; });
  return numbers;
}

}  // namespace

std::string pattern_of(std::string_view name) {
  const auto ends = [&](std::string_view ending) { return name.ends_with(ending); };
  if (name.starts_with('.') || std::ranges::none_of(saved_endings, ends)) return {};
  std::string pattern;
  std::size_t done = 0;
  for (const Number& number : rank_numbers_in(name)) {
    pattern.append(name.substr(done, number.start - done)) += '*';
    done = number.start + number.size;
  }
  return done == 0 ? pattern : pattern.append(name.substr(done));
}

bool names_a_rank(std::string_view name) {
  return !pattern_of(name).empty() && rank_numbers_in(name).front().is_called_rank;
}

std::vector<FileSet> file_sets_in(const Listing& listing) {
  std::map<std::string, std::vector<std::string>> by_pattern;
  for (const FolderEntry& entry : listing) {
    const std::string pattern = entry.is_folder ? "" : pattern_of(entry.name);
    if (!pattern.empty()) by_pattern[pattern].push_back(entry.name);
  }
  std::vector<FileSet> sets;
  for (auto& [pattern, names] : by_pattern) {
    std::ranges::stable_sort(names, {}, &std::string::size);
    sets.push_back({pattern, std::move(names)});
  }
  return sets;
}

FileSet file_set_of(const Folder& folder, const std::string& name) {
  FileSet own{pattern_of(name), {name}};
  if (own.pattern.empty()) return {name, {name}};
  if (folder.lists_everything()) {
    for (FileSet& set : file_sets_in(folder.list())) {
      if (set.pattern == own.pattern) return std::move(set);
    }
    return own;
  }
  const Number number = rank_numbers_in(name).back();
  const std::size_t width = name[number.start] == '0' ? number.size : 1;
  std::vector<std::string> names;
  while (names.size() < max_unlisted_ranks) {
    std::string next = name;
    next.replace(number.start, number.size, fmt::format("{:0{}}", names.size(), width));
    if (!folder.open_if_there(next)) break;
    names.push_back(std::move(next));
  }
  if (std::ranges::count(names, name) > 0) own.names = std::move(names);
  return own;
}

bool is_training_set(const FileSet& set) {
  const std::string pattern = lower_case(set.pattern);
  return pattern.starts_with("data_") ||
         std::ranges::any_of(training_words, [&](std::string_view word) {
           return pattern.find(word) != std::string::npos;
         });
}

void check_world_size(const FileSet& set) {
  constexpr std::string_view word = "world_size_";
  const std::size_t at = set.pattern.find(word);
  if (at == std::string::npos) return;
  const std::string_view rest = std::string_view(set.pattern).substr(at + word.size());
  const auto size = parse_count(rest.substr(0, rest.find_first_not_of(digits)));
  if (!size || *size == set.names.size()) return;
  fail(ErrorCode::not_found,
       "{} saved {}, and the folder has {}. Gather the files of all ranks in the one folder",
       count_of(*size, "rank"), quote(set.pattern), count_of(set.names.size(), "such file"));
}

}  // namespace tensorkeep::dtensor
