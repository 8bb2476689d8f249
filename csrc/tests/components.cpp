// Tests of single components on synthetic inputs.
#include <cmath>

#include "boxes/box_decoder.hpp"
#include "cascades/forest.hpp"
#include "images/yuv.hpp"
#include "tests/check.hpp"
#include "tracking/tracker.hpp"
#include "training/sample_renderer.hpp"
#include "training/split_search.hpp"

namespace edgeface {

using Bytes = std::vector<u8>;
constexpr float kAspectRatio = float(kFaceAspectRatio);

void test_box_decoder() {
  const std::vector<Box> proposals{{0, 0, 16, 20}, {100, 0, 180, 100}, {300, 0, 380, 100}};
  float rows[3][BoxDecoder::kLandmarkOutputCount] = {{0.5f}, {1, 0.25f, 0, 0, 0, -0.5f, 0.125f}, {2}};
  const auto faces = BoxDecoder{kAspectRatio, {1, 40, 40}}.decode(proposals, rows[0], BoxDecoder::kLandmarkOutputCount,
                                                                  0, kFinalNms, 0);
  CHECK(faces.size() == 2 && faces[0].score == 2);  // the size bias rejects the small face
  CHECK(faces[1].box.x1 == 125 && faces[1].landmarks[0] == 90 && faces[1].landmarks[1] == 62.5f);
  const float previous_scores[] = {8, 2, -8};
  const auto fused = BoxDecoder{kAspectRatio, {0, 40, 40}}.decode(proposals, rows[0], BoxDecoder::kLandmarkOutputCount,
                                                                  0, kFinalNms, 0, {0.5f, 0.25f}, previous_scores);
  CHECK(fused.size() == 2 && fused[0].score == 2.25f && fused[1].score == 1);
  std::vector<Detection> detections(faces.begin(), faces.end());
  CHECK(postprocess_detections(detections, 200, 50, 0, 1e6f) == std::vector<int>{1});
  CHECK(detections[1].box.x2 == 200 && detections[1].box.y2 == 50 && std::abs(detections[1].score - 0.731f) < 1e-3f);
}

// A face of any size and position is detected within six frames of appearing, and then keeps its ID.
void test_tracker() {
  Random random(3);
  constexpr int kSide = 300;
  for (float size = 32; size < kSide; size *= 1.1f) {
    Bytes pixels = generate_random_bytes(kSide * kSide, random);
    const Face face{{Box::from_center(random.uniform_float(0, kSide), random.uniform_float(0, kSide), size, size), 3},
                    {}};
    bool is_visible = false;
    const auto search = [&](const std::vector<Region>& regions, float, const std::vector<Box>&) {
      const auto contains_face = [&](const Region& region) {
        return region.min_face_size <= size && size <= region.max_face_size &&
               region.box.intersection_area(Box::from_center(face.box.center_x(), face.box.center_y(), 1, 1)) > 0;
      };
      return std::vector<Face>(is_visible && std::any_of(regions.begin(), regions.end(), contains_face), face);
    };
    const DetectorCallbacks detector{[&](const std::vector<Box>&, float) { return std::vector<Face>{face}; }, search};
    Tracker tracker(TrackSet(1, 1, 30));
    const std::vector<Region> full_frame{{{0, 0, 1e8f, 1e8f}, 32, 1e8f}};
    const ImageView frame{pixels.data(), kSide, kSide, kSide, 1, 0};
    CHECK(tracker.update(frame, full_frame, 0, detector).empty());
    is_visible = true;
    for (u8& pixel : pixels) pixel /= 2;
    for (int i = 0; i < 5; ++i) tracker.update(frame, full_frame, 0, detector);
    for (int i = 0; i < 3; ++i) {
      const std::vector<const Track*> tracks = tracker.update(frame, full_frame, 0, detector);
      CHECK(tracks.size() == 1 && tracks[0]->id == 1);
    }
  }
}

// Packed UYVY and planar input convert to the same RGB pixels.
void test_yuv_conversion() {
  Random random(4);
  constexpr int kWidth = 70, kPairs = kWidth / 2 * 3;
  const Bytes packed = generate_random_bytes(4 * kPairs, random);
  Bytes y, u, v, first(6 * kPairs), second(first);
  for (int i = 0; i < 4 * kPairs; ++i) (i % 2 ? y : i % 4 ? v : u).push_back(packed[i]);
  const auto plane = [](const u8* data, int width, int step) {
    return ImageView{data, width, 3, width * step, step, 0};
  };
  const YuvMatrix matrix = build_yuv_matrix(0.2126, 0.0722, false);
  convert_yuv_to_rgb(plane(&packed[1], kWidth, 2), plane(&packed[0], kWidth / 2, 4), plane(&packed[2], kWidth / 2, 4),
                     matrix, first.data());
  convert_yuv_to_rgb(plane(y.data(), kWidth, 1), plane(u.data(), kWidth / 2, 1), plane(v.data(), kWidth / 2, 1), matrix,
                     second.data());
  CHECK(first == second);
}

// Rendering is deterministic for a given seed, including for poses outside the image.
void test_sample_renderer() {
  Random random(5);
  for (int iteration = 0; iteration < 60; ++iteration) {
    const int width = 1 + random.uniform_int(150), height = 1 + random.uniform_int(130);
    const Bytes pixels = generate_random_bytes(std::size_t(3 * width * height), random);
    const Pose pose{random.uniform_float(-20, 200), random.uniform_float(-20, 200), random.uniform_float(0.3f, 9),
                    random.uniform_float(-1, 1), -1};
    const SampleRenderer renderer{9, 11, InputFormat(iteration % 3), 5};
    Bytes first(std::size_t(renderer.get_sample_size()), 1), second(first.size(), 2);
    for (Bytes* output : {&first, &second})
      renderer.render(pixels.data(), 3 * width * height, {{0, width, height, 3 * width}}, {pose},
                      {Occluder{{{{0, 1, 40}, {-1, 0, -9}}}, 20, 30, 25}}, iteration, output->data());
    CHECK(first == second);
  }
}

// Oblivious and regular trees both recover a separating feature pair among noise features.
void test_grow_tree() {
  Random random(6);
  constexpr int kRows = 600, kBytes = 32;
  Bytes rows = generate_random_bytes(kRows * kBytes, random);
  std::vector<std::int64_t> row_indices;
  for (int i = 0; i < kRows; ++i) {
    u8* row = &rows[std::size_t(i * kBytes)];
    row[5] = u8(row[6] + (i < kRows / 2 ? 40 : 90) + random.uniform_int(20));
    row[16] = 0;
    row_indices.push_back(i);
  }
  for (const bool oblivious : {true, false}) {
    const auto splits = grow_tree(rows.data(), kBytes, row_indices, {4, 4, {0}}, 2, oblivious, 6000, 1);
    std::vector<float> leaves(kRows);
    Forest({splits[0]}, {0, 1}, {-1}, kBytes).compute_scores(rows.data(), kRows, leaves.data());
    int correct_count = 0;
    for (int i = 0; i < kRows; ++i) correct_count += (leaves[i] > 0) == (i < kRows / 2);
    CHECK(std::abs(correct_count - kRows / 2) > kRows * 0.45);
  }
}

}  // namespace edgeface
