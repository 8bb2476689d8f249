#include "bindings/arrays.hpp"
#include "cascades/rectangle_features.hpp"
#include "images/distance_transform.hpp"
#include "images/features.hpp"
#include "images/hog.hpp"

namespace edgeface {
namespace {

ChannelSet get_channel_set(bool is_haar) { return is_haar ? ChannelSet::kHaar : ChannelSet::kGradients; }

void validate_tile(const Array<u8>& cells, int min_size) {
  require(cells.ndim() == 3 && cells.shape(2) == kNetworkInputChannels &&
              std::min(cells.shape(0), cells.shape(1)) >= min_size && cells.size() < 1 << 26,
          "the tile has the wrong shape");
}

IntegralChannels build_integral_channels(bool is_haar, int window_size, const Array<u8>& cells) {
  validate_tile(cells, window_size);
  const py::gil_scoped_release release;
  return IntegralChannels(get_channel_set(is_haar), window_size, cells.data(), int(cells.shape(1)),
                          int(cells.shape(0)));
}

Array<float> compute_values(const RectangleFeatures& features, const Array<u8>& windows) {
  require(windows.ndim() == 2 &&
              windows.shape(1) == features.window_size() * features.window_size() * kNetworkInputChannels,
          "the windows have the wrong shape");
  Array<float> values({int(windows.shape(0)), features.count()});
  features.compute_values(windows.data(), int(windows.shape(0)), values.mutable_data());
  return values;
}

Array<float> scan(const RectangleCascade& cascade, const IntegralChannels& channels, float score_threshold) {
  std::vector<WindowScore> windows;
  call_without_gil([&] { windows = cascade.scan(channels, score_threshold); });
  return to_array<float>(windows);
}

Array<float> compute_hog_scores(const Array<u8>& cells, const Array<float>& weights) {
  validate_tile(cells, 2 * kHogSpan);
  require(weights.size() == kHogFeatures, "there must be one weight for each feature");
  const int cols = int(cells.shape(1)), rows = int(cells.shape(0));
  Array<float> scores({rows / 2 - kHogSpan + 1, cols / 2 - kHogSpan + 1});
  call_without_gil(
      [&] { HogFeatures(cells.data(), cols, rows).compute_scores(weights.data(), scores.mutable_data()); });
  return scores;
}

py::tuple compute_distance_transform_arrays(const Array<float>& scores, const Array<float>& deformation_cost) {
  require(scores.ndim() == 2 && scores.size() > 0 && scores.size() < 1 << 28, "the scores have the wrong shape");
  const auto values = copy_rows<float>(scores), parameters = copy_rows<float>(deformation_cost);
  require(parameters.size() == 4 && std::min(parameters[2], parameters[3]) >= 1e-4f,
          "deformation_cost must be (anchor x, anchor y, stiffness x, stiffness y) with stiffness at least 1e-4");
  const int cols = int(scores.shape(1)), rows = int(scores.shape(0));
  Array<float> pooled({rows, cols});
  Array<int> part_positions({rows, cols, 2});
  compute_distance_transform(values.data(), cols, rows, {parameters[0], parameters[2]}, {parameters[1], parameters[3]},
                             pooled.mutable_data(), part_positions.mutable_data());
  return py::make_tuple(pooled, part_positions);
}

}  // namespace

void bind_templates(py::module_& module) {
  module.attr("RECT_LEVELS") = kRectangleFeatureLevels;
  py::class_<IntegralChannels>(module, "IntegralChannels")
      .def(py::init(&build_integral_channels), "is_haar"_a, "window_size"_a, "cells"_a);
  py::class_<RectangleFeatures>(module, "RectangleFeatures")
      .def(py::init([](bool is_haar, int window_size, const Array<float>& features) {
             return RectangleFeatures(get_channel_set(is_haar), window_size, copy_rows<RectangleFeature>(features));
           }),
           "is_haar"_a, "window_size"_a, "features"_a)
      .def("compute_values", compute_values, "windows"_a);
  py::class_<RectangleCascade>(module, "RectangleCascade")
      .def(py::init<const RectangleFeatures&, Forest>(), "features"_a, "forest"_a)
      .def("scan", scan, "channels"_a, "score_threshold"_a);
  module.attr("HOG_SPAN") = kHogSpan;
  module.attr("HOG_FEATURES") = kHogFeatures;
  module.def("compute_hog_scores", compute_hog_scores, "cells"_a, "weights"_a);
  module.def("compute_distance_transform", compute_distance_transform_arrays, "scores"_a, "deformation_cost"_a);
}

}  // namespace edgeface
