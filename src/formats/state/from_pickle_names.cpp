#include "formats/state/from_pickle_names.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/pickle/values.hpp"

namespace tensorkeep::state::unpickling {
namespace {

constexpr unsigned max_attribute_steps = 16;

// Python 3 writes Python 2's names too, under the protocols before 3. The first match decides.
constexpr auto older_starts = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"__builtin__:", "builtins:"},
    {"exceptions:", "builtins:"},
    {"copy_reg:", "copyreg:"},
    {"cPickle:", "pickle:"},
    {"Queue:", "queue:"},
    {"ConfigParser:", "configparser:"},
    {"StringIO:", "io:"},
    {"cStringIO:", "io:"},
    {"UserDict:", "collections:"},
    {"UserList:", "collections:"},
    {"UserString:", "collections:"},
    {"_abcoll:", "collections.abc:"},
    {"urlparse:", "urllib.parse:"},
    {"thread:", "_thread:"},
    {"numpy.core.", "numpy._core."},
    {"torch.tensor:", "torch._tensor:"},
});
constexpr auto older_names = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"__builtin__:long", "builtins:int"},
    {"__builtin__:unicode", "builtins:str"},
    {"__builtin__:basestring", "builtins:str"},
    {"__builtin__:unichr", "builtins:chr"},
    {"__builtin__:xrange", "builtins:range"},
    {"__builtin__:reduce", "functools:reduce"},
    {"__builtin__:intern", "sys:intern"},
    {"exceptions:StandardError", "builtins:Exception"},
    {"itertools:izip", "builtins:zip"},
    {"itertools:imap", "builtins:map"},
    {"itertools:ifilter", "builtins:filter"},
    {"itertools:ifilterfalse", "itertools:filterfalse"},
    {"itertools:izip_longest", "itertools:zip_longest"},
    {"UserDict:IterableUserDict", "collections:UserDict"},
});

bool is_name_part(std::string_view text) {
  return !text.empty() && text.find(':') == std::string_view::npos && is_utf8(text);
}

std::string name_of_global(pickle::Value global) {
  const auto [module, own] = global.module_and_name();
  if (!is_name_part(module) || !is_name_part(own)) {
    fail(ErrorCode::unsupported, "the pickle imports {}, which is not a module and a name in it",
         quote(global.text()));
  }
  std::string name = std::string(module).append(":").append(own);
  for (const auto& [old, modern] : older_names) {
    if (name == old) return std::string(modern);
  }
  for (const auto& [old, modern] : older_starts) {
    if (name.starts_with(old)) return name.replace(0, old.size(), modern);
  }
  return name;
}

std::optional<std::string> name_within(pickle::Value value, unsigned steps) {
  using pickle::Kind;
  // torch's older layouts give a module's class with its source text, which is only compared.
  if (value.kind() == Kind::persistent) value = value[0][value[0][0].text() == "module" ? 1 : 0];
  if (value.kind() == Kind::global) return name_of_global(value);

  const pickle::Value given = value.arguments();
  const bool is_attribute = given.size() == 2 && given[1].is_string() &&
                            pickle::maker_of(value) == "builtins.getattr" &&
                            is_name_part(given[1].text()) && value.state().kind() == Kind::none &&
                            value.size() == 0 && value.pair_count() == 0;
  if (!is_attribute || steps == max_attribute_steps) return std::nullopt;
  auto owner = name_within(given[0], steps + 1);
  if (owner) owner->append(".").append(given[1].text());
  return owner;
}

}  // namespace

std::optional<std::string> imported_name(pickle::Value value) { return name_within(value, 0); }

}  // namespace tensorkeep::state::unpickling
