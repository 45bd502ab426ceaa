#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "formats/containers/pickle/graph.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep::scanning {

/// What `pickle.load` would do with a file that is not meant as a pickle.
struct StrayPickles {
  /// Only those that could succeed.
  pickle::Imports imports;
  /// Whether any pickle reached its end.
  bool has_ended = false;
  /// Set where Python might read on from the place at which we stopped.
  std::optional<Error> doubt;

  /// False for what text spells by chance: to a pickle, "cat\ndog\n" imports `at.dog`.
  bool does_something() const;
};

/// `pickle.load` does not ask what a file is, and a file can be two things at once.
StrayPickles read_stray_pickles(const std::shared_ptr<const Source>& source, std::uint64_t offset,
                                unsigned most_pickles);

/// Three lines of text such as "cat", "dog" and ".env" start with a pickle that names an import
/// and stops. Gives its length, or 0.
std::size_t length_of_idle_lines(std::string_view start);

}  // namespace tensorkeep::scanning
