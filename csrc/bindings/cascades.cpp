#include "bindings/arrays.hpp"
#include "cascades/fern_proposer.hpp"
#include "cascades/forest.hpp"

namespace edgeface {
namespace {

auto propose(const FernProposer& proposer, const Pyramid& pyramid, const Array<float>& regions, double min_face_size,
             int thread_count) {
  const auto parsed_regions = copy_rows<Region>(regions);
  return to_arrays(
      call_without_gil([&] { return proposer.propose(pyramid, parsed_regions, min_face_size, thread_count); }));
}

py::tuple scan_windows(const FernScanner& scanner, const Pyramid& pyramid, const Array<float>& regions,
                       const ScaleSchedule& schedule, const Array<std::int16_t>& rejection_thresholds) {
  const auto parsed_regions = copy_rows<Region>(regions);
  const auto parsed_thresholds = copy_rows<std::int16_t>(rejection_thresholds);
  std::vector<u8> patches;
  const auto [boxes, scores] = to_arrays(call_without_gil(
      [&] { return scanner.scan(pyramid, parsed_regions, schedule, parsed_thresholds, 1, &patches); }));
  return py::make_tuple(boxes, scores, Array<u8>({int(scores.size()), kPatchBytes}, patches.data()));
}

Array<int> compute_fern_scores(const Ferns& ferns, const Array<u8>& patches) {
  require(patches.ndim() == 2 && patches.shape(1) == kPatchBytes, "the patches have the wrong shape");
  return to_flat_array(ferns.compute_scores(patches.data(), int(patches.shape(0))));
}

Array<float> compute_forest_scores(const Forest& forest, const Array<u8>& rows) {
  require(rows.ndim() == 2 && rows.shape(1) == forest.feature_count(), "the feature rows have the wrong shape");
  Array<float> scores(rows.shape(0));
  call_without_gil([&] { forest.compute_scores(rows.data(), int(rows.shape(0)), scores.mutable_data()); });
  return scores;
}

}  // namespace

void bind_cascades(py::module_& module) {
  module.attr("FERN_WINDOW") = py::make_tuple(kWindowFaceSize, kWindowCols, kWindowRows);
  module.attr("FERN_DEPTH") = kFernDepth;
  module.attr("FERNS_PER_THRESHOLD") = kFernsPerThreshold;
  module.attr("SCORE_UNIT") = kScoreUnit;
  module.attr("BOX_DELTA_UNIT") = kBoxDeltaUnit;
  py::class_<Ferns>(module, "Ferns")
      .def(py::init([](const Array<int>& splits, const Array<std::int8_t>& leaves) {
             return Ferns(copy_rows<Split>(splits), copy_rows<std::int8_t>(leaves));
           }),
           "splits"_a, "leaves"_a)
      .def("compute_scores", compute_fern_scores, "patches"_a);
  py::class_<ScaleSchedule>(module, "ScaleSchedule")
      .def(py::init<double, double, double, double, int>(), "first_face_size"_a, "ratio"_a, "large_face_size"_a = 1,
           "size_penalty"_a = 0, "edge_bonus"_a = 0);
  py::class_<FernScanner>(module, "FernScanner")
      .def(py::init([](const Ferns& ferns, const Ferns& x_regressor, const Ferns& y_regressor,
                       const Ferns& size_regressor, float aspect_ratio) {
             return FernScanner(ferns, {x_regressor, y_regressor, size_regressor}, aspect_ratio);
           }),
           "ferns"_a, "x_regressor"_a, "y_regressor"_a, "size_regressor"_a, "aspect_ratio"_a)
      .def("scan_windows", scan_windows, "pyramid"_a, "regions"_a, "schedule"_a, "rejection_thresholds"_a);
  py::class_<ScanPass>(module, "ScanPass")
      .def(py::init<FernScanner, ScaleSchedule, std::vector<std::int16_t>, float, float>(), "scanner"_a, "schedule"_a,
           "rejection_thresholds"_a, "score_offset"_a, "score_scale"_a);
  py::class_<FernProposer>(module, "FernProposer")
      .def(py::init<std::vector<ScanPass>, float>(), "passes"_a, "iou_threshold"_a)
      .def("propose", propose, "pyramid"_a, "regions"_a, "min_face_size"_a, "thread_count"_a);
  py::class_<Forest>(module, "Forest")
      .def(py::init([](const Array<int>& splits, const Array<float>& leaves, const Array<float>& rejection_thresholds,
                       int feature_count) {
             return Forest(copy_rows<Split>(splits), copy_rows<float>(leaves), copy_rows<float>(rejection_thresholds),
                           feature_count);
           }),
           "splits"_a, "leaves"_a, "rejection_thresholds"_a, "feature_count"_a)
      .def("compute_scores", compute_forest_scores, "rows"_a);
}

}  // namespace edgeface
