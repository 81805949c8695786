// What the core throws. The bindings turn each into its Python exception.
#pragma once

#include <cstdint>
#include <stdexcept>

namespace simsearch {

// A row with NaN or infinity, or one that float32 cannot hold.
struct BadRow {
  enum Side : int { query, corpus } side;
  int64_t row;
};

// A range search passed its limit.
struct TooManyResults {};

struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The device cannot take this call, but nothing is wrong with it.
struct CallDeclined : DeviceError {
  using DeviceError::DeviceError;
};

}  // namespace simsearch
