#include "core/safetensors/access_forecast.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "core/base/arithmetic.hpp"

namespace tensorkeep {
namespace {

// How far a request may stray, as threads race and programs skip a few tensors.
constexpr std::size_t order_slack = 8;
constexpr std::size_t sure_run_length = 8;
// Small tensors are expected in batches, so that they are read together.
constexpr std::uint64_t batch_bytes = 4 * mib;
constexpr std::size_t most_expected = 4096;
constexpr std::size_t orders_known = 3;

/// Sorts as the parts between dots do, with "2" before "10".
std::string natural_key(std::string_view name) {
  std::string key;
  for (std::size_t start = 0; start <= name.size();) {
    const std::string_view part = name.substr(start, name.find('.', start) - start);
    if (part.find_first_not_of("0123456789") == std::string_view::npos)
      key += static_cast<char>(std::min<std::size_t>(part.size(), ' '));
    key.append(part).push_back('\0');
    start += part.size() + 1;
  }
  return key;
}

}  // namespace

void AccessForecast::Order::assign(std::vector<std::uint32_t> sorted) {
  indices = std::move(sorted);
  positions.resize(indices.size());
  for (std::size_t at = 0; at < indices.size(); ++at)
    positions[indices[at]] = static_cast<std::uint32_t>(at);
}

AccessForecast::AccessForecast(Header header)
    : header_(std::move(header)), orders_(2), is_asked_(header_.size()) {
  orders_.back().assign({header_.by_name().begin(), header_.by_name().end()});
}

void AccessForecast::add_natural_order() {
  std::vector<std::string> keys;
  keys.reserve(header_.size());
  for (std::size_t index = 0; index < header_.size(); ++index)
    keys.push_back(natural_key(header_[index].name));
  std::vector<std::uint32_t> sorted = orders_.back().indices;
  std::ranges::stable_sort(sorted, {},
                           [&](std::uint32_t index) -> const std::string& { return keys[index]; });
  Order natural{.run = orders_[leader_].run};
  natural.assign(std::move(sorted));
  natural.run.front = natural.position_of(last_index_);
  orders_.push_back(std::move(natural));
}

bool AccessForecast::is_long(const Run& run) const {
  return run.length >= sure_run_length ||
         (run.length >= fewest_requests && run.length * 4 >= header_.size());
}

bool AccessForecast::is_reading_through() const {
  return is_long(orders_[leader_].run) ||
         (asked_count_ >= fewest_requests && asked_count_ * 2 > header_.size());
}

AccessForecast::Run AccessForecast::followed(const Order& order, std::size_t index) const {
  const Run& run = order.run;
  const std::size_t position = order.position_of(index);
  const bool is_near = position <= run.front + order_slack && run.front <= position + order_slack;
  if (run.length == 0 || !is_near) return {position, 1, bytes_of(index)};
  std::uint64_t bytes = run.bytes + bytes_of(index);
  for (std::size_t at = run.front + 1; at < position; ++at) {
    if (!is_asked_[order.index_at(at)]) bytes -= std::min(bytes, bytes_of(order.index_at(at)));
  }
  return {std::max(position, run.front), run.length + 1, bytes};
}

AccessForecast::Change AccessForecast::note(std::size_t index) {
  Change change;
  if (is_asked_[index]) return change;
  // Sorting is costly, so it waits until the plain orders fail, and for a share of the requests.
  if (orders_.size() < orders_known &&
      asked_count_ >= std::max(fewest_requests, header_.size() / 256) &&
      followed(orders_[leader_], index).length == 1)
    add_natural_order();
  const std::size_t old_leader = leader_;
  for (Order& order : orders_) order.run = followed(order, index);
  for (std::size_t each = 0; each < orders_.size(); ++each) {
    if (orders_[each].run.length > orders_[leader_].run.length) leader_ = each;
  }
  is_asked_[index] = true;
  ++asked_count_;
  last_index_ = index;

  if (const auto found = std::ranges::find(expected_, index); found != expected_.end()) {
    expected_.erase(found);
    expected_bytes_ -= bytes_of(index);
  }
  const Run& run = orders_[leader_].run;
  if (leader_ != old_leader || !is_long(run)) {
    withdraw_before(header_.size(), change);
    next_position_ = 0;
  } else if (run.front > order_slack) {
    withdraw_before(run.front - order_slack, change);
  }
  if (is_long(run)) expect_more(change);
  return change;
}

void AccessForecast::withdraw_before(std::size_t position, Change& change) {
  while (!expected_.empty() && orders_[leader_].position_of(expected_.front()) < position) {
    change.withdrawn.push_back(expected_.front());
    expected_bytes_ -= bytes_of(expected_.front());
    expected_.pop_front();
  }
}

void AccessForecast::expect_more(Change& change) {
  const Order& order = orders_[leader_];
  const std::uint64_t window = std::min(order.run.bytes, most_bytes);
  if (expected_bytes_ + std::min(batch_bytes, window / 2) > window ||
      expected_.size() > most_expected / 2)
    return;
  next_position_ = std::max(next_position_, order.run.front + 1);
  while (next_position_ < header_.size() && expected_bytes_ < window &&
         expected_.size() < most_expected) {
    const std::size_t index = order.index_at(next_position_++);
    if (is_asked_[index]) continue;
    expected_.push_back(index);
    expected_bytes_ += bytes_of(index);
    change.expected.push_back(index);
  }
}

}  // namespace tensorkeep
