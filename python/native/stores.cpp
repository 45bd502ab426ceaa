// fsspec's file systems as stores. `tensorkeep._stores` does the work, and words the errors.

#include <nanobind/stl/string.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/folder.hpp"
#include "interpreter.hpp"
#include "stores/http/remote_source.hpp"
#include "stores/locations/table.hpp"
#include "tensorkeep/store.hpp"

namespace tensorkeep::python {
namespace {

/// A reference that can be dropped without the GIL.
class Reference {
 public:
  explicit Reference(nb::object object) : object_(std::move(object)) {}
  Reference(const Reference&) = delete;
  Reference& operator=(const Reference&) = delete;
  ~Reference() {
    const HeldGil held;
    taking_gil([&] { Py_DecRef(object_.release().ptr()); });
  }

  nb::handle get() const { return object_; }

 private:
  nb::object object_;
};

nb::object stores_module(const char* name) {
  const std::string whole = std::string("tensorkeep._stores.") + name;
  PyObject* module = taking_gil([&] { return PyImport_ImportModule(whole.c_str()); });
  if (module == nullptr) throw nb::python_error();
  return nb::steal(module);
}

ErrorCode code_named(std::string_view name) {
  if (name == "invalid_argument") return ErrorCode::invalid_argument;
  if (name == "not_found") return ErrorCode::not_found;
  if (name == "unsupported") return ErrorCode::unsupported;
  return name == "io" ? ErrorCode::io : ErrorCode::unavailable;
}

/// Calls a method by way of `_stores.calls`, so that the wait for it can be cancelled. Needs the
/// GIL. What the method raises becomes an `Error`.
template <class... Objects>
nb::object ask(nb::handle target, const char* method, const Objects&... arguments) {
  const nb::object running =
      call(stores_module("calls").attr("begin"), target, nb::str(method), arguments...);
  while (!nb::cast<bool>(call(running.attr("wait")))) {
    const ReleasedGil released;
    InterruptionScope::poll();
  }
  const nb::object failure = running.attr("failure");
  if (failure.is_none()) return running.attr("value");
  throw Error(code_named(nb::cast<std::string>(failure[0])),
              printable(nb::cast<std::string>(failure[1])));
}

template <class... Objects>
nb::object ask_about(const Location& location, const char* function, const Objects&... arguments) {
  return with_file(location.text(), [&] {
    return ask(stores_module("table"), function, to_path_str(location.text()), arguments...);
  });
}

std::span<const std::byte> span_of(nb::handle object) {
  const auto bytes = nb::cast<nb::bytes>(object);
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

class PythonFile final : public remote::RemoteFile {
 public:
  explicit PythonFile(const nb::object& file)
      : file_(file),
        size_(nb::cast<std::uint64_t>(file.attr("size"))),
        start_(as_text(span_of(file.attr("start")))),
        is_parallel_(nb::cast<bool>(file.attr("is_parallel"))) {}

  std::uint64_t size() const override { return size_; }
  const std::string& start() const override { return start_; }
  unsigned depth() const override { return is_parallel_ ? network_depth : 1; }

  void fetch(Range range, const Take& take) const override {
    const HeldGil held;
    const Reference batches(
        call(file_.get().attr("read"), nb::int_(range.offset), nb::int_(range.exclusive_end())));
    for (std::uint64_t left = range.size; left > 0;) {
      const nb::object batch = ask(batches.get(), "__next__");
      std::vector<std::span<const std::byte>> pieces;
      for (const nb::handle piece : batch) pieces.push_back(span_of(piece));
      const ReleasedGil released;
      InterruptionScope::poll();
      for (const auto piece : pieces) {
        if (piece.size() > left)
          fail(ErrorCode::unavailable, "the file system sent more bytes than were asked for");
        take(piece);
        left -= piece.size();
      }
    }
  }

  bool is_current() const override {
    const HeldGil held;
    return nb::cast<bool>(ask(file_.get(), "is_current"));
  }

 private:
  Reference file_;
  std::uint64_t size_;
  std::string start_;
  bool is_parallel_;
};

class PythonOutput final : public Output {
 public:
  PythonOutput(nb::object upload, std::string name)
      : upload_(std::move(upload)), name_(std::move(name)) {}

  ~PythonOutput() override {
    if (is_committed_) return;
    // It may be an interruption that ends the upload.
    const InterruptionScope uninterrupted(nullptr);
    const HeldGil held;
    try {
      ask(upload_.get(), "discard");
    } catch (const std::exception&) {
      return;  // the fault that ended the upload matters more
    }
  }

  WriteHints prepare(std::uint64_t size) override {
    const HeldGil held;
    tell("prepare", nb::int_(size));
    return {.in_order = true, .depth = 2, .write_bytes = tile_bytes};
  }
  // Bytes cross as copies: a file system may keep what it is given.
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    const HeldGil held;
    tell("write", nb::int_(offset), nb::bytes(bytes.data(), bytes.size()));
  }
  void prepare_commit() override {
    const HeldGil held;
    tell("prepare_commit");
  }
  void commit() override {
    const HeldGil held;
    tell("prepare_commit");
    tell("commit");
    is_committed_ = true;
  }

 private:
  template <class... Objects>
  void tell(const char* method, const Objects&... arguments) const {
    with_file(name_, [&] { ask(upload_.get(), method, arguments...); });
  }

  Reference upload_;
  std::string name_;
  bool is_committed_ = false;
};

/// It holds nothing of Python's, which finds the file system by the URL.
class PythonStore final : public Store {
 public:
  explicit PythonStore(bool is_writable) : is_writable_(is_writable) {}

