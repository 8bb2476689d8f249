#include "tracking/motion_detector.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "images/contrast_stretch.hpp"

namespace edgeface {
namespace {

constexpr int kSamplesPerSide = 3;            // along each side of a block
constexpr float kSceneCutCorrelation = 0.5f;  // a lower thumbnail correlation is a scene cut

// The median SAD (sum of absolute differences) per block that sensor noise of 12 gray levels produces.
constexpr int kMaxNoiseSad = 125;
constexpr float kNoiseMultiplier = 2.3f;  // times the median: five standard deviations of such a sum

constexpr std::size_t kMaxClusterCount = 16;

// Adds `box` to `clusters`, merged with every cluster that is closer than `max_gap`.
void add_to_clusters(std::vector<Box>& clusters, Box box, float max_gap) {
  const bool is_full = clusters.size() == kMaxClusterCount;
  const auto is_near = [&](const Box& cluster) {
    return is_full || cluster.expand(max_gap).intersection_area(box) > 0;
  };
  while (true) {
    const auto neighbor = std::find_if(clusters.begin(), clusters.end(), is_near);
    if (neighbor == clusters.end()) break;
    box = box.enclose(*neighbor);
    clusters.erase(neighbor);
  }
  clusters.push_back(box);
}

}  // namespace

bool MotionDetector::detect_scene_cut(const ImageView& frame) {
  const bool has_new_size = is_resized(frame);
  if (has_new_size) width_ = frame.width, height_ = frame.height, thumbnail_ = {}, reference_samples_.clear();
  const Thumbnail current = compute_thumbnail(frame);
  if (current == Thumbnail{}) return has_new_size;
  const float correlation = std::inner_product(current.begin(), current.end(), thumbnail_.begin(), 0.f);
  thumbnail_ = current;
  return correlation < kSceneCutCorrelation;
}

std::vector<Box> MotionDetector::detect_motion(const ImageView& frame, int block_size,
                                               const std::vector<Box>& excluded_boxes, int min_block_count) {
  const int cols = (frame.width + block_size - 1) / block_size, rows = (frame.height + block_size - 1) / block_size;
  const int block_count = cols * rows;
  reference_samples_.resize(std::size_t(block_count));
  const auto get_sample_position = [&](int i, int size) {
    return std::min(
        i / kSamplesPerSide * block_size + (2 * (i % kSamplesPerSide) + 1) * block_size / (2 * kSamplesPerSide),
        size - 1);
  };
  std::vector<std::ptrdiff_t> columns;
  for (int i = 0; i < cols * kSamplesPerSide; ++i)
    columns.push_back(get_sample_position(i, frame.width) * frame.pixel_stride);
  std::vector<BlockSamples> current(std::size_t(block_count), BlockSamples{});
  for (int y = 0; y < rows * kSamplesPerSide; ++y) {
    const u8* row = frame.data + get_sample_position(y, frame.height) * frame.row_stride + frame.channel_stride;
    for (int col = 0; col < cols; ++col)
      for (int x = 0; x < kSamplesPerSide; ++x)
        current[y / kSamplesPerSide * cols + col][y % kSamplesPerSide * kSamplesPerSide + x] =
            row[columns[col * kSamplesPerSide + x]];
  }
  std::vector<int> block_sads(current.size());
  int histogram[kMaxNoiseSad + 1] = {};
  for (int i = 0; i < block_count; ++i) {
    for (std::size_t k = 0; k < BlockSamples().size(); ++k)
      block_sads[i] += std::abs(current[i][k] - reference_samples_[i][k]);
    ++histogram[std::min(block_sads[i], kMaxNoiseSad)];
  }
  // The median SAD estimates the sensor noise. Above kMaxNoiseSad, the whole frame has changed instead.
  int median = 0;
  for (int cumulative_count = histogram[0]; cumulative_count < (block_count + 1) / 2;)
    cumulative_count += histogram[++median];
  const int noise_threshold = median < kMaxNoiseSad ? int(kNoiseMultiplier * float(median)) : 0;

  std::optional<ContrastStretch::Channel> stretch;
  std::vector<Box> clusters;
  std::vector<std::pair<int, Box>> changed_blocks;
  for (int i = 0; i < block_count; ++i) {
    if (block_sads[i] <= noise_threshold) continue;
    const float x = float(i % cols * block_size), y = float(i / cols * block_size);
    const Box block{x, y, x + float(block_size), y + float(block_size)};
    const auto overlaps_block = [&](const Box& box) { return box.intersection_area(block) > 0; };
    if (std::any_of(excluded_boxes.begin(), excluded_boxes.end(), overlaps_block)) continue;
    // The SAD and the brightness are contrast-stretched as the detector's input is, so motion is detected in faded
    // video.
    if (!stretch) stretch = ContrastStretch::estimate(frame).channels[1];
    constexpr int kSampleCount = kSamplesPerSide * kSamplesPerSide;
    const int sum = std::accumulate(current[i].begin(), current[i].end(), 0);
    const int brightness =
        std::max(128 * kSampleCount + (sum - stretch->center * kSampleCount) * stretch->gain / 16, 0);
    const int stretched_sad = block_sads[i] * stretch->gain / 16;
    const int motion_threshold = 2 * kSampleCount + brightness / 14;
    // Slow changes accumulate, because a block keeps its reference samples until it exceeds the threshold.
    if (stretched_sad <= motion_threshold) continue;
    changed_blocks.emplace_back(i, block);
    add_to_clusters(clusters, block, 1.5f * float(block_size));
  }
  const auto is_large_enough = [&](const Box& cluster) {
    const auto is_in_cluster = [&](const auto& block) { return cluster.intersection_area(block.second) > 0; };
    return std::count_if(changed_blocks.begin(), changed_blocks.end(), is_in_cluster) >= min_block_count;
  };
  if (std::none_of(clusters.begin(), clusters.end(), is_large_enough)) return {};
  for (const auto& [i, block] : changed_blocks) reference_samples_[i] = current[i];
  return clusters;
}

}  // namespace edgeface
