// Paths and URLs, and the files at them, for the parts of the package that handle folders.

#include "core/base/fail.hpp"
#include "core/base/url.hpp"
#include "core/io/file_names.hpp"
#include "core/platform/paths.hpp"
#include "interpreter.hpp"
#include "stores/locations/location.hpp"

namespace tensorkeep::python {
namespace {

nb::list files_in(nb::handle folder) {
  const Location location = path_text_of(folder);
  const Listing listing = without_gil([&] {
    return with_file(location.text(), [&] { return folder_at(location.as_folder())->list(); });
  });
  nb::list names;
  for (const FolderEntry& entry : listing) {
    if (!entry.is_folder) names.append(to_path_str(entry.name));
  }
  return names;
}

}  // namespace

void bind_locations(nb::module_& module) {
  module.def("is_url", [](nb::handle path) { return is_url(path_text_of(path)); });
  module.def("without_secrets",
             [](nb::handle path) { return to_path_str(without_secrets(path_text_of(path))); });
  module.def("location_text",
             [](nb::handle path) { return to_path_str(Location(path_text_of(path)).text()); });
  module.def("check_writable", [](nb::handle path) { check_writable(path_of(path)); });
  module.def("join", [](nb::handle folder, nb::handle name) {
    const std::string inner = path_text_of(name);
    check_name_is_inside(inner);
    const Location around = path_text_of(folder);
    return to_path_str(
        (around.is_local() ? Location(path_inside(around.path(), inner)) : around / inner).text());
  });
  module.def("replace_file", [](nb::handle from, nb::handle to) {
    const std::filesystem::path source = path_of(from);
    const std::filesystem::path target = path_of(to);
    without_gil([&] {
      if (platform::rename_file(source, target)) return;
      throw Error::from_errno(errno, "move the new file into place")
          .in_file(Location(target).text());
    });
  });
  module.def("check_served", [](nb::handle path) { store_for(path_of(path)); });
  module.def("is_folder", [](nb::handle path) {
    const Location location = path_text_of(path);
    return without_gil([&] { return is_folder(location); });
  });
  module.def("files_in", files_in);
  module.def("remove", [](nb::handle file) {
    const Location location = path_text_of(file);
    without_gil([&] { check_writable(location).remove(location); });
  });
}

}  // namespace tensorkeep::python
