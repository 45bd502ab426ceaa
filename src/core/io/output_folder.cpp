#include "core/io/output_folder.hpp"

#include <utility>

#include "core/base/fail.hpp"
#include "core/io/file_names.hpp"

namespace tensorkeep {
namespace {

class StoreOutputFolder final : public OutputFolder {
 public:
  StoreOutputFolder(const Store& store, const Location& folder, OutputOptions options)
      : store_(store),
        location_(folder.as_folder()),
        options_(std::move(options)),
        files_(store.folder(location_, true)) {}

  const Location& location() const override { return location_; }
  bool is_exclusive() const override { return false; }
  const Folder& files() const override { return *files_; }
  bool has(const std::string& name) const override {
    return files_->open_if_there(name) != nullptr;
  }

  std::unique_ptr<Output> create(const std::string& name,
                                 const std::string& /*like*/) const override {
    return store_.create(location_ / name, {options_.durable, true, options_.on_wait});
  }
  std::unique_ptr<Output> create_new(const std::string& name,
                                     const std::string& /*like*/) const override {
    return store_.create(location_ / name, {options_.durable, true, options_.on_wait, true});
  }

  bool try_link(const std::string& /*from*/, const std::string& /*to*/) const override {
    return false;
  }

  void remove(const std::string& name) const override {
    // Deleting needs a permission that a first save can do without.
    if (has(name)) store_.remove(location_ / name);
  }

  void flush() const override {}

 private:
  std::unique_ptr<Output> create_small(const std::string& name) const override {
    return store_.create(location_ / name, {options_.durable, false, options_.on_wait});
  }

  std::shared_ptr<OutputFolder> child(const std::string& name) const override {
    return store_output_folder(store_, location_ / name, options_);
  }

  const Store& store_;
  Location location_;
  OutputOptions options_;
  std::shared_ptr<const Folder> files_;
};

}  // namespace

std::shared_ptr<OutputFolder> OutputFolder::subfolder(std::string_view path) {
  if (!path.empty()) check_name_is_inside(path);
  std::shared_ptr<OutputFolder> folder = shared_from_this();
  for (const std::string_view part : parts_of_name(path)) {
    const std::string name(part);
    if (!is_entry_name(name)) continue;
    folder = with_file((folder->location() / name).text(), [&] { return folder->child(name); });
  }
  return folder;
}

std::unique_ptr<Output> OutputFolder::stage(const std::string& name,
                                            std::string_view content) const {
  auto output = create_small(name);
  output->prepare(content.size());
  output->write(0, std::as_bytes(std::span(content)));
  output->prepare_commit();
  return output;
}

void OutputFolder::write(const std::string& name, std::string_view content) const {
  stage(name, content)->commit();
}

bool OutputFolder::try_remove(const std::string& name) const {
  try {
    remove(name);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::shared_ptr<OutputFolder> store_output_folder(const Store& store, const Location& folder,
                                                  OutputOptions options) {
  return std::make_shared<StoreOutputFolder>(store, folder, std::move(options));
}

}  // namespace tensorkeep
