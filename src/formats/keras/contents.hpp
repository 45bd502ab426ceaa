#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "formats/collector.hpp"
#include "formats/hdf5/objects.hpp"

namespace tensorkeep::keras {

struct Entry {
  /// Such as "layers/dense/vars/0".
  std::string path;
  const hdf5::Object* object = nullptr;
};

/// The datasets of one HDF5 file, or of the shards of one model, by path.
class Contents {
 public:
  /// Lists in `out` the links that are not followed.
  const hdf5::File& add_file(const SourcePtr& source, Collector& out);

  /// In storage order.
  const std::vector<Entry>& datasets() const { return datasets_; }
  /// Null if there is none. The root's path is empty. Of several files, the first that has it.
  const hdf5::Object* group(const std::string& path) const;
  const std::map<std::string, const hdf5::Object*>& groups() const { return groups_; }

 private:
  std::deque<hdf5::File> files_;
  std::vector<Entry> datasets_;
  std::map<std::string, const hdf5::Object*> groups_;
  std::uint64_t path_bytes_ = 0;
};

/// Adds each dataset under the name at its place in `names`, and gives the tensors.
std::vector<Tensor> add_datasets(const Contents& contents, const std::vector<std::string>& names,
                                 Collector& out);

/// "a/b" is "a.b".
std::string dotted(std::string path);
std::string joined(std::string_view path, std::string_view name);

}  // namespace tensorkeep::keras
