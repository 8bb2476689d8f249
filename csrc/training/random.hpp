#pragma once

#include <cstdint>
#include <random>

namespace edgeface {

// A seeded random generator. Unlike the standard distributions, its results are the same with every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}
  std::uint64_t bits() { return engine_(); }
  int uniform_int(int count) { return int((bits() >> 32) * std::uint64_t(count) >> 32); }
  float uniform_float(float low, float high) { return low + (high - low) * float(bits() >> 40) / float(1 << 24); }
  bool bernoulli(float probability) { return uniform_float(0, 1) < probability; }

 private:
  std::mt19937_64 engine_;
};

}  // namespace edgeface
