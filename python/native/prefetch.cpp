// The queue behind `PrefetchLoader` and `iterate_weights`, and the process's background state.

#include <nanobind/stl/unique_ptr.h>

#include <memory>
#include <utility>

#include "catalog.hpp"
#include "core/base/background.hpp"
#include "core/base/fail.hpp"
#include "interpreter.hpp"
#include "locked_class.hpp"
#include "pending_upload.hpp"

namespace tensorkeep::python {
namespace {

/// `_native.pyi` describes it.
class ReadQueue {
 public:
  ReadQueue(unsigned threads, nb::handle device) {
    const auto stream = device_stream_of(device);
    prefetcher_ = std::make_unique<Prefetcher>(threads, stream ? pinned_staging(*stream) : nullptr);
  }
  ReadQueue(const ReadQueue&) = delete;
  ReadQueue& operator=(const ReadQueue&) = delete;
  ~ReadQueue() {
    const ReleasedGil released;
    prefetcher_.reset();
  }

  void add(const Catalog& catalog, std::uint64_t first_key) {
    std::vector<Prefetcher::Entry> entries;
    entries.reserve(catalog.size());
    for (std::size_t index = 0; index < catalog.size(); ++index)
      entries.push_back(entry_of(catalog, index, first_key + index));
    without_gil([&] { prefetcher().queue(std::move(entries)); });
  }

  nb::object take(const Catalog& catalog, std::size_t index, std::uint64_t key, Adapter& adapter) {
    const Prefetcher::Entry entry = entry_of(catalog, index, key);
    const TensorType& type = entry.tensor.type();
    return catalog.about(index, [&] {
      adapter.check(type.dtype, type.shape);
      Buffer buffer = without_gil([&] { return prefetcher().take(entry); });
      return adapter.wrap(std::move(buffer), type.dtype, type.shape);
    });
  }

  std::unique_ptr<PendingUpload> upload(const Catalog& catalog, std::size_t index,
                                        std::uint64_t key, nb::handle target) {
    return catalog.about(index, [&] {
      return std::make_unique<PendingUpload>(prefetcher(), entry_of(catalog, index, key), target);
    });
  }

  void pause() {
    without_gil([&] { prefetcher().pause(); });
  }
  void clear() {
    prefetcher().cancel_takes();
    without_gil([&] { prefetcher().clear(); });
  }

 private:
  static Prefetcher::Entry entry_of(const Catalog& catalog, std::size_t index, std::uint64_t key) {
    return {key, std::string(catalog.entry(index).name), catalog.tensor_at(index)};
  }
  Prefetcher& prefetcher() { return *prefetcher_; }

  /// Null only while it is destroyed, which waits for threads that may need the GIL.
  std::unique_ptr<Prefetcher> prefetcher_;
};

}  // namespace

void bind_prefetch(nb::module_& module) {
  using namespace nb::literals;
  LockedClass<PendingUpload>(module, "PendingUpload")
      .def("finish", &PendingUpload::finish)
      .def("abandon", &PendingUpload::abandon);
  nb::class_<ReadQueue>(module, "ReadQueue")
      .def(nb::init<unsigned, nb::handle>(), "threads"_a, "device"_a.none())
      .def("add", &ReadQueue::add)
      .def("take", &ReadQueue::take)
      .def("upload", &ReadQueue::upload)
      .def("pause", &ReadQueue::pause)
      .def("clear", &ReadQueue::clear);

  PinnedPool::keep_between_uses();
  module.def("release_pinned_memory", [] { without_gil(PinnedPool::release); });
  // While the interpreter and the libraries that a read may be in still stand.
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function([] { without_gil([] { Background::get().stop(); }); }));
}

}  // namespace tensorkeep::python
