#include <map>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/containers/tar.hpp"
#include "formats/containers/window.hpp"
#include "formats/torch/layouts.hpp"

namespace tensorkeep::torch {
namespace {

using pickle::Value;
using Storages = std::map<std::string, Storage>;

const Storage& storage_at(const Storages& storages, Value key) {
  const auto found = storages.find(key_from(key));
  if (found == storages.end()) pickle::fail_field("storage");
  return found->second;
}

/// A member in which small pickles and raw data take turns.
class Records {
 public:
  Records(SourcePtr member, pickle::Imports& imports)
      : cursor_(std::move(member)), imports_(imports) {}

  Cursor& cursor() { return cursor_; }
  /// Valid until the next call.
  Value next() {
    graph_ = pickle::read(cursor_, imports_);
    return {graph_, graph_.root};
  }

 private:
  Cursor cursor_;
  pickle::Imports& imports_;
  pickle::Graph graph_;
};

void read_storages(Records in, Storages& storages) {
  const SourcePtr& member = in.cursor().source();
  for (std::uint64_t left = size_from(in.next(), "number of storages"); left > 0; --left) {
    const Value record = in.next();
    const StorageType type = storage_type(record[2]);
    const Range data =
        in.cursor().skip(checked_mul(in.cursor().read<std::uint64_t>(), type.element_bytes));
    storages[key_from(record[0])] = {.type = type,
                                     .source = window(member, data, member->name()),
                                     .device = device_from(record[1])};
  }
  const Value parts = in.next();
  const Storages wholes = storages;
  for (std::size_t index = 0; index < parts.size(); ++index) {
    const Value part = parts[index];
    storages[key_from(part[0])] = part_of(storage_at(wholes, part[1]), size_from(part[2], "offset"),
                                          size_from(part[3], "size"));
  }
}

void read_tensors(Records in, Storages& storages) {
  for (std::uint64_t left = size_from(in.next(), "number of tensors"); left > 0; --left) {
    const Value record = in.next();
    const auto rank = in.cursor().read<std::uint32_t>();
    in.cursor().skip(4);
    check_limit(Limit::rank, rank);
    View view{0, Shape(rank), Shape(rank)};
    for (std::uint64_t& size : view.shape) size = in.cursor().read<std::uint64_t>();
    for (std::uint64_t& stride : view.strides) stride = in.cursor().read<std::uint64_t>();
    view.offset = in.cursor().read<std::uint64_t>();
    Storage tensor = storage_at(storages, record[1]);
    tensor.view = std::move(view);
    storages[key_from(record[0])] = std::move(tensor);
  }
}

/// Anything that could make `torch.load` unpack another member under a name is refused.
std::map<std::string, ArchiveMember> plain_members(const SourcePtr& source) {
  std::map<std::string, ArchiveMember> members;
  for (const ArchiveMember& member : list_tar(source)) {
    const bool is_plain = member.kind == ArchiveMember::Kind::file;
    if (is_plain && members.emplace(member.name, member).second) continue;
    fail(ErrorCode::unsupported,
         "the tar archive has {}, as none that torch writes does. Unpack it",
         is_plain ? quote(member.name) + " twice" : "folders or links");
  }
  return members;
}

}  // namespace

Saved read_tar_layout(const SourcePtr& source, pickle::Imports& imports) {
  const auto members = plain_members(source);
  const auto member = [&](const char* name) {
    const auto found = members.find(name);
    if (found == members.end()) {
      fail(ErrorCode::unsupported,
           "this tar archive has no member '{}', so it is cut off or is not a PyTorch checkpoint. "
           "If it holds one, unpack it",
           name);
    }
    return found->second.open();
  };
  Storages storages;
  read_storages({member("storages"), imports}, storages);
  read_tensors({member("tensors"), imports}, storages);
  Cursor cursor(member("pickle"));
  return {pickle::read(cursor, imports),
          [storages = std::move(storages)](Value id) { return storage_at(storages, id); },
          source->size()};
}

}  // namespace tensorkeep::torch
