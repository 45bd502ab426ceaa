#include "formats/code/searches.hpp"
#include "formats/code/words.hpp"
#include "formats/containers/protobuf.hpp"

namespace tensorkeep::code {

void judge_paddle_operation(std::string_view operation, Findings& out) {
  static const Words active("py_func py_func_ read_file save save_combine load load_combine");
  if (!active.has(operation)) return;
  out.add(
      {"paddle_operation", "paddle." + std::string(operation), "Paddle, when it runs the program"});
}

void find_in_paddle_program(const std::shared_ptr<const Source>& source, Findings& out) {
  out.checked("Paddle's operations for Python and files");
  // The numbers are those of framework.proto.
  Message(source).for_each(1, [&](const Message& block) {
    block.for_each(4, [&](const Message& step) { judge_paddle_operation(step.text(3), out); });
  });
}

}  // namespace tensorkeep::code
