#pragma once

#include <hdf5.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace tensorkeep::hdf5::lister {

/// Part of a listing: see protocol.hpp.
struct Record {
  std::string bytes;
  /// For a list whose length is not known at first.
  std::uint64_t items = 0;

  template <class... Numbers>
  void numbers(Numbers... values) {
    for (const std::uint64_t value : {static_cast<std::uint64_t>(values)...})
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void text(std::string_view value) {
    numbers(value.size());
    bytes += value;
  }
  template <class Numbers>
  void list(const Numbers& values) {
    numbers(values.size());
    for (const auto value : values) numbers(value);
  }
  void append_list(const Record& list) {
    numbers(list.items);
    bytes += list.bytes;
  }
};

/// Ends the listing, and names the object that was being read.
[[noreturn]] void fail(std::string_view cause);
/// The same, with libhdf5's last error.
[[noreturn]] void fail();

template <class Result>
Result checked(Result result) {
  if (result < 0) fail();
  return result;
}

/// Owns an identifier of any kind.
class Handle {
 public:
  explicit Handle(hid_t id) : id_(checked(id)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { H5Idec_ref(id_); }
  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

void describe_dataset(hid_t dataset, Record& out);
/// For one that libhdf5 is too old to open.
void describe_newer_dataset(Record& out);

}  // namespace tensorkeep::hdf5::lister
