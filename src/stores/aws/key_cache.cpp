#include "stores/aws/key_cache.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

#include "core/base/fail.hpp"
#include "core/base/per_process.hpp"
#include "stores/http/retries.hpp"

namespace tensorkeep::remote {
namespace {

using namespace std::chrono_literals;

/// As botocore does. Keys with a shorter life are renewed halfway through it.
constexpr auto renewal_margin = 15min;
constexpr auto longest_pause_between_renewals = 30s;
/// How long it is believed that a machine has no role, even when a server wants keys.
constexpr auto absence_lifetime = 1min;
constexpr std::size_t most_identities = 256;

Moment wall_clock() {
  return std::chrono::time_point_cast<Moment::duration>(std::chrono::system_clock::now());
}

class HeldKeys {
 public:
  AwsKeys current(const KeySource& source) {
    const State seen = state();
    if (seen.keys && wall_clock() < seen.renew_at) return *seen.keys;
    if (!seen.keys || wall_clock() >= seen.usable_until) return renew_or_throw(source, seen);
    const std::unique_lock turn(renewal_mutex_, std::try_to_lock);
    if (turn && state().attempts == seen.attempts) attempt(source);
    return *state().keys;
  }

  bool replace(const KeySource& source, const Credentials& refused) {
    const auto is_refused = [&](const AwsKeys& keys) {
      const Credentials held = keys.as_credentials();
      return held.key_id == refused.key_id && held.secret_key == refused.secret_key &&
             held.headers == refused.headers;
    };
    const State seen = state();
    if (seen.keys && !is_refused(*seen.keys)) return true;
    if (refused.key_id.empty() && wall_clock() < seen.fetched_at + absence_lifetime) return false;
    return !is_refused(renew_or_throw(source, seen));
  }

 private:
  struct State {
    std::optional<AwsKeys> keys;
    Moment fetched_at;
    Moment renew_at;
    Moment usable_until;
    unsigned attempts = 0;
    /// Of the last attempt.
    std::optional<Error> failure;
  };

  State state() const {
    const std::scoped_lock lock(state_mutex_);
    return state_;
  }

  /// Threads that wait for one attempt all take its outcome.
  AwsKeys renew_or_throw(const KeySource& source, const State& seen) {
    const auto turn = lock_interruptibly(renewal_mutex_);
    if (state().attempts == seen.attempts) attempt(source);
    const State now = state();
    if (!now.failure) return *now.keys;
    if (!now.keys) throw Error(*now.failure);
    fail(ErrorCode::io, "the AWS keys from {} are no longer valid, and cannot be renewed: {}",
         source.name, now.failure->cause());
  }

  /// With `renewal_mutex_` held.
  void attempt(const KeySource& source) {
    State next = state();
    ++next.attempts;
    try {
      const bool has_had_keys = next.keys && !next.keys->id.empty();
      take(has_had_keys && source.renew ? source.renew() : source.fetch(), next);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::cancelled) throw;
      // As `not_found`, it would pass for the absence of the file that was asked for.
      next.failure = Error(error.code() == ErrorCode::not_found ? ErrorCode::io : error.code(),
                           error.message());
      const Moment now = wall_clock();
      next.renew_at = std::min(next.usable_until,
                               now + std::min<Moment::duration>(longest_pause_between_renewals,
                                                                (next.usable_until - now) / 4));
    }
    const std::scoped_lock lock(state_mutex_);
    state_ = std::move(next);
  }

  static void take(AwsKeys keys, State& next) {
    const Moment now = next.fetched_at = wall_clock();
    next.failure.reset();
    next.renew_at = next.usable_until = Moment::max();
    if (keys.expires && *keys.expires > now) {
      next.usable_until = *keys.expires;
      next.renew_at =
          *keys.expires - std::min<Moment::duration>(renewal_margin, (*keys.expires - now) / 2);
    } else if (keys.expires) {
      // The server decides: this clock may be wrong, and AWS extends keys during its outages.
      next.renew_at = now + longest_pause_between_renewals;
    }
    next.keys = std::move(keys);
  }

  mutable std::mutex state_mutex_;
  State state_;
  std::mutex renewal_mutex_;
};

std::shared_ptr<HeldKeys> held_for(const KeySource& source) {
  struct Table {
    std::mutex mutex;
    std::map<std::string, std::shared_ptr<HeldKeys>> by_identity;
  };
  static PerProcess<Table> tables;
  Table& table = tables.get();
  const std::scoped_lock lock(table.mutex);
  if (table.by_identity.size() > most_identities) table.by_identity.clear();
  auto& held = table.by_identity[source.identity];
  if (!held) held = std::make_shared<HeldKeys>();
  return held;
}

}  // namespace

AwsKeys current_keys(const KeySource& source) { return held_for(source)->current(source); }

bool replace_refused_keys(const KeySource& source, const Credentials& refused) {
  return held_for(source)->replace(source, refused);
}

}  // namespace tensorkeep::remote
