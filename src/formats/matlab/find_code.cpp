#include "formats/code/in_formats.hpp"
#include "formats/format.hpp"

namespace tensorkeep {

extern const Format matlab_format;

void code::find_in_matlab(const SourcePtr& source, Findings& out) {
  out.checked("function handles outside objects");
  Collector found(source, nullptr, {.skip_unsupported = true});
  matlab_format.import(source, found);
  for (const auto& skipped : found.checkpoint().skipped) {
    if (skipped.reason != "a function handle") continue;
    out.add({"matlab_function", "matlab." + skipped.name, "MATLAB, when the program calls it"});
  }
}

}  // namespace tensorkeep
