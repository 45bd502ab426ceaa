#include "app/scan/stray_pickles.hpp"

#include <algorithm>
#include <cctype>

#include "core/base/content_fault.hpp"
#include "formats/containers/pickle/imports.hpp"

namespace tensorkeep::scanning {
namespace {

/// Other formats spell an import by chance, but never one that could succeed.
bool could_be_imported(const pickle::Imports::value_type& entry) {
  return std::ranges::all_of(entry.first, [](unsigned char each) {
    return std::isalnum(each) != 0 || each == '_' || each == '.';
  });
}

}  // namespace

bool StrayPickles::does_something() const {
  return has_ended || std::ranges::any_of(imports, [](const auto& entry) {
           return entry.second.called || entry.second.changed;
         });
}

std::size_t length_of_idle_lines(std::string_view start) {
  if (!start.starts_with('c')) return 0;
  const std::size_t first = start.find('\n');
  const std::size_t second = first == std::string_view::npos ? first : start.find('\n', first + 1);
  const bool stops = second != std::string_view::npos && start.substr(second + 1).starts_with('.');
  // A real pickle would end here, and text goes on to a line's end.
  return stops && start.size() > second + 2 && start.find('\0') == std::string_view::npos
             ? second + 2
             : 0;
}

StrayPickles read_stray_pickles(const std::shared_ptr<const Source>& source, std::uint64_t offset,
                                unsigned most_pickles) {
  StrayPickles found;
  if (peek(*source, offset, 1) == "P") return found;  // a persistent id stops every loader
  try {
    Cursor cursor(source, offset);
    for (unsigned count = 0; count < most_pickles && cursor.remaining() > 0; ++count) {
      pickle::read(cursor, found.imports);
      found.has_ended = true;
    }
  } catch (const Error& error) {
    if (!is_fault_of_content(error)) throw;
    if (error.code() != ErrorCode::corrupt) found.doubt = error;
  }
  // A name can be computed only by something that was imported.
  const bool can_compute = std::ranges::any_of(found.imports, could_be_imported);
  // Python has stopped before we did, at an import that failed.
  if (!found.imports.empty() && !can_compute) found.doubt.reset();
  std::erase_if(found.imports, [&](const auto& entry) {
    return !could_be_imported(entry) && !(can_compute && entry.first == pickle::computed_name);
  });
  return found;
}

}  // namespace tensorkeep::scanning
