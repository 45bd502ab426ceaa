#include "models/config/text_folder.hpp"

#include "core/base/fail.hpp"
#include "models/config/model_files.hpp"

namespace tensorkeep {
namespace {

class TextFolder final : public Folder {
 public:
  TextFolder(std::string name, std::map<std::string, std::string> files)
      : name_(std::move(name)), files_(std::move(files)) {}

  std::string path_of(std::string_view name) const override { return std::string(name); }
  std::string name() const override { return name_; }

 private:
  Listing list_checked(std::string_view inner) const override {
    const std::string start = path_in(inner, "");
    Listing listing;
    for (const auto& [path, text] : files_) {
      if (!path.starts_with(start)) continue;
      const std::size_t slash = path.find('/', start.size());
      const bool is_folder = slash != std::string::npos;
      std::string name = path.substr(start.size(), slash - start.size());
      if (listing.empty() || listing.back().name != name)
        listing.push_back({std::move(name), is_folder ? 0 : text.size(), is_folder});
    }
    return listing;
  }

  std::shared_ptr<const Source> open_checked(std::string_view name) const override {
    const auto found = files_.find(std::string(name));
    if (found == files_.end()) throw Error(ErrorCode::not_found, "no such file").in_file(name);
    return memory_source(Bytes::of(std::string(found->second)), found->first);
  }

  std::string name_;
  std::map<std::string, std::string> files_;
};

}  // namespace

std::shared_ptr<const Folder> text_folder(std::string name,
                                          std::map<std::string, std::string> files) {
  return std::make_shared<TextFolder>(std::move(name), std::move(files));
}

}  // namespace tensorkeep
