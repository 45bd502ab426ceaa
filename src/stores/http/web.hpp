#pragma once

#include <memory>
#include <string>

#include "core/io/folder.hpp"

// Plain HTTP.
namespace tensorkeep::remote {

std::shared_ptr<const Source> open_web(const std::string& url);
/// `url` ends in a slash. HTTP has no listings, so one has only those of a model's usual files
/// that answer.
std::shared_ptr<const Folder> web_folder(std::string url);

}  // namespace tensorkeep::remote
