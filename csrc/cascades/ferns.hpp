#pragma once

#include <vector>

#include "cascades/split.hpp"

namespace edgeface {

// Oblivious trees over the scanning window, laid out for the kernels.
class Ferns {
 public:
  // Takes kFernDepth splits and 2^kFernDepth leaves per fern. The fern count must be a multiple of kFernsPerThreshold.
  Ferns(const std::vector<Split>& splits, const std::vector<std::int8_t>& leaves);

  int group_count() const { return int(ferns_.size()) / kFernsPerThreshold; }

  // Groups [begin, end) for Kernels::scan_patches; `rejection_thresholds` has one entry for every group.
  FernRange get_range(int begin, int end, const std::int16_t* rejection_thresholds) const;

  // Returns all groups with rejection disabled, for Kernels::sum_patches.
  FernRange get_range_without_rejection() const { return get_range(0, group_count(), disabled_thresholds_.data()); }

  // Returns the leaf sum over all ferns for each of the (count, kPatchBytes) `patches`.
  std::vector<int> compute_scores(const u8* patches, int count) const;

 private:
  std::vector<Fern> ferns_;
  std::vector<std::uint32_t> offsets_;
  std::vector<std::int16_t> disabled_thresholds_;
};

}  // namespace edgeface