  std::shared_ptr<const Source> open(const Location& file, bool /*read_ahead*/) const override {
    const HeldGil held;
    const nb::object opened = ask_about(file, "open_file");
    return std::make_shared<remote::RemoteSource>(std::make_unique<PythonFile>(opened),
                                                  path_text_of(opened.attr("name")));
  }

  Listing list(const Location& folder) const override {
    const HeldGil held;
    Listing listing;
    for (const nb::handle row : ask_about(folder, "list_folder")) {
      std::string name = path_text_of(row[0]);
      if (!is_entry_name(name)) continue;
      listing.push_back({std::move(name), nb::cast<std::uint64_t>(row[1]), nb::cast<bool>(row[2]),
                         nb::cast<bool>(row[3])});
    }
    return listing;
  }

  bool is_writable() const override { return is_writable_; }

  std::unique_ptr<Output> create(const Location& file,
                                 const OutputOptions& options) const override {
    if (!is_writable_) return Store::create(file, options);
    const HeldGil held;
    return std::make_unique<PythonOutput>(
        ask_about(file, "create", nb::bool_(options.durable), nb::bool_(options.expects_new)),
        file.text());
  }

  void remove(const Location& file) const override {
    if (!is_writable_) return Store::remove(file);
    const HeldGil held;
    ask_about(file, "remove");
  }

  Location resolve(const Location& location) const override {
    return Store::resolve(text_about(location, "with_path"));
  }
  std::string identity(const Location& location) const override {
    return text_about(location, "identity");
  }
  bool is_current(const Source& file, const Location& /*location*/) const override {
    const auto* source = dynamic_cast<const remote::RemoteSource*>(&file);
    return source == nullptr || source->is_current();
  }

 private:
  static std::string text_about(const Location& location, const char* function) {
    const HeldGil held;
    return path_text_of(ask_about(location, function));
  }

  bool is_writable_;
};

const Store* find_in_fsspec(const Location& location) {
  const HeldGil held;
  const nb::object is_writable = ask_about(location, "is_writable");
  if (is_writable.is_none()) return nullptr;
  // Never destroyed, as other threads may still be loading while the process exits.
  static const auto* const writable = new PythonStore(true);
  static const auto* const read_only = new PythonStore(false);
  return nb::cast<bool>(is_writable) ? writable : read_only;
}

}  // namespace

void bind_stores(nb::module_& module) {
  set_store_finder(find_in_fsspec);
  module.def("add_store", [](nb::handle scheme, bool is_writable) {
    add_store(text_of(scheme, "the scheme"), std::make_shared<PythonStore>(is_writable));
  });
}

}  // namespace tensorkeep::python
