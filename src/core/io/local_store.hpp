#pragma once

#include "tensorkeep/store.hpp"

namespace tensorkeep {

/// The files that have a path on this machine.
class LocalStore final : public Store {
 public:
  std::shared_ptr<const Source> open(const Location& file, bool read_ahead) const override;
  Listing list(const Location& folder) const override;

  bool is_writable() const override { return true; }
  std::unique_ptr<Output> create(const Location& file, const OutputOptions& options) const override;
  void remove(const Location& file) const override;

  Location resolve(const Location& location) const override { return location; }
  bool is_folder(const Location& location) const override;
  bool is_file(const Location& location) const override;
  std::shared_ptr<const Folder> folder(const Location& location, bool read_ahead) const override;
  std::string identity(const Location& location) const override;
  bool is_current(const Source& file, const Location& location) const override;
  bool can_replace_together() const override { return true; }
};

}  // namespace tensorkeep
