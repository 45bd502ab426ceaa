#include "transforms/measure/strips.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <optional>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/base/workers.hpp"
#include "core/kernels/cast.hpp"

namespace tensorkeep {
namespace {

// Stored tensors come in strips that stay in the cache. Others are read best a tile at a time.
constexpr std::uint64_t cached_strip_bytes = 256 * kib;

std::uint64_t bytes_of(const Tensor& tensor, std::uint64_t elements) {
  return elements * dtype_bits(tensor.dtype()) / 8;
}

std::uint64_t elements_within(const StripGroup& group, std::uint64_t bytes) {
  unsigned bits = 0;
  for (const Tensor& tensor : group.tensors) bits = std::max(bits, dtype_bits(tensor.dtype()));
  return bytes * 8 / bits;
}

struct Piece {
  std::size_t group = 0;
  Range elements;
};

class PieceQueue {
 public:
  explicit PieceQueue(std::span<const StripGroup> groups) : groups_(groups) {}

  std::optional<Piece> next() {
    const std::scoped_lock lock(mutex_);
    for (; group_ < groups_.size(); ++group_, first_ = 0) {
      const std::uint64_t left = groups_[group_].tensors.front().type().elements() - first_;
      const std::uint64_t count = std::min(left, elements_within(groups_[group_], tile_bytes));
      if (count > 0) return Piece{group_, {std::exchange(first_, first_ + count), count}};
    }
    return std::nullopt;
  }

 private:
  std::span<const StripGroup> groups_;
  std::mutex mutex_;
  std::size_t group_ = 0;
  std::uint64_t first_ = 0;
};

void visit_piece(const StripGroup& group, const Piece& piece,
                 const std::function<void(const Strip&)>& visit) {
  const bool stored = std::ranges::all_of(
      group.tensors, [](const Tensor& each) { return each.extent().has_value(); });
  const std::uint64_t room = stored ? cached_strip_bytes : tile_bytes;
  const std::uint64_t step = elements_within(group, room);
  const Scratch scratch(room * group.tensors.size());
  std::vector<std::span<const std::byte>> strips(group.tensors.size());
  const std::uint64_t end = piece.elements.exclusive_end();
  for (std::uint64_t first = piece.elements.offset; first < end; first += step) {
    for (std::size_t side = 0; side < strips.size(); ++side) {
      const Tensor& tensor = group.tensors[side];
      const auto out =
          scratch.span().subspan(side * room, bytes_of(tensor, std::min(step, end - first)));
      with_tensor(group.name, [&] { tensor.read_bytes(bytes_of(tensor, first), out); });
      strips[side] = out;
    }
    visit({piece.group, strips});
  }
}

template <class Stored, class Real>
void decode_as(const std::byte* in, std::size_t first, std::span<Real> out) {
  for (std::size_t index = 0; index < out.size(); ++index) {
    Stored value;
    std::memcpy(&value, in + (first + index) * sizeof(Stored), sizeof(Stored));
    out[index] = static_cast<Real>(value);
  }
}

template <class Real>
void decode_f4(const std::byte* in, std::size_t first, std::span<Real> out) {
  constexpr std::array<double, 8> magnitudes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
  for (std::size_t index = first; index < first + out.size(); ++index) {
    const unsigned code = std::to_integer<unsigned>(in[index / 2]) >> (index % 2 * 4);
    out[index - first] = magnitudes[code & 7U] * ((code & 8U) != 0 ? -1 : 1);
  }
}

}  // namespace

void for_each_strip(std::span<const StripGroup> groups, const TransferOptions& options,
                    const std::function<void(const Strip&)>& visit) {
  std::uint64_t total = 0;
  for (const StripGroup& group : groups) total += group.tensors.front().bytes();
  unsigned threads = total > tile_bytes ? worker_count(options.threads, 0) : 1;
  const auto is_sequential = [](const Tensor& each) {
    return each.bytes() > tile_bytes && each.depth() == 1;
  };
  for (const StripGroup& group : groups) {
    if (std::ranges::any_of(group.tensors, is_sequential)) threads = 1;
  }

  PieceQueue pieces(groups);
  std::atomic<std::uint64_t> done{0};
  run_workers(threads, [&](unsigned worker, const std::atomic<bool>& stop) {
    for (auto piece = pieces.next(); piece && !stop; piece = pieces.next()) {
      if (worker == 0 && options.progress) options.progress(done, total);
      visit_piece(groups[piece->group], *piece, visit);
      done += bytes_of(groups[piece->group].tensors.front(), piece->elements.size);
    }
  });
  if (options.progress) options.progress(total, total);
}

std::size_t value_count(DType dtype, std::span<const std::byte> bytes) {
  return bytes.size() * 8 / dtype_bits(dtype == DType::c64 ? DType::f32 : dtype);
}

template <class Real>
void decode(DType dtype, std::span<const std::byte> bytes, std::size_t first, std::span<Real> out) {
  const std::byte* in = bytes.data();
  switch (dtype) {
    case DType::boolean:
    case DType::u8:
      return decode_as<std::uint8_t>(in, first, out);
    case DType::i8:
      return decode_as<std::int8_t>(in, first, out);
    case DType::u16:
      return decode_as<std::uint16_t>(in, first, out);
    case DType::i16:
      return decode_as<std::int16_t>(in, first, out);
    case DType::u32:
      return decode_as<std::uint32_t>(in, first, out);
    case DType::i32:
      return decode_as<std::int32_t>(in, first, out);
    case DType::u64:
      return decode_as<std::uint64_t>(in, first, out);
    case DType::i64:
      return decode_as<std::int64_t>(in, first, out);
    case DType::c64:
    case DType::f32:
      return decode_as<float>(in, first, out);
    case DType::f64:
      return decode_as<double>(in, first, out);
    case DType::f4:
      return decode_f4(in, first, out);
    default:
      break;
  }
  std::array<std::byte, values_per_block * sizeof(float)> floats;
  cast_elements(dtype, in + first * dtype_bits(dtype) / 8, DType::f32, floats.data(), out.size());
  decode_as<float>(floats.data(), 0, out);
}

template void decode(DType, std::span<const std::byte>, std::size_t, std::span<double>);
template void decode(DType, std::span<const std::byte>, std::size_t, std::span<long double>);

}  // namespace tensorkeep
