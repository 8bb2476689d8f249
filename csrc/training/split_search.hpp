// Split search for decision trees, on equally weighted samples.
#pragma once

#include <vector>

#include "cascades/split.hpp"

namespace edgeface {

// The features that a split may compare: planes of cols x rows, followed by one constant zero feature.
struct FeatureLayout {
  int cols, rows;
  std::vector<int> families;  // per plane; only planes of one family (same units) are compared
};

// Grows a tree that separates the first half of `row_indices` (positives) from the second half (negatives). `rows`
// holds rows of `row_size` bytes. Returns `depth` splits if `oblivious`, otherwise 2^depth - 1 in breadth-first order.
std::vector<Split> grow_tree(const u8* rows, int row_size, const std::vector<std::int64_t>& row_indices,
                             const FeatureLayout& layout, int depth, bool oblivious, int candidate_count,
                             std::uint64_t seed);

// Transposes the rows at `row_indices` into columns that are `stride` apart. `row_size` must be a multiple of 16.
void gather_columns(const u8* rows, int row_size, const std::vector<std::int64_t>& row_indices, u8* columns,
                    std::size_t stride);

}  // namespace edgeface
