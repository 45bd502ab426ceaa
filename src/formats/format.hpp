#pragma once

#include <string>
#include <string_view>

#include "formats/collector.hpp"

namespace tensorkeep {

class Findings;

/// A file that may be of any format.
struct Probe {
  SourcePtr source;
  /// Its first 512 bytes.
  std::string start;
  /// Its own name, in lower case. Empty for memory.
  std::string name;
};

/// A row of the table in app/formats.cpp. An importer describes tensors and reads no values.
struct Format {
  std::string_view name;
  std::string_view summary;
  /// The usual ends of its files' names, with spaces between. If no format knows a file by its
  /// content, they choose the importer that says what is wrong with it.
  std::string_view endings;
  /// Must be quick. To throw `corrupt` is to say no.
  bool (*probe)(const Probe& file);
  void (*import)(const SourcePtr& source, Collector& out);
  /// For a format whose models can be whole folders. The listing is of the collector's folder.
  bool (*probe_folder)(const Folder& folder, const Listing& listing) = nullptr;
  void (*import_folder)(const Listing& listing, Collector& out) = nullptr;
  bool has_pickles = false;
  /// Whether the other files of its folders are its own, and mean nothing beside safetensors.
  bool owns_folder = false;
  /// For `scan`: looks for code that is no pickle. Null if the format has no place for any.
  void (*find_code)(const SourcePtr& source, Findings& out) = nullptr;
};

}  // namespace tensorkeep
