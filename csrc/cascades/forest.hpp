#pragma once

#include <vector>

#include "cascades/split.hpp"

namespace edgeface {

// A soft cascade of deep quadratic trees. Trees are stored complete: node i has children 2i + 1 and 2i + 2.
class Forest {
 public:
  // Each tree has 2^depth - 1 splits over `feature_count` features, 2^depth leaves and one rejection threshold.
  Forest(std::vector<Split> splits, std::vector<float> leaves, std::vector<float> rejection_thresholds,
         int feature_count);

  int feature_count() const { return feature_count_; }

  // Writes the leaf sum of each of the (count, feature_count) `rows`, or -infinity if it falls below a rejection
  // threshold.
  void compute_scores(const u8* rows, int count, float* scores) const;

  struct Node {
    std::uint16_t a, b;
    u8 low, span;
  };
  int depth() const { return __builtin_ctz(unsigned(leaves_per_tree_)); }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<float>& leaves() const { return leaves_; }
  const std::vector<float>& rejection_thresholds() const { return rejection_thresholds_; }

 private:
  std::vector<Node> nodes_;
  std::vector<float> leaves_, rejection_thresholds_;
  int feature_count_, leaves_per_tree_;
};

}  // namespace edgeface
