#include "cascades/ferns.hpp"

namespace edgeface {

Ferns::Ferns(const std::vector<Split>& splits, const std::vector<std::int8_t>& leaves)
    : ferns_(splits.size() / kFernDepth), disabled_thresholds_(std::size_t(group_count()), INT16_MIN) {
  if (splits.size() % (kFernDepth * kFernsPerThreshold) || leaves.size() != ferns_.size() << kFernDepth)
    throw std::invalid_argument("the sizes of the ferns' splits and leaves do not match");
  auto split = splits.begin();
  auto leaf = leaves.begin();
  for (Fern& fern : ferns_) {
    for (u8& biased_leaf : fern.leaves) biased_leaf = u8(*leaf++ + 128);
    for (int level = 0; level < kFernDepth; ++level, ++split) {
      split->validate(kNpdFeatureCount + 1);
      fern.bias[level] = split->bias() * 0x01010101u;
      fern.limit[level] = u8(split->limit()) * 0x01010101u;
      for (const int feature : {split->a, split->b}) offsets_.push_back(std::uint32_t(feature * kPatchOffsetUnit));
    }
  }
}

FernRange Ferns::get_range(int begin, int end, const std::int16_t* rejection_thresholds) const {
  const int first = begin * kFernsPerThreshold;
  return {ferns_.data() + first, offsets_.data() + 2 * kFernDepth * first, rejection_thresholds + begin, end - begin};
}

std::vector<int> Ferns::compute_scores(const u8* patches, int count) const {
  std::vector<ScoredWindow> survivors;
  for (int i = 0; i < count; ++i) survivors.push_back({i, 0});
  std::vector<int> sums(survivors.size());
  const FernRange range = get_range_without_rejection();
  get_kernels().sum_patches(&range, 1, patches, survivors.data(), count, sums.data());
  return sums;
}

}  // namespace edgeface
