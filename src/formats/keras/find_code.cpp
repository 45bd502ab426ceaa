#include <algorithm>

#include "core/base/fail.hpp"
#include "core/io/read_text.hpp"
#include "formats/code/in_formats.hpp"
#include "formats/code/searches.hpp"
#include "formats/code/text_files.hpp"
#include "formats/containers/zip.hpp"
#include "formats/hdf5/objects.hpp"

namespace tensorkeep::code {
namespace {

void find_outside_storage(const hdf5::File& file, const hdf5::Link& link, Findings& out) {
  std::string_view what = link.is_external ? "an external link" : "";
  if (link.target != hdf5::no_object && file.objects[link.target].dataset) {
    const std::string& description = file.objects[link.target].dataset->description;
    if (description == "a virtual dataset") what = description;
    if (description == "in external storage") what = "a dataset in external storage";
    if (description == "an unknown type") {
      fail(ErrorCode::unsupported,
           "the dataset {} is in a later encoding than this build of HDF5 reads, so whether it "
           "reads another file is unknown",
           quote(link.name));
    }
  }
  if (what.empty()) return;
  out.add({"outside_file", "hdf5." + link.name,
           "h5py, and older releases of Keras's load_model, which read the other file",
           std::string(what)});
}

}  // namespace

void find_in_keras(const SourcePtr& source, Findings& out) {
  const std::string start = peek(*source, 0, 512);
  // `scan` examines an archive's members as files of their own.
  if (is_zip(start)) return;
  if (!hdf5::is_hdf5(*source) && trimmed(start).starts_with('{')) {
    find_code_in_text(source, "index.json", out);
    return;
  }
  const hdf5::File file = hdf5::read_file(source);
  out.checked("Keras's layers and functions");
  out.checked("links to other files");
  for (const hdf5::Object& object : file.objects) {
    for (const auto& [name, attribute] : object.attributes) {
      if (name != "model_config" && name != "training_config") continue;
      if (attribute.texts.empty())
        fail(ErrorCode::unsupported, "the attribute {} is not text, so it cannot be examined",
             name);
      for (const std::string& json : attribute.texts) {
        // Other programs use these names for text that Keras could not load.
        if (trimmed(json).starts_with('{') || trimmed(json).starts_with('['))
          find_in_keras_json(json, KerasHome::config, out);
      }
    }
  }
  for (const hdf5::Object& object : file.objects) {
    for (const hdf5::Link& link : object.links) find_outside_storage(file, link, out);
  }
}

}  // namespace tensorkeep::code
