#include "bindings/arrays.hpp"
#include "tracking/tracker.hpp"

namespace edgeface {
namespace {

std::vector<Face> to_faces(const py::handle& detections) {
  const auto [boxes, scores, landmarks] =
      detections.cast<std::tuple<Array<float>, Array<float>, std::optional<Array<float>>>>();
  std::vector<Face> faces;
  for (const Detection& detection : to_detections(boxes, scores)) faces.push_back({detection, {}});
  require(!landmarks || std::size_t(landmarks->nbytes()) == faces.size() * sizeof(Landmarks),
          "landmarks must have five (x, y) points per box");
  for (std::size_t i = 0; landmarks && i < faces.size(); ++i)
    std::memcpy(&faces[i].landmarks, landmarks->data(i), sizeof(Landmarks));
  return faces;
}

py::list pop_ended_tracks(Tracker& tracker) {
  py::list ended_tracks;
  for (const EndedTrack& track : tracker.pop_ended_tracks())
    ended_tracks.append(py::make_tuple(track.id, track.is_confirmed, track.merged_id));
  return ended_tracks;
}

// `verify` and `search` are the DetectorCallbacks on arrays. _core.pyi describes the result.
py::tuple update(Tracker& tracker, const Pixels& pixels, const Array<float>& allowed_regions, float logit_threshold,
                 const py::function& verify, const py::function& search, bool with_landmarks, float elapsed_ticks) {
  require(elapsed_ticks >= 0, "elapsed_ticks must not be negative");
  const DetectorCallbacks detector{
      [&](const auto& boxes, float threshold) { return to_faces(verify(to_array<float>(boxes), threshold)); },
      [&](const auto& regions, float threshold, const auto& tracked_boxes) {
        return to_faces(search(to_array<float>(regions), threshold, to_array<float>(tracked_boxes)));
      }};
  std::vector<Face> faces;
  std::vector<std::int64_t> ids;
  py::dict states;
  const ImageView frame = allowed_regions.size() ? to_image_view(pixels) : ImageView{};
  const std::vector<Region> regions = copy_rows<Region>(allowed_regions);
  for (const Track* track : tracker.update(frame, regions, logit_threshold, detector, elapsed_ticks)) {
    faces.emplace_back(track->face).score = std::max(track->face.score, logit_threshold);
    ids.push_back(track->id);
    states[py::int_(track->id)] = py::make_tuple(!track->missed_frame_count, track->is_confirmed, track->quality);
  }
  return py::make_tuple(to_arrays(faces, with_landmarks), to_flat_array(ids), states);
}

}  // namespace

void bind_tracking(py::module_& module) {
  py::class_<Tracker>(module, "Tracker")
      .def(py::init([](std::int64_t first_id, std::int64_t id_step, float max_missed_ticks, float min_evidence) {
             return Tracker(TrackSet(first_id, id_step, max_missed_ticks, min_evidence));
           }),
           "first_id"_a, "id_step"_a, "max_missed_ticks"_a, "min_evidence"_a)
      .def("update", update, "pixels"_a, "allowed_regions"_a, "logit_threshold"_a, "verify"_a, "search"_a,
           "with_landmarks"_a, "elapsed_ticks"_a)
      .def("clear", &Tracker::clear)
      .def("pop_ended_tracks", pop_ended_tracks);
}

}  // namespace edgeface
