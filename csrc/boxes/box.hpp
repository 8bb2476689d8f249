#pragma once

#include <algorithm>
#include <array>
#include <vector>

namespace edgeface {

// Typical width / height of a face box. Each model stores the value that it was trained with.
constexpr double kFaceAspectRatio = 0.8;

// An xyxy box in pixels: left, top, right, bottom.
struct Box {
  float x1, y1, x2, y2;

  static Box from_center(float x, float y, float width, float height) {
    return {x - width / 2, y - height / 2, x + width / 2, y + height / 2};
  }
  float width() const { return x2 - x1; }
  float height() const { return y2 - y1; }
  float area() const { return width() * height(); }
  float center_x() const { return (x1 + x2) / 2; }
  float center_y() const { return (y1 + y2) / 2; }
  float intersection_area(const Box& other) const {
    return std::max(std::min(x2, other.x2) - std::max(x1, other.x1), 0.f) *
           std::max(std::min(y2, other.y2) - std::max(y1, other.y1), 0.f);
  }
  float iou(const Box& other) const {
    const float intersection = intersection_area(other);
    return intersection > 0 ? intersection / (area() + other.area() - intersection) : 0;
  }
  Box expand(float margin) const { return {x1 - margin, y1 - margin, x2 + margin, y2 + margin}; }
  Box intersect(const Box& other) const {
    return {std::max(x1, other.x1), std::max(y1, other.y1), std::min(x2, other.x2), std::min(y2, other.y2)};
  }
  Box enclose(const Box& other) const {
    return {std::min(x1, other.x1), std::min(y1, other.y1), std::max(x2, other.x2), std::max(y2, other.y2)};
  }
  // The face size: the mean of the height and of the height that the width implies at `aspect_ratio`.
  float size(float aspect_ratio = float(kFaceAspectRatio)) const { return (height() + width() / aspect_ratio) / 2; }
};

struct Detection {
  Box box;
  float score;
};

// Five (x, y) points in pixels: the eyes, the nose and the mouth corners.
using Landmarks = std::array<float, 10>;

struct Face : Detection {
  Landmarks landmarks;  // all zeros if the detector predicts no landmarks

  Face translate(float dx, float dy) const {
    Face face{{{box.x1 + dx, box.y1 + dy, box.x2 + dx, box.y2 + dy}, score}, landmarks};
    for (std::size_t i = 0; i < landmarks.size(); ++i) face.landmarks[i] += i % 2 ? dy : dx;
    return face;
  }
};

// A search region: `box` bounds the face centers, and the face sizes are heights in pixels.
struct Region {
  static constexpr float kDefaultSizeTolerance = 1.4f;

  Box box;
  float min_face_size, max_face_size;

  // Returns the region of `face` scaled by `scale`, for face sizes within a factor of `size_tolerance` of its size.
  static Region from_face(const Box& face, float scale, float size_tolerance = kDefaultSizeTolerance) {
    return {Box::from_center(face.center_x(), face.center_y(), face.width() * scale, face.height() * scale),
            face.size() / size_tolerance, face.size() * size_tolerance};
  }
};

template <class Item>
std::vector<Item> select_by_index(const std::vector<Item>& items, const std::vector<int>& indices) {
  std::vector<Item> selected;
  selected.reserve(indices.size());
  for (const int i : indices) selected.push_back(items[i]);
  return selected;
}

// Returns the box that encloses all `detections`, which must not be empty.
inline Box compute_bounds(const std::vector<Detection>& detections) {
  Box bounds = detections[0].box;
  for (const Detection& detection : detections) bounds = bounds.enclose(detection.box);
  return bounds;
}

}  // namespace edgeface
