#include "tensorkeep/ranks.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "core/io/read_manner.hpp"
#include "core/platform/file.hpp"
#include "interpreter.hpp"
#include "stores/locations/location.hpp"

namespace tensorkeep::python {
namespace {

nb::dict cuts_of(const Partition& partition, unsigned rank, unsigned stage) {
  nb::dict cuts;
  const TensorMap& tensors = partition.checkpoint().tensors;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const auto cut = partition.cut(index, rank, stage);
    if (!cut || cut->is_rewritten || !cut->view.empty()) continue;
    nb::list ranges;
    for (const Range range : cut->ranges) ranges.append(nb::make_tuple(range.offset, range.size));
    cuts[to_str(tensors[index].name)] = nb::make_tuple(cut->dimension, ranges, cut->is_exclusive);
  }
  return cuts;
}

}  // namespace

void bind_ranks(nb::module_& module) {
  nb::class_<Partition>(module, "Partition").def("cuts", cuts_of);
  module.def("builtin_plan",
             [](nb::handle config) { return builtin_plan(text_of(config, "the config")); });
  module.def("builtin_plan_at", [](nb::handle model) {
    const std::filesystem::path path = path_of(model);
    return without_gil([&] { return builtin_plan_at(path); });
  });
  module.def("resolved", [](nb::handle url) {
    const std::filesystem::path given = path_of(url);
    return without_gil([&] { return resolved(given).text(); });
  });
  module.def("is_local", [](nb::handle path) {
    const std::filesystem::path given = path_of(path);
    return without_gil([&] {
      const auto file = platform::File::open_to_read(given);
      return file && file.mount_kind() == platform::MountKind::local;
    });
  });
  module.def("share_reads", ReadManner::share_on_every_thread);
  module.def("has_driver",
             [](bool is_hip) { return has_driver(is_hip ? DeviceKind::hip : DeviceKind::cuda); });
}

}  // namespace tensorkeep::python
