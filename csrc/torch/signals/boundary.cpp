#include "boundary.h"

#include <algorithm>
#include <vector>

#include "long_sum.h"

namespace convkit {
namespace {

// A piece of a margin repeats samples that are already there.
struct Piece {
  enum Kind { kShifted, kMirrored, kOneSample };

  Kind kind;
  int64_t start;
  int64_t source;
  int64_t length;

  at::Tensor own_part(const at::Tensor& extended, int64_t dim) const {
    return extended.narrow(dim, start, length);
  }
  at::Tensor source_part(const at::Tensor& extended, int64_t dim) const {
    return extended.narrow(dim, source, kind == kOneSample ? 1 : length);
  }
};

// In the order in which they can be filled. Past the first mirror image they double in length, so
// that a margin of many periods takes few copies, and its adjoint is a pairwise sum.
std::vector<Piece> pieces_of(const Margins& axis, Boundary boundary) {
  std::vector<Piece> pieces;
  int64_t begin = axis.before;
  int64_t end = begin + axis.length;
  const auto grow_before = [&](Piece::Kind kind, int64_t source, int64_t length) {
    begin -= length;
    if (length > 0) pieces.push_back({kind, begin, source, length});
  };
  const auto grow_after = [&](Piece::Kind kind, int64_t source, int64_t length) {
    if (length > 0) pieces.push_back({kind, end, source, length});
    end += length;
  };
  if (boundary == Boundary::kReplicate || axis.length == 1) {
    grow_before(Piece::kOneSample, begin, axis.before);
    grow_after(Piece::kOneSample, end - 1, axis.after);
    return pieces;
  }

  int64_t period = axis.length;
  if (boundary != Boundary::kCircular) {
    const int64_t unrepeated = boundary == Boundary::kReflect ? 1 : 0;
    const int64_t image = axis.length - unrepeated;
    const int64_t after = std::min(axis.after, image);
    grow_before(Piece::kMirrored, begin + unrepeated, std::min(axis.before, image));
    grow_after(Piece::kMirrored, end - unrepeated - after, after);
    period = 2 * image;
  }
  const auto whole_periods = [&] { return (end - begin) / period * period; };
  while (begin > 0) {
    const int64_t length = std::min(begin, whole_periods());
    grow_before(Piece::kShifted, begin - length + whole_periods(), length);
  }
  while (end < axis.extent()) {
    const int64_t length = std::min(axis.extent() - end, whole_periods());
    grow_after(Piece::kShifted, end - whole_periods(), length);
  }
  return pieces;
}

}  // namespace

void extend(const at::Tensor& extended, const at::Tensor& signal, c10::ArrayRef<Margins> axes,
            Boundary boundary) {
  if (axes.empty()) {
    extended.copy_(signal);
    return;
  }
  const Margins& axis = axes.front();
  extend(extended.narrow(axis.dim, axis.before, axis.length), signal, axes.slice(1), boundary);
  for (const Piece& piece : pieces_of(axis, boundary)) {
    const at::Tensor source = piece.source_part(extended, axis.dim);
    piece.own_part(extended, axis.dim)
        .copy_(piece.kind == Piece::kMirrored ? source.flip(axis.dim) : source);
  }
}

at::Tensor fold(at::Tensor extended, c10::ArrayRef<Margins> axes, Boundary boundary) {
  for (const Margins& axis : axes) {
    const std::vector<Piece> pieces = pieces_of(axis, boundary);
    for (auto piece = pieces.rbegin(); piece != pieces.rend(); ++piece) {
      at::Tensor terms = piece->own_part(extended, axis.dim);
      if (piece->kind == Piece::kMirrored) terms = terms.flip(axis.dim);
      if (piece->kind == Piece::kOneSample) terms = long_sum(terms, axis.dim).unsqueeze(axis.dim);
      piece->source_part(extended, axis.dim).add_(terms);
    }
    extended = extended.narrow(axis.dim, axis.before, axis.length);
  }
  return extended;
}

}  // namespace convkit
