// Handlers that use each part of XLA's foreign function interface.

#include <chrono>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;

// Adds a ramp in the order of memory, and relies on working in place.
static ffi::Error AddRamp(Floats x, ffi::Result<Floats> y, ffi::Dictionary options) {
  if (x.typed_data() != y->typed_data()) return ffi::Error::Internal("not in place");
  auto range = *options.get<ffi::Dictionary>("range");
  float slope = *options.get<float>("scale") * *options.get<bool>("on");
  slope += (*options.get<ffi::Span<const int32_t>>("steps"))[1];
  slope += options.get<std::string_view>("name")->size() + x.dimensions()[0];
  slope += *range.get<int64_t>("high") - *range.get<int64_t>("low");
  for (size_t i = 0; i < x.element_count(); ++i) y->typed_data()[i] += slope * i;
  return ffi::Error::Success();
}

static ffi::Future NegateLater(Floats x, ffi::Result<Floats> y) {
  ffi::Promise promise;
  ffi::Future future(promise);
  std::thread([=]() mutable {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (x.typed_data()[0] > 100) return promise.SetError(ffi::Error::InvalidArgument("too large"));
    for (size_t i = 0; i < x.element_count(); ++i) y->typed_data()[i] = -x.typed_data()[i];
    promise.SetAvailable();
  }).detach();
  return future;
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(Ramp, AddRamp, ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>().Attrs());
XLA_FFI_DEFINE_HANDLER_SYMBOL(Later, NegateLater, ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>());
