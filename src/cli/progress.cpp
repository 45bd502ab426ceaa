#include "cli/progress.hpp"

#include <atomic>
#include <csignal>
#include <cstdio>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/platform/process.hpp"

namespace tensorkeep::cli {
namespace {

std::atomic<int> caught_signal{0};

void note_signal(int number) { caught_signal = number; }

void check_signal() {
  if (caught_signal != 0) fail(ErrorCode::cancelled, "interrupted");
}

}  // namespace

Progress::Progress()
    : interruption_(check_signal), on_terminal_(platform::standard_error_is_terminal()) {
  platform::handle_stop_signals(note_signal);
}

Progress::~Progress() {
  platform::handle_stop_signals(nullptr);
  if (next_update_ != start_) std::fputs("\r\x1b[K", stderr);
}

TransferOptions Progress::options() {
  return {.progress = [this](std::uint64_t done, std::uint64_t total) {
    check_signal();
    if (on_terminal_ && total > 0) show(done, total);
  }};
}

void Progress::show(std::uint64_t done, std::uint64_t total) {
  const Clock::time_point now = Clock::now();
  if (done == 0 || (now < next_update_ && done < total)) return;
  next_update_ = now + std::chrono::milliseconds(100);
  const double rate =
      static_cast<double>(done) / std::chrono::duration<double>(now - start_).count();
  const auto left = static_cast<std::uint64_t>(static_cast<double>(total - done) / rate + 0.99);
  const std::string line = fmt::format(
      "\r{:3.0f}%  {} of {}  {}/s  {}:{:02} left\x1b[K",
      100.0 * static_cast<double>(done) / static_cast<double>(total), format_bytes(done),
      format_bytes(total), format_bytes(static_cast<std::uint64_t>(rate)), left / 60, left % 60);
  std::fputs(line.c_str(), stderr);
}

void end_if_interrupted() {
  if (caught_signal != 0) std::raise(caught_signal);
}

}  // namespace tensorkeep::cli
