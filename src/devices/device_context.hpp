#pragma once

#include "devices/driver.hpp"

namespace tensorkeep {

/// A hold on a device's primary context.
class DeviceContext {
 public:
  /// Makes the context current on this thread for a while.
  class Current {
   public:
    explicit Current(const DeviceContext& context)
        : driver_(context.driver_), status_(driver_.push_context(context.context_)) {}
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current() {
      void* ours = nullptr;
      if (status_ == 0) driver_.pop_context(&ours);
    }

    int status() const { return status_; }
    const Driver* operator->() const {
      check_driver(status_, "use the device");
      return &driver_;
    }
    /// For cleaning up, which goes on whatever has failed.
    const Driver& unchecked() const { return driver_; }

   private:
    const Driver& driver_;
    int status_;
  };

  explicit DeviceContext(const DeviceStream& target) : driver_(load_driver(target.kind)) {
    check_driver(driver_.init(0), "start the driver");
    check_driver(driver_.get_device(&device_, target.device), "find the device");
    check_driver(driver_.retain_context(&context_, device_), "use the device");
  }
  DeviceContext(const DeviceContext&) = delete;
  DeviceContext& operator=(const DeviceContext&) = delete;
  ~DeviceContext() { driver_.release_context(device_); }

  Current use() const { return Current(*this); }

 private:
  const Driver& driver_;
  int device_ = 0;
  void* context_ = nullptr;
};

}  // namespace tensorkeep
