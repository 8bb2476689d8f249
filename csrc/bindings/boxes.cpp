#include "bindings/arrays.hpp"
#include "boxes/box_decoder.hpp"
#include "boxes/mean_shift_nms.hpp"
#include "boxes/score_map.hpp"

namespace edgeface {
namespace {

Array<int> nms(const Array<float>& boxes, const Array<float>& scores, float iou_threshold, float iomin_threshold,
               float iomin_min_score) {
  const auto detections = to_detections(boxes, scores);
  return to_flat_array(
      call_without_gil([&] { return apply_nms(detections, {iou_threshold, iomin_threshold, iomin_min_score}); }));
}

py::tuple decode(const BoxDecoder& decoder, const Array<float>& boxes, const Array<float>& outputs,
                 float logit_threshold, NmsConfig nms_config, float vote_weight) {
  const auto proposals = copy_rows<Box>(boxes);
  require(outputs.ndim() == 2 && outputs.shape(0) == py::ssize_t(proposals.size()),
          "outputs must have one row for each box");
  const int column_count = int(outputs.shape(1));
  return to_arrays(decoder.decode(proposals, outputs.data(), column_count, logit_threshold, nms_config, vote_weight),
                   column_count == BoxDecoder::kLandmarkOutputCount);
}

// Returns the indices that `select` returns, and the updated boxes and scores at those indices.
template <class Selector>
py::tuple select_detections(const Array<float>& boxes, const Array<float>& scores, Selector select) {
  std::vector<Detection> detections = to_detections(boxes, scores);
  const std::vector<int> kept_indices = select(detections);
  const auto [new_boxes, new_scores] = to_arrays(select_by_index(detections, kept_indices));
  return py::make_tuple(to_flat_array(kept_indices), new_boxes, new_scores);
}

Array<float> build_search_regions(const Array<float>& boxes, float scale, float size_tolerance) {
  std::vector<Region> regions;
  for (const Box& box : copy_rows<Box>(boxes)) regions.push_back(Region::from_face(box, scale, size_tolerance));
  return to_array<float>(regions);
}

Array<float> compute_score_map(const Array<float>& boxes, const Array<float>& scores, int width, int height) {
  require(width > 0 && height > 0, "the frame has no pixels");
  const ScoreMap map(to_detections(boxes, scores), {0, 0, float(width), float(height)}, 1);
  return Array<float>({height, width}, map.values().data());
}

auto run_omega_search(const Array<float>& boxes, const Array<float>& scores, float min_face_size, float min_score,
                      float aspect_ratio) {
  const auto detections = to_detections(boxes, scores);
  return to_arrays(
      call_without_gil([&] { return find_omega_boxes(detections, min_face_size, min_score, aspect_ratio); }));
}

}  // namespace

void bind_boxes(py::module_& module) {
  module.attr("FACE_ASPECT") = kFaceAspectRatio;
  module.attr("FINAL_NMS") = py::make_tuple(kFinalNms.iou_threshold, kFinalNms.iomin_threshold);
  module.def("nms", nms, "boxes"_a, "scores"_a, "iou_threshold"_a, "iomin_threshold"_a = 1.f,
             "iomin_min_score"_a = NmsConfig{}.iomin_min_score);
  py::class_<NmsConfig>(module, "NmsConfig")
      .def(py::init<float, float, float, bool>(), "iou_threshold"_a, "iomin_threshold"_a, "iomin_min_score"_a,
           "mean_shift"_a);
  py::class_<BoxDecoder>(module, "BoxDecoder")
      .def(py::init([](float aspect_ratio, float gain, float max_size, float reference_size, float size_delta_scale) {
             return BoxDecoder{aspect_ratio, {gain, max_size, reference_size}, size_delta_scale};
           }),
           "aspect_ratio"_a, "size_bias_gain"_a, "size_bias_max_size"_a, "size_bias_reference_size"_a,
           "size_delta_scale"_a)
      .def(
          "compute_size_bias",
          [](const BoxDecoder& decoder, float face_size) { return decoder.size_bias.compute(face_size); },
          "face_size"_a)
      .def("decode", decode, "boxes"_a, "outputs"_a, "logit_threshold"_a, "nms"_a, "vote_weight"_a);
  module.def(
      "mean_shift_nms",
      [](const Array<float>& boxes, const Array<float>& logits) {
        return select_detections(boxes, logits, apply_mean_shift_nms);
      },
      "boxes"_a, "logits"_a);
  module.def(
      "postprocess_detections",
      [](const Array<float>& boxes, const Array<float>& logits, float width, float height, float min_face_size,
         float max_face_size) {
        return select_detections(boxes, logits, [=](auto& detections) {
          return postprocess_detections(detections, width, height, min_face_size, max_face_size);
        });
      },
      "boxes"_a, "logits"_a, "width"_a, "height"_a, "min_face_size"_a, "max_face_size"_a);
  module.def(
      "exclude_overlapping",
      [](const Array<float>& boxes, const Array<float>& tracked_boxes) {
        return to_flat_array(exclude_overlapping(copy_rows<Box>(boxes), copy_rows<Box>(tracked_boxes)));
      },
      "boxes"_a, "tracked_boxes"_a);
  module.def("build_search_regions", build_search_regions, "boxes"_a, "scale"_a,
             "size_tolerance"_a = Region::kDefaultSizeTolerance);
  module.def("compute_score_map", compute_score_map, "boxes"_a, "scores"_a, "width"_a, "height"_a);
  module.def("find_omega_boxes", run_omega_search, "boxes"_a, "scores"_a, "min_face_size"_a, "min_score"_a,
             "aspect_ratio"_a);
}

}  // namespace edgeface
