#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/code_finding.hpp"
#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// What a search for code has found in one file. A search throws if it cannot finish, and what it
/// found until then still counts.
class Findings {
 public:
  /// Scans a file that lies inside another, such as a pickle in Base64.
  using ScanInner = std::function<void(const std::shared_ptr<const Source>&)>;

  Findings(std::string file_name, ScanInner scan_inner)
      : file_name_(std::move(file_name)), scan_inner_(std::move(scan_inner)) {}

  /// What a loader would see the file as. The name of a member's source is only for messages.
  const std::string& file_name() const { return file_name_; }

  /// Says what the search looks for, such as "custom operators". A verdict claims no more.
  void checked(std::string_view what) { checks_.emplace(what); }
  /// Only the first finding of one kind and name is kept.
  void add(CodeFinding finding) {
    if (seen_.emplace(finding.kind, finding.name).second) found_.push_back(std::move(finding));
  }
  void scan_inner(const std::shared_ptr<const Source>& inner) const { scan_inner_(inner); }

  const std::set<std::string>& checks() const { return checks_; }
  const std::vector<CodeFinding>& found() const { return found_; }

 private:
  std::string file_name_;
  ScanInner scan_inner_;
  std::set<std::string> checks_;
  std::set<std::pair<std::string, std::string>> seen_;
  std::vector<CodeFinding> found_;
};

}  // namespace tensorkeep
