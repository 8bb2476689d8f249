// The interface through which the core runs a network on any backend.
#pragma once

#include <cstddef>
#include <vector>

#include "simd/kernels.hpp"

namespace edgeface {

// The shape of one image of a batch in NHWC layout.
struct TensorShape {
  int rows, cols, channels;

  std::size_t size() const { return std::size_t(rows) * std::size_t(cols) * std::size_t(channels); }
  bool operator==(const TensorShape& other) const {
    return rows == other.rows && cols == other.cols && channels == other.channels;
  }
};

// Threads may call one network concurrently.
class Network {
 public:
  virtual ~Network() = default;

  // The number of crops that `run` should get at a time.
  virtual int get_preferred_batch_size() const = 0;

  // Runs `batch_size` uint8 images of `shape`, and resizes `output` to hold the outputs of each in turn.
  virtual void run(const u8* input, TensorShape shape, int batch_size, std::vector<float>& output) const = 0;
};

}  // namespace edgeface
