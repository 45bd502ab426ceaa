#pragma once

#include "stores/http/web.hpp"

namespace tensorkeep::remote {

/// The Hugging Face Hub: hf://[kind/]owner/name[@revision][/path]. Files that are in the Hub
/// client's cache are read from there.
class HubStore final : public RemoteStore {
 public:
  std::shared_ptr<const Source> open(const Location& file, bool read_ahead) const override;
  /// The result has a commit as its revision.
  Location resolve(const Location& location) const override;
  std::shared_ptr<const Folder> folder(const Location& location, bool read_ahead) const override;
  bool is_current(const Source& file, const Location& location) const override;

  /// A warning if `resolve` has just had to do without the Hub, and otherwise nothing.
  static std::string remark_on(const Location& given, const Location& resolved);
};

/// Any web server, the Hub among them: there, the URL of a page stands for what the page shows.
class WebAndHubStore final : public WebStore {
 public:
  std::shared_ptr<const Source> open(const Location& file, bool read_ahead) const override;
  Location resolve(const Location& location) const override;
  std::shared_ptr<const Folder> folder(const Location& location, bool read_ahead) const override;

 private:
  std::shared_ptr<const Service> service_for(const Location& location) const override;

  HubStore hub_;
};

}  // namespace tensorkeep::remote
