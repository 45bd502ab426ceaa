#include "core/base/interruption.hpp"

#include <utility>

namespace tensorkeep {
namespace {

thread_local const InterruptionScope* innermost = nullptr;

}  // namespace

InterruptionScope::InterruptionScope(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost, this)) {}

InterruptionScope::~InterruptionScope() { innermost = outer_; }

void InterruptionScope::poll() {
  for (const auto* scope = innermost; scope != nullptr && scope->check_; scope = scope->outer_)
    scope->check_();
}

}  // namespace tensorkeep
