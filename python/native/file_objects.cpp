#include "file_objects.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "buffers.hpp"
#include "formats/containers/window.hpp"
#include "gil.hpp"
#include "interpreter.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep::python {
namespace {

/// A reference that can be dropped without the GIL.
class Wrapper {
 public:
  Wrapper(const char* kind, nb::handle file)
      : object_(call(nb::module_::import_("tensorkeep._file_objects").attr(kind), file)) {}
  Wrapper(const Wrapper&) = delete;
  Wrapper& operator=(const Wrapper&) = delete;
  ~Wrapper() {
    const HeldGil held;
    object_.reset();
  }

  nb::object operator[](const char* attribute) const { return object_.attr(attribute); }

 private:
  nb::object object_;
};

// Bytes cross as copies: a file object may keep what it is given.
class FileObjectSource final : public Source {
 public:
  explicit FileObjectSource(nb::handle file)
      : wrapper_("Input", file),
        name_(path_text_of(wrapper_["name"])),
        size_(nb::cast<std::uint64_t>(wrapper_["size"])) {}

  std::string name() const override { return name_; }
  std::uint64_t size() const override { return size_; }
  /// Seeking back can mean decompressing from the start.
  unsigned depth(Range /*range*/) const override { return 1; }

  void read(std::span<const ReadRequest> requests) const override {
    const HeldGil held;
    for (const ReadRequest& request : requests) {
      check_range({request.offset, request.out.size()});
      const nb::object read =
          call(wrapper_["read_at"], nb::int_(request.offset), nb::int_(request.out.size()));
      std::ranges::copy_n(bytes_of(read).span.begin(),
                          static_cast<std::ptrdiff_t>(request.out.size()), request.out.begin());
    }
  }

  nb::object own_path() const { return call(wrapper_["own_path"]); }
  void leave_at(std::uint64_t offset) const { call(wrapper_["leave_at"], nb::int_(offset)); }

 private:
  Wrapper wrapper_;
  std::string name_;
  std::uint64_t size_;
};

class FileObjectOutput final : public Output {
 public:
  explicit FileObjectOutput(nb::handle file)
      : wrapper_("Output", file), can_seek_(nb::cast<bool>(wrapper_["can_seek"])) {}

  WriteHints prepare(std::uint64_t size) override {
    size_ = size;
    return {.in_order = true, .can_seek = can_seek_};
  }
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    const HeldGil held;
    call(wrapper_["write_at"], nb::int_(offset), nb::bytes(bytes.data(), bytes.size()));
  }
  void commit() override {
    const HeldGil held;
    call(wrapper_["finish"], nb::int_(size_));
  }

 private:
  Wrapper wrapper_;
  bool can_seek_;
  std::uint64_t size_ = 0;
};

}  // namespace

bool is_file_object(nb::handle object) {
  if (PyUnicode_Check(object.ptr()) || nb::hasattr(object, "__fspath__")) return false;
  return nb::hasattr(object, "read") || nb::hasattr(object, "write");
}

std::shared_ptr<const Source> file_object_source(nb::handle file) {
  return std::make_shared<FileObjectSource>(file);
}

std::shared_ptr<const Source> reopened_if_plain(std::shared_ptr<const Source> source) {
  const nb::object found = dynamic_cast<const FileObjectSource&>(*source).own_path();
  if (found.is_none()) return source;
  const std::filesystem::path path = path_of(found[0]);
  const Range range{nb::cast<std::uint64_t>(found[1]), source->size()};
  try {
    return without_gil([&] { return window(open_file(path), range, source->name()); });
  } catch (const Error&) {
    return source;  // the process may hold the file, and lack permission to open it
  }
}

void leave_position_at(const Source& source, std::uint64_t offset) {
  dynamic_cast<const FileObjectSource&>(source).leave_at(offset);
}

std::unique_ptr<Output> file_object_output(nb::handle file) {
  return std::make_unique<FileObjectOutput>(file);
}

}  // namespace tensorkeep::python
