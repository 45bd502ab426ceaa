#pragma once

#include <chrono>
#include <thread>
#include <utility>

#include "bindings.hpp"
#include "core/base/interruption.hpp"
#include "core/platform/threads.hpp"

namespace tensorkeep::python {

/// Runs a C call that may take the GIL. Before 3.14, Python ends a daemon thread that asks for it
/// at exit by unwinding the stack, which C++ frames do not survive; the thread waits here instead.
template <class Call>
auto taking_gil(const Call& call) noexcept {
  try {
    return call();
  } catch (const platform::ThreadExit&) {
    while (true) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() {
    taking_gil([&] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

class HeldGil {
 public:
  HeldGil() = default;
  HeldGil(const HeldGil&) = delete;
  HeldGil& operator=(const HeldGil&) = delete;
  ~HeldGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_ = taking_gil([] { return PyGILState_Ensure(); });
};

/// Takes the GIL, and throws what a signal's handler raises.
void check_signals_without_gil();

template <class Work>
decltype(auto) without_gil(Work&& work) {
  const InterruptionScope interruption(check_signals_without_gil);
  const ReleasedGil released;
  return std::forward<Work>(work)();
}

/// Calls a Python function, which may give the GIL away and take it back.
template <class... Objects>
nb::object call(nb::handle function, const Objects&... arguments) {
  PyObject* result = taking_gil(
      [&] { return PyObject_CallFunctionObjArgs(function.ptr(), arguments.ptr()..., nullptr); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace tensorkeep::python
