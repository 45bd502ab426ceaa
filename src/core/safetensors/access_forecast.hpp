#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "tensorkeep/header.hpp"

namespace tensorkeep {

/// Watches which tensors of a file a program asks for, notices when it is reading the file through,
/// and says which come next. It knows three orders: by offset, by name, and by name with numbers
/// compared as numbers, which is Transformers'.
class AccessForecast {
 public:
  struct Change {
    /// In the order in which they are expected.
    std::vector<std::size_t> expected;
    /// Expected until now, and passed over.
    std::vector<std::size_t> withdrawn;
  };

  explicit AccessForecast(Header header);

  /// Takes a request for the whole of a tensor. What is expected at one time is never much more
  /// than the program has asked for in a row, nor than `most_bytes` and one tensor.
  Change note(std::size_t index);

  /// Whether the latest requests follow one of the orders, or most of the file has been asked for.
  bool is_reading_through() const;

  static constexpr std::uint64_t most_bytes = std::uint64_t{256} << 20;
  /// No fewer requests than this count as reading through.
  static constexpr std::size_t fewest_requests = 4;

 private:
  /// The requests in a row that have kept to an order.
  struct Run {
    /// The furthest position among them.
    std::size_t front = 0;
    std::size_t length = 0;
    /// Less those of the tensors that were passed over.
    std::uint64_t bytes = 0;
  };
  struct Order {
    /// Both are empty for the order of offsets.
    std::vector<std::uint32_t> indices;
    std::vector<std::uint32_t> positions;
    Run run;

    void assign(std::vector<std::uint32_t> sorted);
    std::size_t index_at(std::size_t at) const { return indices.empty() ? at : indices[at]; }
    std::size_t position_of(std::size_t index) const {
      return positions.empty() ? index : positions[index];
    }
  };

  std::uint64_t bytes_of(std::size_t index) const { return header_[index].range.size; }
  bool is_long(const Run& run) const;
  /// The run once the tensor is asked for. It has a length of 1 if that breaks the order.
  Run followed(const Order& order, std::size_t index) const;
  void add_natural_order();
  void withdraw_before(std::size_t position, Change& change);
  void expect_more(Change& change);

  Header header_;
  std::vector<Order> orders_;
  std::size_t leader_ = 0;
  std::size_t last_index_ = 0;
  std::vector<bool> is_asked_;
  std::size_t asked_count_ = 0;
  /// In the leading order.
  std::deque<std::size_t> expected_;
  std::uint64_t expected_bytes_ = 0;
  std::size_t next_position_ = 0;
};

}  // namespace tensorkeep
