#include "checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "core/base/text.hpp"

namespace tensorkeep::fuzz {
namespace {

/// The last indices of the first dimension are the end of the bytes, as a box and as a run.
void check_end(const Tensor& tensor, std::span<const std::byte> whole) {
  if (tensor.shape().empty() || whole.empty() || dtype_bits(tensor.dtype()) % 8 != 0) return;
  const std::uint64_t rows = tensor.shape()[0];
  Box box = Box::whole(tensor.shape());
  box.start[0] = rows / 2;
  box.size[0] -= rows / 2;
  const auto expected = whole.subspan(whole.size() / rows * box.start[0]);
  std::vector<std::byte> part(expected.size());
  tensor.read(box, part);
  require(as_text(part) == as_text(expected), "a box differs from the whole");
  tensor.read_bytes(whole.size() - part.size(), part);
  require(as_text(part) == as_text(expected), "a run differs from the whole");
}

void check_last_column(const Tensor& tensor, std::span<const std::byte> whole) {
  const std::uint64_t width = dtype_bits(tensor.dtype()) / 8;
  if (tensor.shape().size() < 2 || whole.empty() || width == 0 || whole.size() > 4096) return;
  const std::uint64_t columns = tensor.shape().back();
  Box box = Box::whole(tensor.shape());
  box.start.back() = columns - 1;
  box.size.back() = 1;
  std::vector<std::byte> column(whole.size() / columns);
  tensor.read(box, column);
  for (std::uint64_t at = 0; at < column.size(); at += width) {
    require(as_text(std::span(column).subspan(at, width)) ==
                as_text(whole.subspan((at + width) * columns - width, width)),
            "a column differs from the whole");
  }
}

void read_within(const Tensor& tensor, std::uint64_t& budget) {
  if (tensor.bytes() > budget) return;
  budget -= tensor.bytes();
  std::vector<std::byte> whole(tensor.bytes());
  tensor.read_bytes(0, whole);
  check_end(tensor, whole);
  check_last_column(tensor, whole);
}

}  // namespace

void require(bool holds, std::string_view what) {
  if (holds) return;
  fmt::print(stderr, "FINDING: {}\n", printable(what));
  std::abort();
}

bool attempt(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    const std::string_view message = error.what();
    require(printable(message) == message, message);
    return false;
  }
}

void read_all(const Checkpoint& checkpoint) {
  std::uint64_t budget = max_bytes;
  for (const NamedTensor& entry : checkpoint.tensors) {
    require(is_utf8(entry.name), "a name is not UTF-8");
    attempt([&] { read_within(entry.tensor, budget); });
  }
  for (const QuantizedWeight& weight : checkpoint.quantized)
    attempt([&] { read_within(weight.decode(weight.type.dtype), budget); });
}

}  // namespace tensorkeep::fuzz
