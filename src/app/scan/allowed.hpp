#pragma once

#include <span>
#include <string>

#include "formats/containers/pickle/graph.hpp"
#include "tensorkeep/code_finding.hpp"

namespace tensorkeep::scanning {

bool is_allowed(std::span<const std::string> allow, const std::string& name,
                const pickle::Import& use);
bool is_allowed(std::span<const std::string> allow, const CodeFinding& finding);

}  // namespace tensorkeep::scanning
