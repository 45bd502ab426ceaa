#include "formats/flax/roles.hpp"
#include "formats/flax/tree.hpp"
#include "formats/format.hpp"

namespace tensorkeep {
namespace {

bool probe(const Probe& file) { return is_flax_tree(file.source); }

void import_file(const SourcePtr& source, Collector& out) {
  out.set_roles({place_flax_tree});
  import_flax_tree(source, "", out, [&](const std::string& path, const std::string& /*name*/) {
    out.refuse(path, "Orbax stored its values beside this file. Open the folder");
  });
}

}  // namespace

extern const Format flax_format{"flax", "Flax's MessagePack", ".msgpack .mpk", probe, import_file};

}  // namespace tensorkeep
