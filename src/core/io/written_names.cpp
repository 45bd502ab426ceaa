#include "core/io/written_names.hpp"

#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/platform/file.hpp"
#include "core/platform/random.hpp"

namespace tensorkeep {
namespace {

bool is_ascii(char letter) { return static_cast<unsigned char>(letter) < 0x80; }

/// Without its letters. An accented one can be stored as a plain one and a mark, and "ß" as "ss".
std::string outline_of(const std::string& name) {
  std::string outline = lower_case(name);
  std::erase_if(outline,
                [](char letter) { return !is_ascii(letter) || (letter >= 'a' && letter <= 'z'); });
  return outline;
}

bool may_be_one_name(const std::string& left, const std::string& right) {
  return !std::ranges::all_of(left + right, is_ascii) || lower_case(left) == lower_case(right);
}

/// Which of `others` opens a file that was created as `name`; null if none does.
const std::string* find_same_file(const std::filesystem::path& folder, const std::string& name,
                                  const std::set<std::string>& others) {
  const auto is_suspect = [&](const std::string& other) { return may_be_one_name(name, other); };
  if (std::ranges::none_of(others, is_suspect)) return nullptr;
  const std::string start = fmt::format(".tensorkeep-{:016x}", platform::random_bits());
  const auto trial = [&](const std::string& end) {
    return folder / platform::path_of(start + end + ".tmp");
  };
  const bool can_ask = static_cast<bool>(platform::File::create(trial(name), 0600));
  const auto found = std::ranges::find_if(others, [&](const std::string& other) {
    if (!is_suspect(other)) return false;
    return can_ask ? static_cast<bool>(platform::File::open_to_read(trial(other)))
                   : lower_case(other) == lower_case(name);
  });
  if (can_ask) platform::remove_file(trial(name));
  return found == others.end() ? nullptr : &*found;
}

}  // namespace

void WrittenNames::add(const std::filesystem::path& folder, const std::string& name) {
  std::set<std::string>& alike = alike_[{folder, outline_of(name)}];
  if (alike.contains(name)) return;
  if (const std::string* other = find_same_file(folder, name, alike)) {
    fail(ErrorCode::invalid_argument,
         "{} would overwrite {}, since the output's file system takes the two names for one. "
         "Rename one of them, or save to a file system that tells upper and lower case apart",
         quote(name), quote(*other));
  }
  alike.insert(name);
}

}  // namespace tensorkeep
