#include "cascades/forest.hpp"

#include <algorithm>
#include <limits>

namespace edgeface {

Forest::Forest(std::vector<Split> splits, std::vector<float> leaves, std::vector<float> rejection_thresholds,
               int feature_count)
    : leaves_(std::move(leaves)),
      rejection_thresholds_(std::move(rejection_thresholds)),
      feature_count_(feature_count) {
  const std::size_t tree_count = rejection_thresholds_.size(),
                    leaf_count = tree_count ? leaves_.size() / tree_count : 2;
  if (leaf_count < 2 || leaf_count & (leaf_count - 1) || leaves_.size() != tree_count * leaf_count ||
      splits.size() != tree_count * (leaf_count - 1) || feature_count > UINT16_MAX)
    throw std::invalid_argument("the sizes of the trees' splits, leaves and rejection_thresholds do not match");
  leaves_per_tree_ = int(leaf_count);
  for (const Split& split : splits) {
    split.validate(feature_count);
    nodes_.push_back({std::uint16_t(split.a), std::uint16_t(split.b), u8(split.low), u8(split.span)});
  }
}

void Forest::compute_scores(const u8* rows, int count, float* scores) const {
  // Rows are traversed in batches to hide the load latency.
  constexpr int kBatchSize = 16;
  const int split_count = leaves_per_tree_ - 1;
  std::fill_n(scores, count, 0.f);
  for (int first = 0; first < count; first += kBatchSize) {
    int active_rows[kBatchSize], active_count = std::min(kBatchSize, count - first);
    for (int k = 0; k < active_count; ++k) active_rows[k] = first + k;
    for (std::size_t tree = 0; tree < rejection_thresholds_.size() && active_count; ++tree) {
      const Node* nodes = nodes_.data() + tree * std::size_t(split_count);
      int node_indices[kBatchSize] = {};
      while (node_indices[0] < split_count)
        for (int k = 0; k < active_count; ++k) {
          const Node node = nodes[node_indices[k]];
          const Split split{node.a, node.b, node.low, node.span};
          node_indices[k] = 2 * node_indices[k] + 1 + split(rows + std::size_t(active_rows[k]) * feature_count_);
        }
      int kept_count = 0;
      for (int k = 0; k < active_count; ++k) {
        float& sum = scores[active_rows[k]];
        sum += leaves_[tree * std::size_t(leaves_per_tree_) + std::size_t(node_indices[k] - split_count)];
        if (sum < rejection_thresholds_[tree])
          sum = -std::numeric_limits<float>::infinity();
        else
          active_rows[kept_count++] = active_rows[k];
      }
      active_count = kept_count;
    }
  }
}

}  // namespace edgeface
