#include "app/config_fit.hpp"

#include <cerrno>
#include <map>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/tensor/packing.hpp"
#include "models/config/editable_json.hpp"
#include "models/schemes/recognise.hpp"
#include "models/schemes/settings.hpp"

namespace tensorkeep {
namespace {

/// A bucket may allow writing alone. Any other failure could hide a config that matters.
bool is_out_of_reach(const Error& error) {
  const int number = error.system_error();
  return error.code() == ErrorCode::corrupt || error.code() == ErrorCode::unsupported ||
         (error.code() == ErrorCode::io && (number == 0 || number == EACCES || number == EISDIR));
}

bool has_config(const Folder& folder) {
  try {
    return folder.open_if_there(config_name) != nullptr;
  } catch (const Error& error) {
    if (!is_out_of_reach(error)) throw;
    return false;
  }
}

[[noreturn]] void fail_foreign_config() {
  fail(
      ErrorCode::invalid_argument,
      "the config in that folder describes weights that are quantized differently, and these would "
      "be misread under it. Choose another folder, or convert the model's folder so that its own "
      "config goes with it");
}

}  // namespace

std::string settings_text(const Folder* folder) {
  try {
    const std::string text = quant::read_settings(folder).text();
    // Through the type that sorts its keys, as their order means nothing.
    return text.empty() ? text : json_text(nlohmann::json(parse_editable(text, "the config")));
  } catch (const Error& error) {
    if (!is_out_of_reach(error)) throw;
    return "";
  }
}

std::optional<Note> check_reading(const Checkpoint& weights, const Folder* folder) {
  if (weights.quantized.empty()) return std::nullopt;
  Checkpoint reread{weights.tensors, weights.metadata};
  recognise_quantized(reread, folder);
  if (reread.quantization_fault) reread.quantized.clear();
  std::map<std::string_view, const QuantizedWeight*> by_codes;
  for (const QuantizedWeight& weight : reread.quantized)
    by_codes.emplace(weight.parts.front(), &weight);

  for (const QuantizedWeight& weight : weights.quantized) {
    const auto found = by_codes.find(weight.parts.front());
    if (found == by_codes.end()) {
      return Note{
          weight.name,
          fmt::format("this {} weight is written as codes and scales, and the output does not "
                      "say how to decode it. {}",
                      weight.scheme,
                      weight.packing && weight.packing->is_declared
                          ? "Keep the input, which does, or dequantize it"
                          : "Keep its parts' names and its config, by writing a folder, or "
                            "dequantize it")};
    }
    // Importers do not say how they read their weights.
    const std::string reading = weight.packing ? weight.packing->reading : "";
    if (reading.empty() || reading == found->second->packing->reading) continue;
    throw make_error(
        ErrorCode::invalid_argument,
        "this {} weight would be decoded to other values where it is going, as the config "
        "there is not its own. Write it to a new folder, or dequantize it",
        weight.scheme)
        .in_tensor(weight.name);
  }
  return std::nullopt;
}

void check_foreign_config(const Checkpoint& weights, const Folder* own, const Folder& there,
                          bool is_main, Report& report) {
  const bool has_codes = !weights.quantized.empty() || weights.quantization_fault;
  if (!has_codes && !is_main) return;
  const std::string ours = settings_text(own);
  const std::string theirs = settings_text(&there);
  const bool is_described = is_main && has_config(there);
  // Codes that came with no config may be on their way to it.
  const bool may_be_theirs = ours.empty() && has_codes;
  if (ours != theirs && !may_be_theirs && (is_described || (is_main && !theirs.empty())))
    fail_foreign_config();

  if (weights.quantization_fault && !ours.empty() && ours != theirs) {
    if (!theirs.empty()) fail_foreign_config();
    report.left_alone.push_back(
        {config_name,
         "the quantized weights cannot be decoded without it. Write a folder to keep it"});
  }
  const auto unread = check_reading(weights, &there);
  if (unread && is_main && !theirs.empty() && ours != theirs) fail_foreign_config();
  if (unread) report.left_alone.push_back(*unread);
  if (is_described) {
    report.left_alone.push_back(
        {config_name,
         "the output's folder has one already, which did not come with these weights. "
         "Check that it describes them"});
  }
}

}  // namespace tensorkeep
