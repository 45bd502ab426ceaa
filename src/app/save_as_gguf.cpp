#include <map>

#include "app/destination.hpp"
#include "app/read_from.hpp"
#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/tensor/text_tensor.hpp"
#include "formats/containers/gguf.hpp"
#include "models/derive/history.hpp"
#include "models/gguf/file_types.hpp"
#include "stores/locations/location.hpp"

namespace tensorkeep {
namespace {

void set_text(gguf::Header& header, const std::string& key, const std::string& text) {
  const gguf::Value* old = header.find(key);
  if ((old != nullptr && old->kind != gguf::Kind::text) || key == "general.alignment" ||
      key.starts_with("split.") || key.empty())
    fail(ErrorCode::invalid_argument, "the GGUF key {} is not text, and only text can be set",
         quote(key));
  header.set(key, gguf::Value::text(text));
}

/// `input_names` outlives the plan.
FilePlan plan_gguf(const Model& model, gguf::Header header, std::vector<std::string>& input_names) {
  std::map<std::string_view, const QuantizedWeight*> quantized;
  for (const QuantizedWeight& weight : model.checkpoint.quantized)
    quantized.emplace(weight.name, &weight);
  input_names.reserve(model.checkpoint.tensors.size());

  FilePlan file;
  for (const auto& [name, tensor] : model.checkpoint.tensors) {
    const auto found = quantized.find(name);
    const QuantizedWeight* weight = found != quantized.end() ? found->second : nullptr;
    const BlockType& type =
        weight != nullptr ? *std::ranges::find(block_types(), weight->scheme, &BlockType::name)
                          : *plain_block_type(tensor.dtype());
    const Tensor& bytes = weight != nullptr ? *weight->blocks : tensor;
    header.tensors.push_back(
        {name, tensor.shape(), static_cast<std::uint32_t>(type.id), file.size});
    input_names.push_back(origin_of(model, input_names.size()).input_name);
    file.placements.push_back(
        {read_from(history_of(model).input.name, bytes), input_names.back(), file.size});
    // As a placement, so that a pipe gets it too.
    const std::uint64_t end = file.size + bytes.bytes();
    file.size = round_up(end, header.alignment());
    file.placements.push_back({text_tensor(std::string(file.size - end, '\0')), std::nullopt, end});
  }
  const Tensor start = text_tensor(gguf::header_bytes(header));
  for (Placement& placement : file.placements) placement.offset += start.bytes();
  file.placements.insert(file.placements.begin(), {start});
  file.size += start.bytes();
  return file;
}

}  // namespace

Stats save_as_gguf(const Model& exported, const Location& file, const SaveModelOptions& options) {
  gguf::Header header = *history_of(exported).gguf;
  for (const auto& [key, value] : options.metadata) set_text(header, key, value);
  std::vector<std::string> input_names;
  FilePlan plan = plan_gguf(exported, std::move(header), input_names);
  if (options.dry_run) return {};
  Staged staged = stage_file(std::move(plan), file, {options.durable, options.transfer});
  staged.commit();
  return staged.stats();
}

bool is_gguf_name(const Location& file) { return lower_case(file.extension()) == ".gguf"; }

void check_gguf_output(const Model& model, const Location& file, const SaveModelOptions& options) {
  if (options.checksum)
    fail(ErrorCode::invalid_argument, "only safetensors files can have checksums. Use `hash`");
  if (options.max_shard_bytes)
    fail(ErrorCode::invalid_argument, "GGUF is written as one file. Cut it with llama-gguf-split");
  for (const ModelFile& each : model.files) {
    if (is_same_place(each.name, file))
      fail(ErrorCode::invalid_argument,
           "it is the input, which would be lost. Choose another output");
  }
  if (!options.force) refuse_existing(file);
}

}  // namespace tensorkeep
