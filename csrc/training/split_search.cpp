#include "training/split_search.hpp"

#include <algorithm>
#include <cstring>

#include "training/random.hpp"

namespace edgeface {
namespace {

using BitVector = std::vector<std::uint64_t>;
using RowIndices = std::vector<std::int64_t>;

constexpr Split kAlwaysFalseSplit{0, 0, 0, 255};
constexpr int kMinSamplesPerClass = 64;  // a node with fewer samples of either class is not split

// The samples of one class in column-major order, and their partition into groups (tree nodes).
class ClassSamples {
 public:
  ClassSamples(const u8* rows, int row_size, const RowIndices& row_indices)
      : sample_count_(int(row_indices.size())),
        word_count_((sample_count_ + 63) / 64),
        stride_(std::size_t(word_count_ | 1) * 64),
        columns_(stride_ * std::size_t(row_size)),
        masks_(std::size_t(word_count_), ~0ull),
        bits_(masks_),
        group_sizes{sample_count_} {
    gather_columns(rows, row_size, row_indices, columns_.data(), stride_);
    if (sample_count_ % 64) masks_.back() >>= 64 - sample_count_ % 64;
  }

  int sample_difference(const Split& split, Random& random) const {
    const int i = random.uniform_int(sample_count_);
    return column(split.a)[i] - column(split.b)[i];
  }

  // Writes the number of samples in each group for which `split` is true.
  void count_true(const Split& split, int* true_counts) {
    get_kernels().evaluate_split(column(split.a), column(split.b), split.bias(), split.limit(), word_count_ * 64,
                                 bits_.data());
    get_kernels().count_masked_bits(bits_.data(), masks_.data(), word_count_, int(group_sizes.size()), true_counts);
  }

  void partition(const Split& split) {
    std::vector<int> true_counts(group_sizes.size());
    count_true(split, true_counts.data());
    const std::size_t old_size = masks_.size();
    masks_.resize(2 * old_size);
    for (std::size_t i = 0; i < old_size; ++i) {
      masks_[old_size + i] = masks_[i] & bits_[i % bits_.size()];
      masks_[i] ^= masks_[old_size + i];
    }
    for (std::size_t group = 0; group < true_counts.size(); ++group) group_sizes[group] -= true_counts[group];
    group_sizes.insert(group_sizes.end(), true_counts.begin(), true_counts.end());
  }

 private:
  const u8* column(int feature) const { return columns_.data() + std::size_t(feature) * stride_; }

  int sample_count_, word_count_;
  std::size_t stride_;
  std::vector<u8> columns_;
  BitVector masks_, bits_;

 public:
  std::vector<int> group_sizes;
};

// Random search over splits, followed by hill climbing from the best candidates.
class SplitSearch {
 public:
  SplitSearch(const u8* rows, int row_size, const RowIndices& positives, const RowIndices& negatives,
              const FeatureLayout& layout, Random& random)
      : positives_(rows, row_size, positives),
        negatives_(rows, row_size, negatives),
        layout_(layout),
        random_(random),
        plane_size_(layout.cols * layout.rows),
        zero_feature_(plane_size_ * int(layout.families.size())) {}

  Split find_best_split(int candidate_count) {
    std::vector<std::pair<float, Split>> candidates;
    const auto keep_best = [&](std::size_t count) {
      std::stable_sort(candidates.begin(), candidates.end(),
                       [](const auto& a, const auto& b) { return a.first < b.first; });
      candidates.resize(std::min(count, candidates.size()));
    };
    for (int i = 0; i <= candidate_count / 2; ++i) {
      const Split split = sample_split();
      candidates.emplace_back(compute_cost(split), split);
    }
    for (const int count : {16, 6, 2}) {
      keep_best(std::size_t(count));
      for (auto& [best_cost, split] : candidates)
        for (int i = 0; i < candidate_count / 6 / count; ++i) {
          const Split mutated = mutate_split(split);
          if (const float new_cost = compute_cost(mutated); new_cost < best_cost) best_cost = new_cost, split = mutated;
        }
    }
    keep_best(1);
    return candidates[0].second;
  }

  void partition(const Split& split) {
    positives_.partition(split);
    negatives_.partition(split);
  }

 private:
  // Gentle AdaBoost's squared error, 4PN / (P + N), over both halves of every group.
  float compute_cost(const Split& split) {
    int positives[1 << kFernDepth], negatives[1 << kFernDepth];
    positives_.count_true(split, positives);
    negatives_.count_true(split, negatives);
    const auto error = [](int positive_count, int negative_count) {
      return float(positive_count + 1) * float(negative_count + 1) / float(positive_count + negative_count + 2);
    };
    float sum = 0;
    for (std::size_t group = 0; group < positives_.group_sizes.size(); ++group)
      sum += error(positives[group], negatives[group]) +
             error(positives_.group_sizes[group] - positives[group], negatives_.group_sizes[group] - negatives[group]);
    return sum;
  }

