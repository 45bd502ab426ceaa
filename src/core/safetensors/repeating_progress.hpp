#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "tensorkeep/transfer.hpp"

namespace tensorkeep {

/// Repeats the last progress while a save waits for a pipe or a lock, so it can still be cancelled.
class RepeatingProgress {
 public:
  explicit RepeatingProgress(TransferOptions options) : options_(std::move(options)) {
    if (!options_.progress) return;
    report_ = std::exchange(options_.progress, [this](std::uint64_t done, std::uint64_t total) {
      done_ = done;
      total_ = total;
      report_(done, total);
    });
  }
  RepeatingProgress(const RepeatingProgress&) = delete;
  RepeatingProgress& operator=(const RepeatingProgress&) = delete;

  const TransferOptions& options() const { return options_; }
  std::function<void()> repeater() const {
    return [this] {
      if (report_) report_(done_, total_);
    };
  }

 private:
  TransferOptions options_;
  std::function<void(std::uint64_t, std::uint64_t)> report_;
  std::uint64_t done_ = 0;
  std::uint64_t total_ = 0;
};

}  // namespace tensorkeep
