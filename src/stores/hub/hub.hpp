#pragma once

#include <memory>
#include <string>

#include "core/io/folder.hpp"

// The Hugging Face Hub: hf://[datasets/|spaces/]owner/name[@revision][/path].
namespace tensorkeep::remote {

/// The same URL, with a commit as its revision.
std::string pinned_hub_url(const std::string& url);
/// Files that are in the Hub client's cache are read from there.
std::shared_ptr<const Folder> hub_folder(const std::string& url);

}  // namespace tensorkeep::remote
