#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/containers/window.hpp"
#include "formats/containers/zip.hpp"
#include "formats/pickle/walk.hpp"
#include "formats/torch/layouts.hpp"

namespace tensorkeep {
namespace {

using pickle::Value;

/// The folder that has this member as its main pickle, with its slash.
std::optional<std::string> folder_of_main_pickle(std::string_view member) {
  const std::size_t slash = member.find('/');
  const std::size_t leaf = slash == std::string_view::npos ? 0 : slash + 1;
  if (lower_case(member.substr(leaf)) != "data.pkl") return std::nullopt;
  return std::string(member.substr(0, leaf));
}

/// The members of one checkpoint. As in torch, the case of names does not matter.
class Archive {
 public:
  explicit Archive(const SourcePtr& source) : zip_(source) {
    std::size_t checkpoints = 0;
    for (const ZipEntry& entry : zip_.entries()) {
      if (!members_.emplace(lower_case(entry.name), Member{&entry}).second) {
        fail(ErrorCode::corrupt,
             "the archive has two members named {}, so what it holds depends on "
             "the reader. Save it again",
             quote(entry.name));
      }
      if (const auto folder = folder_of_main_pickle(entry.name)) {
        folder_ = *folder;
        ++checkpoints;
      }
    }
    if (checkpoints != 1) {
      fail(ErrorCode::unsupported, "a PyTorch checkpoint has one data.pkl, and this archive has {}",
           checkpoints);
    }
  }

  /// Null if there is none.
  std::shared_ptr<const ZipMember> open(const std::string& name) {
    const auto found = members_.find(lower_case(folder_ + name));
    if (found == members_.end()) return nullptr;
    Member& member = found->second;
    if (!member.opened) member.opened = zip_.open(*member.entry);
    return member.opened;
  }

  std::endian byte_order() {
    const auto member = open("byteorder");
    const std::string order = member ? peek(*member, 0, 16) : "little";
    if (order == "little" || order == "big")
      return order == "big" ? std::endian::big : std::endian::little;
    throw make_error(ErrorCode::corrupt, "{} is no byte order", quote(order))
        .in_file(member->name());
  }

  torch::FindStorage storages_in(std::string folder) {
    return [this, folder = std::move(folder), order = byte_order()](Value id) {
      const std::string name = folder + torch::key_from(id[2]);
      const auto member = open(name);
      if (!member) {
        throw Error(ErrorCode::corrupt, "the archive lacks this member. Download or save it again")
            .in_file(member_name(*zip_.source(), folder_ + name));
      }
      return torch::Storage{torch::storage_type(id[1]), member, member, order, std::nullopt,
                            torch::device_from(id[3])};
    };
  }

 private:
  struct Member {
    const ZipEntry* entry;
    std::shared_ptr<const ZipMember> opened;
  };

  Zip zip_;
  std::string folder_;
  std::map<std::string, Member> members_;
};

/// Stands for a storage whose place is not known, and is never read.
class Unlocated final : public Source {
 public:
  std::string name() const override { return {}; }
  std::uint64_t size() const override { return std::uint64_t{1} << 60; }
  void read(std::span<const ReadRequest> /*requests*/) const override {
    fail(ErrorCode::corrupt, "the archive has no directory");
  }
};

/// The main pickle comes first, so it can still say whose storage the archive ends in.
Error naming_its_tensor(ZipCut cut, const SourcePtr& source, Collector& out) {
  try {
    const LocalHeader first = read_local_header(source, 0);
    const auto folder = folder_of_main_pickle(first.name);
    if (!folder) return cut.error;
    Cursor cursor(source, first.data_offset);
    const auto find = [&](Value id) {
      if (*folder + "data/" + torch::key_from(id[2]) == cut.member) throw Error(cut.error);
      return torch::Storage{torch::storage_type(id[1]), std::make_shared<Unlocated>()};
    };
    collect_tensors(pickle::read(cursor, out.imports()), "", find, out);
  } catch (const Error& error) {
    if (error.cause() == cut.error.cause()) return error;
  }
  return cut.error;
}

}  // namespace

bool is_torch_zip(const SourcePtr& source) {
  const std::string start = peek(*source, 0, kib);
  if (start.size() > 30 && start[27] == 0 &&
      folder_of_main_pickle(start.substr(30, static_cast<unsigned char>(start[26])))) {
    return true;
  }
  return std::ranges::any_of(Zip(source).entries(), [](const ZipEntry& entry) {
    return folder_of_main_pickle(entry.name).has_value();
  });
}

torch::Saved torch::read_zip_layout(const SourcePtr& source, pickle::Imports& imports) {
  const auto archive = std::make_shared<Archive>(source);
  if (archive->open("constants.pkl")) {
    fail(ErrorCode::unsupported,
         "this is a TorchScript archive, which holds a program and not a state. `tensorkeep.open` "
         "and `tensorkeep convert` give its tensors. `torch.jit.load` loads it, and runs its code");
  }
  const auto member = archive->open("data.pkl");
  Cursor cursor(member);
  pickle::Graph graph = pickle::read(cursor, imports);
  member->verify();
  return {std::move(graph),
          [archive, find = archive->storages_in("data/")](Value id) { return find(id); },
          source->size()};
}

void torch::import_zip_layout(const SourcePtr& source, Collector& out) {
  if (auto cut = find_cut(source)) throw naming_its_tensor(std::move(*cut), source, out);
  Archive archive(source);
  // TorchScript keeps the weights of frozen and traced modules among its constants.
  for (const std::string part : {"data", "constants"}) {
    const auto member = archive.open(part + ".pkl");
    if (!member) continue;
    Cursor cursor(member);
    const pickle::Graph graph = pickle::read(cursor, out.imports());
    member->verify();
    if (part == "constants" && Value(graph, graph.root).size() == 0) continue;
    with_file(member->name(), [&] {
      collect_tensors(graph, part == "data" ? "" : part, archive.storages_in(part + "/"), out);
    });
  }
}

}  // namespace tensorkeep
