#include "app/scan/allowed.hpp"

#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/glob.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "formats/text/encoding.hpp"
#include "stores/locations/location.hpp"
#include "tensorkeep/scan.hpp"

namespace tensorkeep {

bool scanning::is_allowed(std::span<const std::string> allow, const std::string& name,
                          const pickle::Import& use) {
  // To pass a class is not to let a file rewrite it, or choose another as it loads.
  if (use.changed || name.starts_with('<')) return false;
  // A dotted attribute leads from any module to any other, as in "team.layers" and "os.system".
  const bool takes_globs = !use.has_dotted_attribute && name.find('\0') == std::string::npos;
  const std::string modern = pickle::modern_name(name);
  return std::ranges::any_of(allow, [&](const std::string& each) {
    return each == name || each == modern || (takes_globs && is_glob_match(each, modern));
  });
}

bool scanning::is_allowed(std::span<const std::string> allow, const CodeFinding& finding) {
  // A glob that was written for imports must not pass a file of code with a like name.
  const std::string kind = finding.kind + ':';
  const bool takes_globs = finding.name.find('\0') == std::string::npos;
  return std::ranges::any_of(allow, [&](const std::string& each) {
    return each == finding.name || (takes_globs && each.starts_with(kind) &&
                                    is_glob_match(each.substr(kind.size()), finding.name));
  });
}

std::vector<std::string> read_allowed_names(const std::filesystem::path& location) {
  const Location path = resolved(location);
  const std::string content =
      with_file(path.text(), [&] { return read_text(*text::decoded(source_at(path))); });
  std::vector<std::string> names;
  for (std::string_view line : lines_of(content)) {
    line = trimmed(line);
    if (line.empty() || line.starts_with('#')) continue;
    names.emplace_back(trimmed(line.substr(0, std::min(line.find(" #"), line.find("\t#")))));
  }
  return names;
}

}  // namespace tensorkeep
