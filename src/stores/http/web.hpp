#pragma once

#include "core/io/folder.hpp"
#include "stores/http/service.hpp"
#include "tensorkeep/store.hpp"

namespace tensorkeep::remote {

/// What the stores that speak HTTP have in common. A subclass gives its `folder`.
class RemoteStore : public Store {
 public:
  std::shared_ptr<const Source> open(const Location& file, bool read_ahead) const override;
  Listing list(const Location& location) const override { return folder(location, true)->list(); }
  bool is_current(const Source& file, const Location& location) const override;

 protected:
  static void refuse_folder(const Location& file);
};

/// Any web server. HTTP has no listings, so a folder lists those of a model's usual files that
/// answer.
class WebStore : public RemoteStore {
 public:
  std::shared_ptr<const Source> open(const Location& file, bool read_ahead) const override;
  Location resolve(const Location& location) const override;
  std::shared_ptr<const Folder> folder(const Location& location, bool read_ahead) const override;

 protected:
  virtual std::shared_ptr<const Service> service_for(const Location& location) const;
};

}  // namespace tensorkeep::remote
