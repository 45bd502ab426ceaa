#pragma once

#include <chrono>
#include <cstdint>

#include "core/base/interruption.hpp"
#include "tensorkeep/transfer.hpp"

namespace tensorkeep::cli {

/// Shows a transfer's progress if standard error is a terminal. While it lives, Ctrl-C cancels the
/// transfer, so that what was begun is removed; `end_if_interrupted` then ends the program.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  TransferOptions options();

 private:
  using Clock = std::chrono::steady_clock;

  void show(std::uint64_t done, std::uint64_t total);

  InterruptionScope interruption_;
  bool on_terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_update_ = start_;
};

/// Dies of the signal that cancelled a transfer, if one did, so that a shell's loop stops too.
void end_if_interrupted();

}  // namespace tensorkeep::cli
