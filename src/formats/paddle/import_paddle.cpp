#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/json/document.hpp"
#include "formats/containers/cursor.hpp"
#include "formats/containers/protobuf.hpp"
#include "formats/format.hpp"

// Paddle's inference models: tensors end to end with no names, and beside them a program that
// names them. They are stored in the order of those names.
namespace tensorkeep::paddle {
namespace {

using Shapes = std::map<std::string, Shape>;

struct ElementType {
  std::uint64_t code;
  std::string_view name;
  std::uint64_t bytes;
};
constexpr auto element_types = std::to_array<ElementType>({
    {0, "bool", 1},
    {1, "int16", 2},
    {2, "int32", 4},
    {3, "int64", 8},
    {4, "float16", 2},
    {5, "float32", 4},
    {6, "float64", 8},
    {20, "uint8", 1},
    {21, "int8", 1},
    {22, "bfloat16", 2},
    {23, "complex64", 8},
    {24, "complex128", 16},
    {32, "float8_e4m3fn", 1},
    {33, "float8_e5m2", 1},
});
constexpr std::uint64_t dense_tensor_type = 7;

struct StoredArray {
  std::string_view dtype;
  Shape shape;
  std::uint64_t offset;
};

StoredArray next_array(Cursor& cursor) {
  const auto expect_version = [&] {
    if (cursor.read<std::uint32_t>() != 0)
      fail_damaged("no tensor starts at offset {}", with_commas(cursor.position() - 4));
  };
  expect_version();
  if (cursor.read<std::uint64_t>() != 0) {
    fail(ErrorCode::unsupported,
         "it has a tensor of sequences with their lengths, or of selected rows. Save a dense one");
  }
  expect_version();
  const Message description(cursor.source(), cursor.skip(cursor.read<std::uint32_t>()));
  const auto* type = std::ranges::find(element_types, description.integer(1), &ElementType::code);
  if (type == element_types.end()) {
    fail(ErrorCode::unsupported, "it has a tensor of Paddle's type {}, which is not known",
         description.integer(1));
  }
  Shape shape = description.integers(2);
  check_limit(Limit::rank, shape.size());
  const Range data = cursor.skip(checked_mul(element_count(shape), type->bytes));
  return {type->name, std::move(shape), data.offset};
}

/// Since Paddle 3.0.
Shapes parameters_in_json(const SourcePtr& file) {
  check_limit(Limit::header_bytes, file->size());
  const JsonDocument json(peek(*file, 0, file->size()), "the program", ErrorCode::corrupt);
  const auto list = [&](Json object, std::string_view key) {
    return json.array(json.field(object, key), key);
  };
  const auto item = [&](Json object, std::string_view key, std::size_t index) {
    Json found;
    if (list(object, key).at(index).get(found) != simdjson::SUCCESS) json.reject(key, "longer");
    return found;
  };
  Shapes shapes;
  const Json region = item(json.field(json.root(), "program"), "regions", 0);
  for (const Json operation : list(item(region, "blocks", 0), "ops")) {
    if (json.text_or(operation, "#") != "p") continue;
    const Json type = json.field(json.field(operation, "O"), "TT");
    shapes[std::string(json.text(item(operation, "A", 3), "a name"))] =
        json.shape(item(type, "D", 1), "a shape");
  }
  return shapes;
}

Shapes parameters_in_protobuf(const SourcePtr& file) {
  Shapes shapes;
  Message(file).for_each(1, [&](const Message& block) {
    block.for_each(3, [&](const Message& variable) {
      const Message type = variable.message(2);
      if (variable.integer(3) != 0 && type.integer(1) == dense_tensor_type)
        shapes[variable.text(1)] = type.message(3).message(1).integers(2);
    });
  });
  return shapes;
}

/// Null if there is none.
SourcePtr program_beside(const std::string& name, Collector& out) {
  try {
    return out.open_beside(name);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
    return nullptr;
  }
}

/// Empty if no program beside the file fits its tensors.
Shapes find_parameters(const std::string& stem, const std::vector<StoredArray>& arrays,
                       Collector& out) {
  for (const auto& [ending, read] :
       {std::pair(".json", &parameters_in_json), std::pair(".pdmodel", &parameters_in_protobuf)}) {
    const SourcePtr program = program_beside(stem + ending, out);
    if (!program) continue;
    Shapes shapes = with_file(program->name(), [&, read = read] { return read(program); });
    // Older programs give a scalar the shape [1].
    const auto fits = [](const auto& named, const StoredArray& array) {
      return element_count(named.second) == element_count(array.shape);
    };
    if (std::ranges::equal(shapes, arrays, fits)) return shapes;
  }
  return {};
}

bool probe_binary(const Probe& file) {
  // Two versions and a count, all 0; a short length; and a description's first field.
  const std::string_view start = file.start;
  return file.name.ends_with(".pdmodel") ||
         (start.size() > 21 && start.find_first_not_of('\0') == 16 &&
          start.find_first_not_of('\0', 17) == 20 && start[20] == '\x08');
}

void import_binary(const SourcePtr& source, Collector& out) {
  const std::string name = file_name_of(*source);
  if (lower_case(name).ends_with(".pdmodel")) {
    fail(ErrorCode::unsupported,
         "this is a Paddle program, which has no weights. Open the .pdiparams file beside it");
  }
  std::vector<StoredArray> arrays;
  for (Cursor cursor(source); cursor.remaining() > 0;) {
    check_limit(Limit::tensors, arrays.size());
    arrays.push_back(next_array(cursor));
  }
  const bool is_combined = lower_case(name).ends_with(".pdiparams");
  const Shapes names =
      is_combined ? find_parameters(name.substr(0, name.rfind('.')), arrays, out) : Shapes();
  if (names.empty() && arrays.size() > 1) {
    out.warn("(all tensors)",
             "the tensors are numbered, as no .json or .pdmodel program of the same name lies "
             "beside the file and fits them");
  }
  auto named = names.begin();
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    const StoredArray& array = arrays[index];
    const std::string number = arrays.size() > 1 ? std::to_string(index) : "";
    out.add(names.empty() ? number : (named++)->first, [&] {
      return stored_tensor({dtype_called(array.dtype), array.shape}, source, array.offset);
    });
  }
}

}  // namespace
}  // namespace tensorkeep::paddle

namespace tensorkeep {

extern const Format paddle_format{.name = "paddle",
                                  .summary = "Paddle's inference models",
                                  .endings = ".pdiparams",
                                  .probe = paddle::probe_binary,
                                  .import = paddle::import_binary};

}  // namespace tensorkeep
