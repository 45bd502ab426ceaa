#include "models/gguf/importance.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/containers/cursor.hpp"
#include "stores/locations/location.hpp"

namespace tensorkeep {
namespace {

/// A matrix up to this size is read once, and kept.
constexpr std::uint64_t small_matrix_bytes = 32 * mib;
/// Threads work on neighbouring tiles, which seldom belong to more weights than this.
constexpr std::size_t entries_kept = 4;
constexpr std::int32_t longest_entry_name = 1024;

[[noreturn]] void fail_not_a_matrix() {
  fail(ErrorCode::corrupt,
       "this file is not an importance matrix. Give --imatrix a file that llama-imatrix wrote");
}

/// Without its folders, whatever system wrote it.
std::string last_part_of_path(std::string_view path) {
  return as_utf8(path.substr(path.find_last_of("/\\") + 1));
}

}  // namespace

ImportanceMatrix::ImportanceMatrix(const Location& location) : leaf_(location.leaf()) {
  source_ = source_at(resolved(location), true);
  file_ = {source_->name(), source_->size()};
  with_file(file_.name, [&] {
    if (file_.bytes <= small_matrix_bytes)
      source_ = memory_source(Bytes::of(read_text(*source_)), file_.name);
    peek(*source_, 0, gguf::magic.size()) == gguf::magic ? list_gguf_entries() : list_old_entries();
    if (entries_.empty()) fail_not_a_matrix();
  });
}

void ImportanceMatrix::list_gguf_entries() {
  constexpr std::string_view sums_ending = ".in_sum2";
  const gguf::Header header = gguf::read_header(source_);
  std::map<std::string_view, const gguf::TensorEntry*> tensors;
  for (const gguf::TensorEntry& tensor : header.tensors) tensors.emplace(tensor.name, &tensor);
  const auto offset_of = [&](const gguf::TensorEntry& tensor) {
    if (tensor.type != 0 || header.byte_order != std::endian::little)
      fail_damaged("the entry's values are not little-endian F32");
    const std::uint64_t offset = checked_add(header.data_offset, tensor.offset);
    if (!fits(offset, checked_mul<std::uint64_t>(element_count(tensor.shape), sizeof(float)),
              file_.bytes))
      fail_damaged("the importance matrix is cut off in this entry");
    return offset;
  };
  std::uint64_t all_values = 0;
  for (const gguf::TensorEntry& sums : header.tensors) {
    if (!sums.name.ends_with(sums_ending)) continue;
    const std::string name = sums.name.substr(0, sums.name.size() - sums_ending.size());
    with_tensor(name, [&] {
      const auto counts = tensors.find(name + ".counts");
      const std::uint64_t values = element_count(sums.shape);
      const std::uint64_t groups =
          counts != tensors.end() ? element_count(counts->second->shape) : 0;
      if (groups == 0 || values == 0 || values % groups != 0)
        fail_damaged("the entry's counts are missing, or do not match its sums");
      const std::uint64_t offset = offset_of(sums);
      all_values += values;
      if (all_values > file_.bytes / sizeof(float)) fail_damaged("the entry overlaps another");
      add(name, {offset, values, read_floats(offset_of(*counts->second), groups)});
    });
  }
  if (const gguf::Value* datasets = header.find("imatrix.datasets")) {
    const std::vector<gguf::Value> names = datasets->items();
    if (!names.empty()) dataset_ = last_part_of_path(names.front().as_text());
  }
  if (const gguf::Value* chunks = header.find("imatrix.chunk_count"))
    chunks_ = chunks->as_count().value_or(0);
}

// A count, and for each entry its name, its calls and its values. Later versions add the number of
// chunks and the name of the data set.
void ImportanceMatrix::list_old_entries() {
  Cursor cursor(source_);
  const auto number = [&] {
    if (cursor.remaining() < sizeof(std::int32_t) && entries_.empty()) fail_not_a_matrix();
    return cursor.read<std::int32_t>();
  };
  const auto check = [&](bool is_plausible) {
    if (is_plausible) return;
    if (entries_.empty()) fail_not_a_matrix();
    fail_damaged("the importance matrix is damaged at offset {}", with_commas(cursor.position()));
  };
  for (std::int32_t left = number(); left > 0; --left) {
    const std::int32_t length = number();
    check(length > 0 && length <= longest_entry_name && std::cmp_less(length, cursor.remaining()));
    const std::string name(cursor.take(static_cast<std::uint64_t>(length)));
    const std::int32_t calls = number();
    const std::int32_t values = number();
    check(values > 0);
    with_tensor(name, [&] {
      const auto count = static_cast<std::uint64_t>(values);
      add(name, {cursor.skip(count * sizeof(float)).offset,
                 count,
                 {static_cast<float>(std::max(calls, 1))}});
    });
  }
  if (entries_.empty() || cursor.remaining() == 0) return;
  chunks_ = cursor.read<std::uint32_t>();
  if (cursor.remaining() > 0)
    dataset_ = last_part_of_path(cursor.take(cursor.read<std::uint32_t>()));
}

void ImportanceMatrix::add(const std::string& name, Entry entry) {
  check_limit(Limit::tensors, entries_.size() + 1);
  if (!entries_.emplace(name, std::move(entry)).second)
    fail_damaged("the importance matrix has two entries of this name");
}

std::vector<float> ImportanceMatrix::read_floats(std::uint64_t offset, std::uint64_t count) const {
  std::vector<float> floats(count);
  source_->read_at(offset, std::as_writable_bytes(std::span(floats)));
  return floats;
}

const ImportanceMatrix::Entry* ImportanceMatrix::find(std::string_view name) const {
  const auto found = entries_.find(name);
  return found != entries_.end() ? &found->second : nullptr;
}

ImportanceMatrix::Values ImportanceMatrix::values_of(const Entry& entry) const {
  {
    const std::scoped_lock lock(mutex_);
    const auto kept = std::ranges::find(latest_, &entry, &std::pair<const Entry*, Values>::first);
    if (kept != latest_.end()) return kept->second;
  }
  std::vector<float> means =
      with_file(file_.name, [&] { return read_floats(entry.offset, entry.values); });
  const auto is_usable = [](float value) { return std::isfinite(value) && value >= 0; };
  if (!std::ranges::all_of(means, is_usable) || !std::ranges::all_of(entry.counts, is_usable)) {
    throw Error(ErrorCode::corrupt,
                "the importance matrix has NaN, infinite or negative values for this tensor. Run "
                "llama-imatrix again, on a BF16 or F32 model")
        .in_file(file_.name);
  }
  const std::size_t group_size = means.size() / entry.counts.size();
  for (std::size_t group = 0; group < entry.counts.size(); ++group) {
    const float count = std::round(entry.counts[group]);
    const std::span<float> own = std::span(means).subspan(group * group_size, group_size);
    const bool has_run = count > 0 && std::ranges::max(own) > 0;
    for (float& value : own) value = has_run ? value / count : 1;
  }
  const auto values = std::make_shared<const std::vector<float>>(std::move(means));
  const std::scoped_lock lock(mutex_);
  latest_.emplace_front(&entry, values);
  if (latest_.size() > entries_kept) latest_.pop_back();
  return values;
}

void ImportanceMatrix::describe_in(gguf::Header& header) const {
  const auto set_count = [&](const char* key, std::uint64_t count) {
    if (count > 0 && count <= std::numeric_limits<std::uint32_t>::max())
      header.set(key, gguf::Value::count(static_cast<std::uint32_t>(count)));
  };
  std::erase_if(header.fields,
                [](const auto& field) { return field.first.starts_with("quantize.imatrix."); });
  header.set("quantize.imatrix.file", gguf::Value::text(as_utf8(leaf_)));
  if (!dataset_.empty()) header.set("quantize.imatrix.dataset", gguf::Value::text(dataset_));
  set_count("quantize.imatrix.entries_count", entries_.size());
  set_count("quantize.imatrix.chunks_count", chunks_);
}

}  // namespace tensorkeep
