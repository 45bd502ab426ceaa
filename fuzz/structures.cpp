#include "structures.hpp"

#include <algorithm>
#include <string>

#include "bundle.hpp"
#include "checks.hpp"
#include "formats/containers/cursor.hpp"
#include "formats/state/other_names.hpp"
#include "formats/to_torch/state_archive.hpp"
#include "formats/to_torch/state_pickler.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep::fuzz {
namespace {

void check_plain_imports(const pickle::Imports& imports) {
  for (const auto& [dotted, use] : imports) {
    std::string name = dotted;
    name[name.rfind('.')] = ':';
    const bool is_storage = name.starts_with("torch") && name.ends_with("Storage");
    require(is_storage || to_torch::is_allowed_by_torch(name), "we import what torch refuses");
  }
}

void check_pickle(const state::SavedState& saved, bool keeps_classes) {
  const to_torch::Archive archive = to_torch::state_archive(saved, keeps_classes).archive;
  pickle::Imports imports;
  try {
    Cursor cursor(source_of(archive.pickle));
    pickle::read(cursor, imports);
  } catch (const Error& error) {
    require(keeps_classes || error.code() != ErrorCode::corrupt, "we wrote a damaged pickle");
  }
  if (!keeps_classes) check_plain_imports(imports);
  Checkpoint storages;
  for (const auto& [name, bytes] : archive.storages)
    storages.tensors.add(std::to_string(storages.tensors.size()), bytes);
  read_all(storages);
}

}  // namespace

void convert_structure(std::string_view input) {
  const std::size_t end = input.find('\x1f');
  if (end == std::string_view::npos) return;
  attempt([&] {
    Checkpoint checkpoint = SafetensorsFile(source_of(input.substr(end + 1))).checkpoint();
    checkpoint.metadata = {{std::string(state::version_key), "2"},
                           {std::string(state::structure_key), std::string(input.substr(0, end))}};
    const state::SavedState saved(checkpoint);
    for (const bool keeps_classes : {false, true})
      attempt([&] { check_pickle(saved, keeps_classes); });
    state::add_other_names(checkpoint, max_bytes);
    read_all(checkpoint);
    state::remove_other_names(checkpoint);
  });
}

}  // namespace tensorkeep::fuzz
