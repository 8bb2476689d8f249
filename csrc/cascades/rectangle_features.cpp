#include "cascades/rectangle_features.hpp"

#include <algorithm>

#include "images/features.hpp"

namespace edgeface {

namespace {

// Converts a feature's rectangles to integral image offsets.
RectangleNode build_node(const RectangleFeature& feature, ChannelSet channel_set) {
  const int channel = int(feature.channel);
  RectangleNode node{{},
                     {feature.parts[0].weight, feature.parts[1].weight},
                     feature.offset,
                     IntegralChannels::get_norm_group(channel),
                     0,
                     0};
  for (int k = 0; k < get_samples_per_cell(channel_set); ++k) {
    const auto& part = feature.parts[k];
    for (int corner = 0; corner < 4; ++corner)
      node.corners[k][corner] = IntegralChannels::get_offset(channel_set, channel, int(corner & 1 ? part.x2 : part.x1),
                                                             int(corner & 2 ? part.y2 : part.y1));
  }
  return node;
}

}  // namespace

RectangleFeatures::RectangleFeatures(ChannelSet channel_set, int window_size,
                                     const std::vector<RectangleFeature>& features)
    : channel_set_(channel_set), window_size_(window_size) {
  const auto is_in_range = [](float value, int max_value) { return value >= 0 && value <= float(max_value); };
  bool is_valid = window_size >= 1 && window_size <= 64;
  for (const RectangleFeature& feature : features)
    for (const auto& part : feature.parts)
      for (const float edge : {part.x1, part.y1, part.x2, part.y2})
        is_valid = is_valid && is_in_range(edge, window_size * get_samples_per_cell(channel_set)) &&
                   is_in_range(feature.channel, get_channel_count(channel_set) - 1);
  if (!is_valid) throw std::invalid_argument("a rectangle lies outside its window");
  for (const RectangleFeature& feature : features) nodes_.push_back(build_node(feature, channel_set));
}

void RectangleFeatures::compute_values(const u8* windows, int count, float* values) const {
  for (int i = 0; i < count; ++i, windows += window_size_ * window_size_ * kNetworkInputChannels) {
    const IntegralChannels channels(channel_set_, window_size_, windows, window_size_, window_size_);
    const auto sum_rectangle = [sums = channels.sums(0)](const std::int32_t* corners) {
      return float(int(sums[corners[3]] - sums[corners[2]] - sums[corners[1]] + sums[corners[0]]));
    };
    for (const RectangleNode& node : nodes_) {
      const float* norm = channels.norms(0) + 2 * node.norm_group;
      const float second_term = channel_set_ == ChannelSet::kHaar ? sum_rectangle(node.corners[1]) : norm[1];
      const float weighted_sum = node.weights[0] * sum_rectangle(node.corners[0]) + node.weights[1] * second_term;
      *values++ = weighted_sum * norm[0] + node.offset;
    }
  }
}

RectangleCascade::RectangleCascade(const RectangleFeatures& features, Forest forest)
    : channel_set_(features.channel_set_), window_size_(features.window_size_), forest_(std::move(forest)) {
  if (forest_.feature_count() > features.count())
    throw std::invalid_argument("the trees use features that do not exist");
  if (forest_.depth() > 2) throw std::invalid_argument("the trees are too deep: the maximum depth is 2");
  for (const auto& split : forest_.nodes()) {
    RectangleNode& node = nodes_.emplace_back(features.nodes_[split.a]);
    node.low = split.low, node.span = split.span;
  }
}

std::vector<WindowScore> RectangleCascade::scan(const IntegralChannels& channels, float score_threshold) const {
  if (channels.channel_set() != channel_set_ || channels.window_size() != window_size_)
    throw std::invalid_argument("the channel set or window_size of channels does not match the features");
  const RectangleTreeRange range{nodes_.data(),
                                 forest_.leaves().data(),
                                 forest_.rejection_thresholds().data(),
                                 int(forest_.rejection_thresholds().size()),
                                 forest_.depth(),
                                 channel_set_ == ChannelSet::kHaar};
  std::vector<WindowScore> windows;
  std::vector<float> scores(std::size_t(channels.cols()) + kPaddingBytes);
  for (int row = 0; row < channels.rows(); ++row) {
    get_kernels().scan_rectangles(range, channels.sums(row), channels.norms(row), channels.norm_stride(),
                                  channels.cols(), scores.data());
    for (int col = 0; col < channels.cols(); ++col)
      if (scores[col] >= score_threshold) windows.push_back({float(col), float(row), scores[col]});
  }
  return windows;
}

}  // namespace edgeface
