#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "tensorkeep/error.hpp"
#include "tensorkeep/store.hpp"

namespace tensorkeep::test {

/// A store as a program would write it, from the public headers alone.
class MemoryStore final : public Store {
 public:
  std::shared_ptr<const Source> open(const Location& file, bool /*read_ahead*/) const override {
    const std::scoped_lock lock(mutex_);
    const auto found = files_.find(file.text());
    if (found == files_.end()) throw Error(ErrorCode::not_found, "there is no such file");
    return memory_source(found->second, file.text());
  }

  Listing list(const Location& folder) const override {
    const std::scoped_lock lock(mutex_);
    Listing listing;
    for (const auto& [url, bytes] : files_) {
      if (!url.starts_with(folder.text())) continue;
      const std::string rest = url.substr(folder.text().size());
      const std::string name = rest.substr(0, rest.find('/'));
      if (listing.empty() || listing.back().name != name)
        listing.push_back({name, name == rest ? bytes.span.size() : 0, name != rest});
    }
    return listing;
  }

  bool is_writable() const override { return true; }

  std::unique_ptr<Output> create(const Location& file, const OutputOptions&) const override {
    return std::make_unique<Draft>(*this, file);
  }

  void remove(const Location& file) const override {
    const std::scoped_lock lock(mutex_);
    files_.erase(file.text());
  }

  void put(const Location& file, std::string bytes) const {
    const std::scoped_lock lock(mutex_);
    files_[file.text()] = Bytes::of(std::move(bytes));
  }

 private:
  /// It has only the three methods that every output needs.
  class Draft final : public Output {
   public:
    Draft(const MemoryStore& store, Location file) : store_(store), file_(std::move(file)) {}

    WriteHints prepare(std::uint64_t size) override {
      bytes_.resize(size);
      return {};
    }
    void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
      std::ranges::copy(bytes, reinterpret_cast<std::byte*>(bytes_.data()) + offset);
    }
    void commit() override { store_.put(file_, std::move(bytes_)); }

   private:
    const MemoryStore& store_;
    Location file_;
    std::string bytes_;
  };

  mutable std::mutex mutex_;
  mutable std::map<std::string, Bytes> files_;
};

}  // namespace tensorkeep::test
