#include <algorithm>
#include <optional>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/code/in_formats.hpp"
#include "formats/containers/cursor.hpp"
#include "formats/containers/sorted_table.hpp"
#include "formats/format.hpp"
#include "formats/tensorflow/tensorflow.hpp"

// Tells TensorFlow's kinds of file apart, and finds the others that belong to one.
namespace tensorkeep {
namespace {

using namespace tensorflow;

constexpr std::string_view state_start = "model_checkpoint_path:";
constexpr std::string_view index_ending = ".index";
constexpr std::string_view data_ending = ".data";
constexpr std::string_view meta_ending = ".meta";
constexpr const char* state_name = "checkpoint";
constexpr const char* saved_model_name = "saved_model.pb";
constexpr const char* text_model_name = "saved_model.pbtxt";

/// "`stem`-00001-of-00003". A list of checkpoints has question marks for the first number.
struct ShardName {
  std::string stem;
  std::uint64_t count;

  std::string of(std::uint64_t shard) const {
    return fmt::format("{}-{:05}-of-{:05}", stem, shard, count);
  }
};

std::optional<ShardName> shard_name(std::string_view name) {
  constexpr std::size_t size = std::string_view("-00000-of-00000").size();
  if (name.size() < size) return std::nullopt;
  const std::string_view end = name.substr(name.size() - size);
  const auto count = parse_count(end.substr(10));
  if (end[0] != '-' || end.substr(6, 4) != "-of-" || !count || *count == 0 ||
      (!parse_count(end.substr(1, 5)) && end.substr(1, 5) != "?????"))
    return std::nullopt;
  return ShardName{std::string(name.substr(0, name.size() - size)), *count};
}

/// The start that a bundle's files share, from the name of one.
std::optional<std::string> bundle_prefix(const std::string& name) {
  if (name.ends_with(index_ending)) return name.substr(0, name.size() - index_ending.size());
  const auto shard = shard_name(name);
  if (!shard || !shard->stem.ends_with(data_ending)) return std::nullopt;
  return shard->stem.substr(0, shard->stem.size() - data_ending.size());
}

/// Steps into a protobuf field of bytes, and gives its size. The file may end before it does.
std::optional<std::uint64_t> enter(Cursor& cursor, std::uint64_t number) {
  if (cursor.remaining() < 2 || cursor.read<std::uint8_t>() != (number << 3U | 2U))
    return std::nullopt;
  return cursor.varint();
}

/// A graph starts with a node, and a node with its name and an operation such as "Const".
bool starts_graph(Cursor cursor) {
  if (!enter(cursor, 1)) return false;
  const auto name = enter(cursor, 1);
  if (!name || *name >= cursor.remaining()) return false;
  cursor.skip(*name);
  const auto op = enter(cursor, 2);
  if (!op || *op == 0 || *op > std::min<std::uint64_t>(cursor.remaining(), 256)) return false;
  const auto is_letter = [](char each) { return each > ' ' && each <= '~'; };
  return std::ranges::all_of(cursor.take(*op), is_letter);
}

/// A MetaGraphDef has facts about a graph, and then the graph.
bool starts_meta_graph(Cursor cursor) {
  const auto facts = enter(cursor, 1);
  if (!facts || *facts >= cursor.remaining()) return false;
  cursor.skip(*facts);
  return enter(cursor, 2) && starts_graph(cursor);
}

/// The oldest Caffe nets start just the same, so the name must agree.
bool is_meta_file(const std::string& name, const SourcePtr& source) {
  return name.ends_with(meta_ending) && starts_meta_graph(Cursor(source));
}

/// Its version, and then a MetaGraphDef.
bool is_saved_model(const SourcePtr& source) {
  if (peek(*source, 0, 2) != "\x08\x01") return false;
  Cursor cursor(source, 2);
  return enter(cursor, 2) && starts_meta_graph(cursor);
}

/// Also if it is cut off: then by its first entry, which has no key and lists the tensors.
bool is_table(const SourcePtr& source) {
  if (is_sorted_table(*source)) return true;
  if (source->size() < 16 || peek(*source, 0, 2) != std::string(2, '\0')) return false;
  Cursor cursor(source, 2);
  const std::uint64_t entry = cursor.varint();
  const std::uint64_t start = cursor.position();
  const auto list = enter(cursor, 1);
  return list && cursor.position() - start + *list == entry && enter(cursor, 1);
}

bool is_state(const Source& source) { return peek(source, 0, state_start.size()) == state_start; }

/// `name` is that of any file of the checkpoint.
OwnNames import_checkpoint(const std::string& name, Collector& out) {
  if (const auto prefix = bundle_prefix(name)) {
    OwnNames names = import_bundle(out.open_beside(*prefix + ".index"), *prefix, out);
    set_roles({.own_names = names, .meta_name = *prefix + std::string(meta_ending)}, out);
    return names;
  }
  const auto shard = shard_name(name);
  std::vector<SourcePtr> shards(shard ? shard->count : 1);
  for (std::size_t at = 0; at < shards.size(); ++at)
    shards[at] = out.open_beside(shard ? shard->of(at) : name);
  import_slices(shards, out);
  set_roles({.meta_name = (shard ? shard->stem : name) + std::string(meta_ending)}, out);
  return {};
}

/// False if the folder has no checkpoint of either version by that prefix.
bool import_prefix(const std::string& prefix, Collector& out) {
  const auto shard = shard_name(prefix);
  for (const std::string& name : {prefix + ".index", shard ? shard->of(0) : prefix}) {
    if (!out.folder().open_if_there(name)) continue;
    import_checkpoint(name, out);
    return true;
  }
  return false;
}

/// The path on the first line of a `checkpoint` file, which is a string in protobuf's text format.
std::string latest_path(const Source& state) {
  const std::string start = peek(state, 0, 32 * kib);
  std::string_view text = trimmed(std::string_view(start).substr(state_start.size()));
  std::string path;
  if (text.starts_with('"')) text.remove_prefix(1);
  while (text.size() > 1 && text.front() != '"' && text.front() != '\n') {
    const bool is_escape = text.front() == '\\';
    if (is_escape && text.size() > 4 && text.find_first_not_of("01234567", 1) > 3) {
      path += static_cast<char>((text[1] - '0') * 64 + (text[2] - '0') * 8 + (text[3] - '0'));
      text.remove_prefix(4);
    } else {
      path += text[is_escape ? 1 : 0];
      text.remove_prefix(is_escape ? 2 : 1);
    }
  }
  if (path.empty() || !text.starts_with('"'))
    fail(ErrorCode::corrupt, "its first line names no checkpoint. Name a checkpoint's own file");
  return path;
}

/// The path is often one on the machine that saved, so its last part is tried too.
void import_latest(const Source& state, Collector& out) {
  const std::string path = with_file(state.name(), [&] { return latest_path(state); });
  const std::string last = path.substr(path.find_last_of("/\\") + 1);
  const bool is_inside = !path.starts_with('/') && path.find("..") == std::string::npos;
  if ((is_inside && import_prefix(path, out)) || import_prefix(last, out)) return;
  fail(ErrorCode::not_found,
       "the latest checkpoint, {}, is not in the folder. Copy it there, or name another's file",
       quote(path));
}

/// Empty if the model has none.
std::optional<OwnNames> import_variables(Collector& out) {
  constexpr const char* index = "variables/variables.index";
  if (!out.folder().open_if_there(index)) return std::nullopt;
  return import_checkpoint(index, out);
}

void import_saved_model(const SourcePtr& source, Collector& out) {
  const auto variables = import_variables(out);
  Evidence evidence{.own_names = variables.value_or(OwnNames()), .is_saved_model = true};
  with_file(source->name(), [&] {
    std::size_t graphs = 0;
    Message(source).for_each(2, [&](const Message& meta) {
      const std::string scope = graphs++ == 0 ? "" : fmt::format("graph_{}/", graphs);
      evidence.graphs.emplace_back(scope, meta.message(2));
      import_graph(evidence.graphs.back().second, scope, variables.has_value(), out);
    });
    if (graphs == 0) fail_damaged("it has no graph");
  });
  set_roles(std::move(evidence), out);
}

void import_only_graph(const Message& graph, bool has_variables, Collector& out) {
  import_graph(graph, "", has_variables, out);
  set_roles({.graphs = {{"", graph}}}, out);
}

bool probe(const Probe& file) {
  // A bundle's data is bare values.
  if (!file.name.ends_with(index_ending) && bundle_prefix(file.name)) return true;
  return file.start.starts_with(state_start) || is_table(file.source) ||
         is_saved_model(file.source) || starts_graph(Cursor(file.source)) ||
         is_meta_file(file.name, file.source);
}

void import_file(const SourcePtr& source, Collector& out) {
  const std::string name = file_name_of(*source);
  if (bundle_prefix(name) || (shard_name(name) && is_table(source))) {
    import_checkpoint(name, out);
  } else if (is_table(source)) {
    import_slices({source}, out);
    set_roles({.meta_name = name + std::string(meta_ending)}, out);
  } else if (is_state(*source)) {
    import_latest(*source, out);
  } else if (name == saved_model_name ? !starts_graph(Cursor(source)) : is_saved_model(source)) {
    import_saved_model(source, out);
  } else if (is_meta_file(name, source)) {
    const bool has_variables = import_prefix(name.substr(0, name.size() - meta_ending.size()), out);
    import_only_graph(Message(source).message(2), has_variables, out);
  } else {
    import_only_graph(Message(source), false, out);
  }
}

/// One file of each checkpoint whose shards are in the folder.
std::vector<std::string> sharded_checkpoints(const Folder& folder, const Listing& listing) {
  std::vector<std::string> names;
  for (const FolderEntry& entry : listing) {
    const auto shard = shard_name(entry.name);
    if (entry.is_folder || entry.name.starts_with('.') || !shard || entry.name != shard->of(0))
      continue;
    if (const auto prefix = bundle_prefix(entry.name)) {
      names.push_back(*prefix + ".index");
    } else if (is_sorted_table(*folder.open(entry.name))) {
      names.push_back(entry.name);
    }
  }
  return names;
}

bool has_state(const Folder& folder, const Listing& listing) {
  const FolderEntry* entry = find_entry(listing, state_name);
  return entry != nullptr && !entry->is_folder && is_state(*folder.open(state_name));
}

bool probe_folder(const Folder& folder, const Listing& listing) {
  return find_entry(listing, saved_model_name) != nullptr ||
         find_entry(listing, text_model_name) != nullptr || has_state(folder, listing) ||
         !sharded_checkpoints(folder, listing).empty();
}

void import_folder(const Listing& listing, Collector& out) {
  if (find_entry(listing, saved_model_name) != nullptr)
    return import_saved_model(out.open_beside(saved_model_name), out);
  if (find_entry(listing, text_model_name) != nullptr) {
    import_variables(out);
    return out.refuse(text_model_name, "a graph in text cannot be read, and may have constants");
  }
  if (has_state(out.folder(), listing)) return import_latest(*out.open_beside(state_name), out);
  const std::vector<std::string> names = sharded_checkpoints(out.folder(), listing);
  if (names.size() > 1) {
    fail(ErrorCode::invalid_argument,
         "the folder holds several checkpoints, such as {} and {}. Name one of them",
         quote(names[0]), quote(names[1]));
  }
  import_checkpoint(names.at(0), out);
}

}  // namespace

extern const Format tensorflow_format{.name = "tensorflow",
                                      .summary = "TensorFlow checkpoints, SavedModels and graphs",
                                      .endings = ".pb .index",
                                      .probe = probe,
                                      .import = import_file,
                                      .probe_folder = probe_folder,
                                      .import_folder = import_folder,
                                      .owns_folder = true,
                                      .find_code = code::find_in_tensorflow};

}  // namespace tensorkeep
