#include "core/base/content_fault.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/containers/pickle/machine.hpp"
#include "formats/format.hpp"
#include "formats/pickle/plain_file.hpp"
#include "formats/pickle/walk.hpp"

namespace tensorkeep {
namespace {

bool probe(const Probe& file) {
  const auto& [source, start, name] = file;
  if (start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) return true;
  if (pickle::is_joblib_zfile(start)) return true;
  // Protocols 0 and 1 have no magic number, and start with a container or an import.
  if (start.find_first_of("(c]})") != 0) return false;
  if (name.ends_with(".pkl") || name.ends_with(".pickle") || name.ends_with(".joblib")) return true;
  pickle::Imports imports;
  try {
    Cursor cursor(source);
    pickle::read_as_joblib(cursor, imports);
    return true;
  } catch (const Error& error) {
    if (!is_fault_of_content(error)) throw;
    return false;
  }
}

void import_file(const SourcePtr& source, Collector& out) {
  Cursor cursor(pickle::without_joblib_zfile(source, out));
  collect_tensors(pickle::read_plain_file(cursor, out), "", {}, out);
  // A program may dump several objects into one file.
  for (std::uint64_t count = 2; cursor.remaining() > 0; ++count) {
    const std::uint64_t left = cursor.remaining();
    std::optional<pickle::Graph> graph;
    try {
      graph = pickle::read_plain_file(cursor, out);
    } catch (const Error& error) {
      if (!is_fault_of_content(error) || error.code() == ErrorCode::limit_exceeded) throw;
      fail(error.code(), "{} bytes follow its pickle, and are not another. {}", with_commas(left),
           "It is damaged, or its writer mixes pickles with other data");
    }
    collect_tensors(*graph, fmt::format("pickle{}", count), {}, out);
  }
}

}  // namespace

extern const Format pickle_format{.name = "pickle",
                                  .summary = "pickles of arrays, also joblib's and Paddle's",
                                  .endings = ".pkl .pickle .joblib .pdparams",
                                  .probe = probe,
                                  .import = import_file,
                                  .has_pickles = true};

}  // namespace tensorkeep
