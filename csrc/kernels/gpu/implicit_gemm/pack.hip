// Lays out the matrices of an output or an input gradient, and packs the weights to match.
#include "gpu/implicit_gemm/job.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 256;

struct PackJob {
  GemmJob gemm;
  Divider by_packet;
  Divider by_column;
  bool columns_first;
};

// A thread writes one packet. Neighbouring threads read the same cache lines: they take columns
// where those are contiguous, and else the classes of one column.
template <class Bits>
CONVKIT_KERNEL(kThreads, 1)
pack(CONVKIT_PARAMETERS(PackJob) packing, int64_t first_workgroup) {
  const GemmJob& job = packing.gemm;
  const Problem& problem = job.problem;
  int group = static_cast<int>(workgroup_index(first_workgroup)) * kThreads + thread_index();
  int column = packing.columns_first ? packing.by_column.take_digit(group) : 0;
  const int index = group;
  const GemmJob::Class phases = job.take_class(group);
  const int phase_class = index - group * job.classes();
  const int packet = packing.by_packet.take_digit(group);
  if (!packing.columns_first) column = packing.by_column.take_digit(group);
  // The product may not start yet: its few workgroups would crowd the processors that are free.
  await_previous_launch();
  if (group >= problem.geometry.groups || packet >= phases.features.size()) return;
  const Side::Digits target = phases.columns.digits(column);
  const Side::Digits feature = phases.features.digits(packet);
  const int y = phases.first_tap_y + target.y + feature.y * job.y.tap_step;
  const int x = phases.first_tap_x + target.x + feature.x * job.x.tap_step;
  const int x_step = job.features.packet_columns > 1 ? job.x.tap_step : 0;
  const int64_t stride =
      x_step > 0 ? x_step * problem.weight.column : problem.weight_source_stride();
  const int count =
      y < problem.geometry.y.kernel ? phases.features.place(job.source.image, feature).count : 0;
  const auto taps_left = static_cast<int>(problem.geometry.x.kernel) - x;
  const Bits* weight = static_cast<const Bits*>(problem.weight.data) +
                       group * problem.weight_group_stride() +
                       target.plane * problem.weight_target_stride() +
                       feature.plane * problem.weight_source_stride() + y * problem.weight.row +
                       x * problem.weight.column;
  Elements<Bits> values{};
  static_for<kPacketSize<Bits>>([&](int i) CONVKIT_FLATTENED {
    if (both(i < count, i * x_step < taps_left)) values.at[i] = load_global(weight);
    weight += stride;
  });
  job.packed_column(group, phase_class, column)[packet] = same_bits<Packet>(values);
}

Side prepared(Side side) {
  side.prepare();
  return side;
}

Side pixel_side(const Problem& problem, const Strided& tensor, const ImplicitProduct& product,
                int64_t y_step, int64_t x_step) {
  return prepared({static_cast<int>(problem.geometry.batch),
                   tensor.outer,
                   {product.y.cells, static_cast<int>(y_step), 0},
                   {product.x.cells, static_cast<int>(x_step), 0},
                   false});
}

// For a planar source the taps are the fast digits, so that the gathers of one step hit the cache
// lines of one another.
Side feature_side(const Problem& problem, const ImplicitProduct& product) {
  const int packet = packet_size(problem.dtype);
  return prepared({static_cast<int>(problem.sources()),
                   problem.source().channel,
                   {0, static_cast<int>(product.y.phases.source_step), 0},
                   {0, static_cast<int>(product.x.phases.source_step), 0},
                   problem.source().channels_last(),
                   product.packets_along_x ? 1 : packet,
                   product.packets_along_x ? packet : 1});
}

Access source_access(const Problem& problem, const ImplicitProduct& product, const Side& features) {
  const bool is_whole = features.packet_planes > 1 && features.planes % features.packet_planes == 0;
  if (is_whole && has_channel_packets(problem.source(), problem.sources(), problem.dtype))
    return Access::kPackets;
  if (product.packets_together(problem) > 1) return Access::kAlongDepth;
  if (features.packet_columns > 1 && !problem.transposed()) {
    const Axis& x = problem.geometry.x;
    const bool is_aligned =
        x.dilation == 1 && (x.kernel | x.stride | x.padding) % features.packet_columns == 0;
    if (is_aligned && has_column_packets(problem.source(), x.input, problem.dtype))
      return Access::kPackets;
    // Pixels this far apart share few cache lines.
    if (x.stride >= features.packet_columns) return Access::kAlongDepth;
  }
  return is_whole ? Access::kWholeAlongRows : Access::kAlongRows;
}

}  // namespace

GemmJob::GemmJob(const Problem& in, const GemmShape& gemm, const ImplicitProduct& product,
                 char* workspace)
    : problem(in),
      shape(gemm),
      features(feature_side(in, product)),
      columns(prepared({static_cast<int>(in.targets()),
                        in.target().channel,
                        {product.y.fold, 1, 0},
                        {product.x.fold, 1, 0},
                        in.target().channels_last()})),
      source_pixels(pixel_side(in, in.source(), product, product.y.phases.cell_step,
                               product.x.phases.cell_step)),
      target_pixels(
          pixel_side(in, in.target(), product, product.y.target_step, product.x.target_step)),
      y(product.y, 1),
      x(product.x, features.packet_columns),
      source(Gather::of(
          image_of(in.source(), in.source_size(in.geometry.y), in.source_size(in.geometry.x)),
          features, source_access(in, product, features))),
      target(image_of(in.target(), in.target_size(in.geometry.y), in.target_size(in.geometry.x))),
      packed_packets(static_cast<int>(product.steps) * kPacketsPerStep),
      packed(workspace),
      by_column_tile(ceil_div(product.columns, shape.columns)),
      by_pixel_tile(ceil_div(product.pixels, kGemmRows)),
      has_pixel_packets(product.has_pixel_packets &&
                        reinterpret_cast<uintptr_t>(in.source().data) % kVectorBytes == 0),
      has_zero_taps(product.has_zero_taps()) {
  stores_packets = !has_zero_taps && columns.planes_first &&
                   has_channel_packets(in.target(), in.targets(), in.dtype);
}

void pack_weights(const GemmJob& job, const Queue& queue) {
  const int64_t packets =
      job.problem.geometry.groups * job.classes() * job.columns.size() * job.packed_packets;
  launch(job.problem.dtype == DType::kFloat32 ? pack<uint32_t> : pack<uint16_t>,
         {ceil_div(packets, kThreads), kThreads, 0, Start::kEarly}, queue,
         PackJob{job, Divider(job.packed_packets), Divider(job.columns.size()),
                 job.problem.weight_target_stride() == 1});
}

}  // namespace convkit::gpu
