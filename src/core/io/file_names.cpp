#include "core/io/file_names.hpp"

#include <algorithm>
#include <array>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/platform/paths.hpp"

namespace tensorkeep {
namespace {

/// With any extension, and with spaces before that.
bool is_device_name(std::string_view name) {
  const std::string stem = lower_case(name.substr(0, name.find('.')));
  const std::string_view word = std::string_view(stem).substr(0, stem.find_last_not_of(' ') + 1);
  constexpr auto devices =
      std::to_array<std::string_view>({"con", "prn", "aux", "nul", "conin$", "conout$"});
  constexpr auto ports = std::to_array<std::string_view>(
      {"0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "\xC2\xB9", "\xC2\xB2", "\xC2\xB3"});
  if (word.starts_with("com") || word.starts_with("lpt"))
    return std::ranges::count(ports, word.substr(3)) > 0;
  return std::ranges::count(devices, word) > 0;
}

/// Such as "CONFIG~1.JSO", which is a second name of "config.json".
bool is_short_alias(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find('.'));
  const std::size_t tilde = stem.rfind('~');
  return tilde != std::string_view::npos && stem.size() <= 8 && name.size() <= stem.size() + 4 &&
         parse_count(stem.substr(tilde + 1));
}

bool is_special_part(std::string_view part) {
  if (part == ".") return false;
  const auto is_forbidden = [](char letter) {
    return static_cast<unsigned char>(letter) < ' ' ||
           std::string_view(R"(<>:"\|?*)").find(letter) != std::string_view::npos;
  };
  return std::ranges::any_of(part, is_forbidden) || part.ends_with('.') || part.ends_with(' ') ||
         is_device_name(part) || is_short_alias(part);
}

}  // namespace

std::vector<std::string_view> parts_of_name(std::string_view name) {
  std::vector<std::string_view> parts;
  while (!name.empty()) {
    const std::string_view part = name.substr(0, name.find('/'));
    if (!part.empty()) parts.push_back(part);
    name.remove_prefix(std::min(name.size(), part.size() + 1));
  }
  return parts;
}

std::string lexically_normal(std::string_view name) {
  const bool is_absolute = name.starts_with('/');
  std::vector<std::string_view> kept;
  bool names_folder = false;
  for (const std::string_view part : parts_of_name(name)) {
    names_folder = part == "." || part == "..";
    if (part == ".." && !kept.empty() && kept.back() != "..") {
      kept.pop_back();
    } else if (part != "." && !(part == ".." && is_absolute)) {
      kept.push_back(part);
    }
  }
  if (kept.empty()) return is_absolute ? "/" : name.empty() ? "" : ".";
  std::string normal = is_absolute ? "/" : "";
  for (const std::string_view part : kept) normal.append(part) += '/';
  if (kept.back() == ".." || !(names_folder || name.ends_with('/'))) normal.pop_back();
  return normal;
}

bool is_special_on_windows(std::string_view name) {
  return std::ranges::any_of(parts_of_name(name), is_special_part);
}

std::filesystem::path path_inside(const std::filesystem::path& folder, std::string_view name) {
  const std::filesystem::path inner = platform::path_of(name);
  // Bytes that are not UTF-8 would all become one replacement character.
  if (platform::has_windows_names &&
      (is_special_on_windows(name) || platform::text_of(inner) != name)) {
    fail(ErrorCode::unsafe_content,
         "{} cannot name a file inside a folder on Windows, which would take it for a device, a "
         "drive or another file. Rename that file, and what refers to it, on Linux or macOS",
         quote(name));
  }
  return folder / inner;
}

}  // namespace tensorkeep
