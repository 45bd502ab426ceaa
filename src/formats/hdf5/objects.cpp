#include "formats/hdf5/objects.hpp"

#include <algorithm>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/containers/cursor.hpp"
#include "formats/hdf5/run_lister.hpp"
#include "formats/hdf5/storage.hpp"

namespace tensorkeep::hdf5 {
namespace {

// The format's own limits.
constexpr std::size_t max_rank = 32, max_filters = 32;

/// Reads a listing. Links and references hold addresses at first.
class ListingReader {
 public:
  explicit ListingReader(const std::shared_ptr<const Source>& source)
      : source_(source), cursor_(memory_source(Bytes::of(run_lister(*source)))) {}

  File read() {
    File file;
    std::map<std::uint64_t, ObjectId> ids;
    while (cursor_.remaining() > 0) {
      expect(ids.emplace(number(), file.objects.size()).second);
      file.objects.push_back(object());
    }
    expect(!file.objects.empty() && file.root().is_group);
    const auto resolve = [&](ObjectId& target) {
      const auto found = ids.find(target);
      target = found != ids.end() ? found->second : no_object;
    };
    for (Object& each : file.objects) {
      for (Link& link : each.links) resolve(link.target);
      if (each.dataset) std::ranges::for_each(each.dataset->references, resolve);
    }
    return file;
  }

 private:
  static void expect(bool is_valid) {
    if (!is_valid) fail_damaged("its groups and datasets are damaged");
  }

  std::uint64_t number() { return cursor_.read<std::uint64_t>(); }
  std::string text() { return std::string(cursor_.take(number())); }

  template <class Enum>
  Enum choice(Enum last) {
    const std::uint64_t value = number();
    expect(value <= static_cast<std::uint64_t>(last));
    return static_cast<Enum>(value);
  }

  template <class Read>
  auto list(const Read& read_item) {
    std::vector<decltype(read_item())> items;
    for (std::uint64_t left = number(); left > 0; --left) items.push_back(read_item());
    return items;
  }

  std::vector<std::uint64_t> numbers() {
    return list([&] { return number(); });
  }

  Link link() {
    std::string name = text();
    const LinkKind kind = choice(LinkKind::external);
    return {std::move(name), number(), kind == LinkKind::soft, kind == LinkKind::external};
  }

  void read_layout(Storage& storage) {
    storage.source = source_;
    storage.layout = choice(Layout::refused);
    switch (storage.layout) {
      case Layout::unwritten:
        break;
      case Layout::compact:
        storage.source = memory_source(Bytes::of(text()));
        storage.range.size = storage.source->size();
        break;
      case Layout::contiguous:
        storage.range = {number(), number()};
        break;
      case Layout::chunked:
        storage.chunk_shape = numbers();
        storage.filters = list([&] { return Filter{number(), number()}; });
        storage.chunks = list([&] { return Chunk{number(), {number(), number()}, number()}; });
        expect(storage.filters.size() <= max_filters);
        break;
      case Layout::refused:
        storage.refusal = text();
        break;
    }
  }

  Dataset dataset() {
    Dataset dataset;
    Storage storage;
    dataset.content = choice(Content::other);
    dataset.description = abbreviate(text());
    dataset.dtype = choice(DType::u64);
    if (number() != 0) storage.byte_order = std::endian::big;
    dataset.shape = numbers();
    dataset.references = numbers();
    expect(dtype_bits(dataset.dtype) % 8 == 0 && dataset.shape.size() <= max_rank);
    expect(dataset.references.size() ==
           (dataset.content == Content::references ? element_count(dataset.shape) : 0));
    storage.fill = text();
    read_layout(storage);
    dataset.position = (storage.chunks.empty() ? storage.range : storage.chunks[0].range).offset;
    dataset.storage = std::make_shared<const Storage>(std::move(storage));
    return dataset;
  }

  Object object() {
    Object object;
    const ObjectKind kind = choice(ObjectKind::other);
    object.is_group = kind == ObjectKind::group;
    if (object.is_group) object.links = list([&] { return link(); });
    std::ranges::sort(object.links, {}, &Link::name);
    if (kind == ObjectKind::dataset) object.dataset = dataset();
    for (std::uint64_t left = number(); left > 0; --left) {
      Attribute& attribute = object.attributes[text()];
      attribute.texts = list([&] { return text(); });
      attribute.integers = list([&] { return cursor_.read<std::int64_t>(); });
    }
    return object;
  }

  std::shared_ptr<const Source> source_;
  Cursor cursor_;
};

}  // namespace

std::optional<std::string_view> Object::text(std::string_view attribute) const {
  const auto found = attributes.find(attribute);
  if (found == attributes.end() || found->second.texts.empty()) return std::nullopt;
  return found->second.texts.front();
}

std::optional<std::int64_t> Object::integer(std::string_view attribute) const {
  const auto found = attributes.find(attribute);
  if (found == attributes.end() || found->second.integers.empty()) return std::nullopt;
  return found->second.integers.front();
}

const Link* Object::link(std::string_view name) const {
  const auto found = std::ranges::lower_bound(links, name, std::less<>(), &Link::name);
  return found != links.end() && found->name == name ? &*found : nullptr;
}

const Object* File::find(const Object& group, std::string_view path) const {
  const Object* object = &group;
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    path.remove_prefix(std::min(name.size() + 1, path.size()));
    if (name.empty()) continue;
    const Link* link = object->link(name);
    if (link == nullptr || link->target == no_object) return nullptr;
    object = &objects[link->target];
  }
  return object;
}

bool is_hdf5(const Source& source) {
  constexpr std::string_view signature = "\x89HDF\r\n\x1A\n";
  for (std::uint64_t at = 0; at < source.size(); at = std::max<std::uint64_t>(512, 2 * at)) {
    if (peek(source, at, signature.size()) == signature) return true;
  }
  return false;
}

File read_file(const std::shared_ptr<const Source>& source) {
  return with_file(source->name(), [&] { return ListingReader(source).read(); });
}

}  // namespace tensorkeep::hdf5
