// What the kernels share: where a workgroup's box lies, and where a lane's cell lies in it.
#pragma once

#include "gpu/device/blocks.h"
#include "gpu/shared/samples.h"
#include "gpu/toeplitz/staging.h"

namespace convkit::gpu {

constexpr int kToeplitzWavefronts = kToeplitzThreads / kWavefrontSize;

struct Box {
  Span groups;
  BoxPlace source;
  BoxPlace result;
  int skipped_packets;  // of the first window, before those that are staged
};

// In a box, of its first class.
struct Cell {
  int sample;
  int block;
  int row;
  int slice;
};

// A lane's way down the rows of a staged box. Rows that it lacks read as zeros.
struct RowWalk {
  int row;
  int rows;  // zero if the lane has nothing to read
  SharedAddress address;
  int step;
  int pitch;

  CONVKIT_DEVICE RowWalk(int first, int count, SharedAddress top, int row_step, int row_pitch)
      : row(first),
        rows(count),
        address(top + first * row_pitch),
        step(row_step),
        pitch(row_step * row_pitch) {}

  // Whether any of the rows from the `first` to the `last` step may exist.
  CONVKIT_DEVICE bool meets(int first, int last) const {
    return both(rows > 0, both(row + last * step >= 0, row + first * step < rows));
  }

  CONVKIT_DEVICE void skip(int steps) {
    row += steps * step;
    address += steps * pitch;
  }

  CONVKIT_DEVICE SharedAddress next() {
    const SharedAddress own =
        static_cast<unsigned>(row) < static_cast<unsigned>(rows) ? address : shared_start();
    skip(1);
    return own;
  }
};

struct BoxJob {
  ToeplitzLayout layout;
  BoxMover source;
  BoxMover result;
  int groups;
  int batch;
  Divider by_group_box;
  Divider by_column_box;
  Divider by_row_box;
  Divider by_slice_box;
  Divider by_sample;
  Divider by_block;
  Divider by_strip;

  BoxJob(const Problem& problem, const ToeplitzLayout& of)
      : layout(of),
        source(problem.source(), of.x.sources, of.source, BoxMoves(problem, of).source),
        result(problem.target(), of.x.results, of.result, BoxMoves(problem, of).result),
        groups(static_cast<int>(problem.geometry.groups)),
        batch(static_cast<int>(problem.geometry.batch)),
        by_group_box(ceil_div(groups, of.box.groups)),
        by_column_box(ceil_div(of.x.results, of.box_columns())),
        by_row_box(ceil_div(of.y.results, of.box_rows())),
        by_slice_box(ceil_div(of.z.results, of.box_slices())),
        by_sample(of.box.samples),
        by_block(of.box.blocks),
        by_strip(of.box.strips) {}

  CONVKIT_DEVICE static Span piece(int index, int size, int total) {
    return {index * size, smaller(size, total - index * size)};
  }

  // Removes them from `workgroup`. Neighbouring workgroups share the pixels of a channels-last
  // tensor.
  CONVKIT_DEVICE Span take_groups(int& workgroup) const {
    return piece(by_group_box.take_digit(workgroup), layout.box.groups, groups);
  }

  CONVKIT_DEVICE Box box_at(const Span& own, int index) const {
    const int column_box = by_column_box.take_digit(index);
    const Span columns = piece(column_box, layout.box_columns(), layout.x.results);
    const Span rows = piece(by_row_box.take_digit(index), layout.box_rows(), layout.y.results);
    const Span slices =
        piece(by_slice_box.take_digit(index), layout.box_slices(), layout.z.results);
    const Span samples = piece(index, layout.box.samples, batch);
    const int window = column_box * layout.box.blocks * layout.x.result_step;
    const int first = larger(window, layout.first_packet);
    return {own,
            {{own.first * layout.sources, own.count * layout.sources},
             samples,
             layout.z.read_by(slices.first, slices.count),
             layout.y.read_by(rows.first, rows.count),
             first * kPacketPixels - layout.box.lead,
             clamped(layout.end_packet - first, 0, layout.source.packets)},
            {{own.first * layout.targets, own.count * layout.targets},
             samples,
             slices,
             rows,
             columns.first,
             ceil_div(columns.count, kPacketPixels)},
            first - window};
  }

  CONVKIT_DEVICE Cell own_cell(int task) const {
    int index = task * kTaskCells + own_line();
    const int sample = by_sample.take_digit(index);
    const int block = by_block.take_digit(index);
    const int strip = by_strip.take_digit(index);
    return {sample, block, strip * layout.strip_rows(), index * layout.z.source_step};
  }

  CONVKIT_DEVICE static SharedAddress plane_of(const BoxLayout& box, int channel, int sample,
                                               int slice) {
    return shared_start() + box.start + channel * box.channel_pitch + sample * box.sample_pitch +
           slice * box.slice_pitch;
  }

  CONVKIT_DEVICE static void clear_head() {
    if (thread_index() < ToeplitzLayout::kBiases / kVectorBytes)
      shared_at<Packet>(shared_start() + thread_index() * kVectorBytes) = {};
  }

  CONVKIT_DEVICE static void await_boxes() {
    close_copies();
    await_copies<0>();
    __syncthreads();
  }
};

void launch_toeplitz_weight(const Problem& problem, const ToeplitzLayout& layout, char* workspace,
                            const Queue& queue);

}  // namespace convkit::gpu
