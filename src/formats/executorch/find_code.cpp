#include "core/base/limits.hpp"
#include "core/io/read_text.hpp"
#include "formats/code/in_formats.hpp"
#include "formats/code/words.hpp"
#include "formats/containers/flatbuffer.hpp"

namespace tensorkeep::code {

void find_in_executorch(const SourcePtr& source, Findings& out) {
  static const Words libraries(
      "aten executorch_prim dim_order_ops quantized_decomposed llama torchao cadence cortex_m");
  // These take a graph. Others, such as CudaBackend, take native code.
  static const Words backends("XnnpackBackend VulkanBackend CoreMLBackend MPSBackend");
  constexpr flatbuffer::Slot methods_slot = 1, operators_slot = 6, delegates_slot = 7;
  if (peek(*source, 4, 2) == "FT") return;  // only data
  out.checked("custom operators and delegates");
  const flatbuffer::Tables methods = flatbuffer::root(source).tables(methods_slot);
  std::uint64_t count = 0;
  const auto for_each_name = [&](const flatbuffer::Tables& tables, const auto& visit) {
    check_per_tensor(count += tables.size() + 1, 1, "operators and delegates");
    for (std::uint64_t at = 0; at < tables.size(); ++at)
      visit(tables.at(at).text(0).substr(0, 1000));
  };
  for (std::uint64_t at = 0; at < methods.size(); ++at) {
    for_each_name(methods.at(at).tables(operators_slot), [&](const std::string& name) {
      if (libraries.has(name.substr(0, name.find("::")))) return;
      out.add({"executorch_operator", name, "an ExecuTorch runtime that links the operator"});
    });
    for_each_name(methods.at(at).tables(delegates_slot), [&](const std::string& name) {
      if (backends.has(name)) return;
      out.add({"executorch_delegate", "executorch." + name,
               "an ExecuTorch runtime with that backend, which runs what was compiled for it"});
    });
  }
}

}  // namespace tensorkeep::code
