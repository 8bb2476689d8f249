// Runs the core on frames of irregular sizes and strides, in buffers without padding.
#include <cmath>
#include <functional>

#include "boxes/mean_shift_nms.hpp"
#include "boxes/score_map.hpp"
#include "cascades/fern_proposer.hpp"
#include "cascades/forest.hpp"
#include "cascades/rectangle_features.hpp"
#include "images/crops.hpp"
#include "images/distance_transform.hpp"
#include "images/hog.hpp"
#include "tests/check.hpp"
#include "tracking/motion_detector.hpp"

namespace edgeface {
namespace {

using Bytes = std::vector<u8>;
constexpr float kAspectRatio = float(kFaceAspectRatio);

Bytes extract_crop(const Pyramid& pyramid, const Box& box) {
  Bytes crop(16 * 16 * kNetworkInputChannels);
  extract_network_crops(pyramid, &box, 1, {20, 16, 16, kAspectRatio}, true, crop.data());
  return crop;
}

// Crops are identical for full, partial and lazy pyramids.
void test_crops_are_independent_of_built_octaves(const ImageView& frame, Random& random, Bytes& results) {
  const ContrastStretch contrast_stretch = ContrastStretch::estimate(frame);
  const Pyramid full(frame, 0, 1, Pyramid::kAllOctaves, contrast_stretch),
      halved(frame, 1, 2, Pyramid::kAllOctaves, contrast_stretch), lazy(frame, contrast_stretch);
  for (int i = 0; i < 8; ++i) {
    const float x = float(random.uniform_int(frame.width + 80) - 40),
                y = float(random.uniform_int(frame.height + 80) - 40);
    const float size = float((4 + random.uniform_int(30)) << random.uniform_int(6));
    const Box box = Box::from_center(x, y, size, size);
    const Bytes crop = extract_crop(full, box);
    CHECK(crop == extract_crop(halved, box));
    CHECK(crop == extract_crop(lazy, box));
    results.insert(results.end(), crop.begin(), crop.end());
    Bytes features(get_patch_size(14, 16));
    extract_npd_patches(lazy, {box}, {22, 14, 16, kAspectRatio}, features.data());
    results.insert(results.end(), features.begin(), features.end());
  }
}

// The patches are independent of the thread count and the built octaves, and each score is its patch's leaf sum.
int test_fern_scanner(const ImageView& frame, const Ferns& ferns, const FernScanner& scanner, Bytes& results) {
  std::vector<std::int16_t> rejection_thresholds;
  for (int group = 0; group < ferns.group_count(); ++group)
    rejection_thresholds.push_back(std::int16_t(group < 3 ? 0 : -600));
  const std::vector<Region> full_frame{{{0, 0, 1e6f, 1e6f}, 0, 1e6f}};
  Bytes patches, threaded_patches;
  auto detections =
      scanner.scan(Pyramid(frame, 0), full_frame, {17, 1.4, 40, 30, 50}, rejection_thresholds, 1, &patches);
  scanner.scan(Pyramid(frame, 1), full_frame, {17, 1.4, 40, 30, 50}, rejection_thresholds, 3, &threaded_patches);
  CHECK(patches == threaded_patches);
  const std::vector<int> sums = ferns.compute_scores(patches.data(), int(detections.size()));
  CHECK(std::equal(sums.begin(), sums.end(), detections.begin(), detections.end(),
                   [](int sum, Detection detection) { return float(sum) == detection.score * kScoreUnit; }));
  results.insert(results.end(), patches.begin(), patches.end());
  const ScanPass pass{scanner, {1.7, 1.4, 4, 30, 50}, rejection_thresholds, 0, 1},
      offset_pass{scanner, pass.schedule, rejection_thresholds, -100, 1};
  const auto proposals = FernProposer{{pass}, 0.3f}.propose(Pyramid(frame, 1), full_frame, 10, 2);
  CHECK(proposals.size() <= detections.size() && proposals.empty() == detections.empty());
  const auto two_pass_proposals = FernProposer{{pass, offset_pass}, 0.3f}.propose(Pyramid(frame, 1), full_frame, 10, 2);
  CHECK(two_pass_proposals.size() == proposals.size() &&
        (two_pass_proposals.empty() || two_pass_proposals[0].score == proposals[0].score + 100));
  return int(detections.size());
}

void test_static_frame_has_no_motion(const ImageView& frame) {
  MotionDetector motion_detector;
  CHECK(motion_detector.detect_scene_cut(frame));
  CHECK(!motion_detector.detect_scene_cut(frame));
  motion_detector.detect_motion(frame, 7);
  CHECK(motion_detector.detect_motion(frame, 7).empty());
}

// Runs the rectangle cascades, HOG and their postprocessing on a tile of random size.
void test_templates(const ImageView& frame, Random& random, Bytes& results) {
  const int cols = 2 * kHogSpan + random.uniform_int(20), rows = 2 * kHogSpan + random.uniform_int(4);
  Bytes tile(std::size_t(cols * rows * kNetworkInputChannels));
  extract_cells(Pyramid(frame), {0, 0, 1.5, -3, -3, cols, rows}, tile.data());
  std::vector<Detection> detections;
  for (const ChannelSet channel_set : {ChannelSet::kHaar, ChannelSet::kGradients}) {
    const float edge = float(20 * get_samples_per_cell(channel_set));
    const RectangleFeature corner{
        float(get_channel_count(channel_set) - 1), 64, {{3, 3, edge, edge, 0.001f}, {0, 0, 5, 5, -0.01f}}};
    const Forest stump({{0, 0, 0, 64}}, {-1, 2}, {-5}, 1);
    for (const auto [col, row, score] :
         RectangleCascade({channel_set, 20, {corner}}, stump).scan({channel_set, 20, tile.data(), cols, rows}, -5)) {
      detections.push_back({Box::from_center(9 * col, 9 * row, 32, 40), score + 2});
      results.push_back(u8(score + 2));
    }
  }
  CHECK(int(detections.size()) == 2 * (cols - 19) * (rows - 19));
  CHECK(!find_omega_boxes(detections, 30, 0.1f, kAspectRatio).empty());
  CHECK(!apply_mean_shift_nms(detections).empty());

  const HogFeatures hog(tile.data(), cols, rows);
  std::vector<float> weights(kHogFeatures), scores(std::size_t(hog.cols() * hog.rows())), pooled(scores.size());
  std::vector<int> part_positions(2 * scores.size());
  hog.compute_descriptor(weights.data());
  hog.compute_scores(weights.data(), scores.data());
  compute_distance_transform(scores.data(), hog.cols(), hog.rows(), {0, 0.5f}, {0, 2}, pooled.data(),
                             part_positions.data());
  CHECK(std::equal(pooled.begin(), pooled.end(), scores.begin(), std::greater_equal<float>()));
  for (const float score : pooled) results.push_back(u8(score));
}

}  // namespace

std::uint64_t test_pipeline() {
  Random random(2);
  const Ferns ferns = generate_random_ferns(52, random), shift = generate_random_ferns(1, random);
  const FernScanner scanner(ferns, {shift, shift, shift}, kAspectRatio);
  std::uint64_t checksum = 0;
  int window_count = 0;
  for (int iteration = 0; iteration < 40; ++iteration) {
    const int width = iteration ? 1 + random.uniform_int(iteration % 3 ? 150 : 9) : 700,
              height = iteration ? 1 + random.uniform_int(130) : 330;
    const int pixel_size = iteration % 5 ? 3 + iteration % 2 : 1, channel = pixel_size > 1,
              row = width * pixel_size + random.uniform_int(3);
    Bytes pixels =
        generate_random_bytes(std::size_t((height - 1) * row + (width - 1) * pixel_size + 2 * channel + 1), random);
    for (u8& pixel : pixels) pixel = iteration % 7 == 3 ? u8(pixel / 3 + 90) : pixel;  // faded
    ImageView frame{pixels.data(), width, height, row, pixel_size, channel};
    if (iteration % 4 == 1) frame = {frame.data + 2 * channel, width, height, row, pixel_size, -channel};
    if (iteration % 4 == 2) frame = {frame.data + (height - 1) * row, height, width, pixel_size, -row, channel};
    Bytes results;
    test_crops_are_independent_of_built_octaves(frame, random, results);
    window_count += test_fern_scanner(frame, ferns, scanner, results);
    test_static_frame_has_no_motion(frame);
    test_templates(frame, random, results);
    for (const u8 byte : results) checksum = update_checksum(checksum, byte);
  }
  CHECK(window_count > 1000);
  return checksum;
}

}  // namespace edgeface
