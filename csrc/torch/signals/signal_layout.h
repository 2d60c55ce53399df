// How the three tensors of a SignalCall become those of a grouped layer, as views where they can.
//
// A dimension that only the input has joins the batch, one that input and kernel both have joins
// the groups, and one that only the kernel has multiplies the channels of a group.
#pragma once

#include <array>

#include "signal_call.h"

namespace convkit {

// Along `dim`, a signal of `length` samples lies between two margins.
struct Margins {
  int64_t dim;
  int64_t before;
  int64_t length;
  int64_t after;

  int64_t extent() const { return before + length + after; }
};

class SignalLayout {
 public:
  // The call is checked, and none of its tensors is empty.
  explicit SignalLayout(const SignalCall& call);

  // With leading ones, so that all three have as many dimensions.
  at::IntArrayRef shape(Role role) const { return shapes_[static_cast<int>(role)]; }

  c10::ArrayRef<Margins> margins() const { return margins_; }
  int64_t groups() const { return groups_; }
  bool channels_last() const { return channels_last_; }

  // Whether the layer has a unit axis before those that slide, as a line has no channels_last.
  bool has_unit_axis() const { return channels_last_ && margins_.size() == 1; }

  // Whether several groups repeat one kernel, whose gradient is then a sum over them.
  bool repeats_kernel() const { return !repeated_dims_.empty(); }

  // Whether anything but zeros lies in the margins.
  bool has_boundary() const { return has_boundary_; }

  // A layer correlates, and convolves from its output to its input. But only its input has a
  // boundary, so under one it gets the kernel flipped.
  bool is_transposed() const { return flips_ && !has_boundary_; }

  // From and to `shape(role)`.
  at::Tensor to_layer(const at::Tensor& tensor, Role role) const;
  at::Tensor from_layer(const at::Tensor& tensor, Role role) const;

 private:
  void sort_dims(const Sliding& sliding, bool may_repeat_kernel);

  at::Tensor in_layer_order(const at::Tensor& tensor, Role role) const;

  bool flips_;
  bool has_boundary_ = false;
  std::array<at::DimVector, 3> shapes_;
  c10::SmallVector<Margins, 3> margins_;
  at::DimVector order_;  // the dimensions of batch, groups, multiplier and axes
  at::DimVector repeated_dims_;
  at::DimVector repeated_kernel_;  // the kernel's shape, expanded along those
  int64_t batch_;
  int64_t groups_;
  int64_t multiplier_;
  bool channels_last_;
};

}  // namespace convkit
