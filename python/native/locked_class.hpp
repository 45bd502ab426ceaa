#pragma once

#include <utility>

#include "bindings.hpp"

namespace tensorkeep::python {

/// Binds a class whose methods change it under the GIL. A free-threaded Python has none, so there
/// each method holds the object's own lock, which is given away wherever the GIL would be.
template <class Object>
class LockedClass {
 public:
  LockedClass(nb::module_& module, const char* name) : class_(module, name) {}

  template <class... Parts>
  LockedClass& def(const char* name, Parts&&... parts) {
    class_.def(name, std::forward<Parts>(parts)..., nb::lock_self());
    return *this;
  }

  template <class... Parts>
  LockedClass& def_static(const char* name, Parts&&... parts) {
    class_.def_static(name, std::forward<Parts>(parts)...);
    return *this;
  }

 private:
  nb::class_<Object> class_;
};

}  // namespace tensorkeep::python
