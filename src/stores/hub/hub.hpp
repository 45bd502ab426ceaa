#pragma once

#include "stores/http/web.hpp"

namespace tensorkeep::remote {

/// The Hugging Face Hub: hf://[datasets/|spaces/]owner/name[@revision][/path]. Files that are in
/// the Hub client's cache are read from there.
class HubStore final : public RemoteStore {
 public:
  std::shared_ptr<const Source> open(const Location& file, bool read_ahead) const override;
  /// The result has a commit as its revision.
  Location resolve(const Location& location) const override;
  std::shared_ptr<const Folder> folder(const Location& location, bool read_ahead) const override;
  /// A commit never changes.
  bool is_current(const Source& /*file*/, const Location& /*location*/) const override {
    return true;
  }
};

}  // namespace tensorkeep::remote
