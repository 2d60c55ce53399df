// What the kernels share: where a workgroup's box lies, and where a lane's cell lies in it.
#pragma once

#include "gpu/device/blocks.h"
#include "gpu/shared/samples.h"
#include "gpu/toeplitz/staging.h"

namespace convkit::gpu {

// The boxes along the slices or the rows.
struct BoxAxis {
  Divider by_box;
  Divider by_source_step;
  int results;  // of a box
  int advance;  // of its sources
  int all_results;
  int all_sources;
  // The sources that the first box would read if there were no end to them.
  int begin;
  int end;
  // Result i of the first box meets source `origin` + (i * result_step + t * tap_step + rest) /
  // source_step through tap t, if that is whole.
  int origin;
  int rest;

  BoxAxis(const BandAxis& axis, int box_results)
      : by_box(ceil_div(axis.results, box_results)),
        by_source_step(axis.source_step),
        results(box_results),
        advance(box_results * axis.result_step / axis.source_step),
        all_results(axis.results),
        all_sources(axis.sources),
        begin(-rounded_down(axis.offset, axis.source_step)),
        end(rounded_down(axis.position(box_results - 1, axis.taps - 1), axis.source_step) + 1),
        origin(rounded_down(-axis.offset, axis.source_step)),
        rest(-axis.offset - origin * axis.source_step) {
    // The last results of a lone box may not exist.
    end = smaller(
        end, rounded_down(axis.position(axis.results - 1, axis.taps - 1), axis.source_step) + 1);
  }

  // Removes the box's digit from `index`. Returns the box's `origin` among its staged sources.
  CONVKIT_DEVICE int take(int& index, Span& own_results, Span& sources) const {
    const int box = by_box.take_digit(index);
    own_results = {box * results, smaller(results, all_results - box * results)};
    const int first = larger(begin + box * advance, 0);
    sources = {first, larger(smaller(end + box * advance, all_sources) - first, 0)};
    return origin + box * advance - first;
  }
};

struct Box {
  BoxPlace source;
  BoxPlace result;
  // Where the first cell's window starts, among the staged sources.
  int slice_origin;
  int row_origin;
  int packet_origin;
};

// Its place among the cells of one class in a box.
struct Cell {
  int sample;
  int block;
  int strip;
  int slice;
};

// A lane's way down the rows of a staged box. Rows that it lacks read as zeros.
struct RowWalk {
  int row;
  int rows;  // zero if the lane has nothing to read
  SharedAddress address;
  int step;
  int pitch;  // of a step
  SharedAddress zeros;

  CONVKIT_DEVICE SharedAddress next() {
    const SharedAddress own = is_within(row, rows) ? address : zeros;
    row += step;
    address += pitch;
    return own;
  }
};

struct BoxJob {
  ToeplitzLayout layout;
  BoxMover source;
  BoxMover result;
  int groups;
  int batch;
  int boxes;  // of one box of groups
  // From one row of a cell to the next, in bytes.
  int source_pitch;
  int result_pitch;
  BoxAxis slices;
  BoxAxis rows;
  Divider by_group_box;
  Divider by_column_box;
  Divider by_sample;
  Divider by_block;
  Divider by_strip;
  int resident;  // workgroups, on all processors

  BoxJob(const Problem& problem, const ToeplitzLayout& of, const DeviceLimits& device)
      : layout(of),
        source(problem.source(), of.x.sources, of.y.sources == 1, of.source,
               BoxMoves(problem, of).source),
        result(problem.target(), of.x.results, of.y.results == 1, of.result,
               BoxMoves(problem, of).result),
        groups(static_cast<int>(problem.geometry.groups)),
        batch(static_cast<int>(problem.geometry.batch)),
        boxes(static_cast<int>(of.boxes(problem.geometry))),
        source_pitch(of.y.source_period * of.source.row_pitch),
        result_pitch(of.y.result_period * of.result.row_pitch),
        slices(of.z, of.box_slices()),
        rows(of.y, of.box_rows()),
        by_group_box(ceil_div(groups, of.box.groups)),
        by_column_box(ceil_div(of.x.results, of.box_columns())),
        by_sample(of.box.samples),
        by_block(of.box.blocks),
        by_strip(of.box.strips),
        resident(device.processors * of.resident(device)) {}

  CONVKIT_DEVICE static Span piece(int index, int size, int total) {
    return {index * size, smaller(size, total - index * size)};
  }

  // Removes them from `workgroup`. Neighbouring workgroups share the pixels of a channels-last
  // tensor.
  CONVKIT_DEVICE Span take_groups(int& workgroup) const {
    return piece(by_group_box.take_digit(workgroup), layout.box.groups, groups);
  }

  CONVKIT_DEVICE Box box_at(const Span& own, int index) const {
    Box box;
    const int column_box = by_column_box.take_digit(index);
    box.row_origin = rows.take(index, box.result.rows, box.source.rows);
    box.slice_origin = slices.take(index, box.result.slices, box.source.slices);
    box.source.samples = box.result.samples = piece(index, layout.box.samples, batch);
    box.source.channels = {own.first * layout.sources, own.count * layout.sources};
    box.result.channels = {own.first * layout.targets, own.count * layout.targets};
    const Span columns = piece(column_box, layout.box_columns(), layout.x.results);
    box.result.first_column = columns.first;
    box.result.packets = packet_of(columns.count + kPacketPixels - 1);
    const int window = column_box * layout.box.blocks * layout.x.result_step;
    const int first = larger(window, layout.first_packet);
    box.source.first_column = first * kPacketPixels - layout.box.lead;
    box.source.packets = clamped(layout.end_packet - first, 0, layout.source.packets);
    box.packet_origin = window - first;
    return box;
  }

  // Of the workgroup's next turn, or else of the first of the one that will take its place.
  template <bool kWithResults>
  CONVKIT_DEVICE void prefetch_after(int workgroup, int turn) const {
    if (!is_last_wavefront()) return;
    int split = workgroup;
    Span own = take_groups(split);
    int index = split * layout.box.turns + turn + 1;
    if (turn + 1 == layout.box.turns || index == boxes) {
      split = workgroup + resident;
      own = take_groups(split);
      index = split * layout.box.turns;
    }
    if (index >= boxes) return;
    const Box box = box_at(own, index);
    source.prefetch(box.source);
    if (kWithResults) result.prefetch(box.result);
  }

  CONVKIT_DEVICE Cell own_cell(int task, int lane = own_lane()) const {
    int index = task * kTaskCells + own_line(lane);
    const int sample = by_sample.take_small_digit(index);
    const int block = by_block.take_small_digit(index);
    const int strip = by_strip.take_small_digit(index);
    return {sample, block, strip, index};
  }

  CONVKIT_DEVICE static SharedAddress plane_of(const BoxLayout& box, int channel, int sample,
                                               int slice) {
    return shared_start() + box.channel_offset(channel) + sample * box.sample_pitch +
           slice * box.slice_pitch;
  }

  // Taken from one lane, the compiler keeps it, and does not work it out at each use.
  CONVKIT_DEVICE static SharedAddress zeros() { return from_lane(shared_start(), 0); }

  CONVKIT_DEVICE static void clear_head() {
    if (thread_index() < ToeplitzLayout::kHeadBytes / kVectorBytes)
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
