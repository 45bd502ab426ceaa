#include "models/architectures/descriptions.hpp"

#include "models/architectures/family.hpp"

namespace tensorkeep {

std::vector<FamilyDescription> describe_families() {
  std::vector<FamilyDescription> rows;
  for (const families::Family* family : families::all_families()) {
    const families::Family& text =
        family->wraps.empty() ? *family : *families::find_family(family->wraps);
    FamilyDescription& row = rows.emplace_back(FamilyDescription{std::string(family->title),
                                                                 {},
                                                                 std::string(text.gguf),
                                                                 family->projector != nullptr,
                                                                 std::string(family->caveat)});
    family->model_types.each([&](std::string_view type) { row.model_types.emplace_back(type); });
  }
  return rows;
}

}  // namespace tensorkeep
