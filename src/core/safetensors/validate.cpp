#include <algorithm>
#include <numeric>
#include <tuple>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/safetensors/header_tables.hpp"
#include "tensorkeep/shape.hpp"

namespace tensorkeep {
namespace {

using TensorRow = HeaderTables::TensorRow;

constexpr const char* not_covered = "incomplete metadata, file not fully covered";

/// Writers sort names within each dtype, so a few merges usually do. Sorting, unlike hashing,
/// has no input that makes it slow.
template <class Less>
void sort_runs(std::vector<std::uint32_t>& items, const Less& less) {
  auto sorted_end = std::is_sorted_until(items.begin(), items.end(), less);
  for (std::size_t runs = 1; sorted_end != items.end(); ++runs) {
    if (runs == dtype_count) {
      std::stable_sort(items.begin(), items.end(), less);
      return;
    }
    const auto run_end = std::is_sorted_until(sorted_end, items.end(), less);
    std::inplace_merge(items.begin(), sorted_end, run_end, less);
    sorted_end = run_end;
  }
}

void sort_names(HeaderTables& tables) {
  tables.by_name.resize(tables.tensors.size());
  std::iota(tables.by_name.begin(), tables.by_name.end(), 0U);
  sort_runs(tables.by_name, [&](std::uint32_t left, std::uint32_t right) {
    return tables.text(tables.tensors[left].name) < tables.text(tables.tensors[right].name);
  });
}

/// Drops entries that repeat another exactly, and returns whether there were any.
bool drop_repeated_tensors(HeaderTables& tables) {
  std::vector<bool> repeated;
  for (std::size_t rank = 1; rank < tables.by_name.size(); ++rank) {
    const TensorRow& before = tables.tensors[tables.by_name[rank - 1]];
    const TensorRow& row = tables.tensors[tables.by_name[rank]];
    if (tables.text(row.name) != tables.text(before.name)) continue;
    if (row.dtype != before.dtype || row.begin != before.begin || row.end != before.end ||
        !std::ranges::equal(tables.shape(row), tables.shape(before))) {
      throw Error(ErrorCode::corrupt,
                  "the header lists it twice, in conflict, so readers would disagree on its values")
          .in_tensor(tables.text(row.name));
    }
    repeated.resize(tables.tensors.size());
    repeated[tables.by_name[rank]] = true;
  }
  if (repeated.empty()) return false;
  std::size_t kept = 0;
  for (std::size_t index = 0; index < repeated.size(); ++index) {
    if (!repeated[index]) tables.tensors[kept++] = tables.tensors[index];
  }
  tables.tensors.resize(kept);
  return true;
}

void check_metadata(HeaderTables& tables) {
  auto& rows = tables.metadata;
  std::ranges::sort(rows, {}, [&](const auto& row) { return tables.text(row.key); });
  for (std::size_t index = 1; index < rows.size(); ++index) {
    if (tables.text(rows[index].key) == tables.text(rows[index - 1].key) &&
        tables.text(rows[index].value) != tables.text(rows[index - 1].value)) {
      fail(ErrorCode::corrupt, "the metadata key {} has two different values",
           quote(tables.text(rows[index].key)));
    }
  }
}

void check_tensor(const HeaderTables& tables, const TensorRow& row, std::uint64_t expected_begin) {
  if (row.begin != expected_begin || row.end < row.begin) {
    const char* fault = "overlaps the tensor before it";
    if (row.begin > expected_begin) fault = "leaves a hole before it";
    if (row.end < row.begin) fault = "ends before it begins";
    throw make_error(ErrorCode::corrupt, "its range [{}, {}) {}", row.begin, row.end, fault)
        .known_as(fmt::format("invalid offset for tensor `{}`", abbreviate(tables.text(row.name))));
  }
  std::uint64_t size = 0;
  try {
    size = byte_size(row.dtype, tables.shape(row));
  } catch (const Error& error) {
    throw Error(ErrorCode::corrupt, error.cause()).known_as(error.phrase());
  }
  if (size != row.end - row.begin) {
    throw make_error(ErrorCode::corrupt, "{} {} needs {} bytes, and its range has {}",
                     dtype_name(row.dtype), format_shape(tables.shape(row)), with_commas(size),
                     with_commas(row.end - row.begin))
        .known_as("invalid shape, data type, or offset for tensor");
  }
}

void check_file_size(const HeaderTables& tables, std::uint64_t promised, std::uint64_t file_size) {
  const std::uint64_t present = file_size - tables.data_offset;
  if (promised < present) {
    throw make_error(ErrorCode::corrupt,
                     "{} bytes follow the last tensor. Something was appended to the file, or "
                     "two downloads were mixed",
                     with_commas(present - promised))
        .known_as(not_covered);
  }
  if (promised > present) {
    const auto cut =
        std::ranges::find_if(tables.tensors, [&](const auto& row) { return row.end > present; });
    const std::uint64_t total = std::max(promised, promised + tables.data_offset);  // may wrap
    throw make_error(ErrorCode::corrupt,
                     "the file is truncated: its header promises {} bytes and it has {} (first "
                     "incomplete tensor: {})",
                     with_commas(total), with_commas(file_size), quote(tables.text(cut->name)))
        .known_as(not_covered);
  }
}

}  // namespace

void validate(HeaderTables& tables, std::uint64_t file_size) {
  check_metadata(tables);
  const auto by_range = [](const TensorRow& left, const TensorRow& right) {
    return std::tie(left.begin, left.end) < std::tie(right.begin, right.end);
  };
  if (!std::ranges::is_sorted(tables.tensors, by_range)) {
    std::ranges::stable_sort(tables.tensors, by_range);
  }
  sort_names(tables);
  if (drop_repeated_tensors(tables)) sort_names(tables);

  std::uint64_t covered = 0;
  for (const TensorRow& row : tables.tensors) {
    with_tensor(tables.text(row.name), [&] { check_tensor(tables, row, covered); });
    covered = row.end;
  }
  check_file_size(tables, covered, file_size);
}

}  // namespace tensorkeep
