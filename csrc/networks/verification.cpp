#include "networks/verification.hpp"

#include <mutex>
#include <stdexcept>

#include "threads/thread_pool.hpp"

namespace edgeface {
namespace {

constexpr int kMinCellsPerThread = 1200;  // of crops; less work does not pay for waking a thread

int divide_round_up(int dividend, int divisor) { return (dividend + divisor - 1) / divisor; }

Box scale_box(const Box& box, float scale) {
  if (scale == 1) return box;  // avoids rounding errors
  return Box::from_center(box.center_x(), box.center_y(), scale * box.width(), scale * box.height());
}

PooledVector<Face> suppress_duplicates(const std::vector<Face>& faces, NmsConfig nms_config) {
  PooledVector<Detection> detections;
  detections.assign(faces.begin(), faces.end());
  PooledVector<Face> kept_faces;
  for (const int index : apply_nms(detections, nms_config)) kept_faces.push_back(faces[std::size_t(index)]);
  return kept_faces;
}

}  // namespace

PooledVector<float> run_network_on_crops(const Network& network, const CropSpec& crop_spec, const Pyramid& pyramid,
                                         const std::vector<Box>& boxes, int thread_count) {
  PooledVector<float> outputs;
  crop_spec.validate(boxes);
  if (boxes.empty()) return outputs;
  const auto [rows, cols, channels] = crop_spec.shape();
  const TensorShape shape{rows, cols, channels};
  const int box_count = int(boxes.size());
  const int min_boxes_per_thread = std::max(kMinCellsPerThread / (crop_spec.cols * crop_spec.rows), 1);
  thread_count = std::clamp(box_count / min_boxes_per_thread, 1, std::max(thread_count, 1));
  const int batch_size = std::min(network.get_preferred_batch_size(), divide_round_up(box_count, thread_count));

  std::mutex mutex;
  const auto run_batches = [&](JobQueue& jobs) {
    PooledVector<u8> crops(shape.size() * std::size_t(batch_size));
    PooledVector<float> batch_outputs;
    for (int job; jobs.try_pop(job);) {
      const int first_box = job * batch_size, crop_count = std::min(batch_size, box_count - first_box);
      extract_network_crops(pyramid, boxes.data() + first_box, crop_count, crop_spec, true, crops.data());
      network.run(crops.data(), shape, crop_count, batch_outputs);
      const std::size_t outputs_per_crop = batch_outputs.size() / std::size_t(crop_count);
      const std::lock_guard lock(mutex);
      if (outputs.empty()) outputs.resize(outputs_per_crop * boxes.size());
      if (outputs.size() * std::size_t(crop_count) != batch_outputs.size() * boxes.size())
        throw std::invalid_argument("the network output must have one row for each crop");
      std::copy(batch_outputs.begin(), batch_outputs.end(), outputs.data() + outputs_per_crop * std::size_t(first_box));
    }
  };
  run_in_parallel(divide_round_up(box_count, batch_size), thread_count, std::ref(run_batches));
  return outputs;
}

PooledVector<Face> VerificationStep::run(const Pyramid& pyramid, const std::vector<Face>& proposals,
                                         double caller_logit_threshold, int thread_count) const {
  const auto threshold = float(logit_threshold.value_or(caller_logit_threshold + threshold_offset));
  PooledVector<Box> boxes;
  PooledVector<float> previous_scores;
  PooledVector<Face> certain_faces;
  for (const Face& proposal : proposals) {
    if (!uncertain_range || uncertain_range->contains(proposal.score)) {
      boxes.push_back(scale_box(proposal.box, box_scale));
      previous_scores.push_back(proposal.score);
    } else if (proposal.score >= threshold) {
      certain_faces.push_back(proposal);
    }
  }
  if (boxes.empty()) return certain_faces;
  const PooledVector<float> outputs = run_network_on_crops(*network, crop_spec, pyramid, boxes, thread_count);
  PooledVector<Face> faces = decoder.decode(boxes, outputs.data(), int(outputs.size() / boxes.size()), threshold,
                                            nms_config, 0, fusion, previous_scores.data());
  if (certain_faces.empty()) return faces;
  faces.insert(faces.end(), certain_faces.begin(), certain_faces.end());
  return suppress_duplicates(faces, nms_config);
}

}  // namespace edgeface
