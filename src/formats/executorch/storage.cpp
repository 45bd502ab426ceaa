#include "formats/executorch/storage.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/containers/cursor.hpp"

namespace tensorkeep::executorch {
namespace {

// From program.fbs and flat_tensor.fbs.
// clang-format off
struct RootSlot { static constexpr Slot version = 0; };
struct DataFileSlot { static constexpr Slot segments = 1, named_data = 2, early_segments = 3; };
struct SegmentSlot { static constexpr Slot offset = 0, size = 1; };
struct NamedSlot { static constexpr Slot key = 0, segment = 1, layout = 2; };
struct LayoutSlot { static constexpr Slot scalar_type = 0, sizes = 1, dim_order = 2; };
// clang-format on

/// Quantized integers (12 to 14) are their codes, and `bits16` (22) is U16.
constexpr auto dtypes = std::to_array<std::pair<unsigned, DType>>(
    {{0, DType::u8},       {1, DType::i8},           {2, DType::i16},          {3, DType::i32},
     {4, DType::i64},      {5, DType::f16},          {6, DType::f32},          {7, DType::f64},
     {9, DType::c64},      {11, DType::boolean},     {12, DType::i8},          {13, DType::u8},
     {14, DType::i32},     {15, DType::bf16},        {22, DType::u16},         {23, DType::f8_e5m2},
     {24, DType::f8_e4m3}, {25, DType::f8_e5m2fnuz}, {26, DType::f8_e4m3fnuz}, {27, DType::u16},
     {28, DType::u32},     {29, DType::u64}});
constexpr auto refused_types = std::to_array<std::pair<unsigned, std::string_view>>(
    {{8, "complex32"}, {10, "complex128"}, {16, "quint4x2"}, {17, "quint2x4"}});

DType dtype_for(unsigned scalar_type) {
  for (const auto& [code, dtype] : dtypes) {
    if (code == scalar_type) return dtype;
  }
  std::string name = fmt::format("its scalar type {}", scalar_type);
  for (const auto& [code, refused] : refused_types) {
    if (code == scalar_type) name = refused;
  }
  fail(ErrorCode::unsupported, "safetensors has no dtype for {}. Export it in another type", name);
}

void expect_mark(const Source& source, std::uint64_t offset, std::string_view mark) {
  flatbuffer::expect_inside(source, {offset, mark.size()});
  if (const std::string found = peek(source, offset, mark.size()); found != mark) {
    fail(ErrorCode::corrupt,
         "it has {} at offset {}, and not {}. Download it again, or export it with another "
         "release of ExecuTorch",
         quote(found), offset, mark);
  }
}

std::uint64_t header_field(const SourcePtr& source, std::uint64_t offset) {
  flatbuffer::expect_inside(*source, {offset, 8});
  return Cursor(source, offset).read<std::uint64_t>();
}

Table checked_root(const SourcePtr& source) {
  Table root = flatbuffer::root(source);
  if (const auto version = root.number<std::uint32_t>(RootSlot::version); version != 0) {
    fail(ErrorCode::unsupported,
         "its ExecuTorch schema is version {}, not 0. Export it with an earlier release", version);
  }
  return root;
}

/// `base` is 0 if the header gives none.
std::vector<Range> segments_of(const Source& source, const Tables& tables, std::uint64_t base) {
  std::vector<Range> segments;
  for (std::uint64_t at = 0; at < tables.size(); ++at) {
    const Table segment = tables.at(at);
    Range& range =
        segments.emplace_back(Range{0, segment.number<std::uint64_t>(SegmentSlot::size)});
    if (range.size == 0) continue;
    if (base == 0)
      fail(ErrorCode::corrupt,
           "no header says where its segments start. Download or export it again");
    range.offset = checked_add(base, segment.number<std::uint64_t>(SegmentSlot::offset));
    flatbuffer::expect_inside(source, range);
  }
  return segments;
}

std::vector<NamedData> named_data(const File& file, Slot slot, bool has_layouts) {
  std::vector<NamedData> all;
  const Tables entries = file.root.tables(slot);
  for (std::uint64_t at = 0; at < entries.size(); ++at) {
    const Table entry = entries.at(at);
    all.push_back({entry.text(NamedSlot::key),
                   {file.source, file.segment(entry.number<std::uint32_t>(NamedSlot::segment))}});
    if (const auto layout = has_layouts ? entry.table(NamedSlot::layout) : std::nullopt) {
      all.back().layout = {layout->number<std::uint8_t>(LayoutSlot::scalar_type),
                           layout->shape(LayoutSlot::sizes),
                           layout->numbers<std::uint8_t>(LayoutSlot::dim_order)};
    }
  }
  return all;
}

}  // namespace

Range File::segment(std::uint64_t index) const {
  if (index < segments.size()) return segments[index];
  fail(ErrorCode::corrupt, "it refers to segment {}, and has {}. Download or export it again",
       index, segments.size());
}

File open_program(const SourcePtr& source) {
  expect_mark(*source, 4, "ET12");
  // Only a program with segments has this header: its length, the program's size, and their base.
  std::uint64_t base = 0;
  if (peek(*source, 8, 4) == "eh00") {
    flatbuffer::expect_inside(*source, {0, header_field(source, 16)});
    base = header_field(source, 24);
  }
  const Table root = checked_root(source);
  return {source, root, segments_of(*source, root.tables(ProgramSlot::segments), base)};
}

std::vector<NamedData> named_data_of_program(const File& program) {
  return named_data(program, ProgramSlot::named_data, false);
}

std::vector<NamedData> read_data_file(const SourcePtr& source) {
  expect_mark(*source, 4, "FT01");
  expect_mark(*source, 8, "FH01");
  const std::uint64_t base = header_field(source, 32);
  const Table root = checked_root(source);
  // The first releases had other fields, under the same marks.
  if (root.has(DataFileSlot::early_segments)) {
    fail(ErrorCode::unsupported,
         "it has an early layout of .ptd files. Export it with ExecuTorch 1.0 or later");
  }
  const File file{source, root, segments_of(*source, root.tables(DataFileSlot::segments), base)};
  return named_data(file, DataFileSlot::named_data, true);
}

Tensor tensor_at(const Extent& bytes, const std::optional<Layout>& layout) {
  const auto& [source, range] = bytes;
  if (!layout) return stored_tensor({DType::u8, {range.size}}, source, range.offset);
  TensorType type{dtype_for(layout->scalar_type), layout->shape};
  if (type.bytes() > range.size) {
    fail(ErrorCode::corrupt,
         "it has {} bytes, and its shape {} needs {}. Download or export it again",
         with_commas(range.size), format_shape(type.shape), with_commas(type.bytes()));
  }
  std::vector<std::uint8_t> all(type.shape.size());
  std::iota(all.begin(), all.end(), std::uint8_t{0});
  if (!std::ranges::is_permutation(layout->dim_order, all))
    fail(ErrorCode::corrupt, "its dim_order does not fit its shape. Download or export it again");
  std::vector<std::int64_t> strides(all.size());
  std::uint64_t stride = dtype_bits(type.dtype) / 8;
  for (std::size_t at = all.size(); at-- > 0;) {
    strides[layout->dim_order[at]] = static_cast<std::int64_t>(stride);
    stride *= type.shape[layout->dim_order[at]];
  }
  return strided_tensor(std::move(type), {source, range.offset, std::move(strides)});
}

}  // namespace tensorkeep::executorch