  int sample_difference(const Split& split) {
    return (random_.bernoulli(0.5f) ? positives_ : negatives_).sample_difference(split, random_);
  }

  // Returns a random feature of the same family, at most `radius` cells from `feature`.
  int sample_nearby_feature(int feature, int radius) {
    if (feature == zero_feature_) return zero_feature_;
    const auto sample_coordinate = [&](int offset, int size) {
      const int begin = std::max(offset - radius, 0);
      return begin + random_.uniform_int(std::min(offset + radius + 1, size) - begin);
    };
    int plane = random_.uniform_int(zero_feature_ / plane_size_);
    if (layout_.families[plane] != layout_.families[feature / plane_size_]) plane = feature / plane_size_;
    const int row = sample_coordinate(feature % plane_size_ / layout_.cols, layout_.rows);
    return plane * plane_size_ + row * layout_.cols + sample_coordinate(feature % layout_.cols, layout_.cols);
  }

  Split resample_range(Split split) {
    const int first = sample_difference(split);
    const int second = random_.bernoulli(0.4f)   ? sample_difference(split)
                       : random_.bernoulli(0.5f) ? first + 128
                                                 : first - 128;
    split.low = std::min(first, second) & 255;
    split.span = std::min(std::abs(first - second), 254);
    return split;
  }

  Split sample_split() {
    const int a = random_.uniform_int(zero_feature_);
    const int radius = random_.bernoulli(0.5f) ? 2 : std::max(layout_.cols, layout_.rows);
    return resample_range(
        {a, plane_size_ == 1 || random_.bernoulli(0.1f) ? zero_feature_ : sample_nearby_feature(a, radius), 0, 0});
  }

  Split mutate_split(Split split) {
    enum Mutation { kMoveA, kMoveB, kResampleRange, kShiftRange, kMoveLowerBound, kMoveUpperBound, kMutationCount };
    const int mutation = random_.uniform_int(kMutationCount);
    const int amount = (1 << random_.uniform_int(5)) * (random_.bernoulli(0.5f) ? 1 : -1);
    if (mutation == kMoveA) split.a = sample_nearby_feature(split.a, 1);
    if (mutation == kMoveB) split.b = sample_nearby_feature(split.b, 1);
    if (mutation == kResampleRange) return resample_range(split);
    if (mutation == kShiftRange || mutation == kMoveLowerBound) split.low = (split.low - amount) & 255;
    if (mutation == kMoveLowerBound || mutation == kMoveUpperBound)
      split.span = std::clamp(split.span + amount, 0, 254);
    return split;
  }

  ClassSamples positives_, negatives_;
  const FeatureLayout& layout_;
  Random& random_;
  int plane_size_, zero_feature_;
};

}  // namespace

void gather_columns(const u8* rows, int row_size, const RowIndices& row_indices, u8* columns, std::size_t stride) {
  std::vector<u8> block(64 * std::size_t(row_size));
  for (std::size_t offset = 0; offset < row_indices.size(); offset += 64) {
    const std::size_t count = std::min<std::size_t>(64, row_indices.size() - offset);
    const u8* sources[64];
    for (std::size_t i = 0; i < 64; ++i) sources[i] = rows + row_indices[offset + std::min(i, count - 1)] * row_size;
    get_kernels().transpose_rows(sources, row_size, block.data());
    for (std::size_t feature = 0; feature < std::size_t(row_size); ++feature)
      std::memcpy(columns + feature * stride + offset, &block[64 * feature], count);
  }
}

std::vector<Split> grow_tree(const u8* rows, int row_size, const RowIndices& row_indices, const FeatureLayout& layout,
                             int depth, bool oblivious, int candidate_count, std::uint64_t seed) {
  Random random(seed);
  const auto middle = row_indices.begin() + std::ptrdiff_t(row_indices.size() / 2);
  std::vector<std::pair<RowIndices, RowIndices>> nodes{{{row_indices.begin(), middle}, {middle, row_indices.end()}}};
  std::vector<Split> splits;
  if (oblivious) {
    SplitSearch search(rows, row_size, nodes[0].first, nodes[0].second, layout, random);
    for (int level = 0; level < depth; ++level)
      search.partition(splits.emplace_back(search.find_best_split(candidate_count)));
    return splits;
  }
  for (int i = 0; i < (1 << depth) - 1; ++i) {
    const auto [positives, negatives] = std::move(nodes[i]);
    const bool has_enough_samples = std::min(positives.size(), negatives.size()) >= kMinSamplesPerClass;
    const Split split = splits.emplace_back(
        has_enough_samples
            ? SplitSearch(rows, row_size, positives, negatives, layout, random).find_best_split(candidate_count)
            : kAlwaysFalseSplit);
    nodes.resize(nodes.size() + 2);
    for (const auto row : positives) nodes[2 * i + 1 + split(rows + row * row_size)].first.push_back(row);
    for (const auto row : negatives) nodes[2 * i + 1 + split(rows + row * row_size)].second.push_back(row);
  }
  return splits;
}

}  // namespace edgeface
