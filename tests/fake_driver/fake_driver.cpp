// Stands in for CUDA's and HIP's drivers. Device memory is host memory. A copy happens only when a
// wait forces it, and then the newest first, so code that is early with a buffer sees wrong bytes.

#include <cstddef>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "devices/driver.hpp"

namespace {

constexpr int failure = 700;

struct Copy {
  void* to;
  const void* from;
  std::size_t size;
  void* stream;
  long number;
};

struct Event {
  void* stream = nullptr;
  long copies_before = 0;
};

std::mutex mutex;
std::deque<Copy> pending;
std::map<const char*, std::vector<char>> pinned;
std::map<std::string, long> counters;
std::string failing_function;
long calls_before_failure = 0;
thread_local int current_contexts = 0;

void require(bool condition) { counters["misuses"] += condition ? 0 : 1; }

void finish(void* stream, long copies_before) {
  const auto is_due = [&](const Copy& copy) {
    return copy.stream == stream && copy.number < copies_before;
  };
  for (auto copy = pending.rbegin(); copy != pending.rend(); ++copy) {
    if (is_due(*copy)) std::memcpy(copy->to, copy->from, copy->size);
  }
  std::erase_if(pending, is_due);
}

void enqueue(void* to, const void* from, const void* host, std::size_t size, void* stream) {
  auto block = pinned.upper_bound(static_cast<const char*>(host));
  require(block != pinned.begin() &&
          (--block, static_cast<const char*>(host) + size <= block->first + block->second.size()));
  require(current_contexts > 0);
  pending.push_back({to, from, size, stream, counters["copies"]++});
  counters["most_pending"] = std::max(counters["most_pending"], static_cast<long>(pending.size()));
  counters["stream"] = reinterpret_cast<long>(stream);
}

// NOLINTNEXTLINE(performance-no-int-to-ptr): that is what a device address is here
void* memory_at(tensorkeep::DeviceAddress address) { return reinterpret_cast<void*>(address); }

void init(unsigned flags) { require(flags == 0); }
void get_device(int* device, int ordinal) { *device = ordinal; }
void retain_context(void** context, int /*device*/) {
  *context = &mutex;
  ++counters["held"];
}
void release_context(int /*device*/) { --counters["held"]; }
void push_context(void* context) {
  require(context == &mutex);
  ++current_contexts;
}
void pop_context(void** /*context*/) { require(current_contexts-- > 0); }
void allocate_pinned(void** memory, std::size_t size, unsigned /*flags*/) {
  require(current_contexts > 0);
  std::vector<char> block(size);
  *memory = block.data();
  pinned[static_cast<const char*>(*memory)] = std::move(block);
  ++counters["held"];
  counters["pinned_bytes"] += static_cast<long>(size);
}
void free_pinned(void* memory) {
  const auto block = pinned.extract(static_cast<const char*>(memory));
  require(!block.empty());
  if (block.empty()) return;
  const auto is_inside = [&](const void* address) {
    return address >= block.key() && address < block.key() + block.mapped().size();
  };
  for (const Copy& copy : pending) require(!is_inside(copy.from) && !is_inside(copy.to));
  --counters["held"];
}
void copy_to_device(tensorkeep::DeviceAddress to, const void* from, std::size_t size,
                    void* stream) {
  enqueue(memory_at(to), from, from, size, stream);
}
void copy_to_host(void* to, tensorkeep::DeviceAddress from, std::size_t size, void* stream) {
  enqueue(to, memory_at(from), to, size, stream);
}
void create_event(void** event, unsigned /*flags*/) {
  *event = new Event;
  ++counters["held"];
}
void record_event(void* event, void* stream) {
  *static_cast<Event*>(event) = {stream, counters["copies"]};
}
void wait_for_event(void* event) {
  finish(static_cast<Event*>(event)->stream, static_cast<Event*>(event)->copies_before);
}
void destroy_event(void* event) {
  delete static_cast<Event*>(event);
  --counters["held"];
}
void wait_for_stream(void* stream) { finish(stream, counters["copies"]); }

template <auto function, class... Arguments>
int call(const char* name, Arguments... arguments) {
  const std::scoped_lock lock(mutex);
  if (failing_function == name && calls_before_failure-- == 0) return failure;
  function(arguments...);
  return 0;
}

}  // namespace

// Each symbol jumps to the one function that has its parameters.
#define EXPORT(member, cuda, hip, ...)                                                             \
  namespace {                                                                                      \
  template <class... Arguments>                                                                    \
  int call_##member(Arguments... arguments) {                                                      \
    return call<member>(#member, arguments...);                                                    \
  }                                                                                                \
  }                                                                                                \
  extern "C" auto* resolve_##member() { return static_cast<int (*)(__VA_ARGS__)>(call_##member); } \
  extern "C" int cuda(__VA_ARGS__) __attribute__((ifunc("resolve_" #member)));                     \
  extern "C" int hip(__VA_ARGS__) __attribute__((ifunc("resolve_" #member)));
TENSORKEEP_DRIVER_FUNCTIONS(EXPORT)

/// Zeroes the counters, and makes one call of the table's `function` fail.
extern "C" void fake_reset(const char* function, long calls_before) {
  const std::scoped_lock lock(mutex);
  counters.clear();
  failing_function = function;
  calls_before_failure = calls_before;
}

extern "C" long fake_counter(const char* name) {
  const std::scoped_lock lock(mutex);
  if (std::string(name) == "pinned_now") {
    std::size_t bytes = 0;
    for (const auto& [start, block] : pinned) bytes += block.size();
    return static_cast<long>(bytes);
  }
  return std::string(name) == "pending" ? static_cast<long>(pending.size()) : counters[name];
}
