#include "formats/executorch/quantized_calls.hpp"

#include <set>

namespace tensorkeep::executorch {
namespace {

// From program.fbs.
// clang-format off
struct PlanSlot { static constexpr Slot chains = 5, operators = 6; };
struct OperatorSlot { static constexpr Slot name = 0; };
struct ChainSlot { static constexpr Slot instructions = 2; };
struct InstructionSlot { static constexpr Slot type = 0, call = 1; };
struct KernelCallSlot { static constexpr Slot operator_index = 0, arguments = 1; };
// clang-format on
constexpr unsigned kernel_call = 1;

std::set<std::uint64_t> quantized_operators(const Tables& operators) {
  std::set<std::uint64_t> found;
  for (std::uint64_t at = 0; at < operators.size(); ++at) {
    const std::string name = operators.at(at).text(OperatorSlot::name);
    if (name.find("quantize") != std::string::npos) found.insert(at);
  }
  return found;
}

}  // namespace

std::vector<std::vector<std::int32_t>> quantized_calls(const Table& method) {
  std::vector<std::vector<std::int32_t>> calls;
  const std::set<std::uint64_t> wanted = quantized_operators(method.tables(PlanSlot::operators));
  const Tables chains = method.tables(PlanSlot::chains);
  for (std::uint64_t chain = 0; chain < chains.size() && !wanted.empty(); ++chain) {
    const Tables instructions = chains.at(chain).tables(ChainSlot::instructions);
    for (std::uint64_t at = 0; at < instructions.size(); ++at) {
      const Table instruction = instructions.at(at);
      if (instruction.number<std::uint8_t>(InstructionSlot::type) != kernel_call) continue;
      const Table call = instruction.required(InstructionSlot::call);
      if (wanted.contains(call.number<std::uint32_t>(KernelCallSlot::operator_index)))
        calls.push_back(call.numbers<std::int32_t>(KernelCallSlot::arguments));
    }
  }
  return calls;
}

void add_scales(const std::vector<std::string>& names, Collector& out) {
  // The first argument is the input. A weight's codes are that or the next, before their scales.
  std::string codes;
  for (std::size_t at = 0; at < names.size(); ++at) {
    const Tensor* tensor = out.checkpoint().tensors.find(names[at]);
    if (tensor == nullptr) continue;
    const DType dtype = tensor->dtype();
    if (at == 0 ? !is_wide_float(dtype) : codes.empty() && at == 1 && dtype_bits(dtype) == 8) {
      codes = names[at];
    } else if (at > 0) {
      out.add_scale(names[at], codes);
    }
  }
}

}  // namespace tensorkeep::executorch
