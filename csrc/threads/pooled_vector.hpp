#pragma once

#include <array>
#include <cstddef>
#include <utility>
#include <vector>

namespace edgeface {

// A std::vector whose storage comes from a thread-local pool and returns to it, so that code which runs for every frame
// stops allocating once it has seen its largest input.
template <class T>
class PooledVector : public std::vector<T> {
 public:
  PooledVector() {
    if (Pool& pool = get_pool(); pool.count > 0) this->swap(pool.vectors[--pool.count]);
  }
  explicit PooledVector(std::size_t size) : PooledVector() { this->resize(size); }
  PooledVector(PooledVector&&) = default;
  PooledVector& operator=(PooledVector&& other) {
    this->swap(other);
    return *this;
  }
  ~PooledVector() {
    this->clear();
    if (this->capacity() == 0 || this->capacity() * sizeof(T) > kMaxPooledBytes) return;
    if (Pool& pool = get_pool(); pool.count < pool.vectors.size()) this->swap(pool.vectors[pool.count++]);
  }

 private:
  static constexpr std::size_t kMaxPooledBytes = 1 << 20;

  struct Pool {
    std::array<std::vector<T>, 8> vectors;
    std::size_t count = 0;
  };

  static Pool& get_pool() {
    thread_local Pool pool;
    return pool;
  }
};

}  // namespace edgeface
