#include <utility>
#include <vector>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/orbax/store.hpp"

namespace tensorkeep::orbax {

Store read_folder_store(const std::string& folder, Collector& out) {
  // Below the 40 links that Linux follows, so that a loop is seen as one.
  constexpr unsigned max_depth = 32;
  Store store;
  std::size_t entries = 0;
  std::vector<std::pair<std::string, unsigned>> pending{{"", 0}};
  while (!pending.empty()) {
    const auto [inner, depth] = std::move(pending.back());
    pending.pop_back();
    for (const FolderEntry& entry : out.folder().list(folder + inner)) {
      const std::string key = inner + entry.name;
      check_key_count(++entries);
      if (depth > max_depth) {
        fail(ErrorCode::limit_exceeded,
             "it has more than {} levels of folders, at {}. Remove any link that leads in a circle",
             max_depth, quote(folder + key));
      }
      if (!entry.is_folder) {
        store[key] = [&out, name = folder + key] { return out.open_beside(name); };
      } else if (entry.name != ".git" && entry.name != ".cache") {
        pending.emplace_back(key + "/", depth + 1);
      }
    }
  }
  return store;
}

}  // namespace tensorkeep::orbax
