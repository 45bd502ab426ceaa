#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace tensorkeep::platform {

/// The folders of the control groups whose limits of one kind, such as "cpu", bind this process.
inline std::vector<std::filesystem::path> control_groups(const std::filesystem::path& root,
                                                         const std::string& controller) {
  std::vector<std::filesystem::path> folders;
  std::ifstream memberships(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(memberships, id, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, group)) {
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find("," + controller + ",") == std::string::npos)
      continue;
    const std::filesystem::path mount = root / "sys/fs/cgroup" / (unified ? "" : controller);
    // Every ancestor's limit binds, and a container sees its own group at the mount point.
    for (std::filesystem::path level = std::filesystem::path(group).relative_path();;
         level = level.parent_path()) {
      folders.push_back(mount / level);
      if (level.empty()) break;
    }
  }
  return folders;
}

}  // namespace tensorkeep::platform
