// Conversions between NumPy arrays and the core's types.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cmath>
#include <cstring>
#include <vector>

#include "boxes/box.hpp"
#include "images/image.hpp"

namespace edgeface {

namespace py = pybind11;
using namespace py::literals;

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

template <class Function>
auto call_without_gil(Function function) {
  const py::gil_scoped_release release;
  return function();
}

// Copies `array` into a vector, reinterpreting each row of T values as one Row.
template <class Row, class T>
std::vector<Row> copy_rows(const Array<T>& array) {
  constexpr py::ssize_t kWidth = sizeof(Row) / sizeof(T);
  require(kWidth == 1 || (array.ndim() >= 2 && array.shape(array.ndim() - 1) == kWidth),
          "an array has the wrong shape: its last axis does not match the row type");
  if constexpr (std::is_floating_point_v<T>)
    for (py::ssize_t i = 0; i < array.size(); ++i)
      require(std::abs(array.data()[i]) < 1e9f, "an array value is not finite, or has a magnitude of 1e9 or more");
  std::vector<Row> rows(std::size_t(array.size() / kWidth));
  if (!rows.empty()) std::memcpy(rows.data(), array.data(), std::size_t(array.nbytes()));
  return rows;
}

template <class T, class Row>
Array<T> to_array(const std::vector<Row>& rows) {
  return Array<T>({py::ssize_t(rows.size()), py::ssize_t(sizeof(Row) / sizeof(T))},
                  reinterpret_cast<const T*>(rows.data()));
}

template <class T>
Array<T> to_flat_array(const std::vector<T>& values) {
  return Array<T>(py::ssize_t(values.size()), values.data());
}

inline std::vector<Detection> to_detections(const Array<float>& boxes, const Array<float>& scores) {
  const auto parsed_boxes = copy_rows<Box>(boxes);
  const auto values = copy_rows<float>(scores);
  require(parsed_boxes.size() == values.size(), "there must be one score for each box");
  std::vector<Detection> detections;
  for (std::size_t i = 0; i < parsed_boxes.size(); ++i) detections.push_back({parsed_boxes[i], values[i]});
  return detections;
}

// Returns (N, 4) xyxy boxes and (N,) scores.
template <class Item>
std::pair<Array<float>, Array<float>> to_arrays(const std::vector<Item>& detections) {
  Array<float> boxes({py::ssize_t(detections.size()), py::ssize_t(4)}), scores(py::ssize_t(detections.size()));
  for (std::size_t i = 0; i < detections.size(); ++i) {
    std::memcpy(boxes.mutable_data() + 4 * i, &detections[i].box, sizeof(Box));
    scores.mutable_data()[i] = detections[i].score;
  }
  return {boxes, scores};
}

// Returns (N, 4) xyxy boxes, (N,) scores, and (N, 5, 2) landmarks or None.
inline py::tuple to_arrays(const std::vector<Face>& faces, bool with_landmarks) {
  const auto [boxes, scores] = to_arrays(faces);
  if (!with_landmarks) return py::make_tuple(boxes, scores, py::none());
  Array<float> landmarks({int(faces.size()), int(Landmarks().size() / 2), 2});
  for (std::size_t i = 0; i < faces.size(); ++i)
    std::memcpy(landmarks.mutable_data(i), &faces[i].landmarks, sizeof(Landmarks));
  return py::make_tuple(boxes, scores, landmarks);
}

using Pixels = py::array_t<u8, 0>;

inline ImageView to_image_view(const Pixels& pixels) {
  require(pixels.ndim() == 2 || pixels.ndim() == 3, "pixels must be (height, width) or (height, width, channels)");
  require(pixels.size() > 0, "the frame has no pixels");
  require(std::max(pixels.shape(0), pixels.shape(1)) < 1 << 24,
          "the frame is too large: width and height must be below 2^24");
  return {pixels.data(),     int(pixels.shape(1)), int(pixels.shape(0)),
          pixels.strides(0), pixels.strides(1),    pixels.ndim() == 2 || pixels.shape(2) < 3 ? 0 : pixels.strides(2)};
}

void bind_tracking(py::module_& module);
void bind_images(py::module_& module);
void bind_boxes(py::module_& module);
void bind_cascades(py::module_& module);
void bind_networks(py::module_& module);
void bind_templates(py::module_& module);

}  // namespace edgeface
