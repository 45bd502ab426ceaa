#include "capi/report.hpp"

#include <fmt/format.h>

#include <utility>

#include "capi/arguments.hpp"
#include "core/base/text.hpp"

using namespace tensorkeep;
using namespace tensorkeep::capi;

tensorkeep_report::tensorkeep_report(const Report& report)
    : bytes(report.bytes), deselected(report.deselected) {
  std::vector<Note>& warnings = notes[TENSORKEEP_NOTE_WARNING] = report.left_alone;
  for (const ConvertedTensor& tensor : report.tensors) {
    notes[TENSORKEEP_NOTE_TENSOR].push_back(
        {tensor.name,
         fmt::format("{} {}", dtype_name(tensor.type.dtype), format_shape(tensor.type.shape))});
    for (const auto& [count, fate] :
         {std::pair(tensor.overflowed, "too large for the dtype"),
          std::pair(tensor.underflowed, "so small that they became 0")}) {
      if (count == 0) continue;
      warnings.push_back(
          {tensor.name, fmt::format("{} of its values were {}", with_commas(count), fate)});
    }
  }
  for (const Skipped& entry : report.skipped)
    notes[TENSORKEEP_NOTE_SKIPPED].push_back({entry.name, entry.reason});
  notes[TENSORKEEP_NOTE_CHANGED] = report.changed;
  for (const std::string& name : report.unsafe_imports) {
    notes[TENSORKEEP_NOTE_UNSAFE_IMPORT].push_back(
        {name, "unpickling would import it, and it is not known to be harmless. It was not run"});
  }
  for (const std::string& name : report.written)
    notes[TENSORKEEP_NOTE_FILE].push_back({name, "written"});
  for (const std::string& name : report.copied)
    notes[TENSORKEEP_NOTE_FILE].push_back({name, "copied"});
  for (const QuantizedTensor& weight : report.quantized)
    notes[TENSORKEEP_NOTE_QUANTIZED].push_back({weight.name, weight.scheme});
}

namespace {

const Note* note_at(const tensorkeep_report* report, tensorkeep_note_kind kind, size_t index) {
  return index < tensorkeep_report_count(report, kind) ? &report->notes[kind][index] : nullptr;
}

}  // namespace

void tensorkeep_report_free(tensorkeep_report* report) { delete report; }

uint64_t tensorkeep_report_bytes(const tensorkeep_report* report) {
  return report == nullptr ? 0 : report->bytes;
}

uint64_t tensorkeep_report_deselected(const tensorkeep_report* report) {
  return report == nullptr ? 0 : report->deselected;
}

size_t tensorkeep_report_count(const tensorkeep_report* report, tensorkeep_note_kind kind) {
  const bool is_known = report != nullptr && kind >= 0 && kind < std::ssize(report->notes);
  return is_known ? report->notes[kind].size() : 0;
}

const char* tensorkeep_report_name(const tensorkeep_report* report, tensorkeep_note_kind kind,
                                   size_t index, size_t* size) {
  const Note* note = note_at(report, kind, index);
  return give_text(note != nullptr ? &note->name : nullptr, size);
}

const char* tensorkeep_report_text(const tensorkeep_report* report, tensorkeep_note_kind kind,
                                   size_t index, size_t* size) {
  const Note* note = note_at(report, kind, index);
  return give_text(note != nullptr ? &note->reason : nullptr, size);
}
