#include <array>
#include <optional>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/ggml/preambles.hpp"
#include "formats/ggml/tensors.hpp"

namespace tensorkeep {
namespace {

using ggml::Preamble;

constexpr std::size_t magic_bytes = 4;
constexpr std::uint32_t max_name_bytes = 1024;

struct Record {
  std::uint32_t rank;
  std::uint32_t name_bytes;
  std::uint32_t type;

  bool is_plausible() const {
    return rank <= 4 && name_bytes > 0 && name_bytes <= max_name_bytes && type < 64;
  }
};

/// The types whose layout changed, or that were dropped. Only their sizes are of use.
std::optional<BlockType> earlier_type(std::uint32_t number, std::uint32_t generation) {
  struct Earlier {
    std::uint32_t number;
    std::uint32_t last_generation;
    std::string_view name;
    std::uint32_t values;
    std::uint32_t bytes;
  };
  constexpr auto earlier = std::to_array<Earlier>({{2, 1, "Q4_0", 32, 20},
                                                   {3, 1, "Q4_1", 32, 24},
                                                   {4, 0, "Q4_2", 16, 10},
                                                   {5, 0, "Q4_3", 16, 12},
                                                   {6, 0, "Q5_0", 32, 22},
                                                   {7, 0, "Q5_1", 32, 24},
                                                   {8, 1, "Q8_0", 32, 36}});
  for (const Earlier& type : earlier) {
    if (type.number == number && generation <= type.last_generation)
      return BlockType{{}, type.name, type.values, type.bytes};
  }
  return std::nullopt;
}

void add_next(Cursor& cursor, const Preamble& preamble, Collector& out) {
  const auto record = cursor.read<Record>();
  if (!record.is_plausible()) {
    fail(ErrorCode::corrupt, "no GGML tensor starts at offset {}. Download the file again",
         with_commas(cursor.position() - sizeof record));
  }
  Shape shape(record.rank);
  for (std::size_t d = record.rank; d-- > 0;) shape[d] = cursor.read<std::uint32_t>();
  const std::string name(cursor.take(record.name_bytes));
  with_tensor(name, [&] {
    cursor.skip(round_up(cursor.position(), preamble.alignment) - cursor.position());
    // rwkv.cpp has one type more after Q4_1.
    if (preamble.has_rwkv_types && record.type == 4)
      fail(ErrorCode::unsupported, "rwkv.cpp dropped its type Q4_1_O. Quantize the model again");
    const std::uint32_t number = record.type - (preamble.has_rwkv_types && record.type > 4 ? 1 : 0);
    if (const auto earlier = earlier_type(number, preamble.generation)) {
      cursor.skip(earlier->size_of(shape));
      out.refuse(name, fmt::format("its {} blocks have the layout from before GGJT v{}, which "
                                   "cannot be decoded. Get a float or a GGUF file",
                                   earlier->name, preamble.generation + 2));
      return;
    }
    const BlockType* type = find_block_type(number);
    if (type == nullptr)
      fail(ErrorCode::unsupported, "its GGML type {} is unknown. Get the model as GGUF",
           record.type);
    ggml::add_tensor(out, name, shape, *type, cursor.source(),
                     cursor.skip(type->size_of(shape)).offset);
  });
}

bool is_ggml(const Probe& file) { return !ggml::preambles_for(file.start).empty(); }

void import_ggml(const SourcePtr& source, Collector& out) {
  Error fault(ErrorCode::corrupt,
              "it does not start as a GGML, GGMF or GGJT file does. Check the format");
  std::uint64_t furthest = 0;
  // Nothing says which program wrote the file, so its header is the one that a tensor follows.
  for (const ggml::ReadPreamble read : ggml::preambles_for(peek(*source, 0, magic_bytes))) {
    Cursor cursor(source, magic_bytes);
    Preamble preamble;
    try {
      preamble = read(cursor);
      if (cursor.remaining() > 0 && !Cursor(cursor).read<Record>().is_plausible())
        fail(ErrorCode::corrupt,
             "no tensor follows its GGML header. Download it again, or get the model as GGUF");
    } catch (const Error& error) {
      if (error.code() != ErrorCode::corrupt) throw;
      if (cursor.position() > furthest) fault = error;
      furthest = std::max(furthest, cursor.position());
      continue;
    }
    out.checkpoint().metadata = std::move(preamble.metadata);
    if (preamble.mel_filters) out.add("mel_filters", [&] { return *preamble.mel_filters; });
    while (cursor.remaining() > 0) add_next(cursor, preamble, out);
    return;
  }
  throw std::move(fault);
}

}  // namespace

extern const Format ggml_format{"ggml", "GGML, GGMF and GGJT", ".bin", is_ggml, import_ggml};

}  // namespace tensorkeep
