#include "formats/layout/placer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "core/base/text.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::layout {

Placer::Placer(TensorMap tensors, std::map<std::string, std::string> float_names)
    : tensors_(std::move(tensors)), float_names_(std::move(float_names)) {
  for (const NamedTensor& each : tensors_) holders_.emplace(each.name, each.name);
  for (const auto& [stored, name] : float_names_) holders_.emplace(name, stored);
}

const Placed* Placer::entry(const std::string& name) const {
  const auto found = positions_.find(name);
  return found == positions_.end() ? nullptr : &modules_[found->second.first][found->second.second];
}

bool Placer::put(std::vector<Placed> entries) {
  std::set<std::string> sources;
  for (const Placed& each : entries) sources.insert(each.sources.begin(), each.sources.end());
  std::set<std::string_view> names;
  for (const Placed& each : entries) {
    const auto holder = holders_.find(each.name);
    const bool is_stored = holder != holders_.end() && !sources.contains(holder->second);
    if (!is_stored && !positions_.contains(each.name) && names.insert(each.name).second) continue;
    for (const std::string& source : sources)
      leave(source, fmt::format("another tensor has the name {}", quote(each.name)));
    return false;
  }
  for (std::size_t at = 0; at < entries.size(); ++at)
    positions_.emplace(entries[at].name, std::pair(modules_.size(), at));
  placed_.merge(sources);
  modules_.push_back(std::move(entries));
  return true;
}

void Placer::leave(const std::string& stored, std::string reason) {
  left_.emplace(stored, std::move(reason));
}

void Placer::drop(const std::string& stored, std::string reason) {
  dropped_.emplace(stored, std::move(reason));
}

void Placer::advise(const std::string& module, const std::string& reason) {
  advice_[reason].insert(module.empty() ? "(the model)" : module);
}

void Placer::note(const std::string& module, const std::string& reason) {
  notes_[reason].insert(module.empty() ? "(the model)" : module);
}

std::vector<Note> Placer::grouped(const ByReason& remarks) {
  constexpr std::size_t shown = 8;
  std::vector<Note> notes;
  for (const auto& [reason, modules] : remarks) {
    std::string others;
    auto next = std::next(modules.begin());
    for (std::size_t count = 0; count < shown && next != modules.end(); ++count)
      others += (count == 0 ? ". The same holds for " : ", ") + quote(*next++);
    if (next != modules.end()) others += fmt::format(" and {} more", modules.size() - shown - 1);
    notes.push_back({as_utf8(*modules.begin()), reason + others});
  }
  return notes;
}

bool is_float(const Tensor& tensor) { return is_wide_float(tensor.dtype()); }

bool is_small_constant(const Tensor& tensor) {
  constexpr std::uint64_t most_integers = 64;
  const DType dtype = tensor.dtype();
  const bool is_index = dtype == DType::i32 || dtype == DType::i64 || dtype == DType::boolean;
  return tensor.shape().empty() || tensor.bytes() == 0 ||
         (is_index && tensor.type().elements() <= most_integers);
}

Tensor filled(const TensorType& type, float value) {
  const auto bytes = std::bit_cast<std::array<char, sizeof value>>(value);
  const auto source = memory_source(Bytes::of(std::string(bytes.begin(), bytes.end())), "constant");
  std::vector<std::int64_t> strides(type.shape.size());
  const Tensor values = strided_tensor({DType::f32, type.shape}, {source, 0, std::move(strides)});
  return is_wide_float(type.dtype) ? cast(values, type.dtype) : values;
}

Tensor with_blocks_in_order(const Tensor& tensor, const std::vector<std::uint64_t>& order) {
  if (std::ranges::is_sorted(order)) return tensor;
  const std::uint64_t size = tensor.shape().front() / order.size();
  std::vector<Tensor> blocks;
  blocks.reserve(order.size());
  for (const std::uint64_t block : order)
    blocks.push_back(slice(tensor, std::array{Slice{block * size, size}}));
  return concatenate(blocks);
}

Tensor joined_rows(std::vector<Tensor> tensors) {
  DType dtype = tensors.front().dtype();
  for (const Tensor& each : tensors) {
    if (each.dtype() != dtype && dtype != DType::f64)
      dtype = each.dtype() == DType::f64 ? DType::f64 : DType::f32;
  }
  for (Tensor& each : tensors) each = cast(each, dtype);
  return concatenate(tensors);
}

Tensor row_of(const Tensor& tensor, std::uint64_t index) {
  return reshape(slice(tensor, std::array{Slice{index, 1}}),
                 Shape(tensor.shape().begin() + 1, tensor.shape().end()));
}

Tensor flattened(const Tensor& tensor) { return reshape(tensor, {tensor.type().elements()}); }

std::string below(std::string_view module, std::string_view name) {
  return fmt::format("{}{}{}", module, module.empty() || name.empty() ? "" : ".", name);
}

std::vector<std::string> parts_of(std::string_view path, char separator) {
  std::vector<std::string> parts;
  while (!path.empty()) {
    const std::string_view part = path.substr(0, path.find(separator));
    if (!part.empty()) parts.emplace_back(part);
    path.remove_prefix(std::min(path.size(), part.size() + 1));
  }
  return parts;
}

std::string_view without_count(std::string_view name) {
  const std::size_t mark = name.rfind('_');
  const bool has_count = mark != std::string_view::npos && parse_count(name.substr(mark + 1));
  return has_count ? name.substr(0, mark) : name;
}

bool has_text(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool is_among(std::string_view word, std::string_view words) {
  while (!words.empty()) {
    const std::string_view first = words.substr(0, words.find(' '));
    if (first == word) return true;
    words.remove_prefix(std::min(words.size(), first.size() + 1));
  }
  return false;
}

}  // namespace tensorkeep::layout
