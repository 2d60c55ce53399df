#pragma once

#include "gpu/cell_gemm/algorithm.h"
#include "gpu/channel_pairs/algorithm.h"
#include "gpu/chip_stacks/algorithm.h"
#include "gpu/decimation/algorithm.h"
#include "gpu/decimation/tap_blocks.h"
#include "gpu/direct/algorithm.h"
#include "gpu/direct_points/algorithm.h"
#include "gpu/direct_stencil/algorithm.h"
#include "gpu/far_taps/algorithm.h"
#include "gpu/fused_lines/algorithm.h"
#include "gpu/fused_sum/algorithm.h"
#include "gpu/fused_tiles/algorithm.h"
#include "gpu/implicit_gemm/algorithm.h"
#include "gpu/kept_weights/algorithm.h"
#include "gpu/large_tiles/algorithm.h"
#include "gpu/line_bands/algorithm.h"
#include "gpu/lines/algorithm.h"
#include "gpu/matrix_lines/algorithm.h"
#include "gpu/matrix_tiles/algorithm.h"
#include "gpu/staged_tiles/algorithm.h"
#include "gpu/toeplitz/algorithm.h"
#include "gpu/upsampling/algorithm.h"
#include "gpu/volume_stencil/algorithm.h"
#include "plan/registry.h"

namespace convkit::gpu {

// Those that are quickly costed come first, as their times let the others skip hopeless tiles.
using Algorithms = Registry<DirectPoints,         //
                            DirectStencil,        //
                            StencilWeight,        //
                            DirectLines,          //
                            FarTaps,              //
                            Upsampling,           //
                            TapBlocks,            //
                            Decimation,           //
                            DecimationWeight,     //
                            Direct,               //
                            DirectWeight,         //
                            ImplicitGemm,         //
                            ImplicitGemmWeight,   //
                            KeptWeights,          //
                            PatchGemm,            //
                            CellGemm,             //
                            LineBands,            //
                            ChannelPairs,         //
                            Toeplitz,             //
                            MatrixTiles,          //
                            WideMatrixTiles,      //
                            MatrixLines,          //
                            FusedLines,           //
                            FusedTiles,           //
                            ChannelFusedTiles,    //
                            FusedSum,             //
                            ReadyFusedTiles,      //
                            ReadyFusedSum,        //
                            StagedTiles,          //
                            LargeTiles,           //
                            LargeRowPairs,        //
                            VolumeKeptWeights,    //
                            VolumeCellGemm,       //
                            VolumeChannelPairs,   //
                            VolumeToeplitz,       //
                            VolumeStencil,        //
                            VolumeStencilWeight,  //
                            ChipStacks,           //
                            LargeStacks>;

}  // namespace convkit::gpu
