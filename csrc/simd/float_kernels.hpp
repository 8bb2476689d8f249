// Floating-point kernels that evaluate one window per lane.
#pragma once

#include "simd/vector.hpp"

namespace edgeface {
namespace {

constexpr int kWindowsPerVector = kLanes / 4;
typedef std::uint32_t Sums __attribute__((vector_size(4 * kWindowsPerVector)));

inline bool any_lane(Ints mask) { return move_mask(SignedBytes(mask)); }

inline Floats sum_rectangle(const std::uint32_t* sums, const std::int32_t* corners) {
  const auto load_corner = [&](int k) { return load<Sums>(sums + corners[k]); };
  return __builtin_convertvector(Ints(load_corner(3) - load_corner(2) - load_corner(1) + load_corner(0)), Floats);
}

template <int kDepth, bool kHaar>
void scan_rectangles_specialized(const RectangleTreeRange& range, const std::uint32_t* sums, const float* norms,
                                 std::size_t stride, int length, float* scores) {
  constexpr int kSplitCount = (1 << kDepth) - 1;
  const Floats zero{}, rejected = zero - __builtin_inff();
  for (int offset = 0; offset < length; offset += kWindowsPerVector) {
    Floats norm[2 * kNormGroupCount], score{};
    for (int k = 0; k < 2 * kNormGroupCount; ++k) norm[k] = load<Floats>(norms + k * stride + offset);
    for (int lane = length - offset; lane < kWindowsPerVector; ++lane) score[lane] = rejected[0];
    for (int tree = 0; tree < range.tree_count && any_lane(score > rejected); ++tree) {
      Floats subtree_scores[2 * kSplitCount + 1];
      for (int k = 0; k <= kSplitCount; ++k)
        subtree_scores[kSplitCount + k] = range.leaves[tree * (kSplitCount + 1) + k] - zero;
#pragma GCC unroll 3
      for (int i = kSplitCount - 1; i >= 0; --i) {
        const RectangleNode& node = range.nodes[tree * kSplitCount + i];
        const Floats second_term =
            kHaar ? sum_rectangle(sums + offset, node.corners[1]) : norm[2 * node.norm_group + 1];
        const Floats weighted_sum =
            node.weights[0] * sum_rectangle(sums + offset, node.corners[0]) + node.weights[1] * second_term;
        const Floats value = min(max(weighted_sum * norm[2 * node.norm_group] + node.offset, zero),
                                 zero + (kRectangleFeatureLevels - 1.f));
        const Ints goes_right = ((__builtin_convertvector(value, Ints) - node.low) & 255) > node.span;
        subtree_scores[i] = goes_right ? subtree_scores[2 * i + 2] : subtree_scores[2 * i + 1];
      }
      score += subtree_scores[0];
      score = score < range.rejection_thresholds[tree] ? rejected : score;
    }
    store(scores + offset, score);
  }
}

void scan_rectangles(const RectangleTreeRange& range, const std::uint32_t* sums, const float* norms, std::size_t stride,
                     int length, float* scores) {
  const auto scan_stumps = range.is_haar ? scan_rectangles_specialized<1, true> : scan_rectangles_specialized<1, false>;
  const auto scan_trees = range.is_haar ? scan_rectangles_specialized<2, true> : scan_rectangles_specialized<2, false>;
  (range.depth == 1 ? scan_stumps : scan_trees)(range, sums, norms, stride, length, scores);
}

void compute_hog_scores(const float* weights, const float* planes, std::size_t stride, int cols, int length,
                        float* scores) {
  for (int offset = 0; offset < length; offset += kWindowsPerVector) {
    const float *weight = weights, *gains = planes + kHogBins * stride + offset;
    Floats score{};
    for (int y = 0; y < kHogBlocks; ++y) {
      Floats blocks[kHogBlocks] = {};
      for (int row = y; row < y + kHogBlock; ++row)
        for (int bin = 0; bin < kHogBins; ++bin, weight += kHogBlocks * kHogBlock) {
          const float* cells = planes + bin * stride + row * cols + offset;
#pragma GCC unroll 21
          for (int k = 0; k < kHogBlocks * kHogBlock; ++k)
            blocks[k / kHogBlock] += weight[k] * load<Floats>(cells + k / kHogBlock + k % kHogBlock);
        }
#pragma GCC unroll 7
      for (int x = 0; x < kHogBlocks; ++x) score += blocks[x] * load<Floats>(gains + y * cols + x);
    }
    store(scores + offset, score);
  }
}

}  // namespace
}  // namespace edgeface
