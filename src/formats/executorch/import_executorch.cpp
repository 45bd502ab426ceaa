#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "formats/code/in_formats.hpp"
#include "formats/executorch/quantized_calls.hpp"
#include "formats/executorch/storage.hpp"
#include "formats/format.hpp"

namespace tensorkeep {
namespace executorch {
namespace {

// From program.fbs.
// clang-format off
struct MethodSlot { static constexpr Slot name = 0, values = 2, delegates = 7; };
struct ValueSlot { static constexpr Slot type = 0, value = 1; };
struct TensorSlot {
  static constexpr Slot scalar_type = 0, storage_offset = 1, sizes = 2, dim_order = 3, buffer = 5,
                        allocation = 6, layout = 7, extra = 9;
};
struct ExtraSlot { static constexpr Slot mutable_segment = 0, name = 1, location = 2; };
struct BufferSlot { static constexpr Slot storage = 0; };
struct SubsegmentsSlot { static constexpr Slot segment = 0, offsets = 1; };
struct DelegateSlot { static constexpr Slot id = 0; };
// clang-format on
constexpr unsigned tensor_value = 5;

/// Returns the name that each was given; empty for one that cannot be read.
std::vector<std::string> add_in_storage_order(const std::vector<NamedData>& all, Collector& out) {
  std::vector<std::size_t> order(all.size());
  std::iota(order.begin(), order.end(), std::size_t{0});
  std::ranges::stable_sort(order, {}, [&](std::size_t at) { return all[at].bytes.range.offset; });
  std::vector<std::string> names(all.size());
  for (const std::size_t at : order) {
    const NamedData& each = all[at];
    if (const auto* added = out.add(each.key, [&] { return tensor_at(each.bytes, each.layout); }))
      names[at] = added->name;
  }
  return names;
}

/// None for a program that was not opened by its path.
std::vector<std::string> data_files_beside(const Collector& out) {
  std::vector<std::string> names;
  try {
    for (const FolderEntry& entry : out.folder().list()) {
      if (!entry.is_folder && !entry.name.starts_with('.') && entry.name.ends_with(".ptd"))
        names.push_back(entry.name);
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
  }
  return names;
}

/// The .ptd files beside a program, which gives keys and does not name its files.
class ExternalData {
 public:
  explicit ExternalData(Collector& out) {
    for (const std::string& name : data_files_beside(out)) {
      const SourcePtr file = out.open_beside(name);
      for (NamedData& each : with_file(file->name(), [&] { return read_data_file(file); }))
        entries_.emplace(each.key, each);
    }
  }

  Extent find(const std::string& key, const Layout& layout) {
    const auto [first, end] = entries_.equal_range(key);
    if (first == end) {
      fail(ErrorCode::not_found,
           "its values are in a .ptd file, and none beside the program has them. Download or copy "
           "that file into the same folder, and open the program by its path");
    }
    const NamedData& entry = first->second;
    const std::string file = quote(file_name_of(*entry.bytes.source));
    if (const auto second = std::next(first); second != end) {
      fail(ErrorCode::invalid_argument,
           "both {} and {} have values for it. Keep only the program's own files beside it", file,
           quote(file_name_of(*second->second.bytes.source)));
    }
    if (entry.layout && *entry.layout != layout) {
      fail(ErrorCode::corrupt,
           "{} has it with another type or shape. Get the file that was exported with the program",
           file);
    }
    used_.insert(key);
    return entry.bytes;
  }

  void list_unused(Collector& out) const {
    for (const auto& [key, entry] : entries_) {
      if (used_.contains(key)) continue;
      out.skip(key, fmt::format("the program does not name it. Open {} for it",
                                quote(file_name_of(*entry.bytes.source))));
    }
  }

 private:
  std::multimap<std::string, NamedData> entries_;
  std::set<std::string> used_;
};

class Importer {
 public:
  Importer(const SourcePtr& source, Collector& out) : program_(open_program(source)), out_(out) {}

  void run() {
    found_ = named_data_of_program(program_);
    bool has_delegates = false;
    const Tables methods = program_.root.tables(ProgramSlot::methods);
    for (std::uint64_t at = 0; at < methods.size(); ++at) {
      const Table method = methods.at(at);
      const std::string name = method.text(MethodSlot::name);
      note_calls(method, find_constants(name, method.tables(MethodSlot::values)));
      const Tables delegates = method.tables(MethodSlot::delegates);
      list_delegates(name, delegates);
      has_delegates |= delegates.size() > 0;
    }
    mark_scales(add_in_storage_order(found_, out_));
    if (external_) {
      external_->list_unused(out_);
    } else if (has_delegates) {
      for (const std::string& name : data_files_beside(out_))
        out_.skip(name, "it may hold a delegate's weights. Open it by itself");
    }
  }

 private:
  /// Into `found_`, for each value or argument; empty for one that is no constant.
  using Places = std::vector<std::optional<std::size_t>>;

  void note_calls(const Table& method, const Places& values) {
    for (const std::vector<std::int32_t>& arguments : quantized_calls(method)) {
      Places& places = calls_.emplace_back();
      for (const std::int32_t at : arguments)
        places.push_back(at >= 0 && std::cmp_less(at, values.size()) ? values[at] : std::nullopt);
    }
  }

  void mark_scales(const std::vector<std::string>& names) {
    for (const Places& call : calls_) {
      std::vector<std::string> arguments;
      arguments.reserve(call.size());
      for (const auto& place : call) arguments.push_back(place ? names[*place] : "");
      add_scales(arguments, out_);
    }
  }

  void list_delegates(const std::string& method, const Tables& delegates) {
    for (std::uint64_t at = 0; at < delegates.size(); ++at) {
      out_.skip(fmt::format("{}.delegate{}", method, at),
                fmt::format("it is a blob that only the backend {} can read, and may hold weights",
                            quote(delegates.at(at).text(DelegateSlot::id))));
    }
  }

  Places find_constants(const std::string& method, const Tables& values) {
    Places places(values.size());
    for (std::uint64_t at = 0; at < values.size(); ++at) {
      const Table value = values.at(at);
      if (value.number<std::uint8_t>(ValueSlot::type) != tensor_value) continue;
      const Table tensor = value.required(ValueSlot::value);
      const auto extra = tensor.table(TensorSlot::extra);
      const bool is_external = extra && extra->number<std::uint8_t>(ExtraSlot::location) != 0;
      if (!is_external && tensor.number<std::uint32_t>(TensorSlot::buffer) == 0) continue;
      std::string name = extra ? extra->text(ExtraSlot::name) : "";
      if (name.empty()) name = fmt::format("{}.{}", method, at);
      places[at] = with_tensor(name, [&] { return note_constant(name, tensor, is_external); });
    }
    return places;
  }

  /// Returns its place in `found_`, unless it is refused.
  std::optional<std::size_t> note_constant(const std::string& name, const Table& tensor,
                                           bool is_external) {
    if (tensor.number<std::int32_t>(TensorSlot::storage_offset) != 0 ||
        tensor.number<std::uint8_t>(TensorSlot::layout) != 0) {
      out_.refuse(name, "it is sparse, or offset in its storage. Export a dense copy");
      return std::nullopt;
    }
    Layout layout{tensor.number<std::uint8_t>(TensorSlot::scalar_type),
                  tensor.shape(TensorSlot::sizes),
                  tensor.numbers<std::uint8_t>(TensorSlot::dim_order)};
    if (is_external && !external_) external_.emplace(out_);
    Extent bytes =
        is_external ? external_->find(name, layout) : Extent{program_.source, range_of(tensor)};
    // Each method lists the weights that it shares with the others.
    if (const auto [first, is_new] = firsts_.emplace(name, found_.size()); !is_new) {
      const NamedData& other = found_[first->second];
      if (other.bytes.source == bytes.source && other.bytes.range == bytes.range &&
          other.layout == layout)
        return first->second;
    }
    found_.push_back({name, std::move(bytes), std::move(layout)});
    return found_.size() - 1;
  }

  /// From the tensor's first byte to the end of what holds it.
  Range range_of(const Table& tensor) const {
    const Table& root = program_.root;
    const auto index = tensor.number<std::uint32_t>(TensorSlot::buffer);
    if (tensor.has(TensorSlot::allocation)) {
      const auto extra = tensor.table(TensorSlot::extra);
      const auto which = extra ? extra->number<std::uint64_t>(ExtraSlot::mutable_segment) : 0;
      return subsegment(root.tables(ProgramSlot::mutable_segments).at(which), index);
    }
    const auto constants = root.table(ProgramSlot::constant_segment);
    if (constants && constants->array(SubsegmentsSlot::offsets, 8).size > 0)
      return subsegment(*constants, index);
    return root.tables(ProgramSlot::constant_buffers).at(index).array(BufferSlot::storage);
  }

  Range subsegment(const Table& subsegments, std::uint64_t index) const {
    const Range segment =
        program_.segment(subsegments.number<std::uint32_t>(SubsegmentsSlot::segment));
    const auto offset = subsegments.element<std::uint64_t>(SubsegmentsSlot::offsets, index);
    if (offset > segment.size)
      fail(ErrorCode::corrupt, "it lies outside its segment. Download or export it again");
    return {segment.offset + offset, segment.size - offset};
  }

  File program_;
  Collector& out_;
  std::optional<ExternalData> external_;
  std::vector<NamedData> found_;
  /// Where in `found_` a name first is.
  std::map<std::string, std::size_t> firsts_;
  /// The arguments of each call of a quantized operator.
  std::vector<Places> calls_;
};

/// Other versions are claimed too, so that the error names them.
bool probe(const Probe& file) {
  const std::string mark = flatbuffer::identifier(file.start);
  return (mark.starts_with("ET") || mark.starts_with("FT")) && parse_count(mark.substr(2));
}

void import_file(const SourcePtr& source, Collector& out) {
  if (peek(*source, 4, 2) == "FT") {
    add_in_storage_order(read_data_file(source), out);
  } else {
    Importer(source, out).run();
  }
}

}  // namespace
}  // namespace executorch

extern const Format executorch_format{.name = "executorch",
                                      .summary = "ExecuTorch programs and data",
                                      .endings = ".pte .ptd",
                                      .probe = executorch::probe,
                                      .import = executorch::import_file,
                                      .find_code = code::find_in_executorch};

}  // namespace tensorkeep
