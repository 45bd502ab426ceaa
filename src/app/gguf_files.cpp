#include "app/gguf_files.hpp"

#include <algorithm>
#include <limits>
#include <map>

#include "app/read_from.hpp"
#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/tensor/text_tensor.hpp"
#include "models/derive/history.hpp"
#include "models/gguf/file_types.hpp"

namespace tensorkeep {
namespace {

/// llama.cpp takes each of the keys of a split in one type only.
template <class T>
gguf::Value split_value(gguf::Kind kind, std::size_t number) {
  gguf::Value value{kind};
  gguf::append_number(value.bytes, static_cast<T>(number));
  return value;
}

}  // namespace

GgufFiles::GgufFiles(const Model& model, gguf::Header keys, std::optional<std::uint64_t> max_bytes)
    : keys_(std::move(keys)) {
  std::map<std::string_view, const QuantizedWeight*> quantized;
  for (const QuantizedWeight& weight : model.checkpoint.quantized)
    quantized.emplace(weight.name, &weight);
  for (const auto& [name, tensor] : model.checkpoint.tensors) {
    const auto found = quantized.find(name);
    const QuantizedWeight* weight = found != quantized.end() ? found->second : nullptr;
    const BlockType& type =
        weight != nullptr ? *std::ranges::find(block_types(), weight->scheme, &BlockType::name)
                          : *plain_block_type(tensor.dtype());
    tensors_.push_back(
        {{name, tensor.shape(), static_cast<std::uint32_t>(type.id)},
         read_from(history_of(model).input.name, weight != nullptr ? *weight->blocks : tensor),
         origin_of(model, tensors_.size()).input_name});
  }
  if (max_bytes && plan(0).size > *max_bytes) cut(*max_bytes);
}

void GgufFiles::cut(std::uint64_t max_bytes) {
  const std::uint64_t alignment = keys_.alignment();
  const std::uint64_t later_header = gguf::unpadded_size(keys_of_part(1));
  std::uint64_t header = gguf::unpadded_size(keys_of_part(0));
  std::uint64_t data = 0;
  for (std::size_t index = 0; index < tensors_.size(); ++index) {
    const std::uint64_t own_entry = gguf::entry_size(tensors_[index].entry);
    const std::uint64_t own_data = round_up(tensors_[index].bytes.bytes(), alignment);
    if (index > 0 && round_up(header + own_entry, alignment) + data + own_data > max_bytes) {
      starts_.push_back(index);
      header = later_header;
      data = 0;
    }
    header += own_entry;
    data += own_data;
  }
  if (count() <= std::numeric_limits<std::uint16_t>::max()) return;
  fail(ErrorCode::invalid_argument,
       "the model would have {} files, and GGUF allows 65,535. Choose a larger --max-shard-size",
       with_commas(count()));
}

/// Only the first part has the model's keys.
gguf::Header GgufFiles::keys_of_part(std::size_t part) const {
  gguf::Header header = part == 0 ? keys_ : gguf::Header();
  if (const gguf::Value* alignment = keys_.find("general.alignment"))
    header.set("general.alignment", *alignment);
  header.set("split.no", split_value<std::uint16_t>(gguf::Kind::u16, part));
  header.set("split.count", split_value<std::uint16_t>(gguf::Kind::u16, count()));
  header.set("split.tensors.count", split_value<std::int32_t>(gguf::Kind::i32, tensors_.size()));
  return header;
}

FilePlan GgufFiles::plan(std::size_t part) const {
  gguf::Header header = count() > 1 ? keys_of_part(part) : keys_;
  const std::uint64_t alignment = header.alignment();
  const std::size_t last = part + 1 < count() ? starts_[part + 1] : tensors_.size();
  FilePlan file;
  for (const Stored& tensor : std::span(tensors_).first(last).subspan(starts_[part])) {
    header.tensors.emplace_back(tensor.entry).offset = file.size;
    file.placements.push_back({tensor.bytes, tensor.input_name, file.size});
    // As a placement, so that a pipe gets it too.
    const std::uint64_t end = file.size + tensor.bytes.bytes();
    file.size = round_up(end, alignment);
    file.placements.push_back({text_tensor(std::string(file.size - end, '\0')), std::nullopt, end});
  }
  const Tensor start = text_tensor(gguf::header_bytes(header));
  for (Placement& placement : file.placements) placement.offset += start.bytes();
  file.placements.insert(file.placements.begin(), {start});
  file.size += start.bytes();
  return file;
}

}  // namespace tensorkeep
