#pragma once

#include <cstddef>
#include <memory>

#include "simd/kernels.hpp"

namespace edgeface {

// Uninitialized, 64-byte aligned memory followed by kPaddingBytes. Growing it discards the contents. Released blocks go
// to a thread-local cache, which the next frame reuses.
class ScratchBuffer {
 public:
  ScratchBuffer();
  ScratchBuffer(ScratchBuffer&&) = default;
  ~ScratchBuffer() { release_to_cache(); }

  u8* reserve(std::size_t size) {
    if (!block_.bytes || size > block_.size) reallocate(size);
    return data();
  }
  u8* data() const { return block_.bytes.get() + -reinterpret_cast<std::uintptr_t>(block_.bytes.get()) % kAlignment; }

  struct Block {
    std::unique_ptr<u8[]> bytes;
    std::size_t size = 0;
  };

 private:
  static constexpr std::size_t kAlignment = 64;

  void reallocate(std::size_t size);
  void release_to_cache();

  Block block_;
};

// Returns `size` rounded up to whole cache lines, plus kPaddingBytes.
constexpr std::size_t get_padded_size(std::size_t size) { return (size + 63) / 64 * 64 + kPaddingBytes; }

}  // namespace edgeface
