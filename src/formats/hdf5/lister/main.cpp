// The program that lists an HDF5 file for its parent. It is the only code that links libhdf5.

#include <algorithm>
#include <deque>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "formats/hdf5/lister/parent.hpp"
#include "formats/hdf5/lister/records.hpp"

namespace tensorkeep::hdf5::lister {
namespace {

constexpr std::size_t shown_path_bytes = 120;
constexpr hssize_t max_attribute_integers = 4096;

struct Place {
  haddr_t address;
  /// For messages.
  std::string path;
};

std::string current_path;
std::deque<Place> pending;
std::set<haddr_t> found;

std::string last_error() {
  std::string innermost;
  const auto keep = [](unsigned depth, const H5E_error2_t* error, void* text) {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep, &innermost);
  return innermost;
}

/// Later releases have other encodings of enums, compounds, references and filtered chunks.
bool met_newer_type() {
  const std::string error = last_error();
  return error.starts_with("bad version number for datatype") ||
         error.starts_with("bad version number for layout");
}

haddr_t address_of(hid_t group, const char* name) {
  H5O_info_t info{};
  const herr_t status = H5Oget_info_by_name2(group, name, &info, H5O_INFO_BASIC, H5P_DEFAULT);
  return status < 0 ? no_address : info.addr;
}

herr_t add_link(hid_t group, const char* name, const H5L_info_t* info, void* list) {
  note_progress();
  Record& links = *static_cast<Record*>(list);
  ++links.items;
  links.text(name);
  if (info->type == H5L_TYPE_SOFT) {
    links.numbers(LinkKind::soft, address_of(group, name));
  } else if (info->type != H5L_TYPE_HARD) {
    links.numbers(LinkKind::external, no_address);
  } else {
    links.numbers(LinkKind::hard, info->u.address);
    if (found.insert(info->u.address).second) {
      std::string path = current_path + (current_path == "/" ? "" : "/") + name;
      if (path.size() > shown_path_bytes)
        path = "..." + path.substr(path.size() - shown_path_bytes);
      pending.push_back({info->u.address, std::move(path)});
    }
  }
  return 0;
}

Record texts_of(hid_t attribute, hid_t type, std::size_t count) {
  Record texts{.items = count};
  if (checked(H5Tis_variable_str(type)) > 0) {
    std::vector<char*> pointers(count);
    checked(H5Aread(attribute, type, static_cast<void*>(pointers.data())));
    for (char* text : pointers) {
      texts.text(text != nullptr ? text : "");
      H5free_memory(text);
    }
    return texts;
  }
  const std::size_t size = H5Tget_size(type);
  if (size == 0 || count > H5Aget_storage_size(attribute) / size) fail("an attribute is too short");
  std::string bytes(count * size, '\0');
  checked(H5Aread(attribute, type, bytes.data()));
  for (std::size_t at = 0; at < bytes.size(); at += size) {
    const std::string_view text = std::string_view(bytes).substr(at, size);
    texts.text(text.substr(0, text.find('\0')));
  }
  return texts;
}

herr_t add_attribute(hid_t object, const char* name, const H5A_info_t* /*info*/, void* list) {
  note_progress();
  const Handle attribute(H5Aopen(object, name, H5P_DEFAULT));
  const Handle type(H5Aget_type(attribute));
  const hssize_t count = checked(H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute))));
  const H5T_class_t kind = count > 0 ? H5Tget_class(type) : H5T_NO_CLASS;
  std::vector<std::int64_t> integers;
  if (kind == H5T_INTEGER && count <= max_attribute_integers) {
    integers.resize(count);
    checked(H5Aread(attribute, H5T_NATIVE_INT64, integers.data()));
  }
  Record& attributes = *static_cast<Record*>(list);
  ++attributes.items;
  attributes.text(name);
  attributes.append_list(kind == H5T_STRING ? texts_of(attribute, type, count) : Record{});
  attributes.list(integers);
  return 0;
}

void describe_newer_type(Record& out) {
  out.numbers(ObjectKind::dataset);
  describe_newer_dataset(out);
  out.append_list({});
}

void describe_object(hid_t file, haddr_t address, Record& out) {
  out.numbers(address);
  const hid_t opened = H5Oopen_by_addr(file, address);
  if (opened < 0 && met_newer_type()) return describe_newer_type(out);
  const Handle object(opened);
  const H5I_type_t kind = H5Iget_type(object);
  Record attributes;
  if (H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, add_attribute, &attributes) < 0) {
    if (!met_newer_type()) fail();
    // A dataset's attributes can change what its bytes mean.
    if (kind == H5I_DATASET) return describe_newer_type(out);
  }
  if (kind == H5I_GROUP) {
    Record links;
    checked(H5Literate(object, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, add_link, &links));
    out.numbers(ObjectKind::group);
    out.append_list(links);
  } else if (kind == H5I_DATASET) {
    out.numbers(ObjectKind::dataset);
    describe_dataset(object, out);
  } else {
    out.numbers(ObjectKind::other);
  }
  out.append_list(attributes);
}

[[noreturn]] void list_file() {
  confine();
  const hid_t file = open_parents_file();
  if (file < 0 && last_error().starts_with("truncated file")) finish(Say::cut_off, last_error());
  checked(file);
  current_path = "/";
  pending.push_back({address_of(file, "/"), "/"});
  if (pending.front().address == no_address) fail();
  found.insert(pending.front().address);
  Record listing;
  for (; !pending.empty(); pending.pop_front()) {
    note_progress();
    current_path = pending.front().path;
    describe_object(file, pending.front().address, listing);
  }
  finish(Say::listing, listing.bytes);
}

}  // namespace

void fail(std::string_view cause) {
  finish(Say::damage, (current_path.empty() ? "its start" : current_path) + ": " += cause);
}

void fail() { fail(last_error()); }

}  // namespace tensorkeep::hdf5::lister

int main() { tensorkeep::hdf5::lister::list_file(); }
