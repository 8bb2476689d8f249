#include "threads/scratch_buffer.hpp"

#include <array>
#include <utility>

namespace edgeface {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kMaxCachedSize = 0;  // a larger cached block would hide a buffer overflow
#else
constexpr std::size_t kMaxCachedSize = 16 << 20;  // the octaves of a 4K frame
#endif
constexpr std::size_t kMinCachedSize = 16 << 10;  // malloc is as fast for smaller blocks

using BlockCache = std::array<ScratchBuffer::Block, 6>;

BlockCache& get_block_cache() {
  thread_local BlockCache blocks;
  return blocks;
}

}  // namespace

// Creating the cache first makes it outlive a thread_local buffer.
ScratchBuffer::ScratchBuffer() { get_block_cache(); }

void ScratchBuffer::reallocate(std::size_t size) {
  Block* best_fit = nullptr;
  if (size >= kMinCachedSize)
    for (Block& cached : get_block_cache())
      if (cached.size >= size && cached.size / 2 <= size && (!best_fit || cached.size < best_fit->size))
        best_fit = &cached;
  Block next = best_fit ? std::exchange(*best_fit, {})
                        : Block{std::unique_ptr<u8[]>(new u8[size + kPaddingBytes + kAlignment]), size};
  release_to_cache();
  block_ = std::move(next);
}

// Inserts the block at the front of the cache, and evicts the least recently used block.
void ScratchBuffer::release_to_cache() {
  if (!block_.bytes || block_.size < kMinCachedSize || block_.size > kMaxCachedSize) return;
  for (Block& cached : get_block_cache())
    if (std::swap(cached, block_); !block_.bytes) return;
}

}  // namespace edgeface
