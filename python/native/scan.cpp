#include "tensorkeep/scan.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/base/text.hpp"
#include "interpreter.hpp"

namespace tensorkeep::python {
namespace {

nb::tuple scan_fields(const ScanReport& report) {
  nb::list imports;
  for (const PickleImport& each : report.imports) {
    imports.append(nb::make_tuple(as_utf8(each.name), each.called, each.harmless, each.allowed,
                                  as_utf8(each.where)));
  }
  nb::list findings;
  for (const CodeFinding& each : report.findings) {
    findings.append(nb::make_tuple(each.kind, as_utf8(each.name), as_utf8(each.loader),
                                   as_utf8(each.place), as_utf8(each.where), each.allowed));
  }
  nb::list not_examined;
  for (const Unexamined& each : report.not_examined)
    not_examined.append(nb::make_tuple(as_utf8(each.file), each.reason));
  return nb::make_tuple(as_utf8(report.file), to_str(verdict_name(report.verdict())), report.format,
                        report.checks, as_utf8(report.error), imports, findings, not_examined);
}

nb::list scan_location(nb::handle location, std::vector<std::string> allow,
                       std::optional<std::uint64_t> max_bytes) {
  const std::filesystem::path path = path_of(location);
  const ScanOptions options{std::move(allow), max_bytes};
  nb::list reports;
  for (const ScanReport& report : without_gil([&] { return scan(path, options); }))
    reports.append(scan_fields(report));
  return reports;
}

}  // namespace

void bind_scan(nb::module_& module) {
  module.def("scan", scan_location, nb::arg(), nb::arg(), nb::arg().none());
  module.def("read_allowed_names", [](nb::handle location) {
    const std::filesystem::path path = path_of(location);
    return without_gil([&] { return read_allowed_names(path); });
  });
}

}  // namespace tensorkeep::python
