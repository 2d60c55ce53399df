#include "boundaries/margin_copy.h"

#include "core/running_sum.h"

namespace convkit {
namespace {

constexpr int64_t kTermsOfShortening = 32;

struct Direction {
  BoundedAxis MarginCopy::* axis;
  int64_t Strided::* stride;
};

constexpr Direction kDirections[] = {{&MarginCopy::z, &Strided::slice},
                                     {&MarginCopy::y, &Strided::row},
                                     {&MarginCopy::x, &Strided::column}};

// A margin is a circular extension of the whole periods next to the samples. Adds the step that
// folds it into those, and drops the rest from `fold`.
void shorten(MarginCopy& fold, Boundary boundary, const Direction& along, bool is_before,
             std::vector<MarginCopy>& steps) {
  BoundedAxis& axis = fold.*along.axis;
  const int64_t margin = is_before ? axis.before : axis.after();
  if (margin <= axis.period()) return;
  const int64_t kept = ceil_div(margin, kTermsOfShortening * axis.period()) * axis.period();
  const int64_t dropped = margin - kept;
  const auto from_place = [&](int64_t place) {
    Strided view = fold.extended;
    view.data = advanced(view.data, place * view.*along.stride, fold.dtype);
    return view;
  };
  MarginCopy step = fold;
  for (const Direction& other : kDirections)
    step.*other.axis = BoundedAxis((fold.*other.axis).places);
  step.*along.axis = {Boundary::kCircular, is_before ? dropped : 0, kept, margin};
  step.extended = from_place(is_before ? 0 : axis.places - margin);
  step.signal = from_place(is_before ? dropped : axis.places - margin);
  steps.push_back(step);
  if (is_before) fold.extended = step.signal;
  axis = {boundary, is_before ? kept : axis.before, axis.samples, axis.places - dropped};
}

}  // namespace

std::vector<MarginCopy> MarginCopy::steps(Boundary boundary) const {
  std::vector<MarginCopy> all;
  MarginCopy last = *this;
  // With margins of one period a sample has at most five places along an axis, so this ends.
  static_assert(5 * 5 * 5 <= kLongestPlainSum);
  const auto terms = [&](const Direction& along) { return (last.*along.axis).most_places(); };
  const auto& [down, across, along] = kDirections;
  while (folds && product(terms(down), terms(across), terms(along)) > kLongestPlainSum) {
    const Direction* longest = &down;
    for (const Direction& other : kDirections) {
      if (terms(other) > terms(*longest)) longest = &other;
    }
    for (const bool is_before : {true, false}) shorten(last, boundary, *longest, is_before, all);
  }
  all.push_back(last);
  return all;
}

}  // namespace convkit
