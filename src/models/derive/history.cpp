#include "models/derive/history.hpp"

#include <set>

#include <cmath>
#include <map>

#include "transforms/blocks/encoded_tensor.hpp"
#include "transforms/views/cast_losses.hpp"

namespace tensorkeep {
namespace {

QuantizedTensor describe_error(const QuantizedWeight& weight, const LossTally& tally) {
  const Loss loss = tally.total();
  const auto root_of = [&](double total) {
    return total > 0 ? std::sqrt(loss.squared_error / total) : 0;
  };
  return {weight.name,
          weight.scheme,
          weight.type.shape,
          weight.bits(),
          root_of(static_cast<double>(loss.count)),
          root_of(loss.squared_values)};
}

}  // namespace

const History& history_of(const Model& model) {
  static const History none;
  return model.history ? *model.history : none;
}

History& change_history(Model& model) {
  const auto own = std::make_shared<History>(history_of(model));
  model.history = own;
  return *own;
}

Origin origin_of(const Model& model, std::size_t position) {
  const std::string& name = model.checkpoint.tensors[position].name;
  const auto& origins = history_of(model).origins;
  const bool is_known = origins && position < origins->size() && (*origins)[position].name == name;
  return is_known ? (*origins)[position] : Origin{name, name};
}

Report report_on(const Model& model) {
  const History& history = history_of(model);
  const Checkpoint& checkpoint = model.checkpoint;
  Report report{.format = model.history ? history.input.format : model.format,
                .skipped = checkpoint.skipped,
                .deselected = history.deselected,
                .unsafe_imports = model.unsafe_imports,
                .left_alone = history.left_alone,
                .changed = history.changed};
  std::map<std::string_view, const QuantizedWeight*> by_codes;
  for (const QuantizedWeight& weight : checkpoint.quantized) {
    if (!weight.parts.empty()) by_codes.emplace(weight.parts.front(), &weight);
  }
  report.tensors.reserve(checkpoint.tensors.size());
  for (const auto& [name, tensor] : checkpoint.tensors) {
    Origin origin = origin_of(model, report.tensors.size());
    ConvertedTensor row{name, std::move(origin.input_name), tensor.type()};
    for (const auto& losses : origin.losses) {
      row.overflowed += losses->overflowed;
      row.underflowed += losses->underflowed;
    }
    report.tensors.push_back(std::move(row));
    const auto weight = by_codes.find(name);
    const bool is_codes = weight != by_codes.end();
    const bool is_blocks = is_codes && weight->second->blocks;
    report.bytes += is_blocks ? weight->second->stored_bytes : tensor.bytes();
    if (is_codes && origin.tally)
      report.quantized.push_back(describe_error(*weight->second, *origin.tally));
  }
  return report;
}

void add_unsafe_imports(const Model& other, Model& model) {
  for (const std::string& name : other.unsafe_imports) {
    if (std::ranges::count(model.unsafe_imports, name) == 0) model.unsafe_imports.push_back(name);
  }
}

void remove_repeats(std::vector<Note>& notes) {
  std::set<std::pair<std::string, std::string>> seen;
  std::erase_if(notes,
                [&](const Note& note) { return !seen.emplace(note.name, note.reason).second; });
}

}  // namespace tensorkeep
