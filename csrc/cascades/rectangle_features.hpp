// Rectangle features (Haar and integral channel features), and the sliding-window cascade that evaluates them.
#pragma once

#include "cascades/forest.hpp"
#include "images/integral_channels.hpp"

namespace edgeface {

// value = offset + window gain * the weighted sum of two terms. The first term is a rectangle sum on `channel`. The
// second is another rectangle sum for Haar features, and otherwise the window's center value for that channel.
struct RectangleFeature {
  float channel, offset;
  struct {
    float x1, y1, x2, y2, weight;
  } parts[2];
};

struct WindowScore {
  float col, row, score;
};

class RectangleFeatures {
 public:
  // The window is `window_size` cells square.
  RectangleFeatures(ChannelSet channel_set, int window_size, const std::vector<RectangleFeature>& features);

  int count() const { return int(nodes_.size()); }
  int window_size() const { return window_size_; }

  // Writes the (count, count()) unquantized feature values of `windows`, each window_size^2 * kNetworkInputChannels
  // bytes.
  void compute_values(const u8* windows, int count, float* values) const;

 private:
  friend class RectangleCascade;
  ChannelSet channel_set_;
  int window_size_;
  std::vector<RectangleNode> nodes_;
};

class RectangleCascade {
 public:
  // The trees must have depth 1 or 2. Each split compares feature `a` with zero.
  RectangleCascade(const RectangleFeatures& features, Forest forest);

  // Returns the windows that pass the cascade with at least `score_threshold`. Positions are in cells.
  std::vector<WindowScore> scan(const IntegralChannels& channels, float score_threshold) const;

 private:
  ChannelSet channel_set_;
  int window_size_;
  Forest forest_;
  std::vector<RectangleNode> nodes_;
};

}  // namespace edgeface
