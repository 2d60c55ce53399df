#pragma once

#include "cpu/channel_direct/algorithm.h"
#include "cpu/channel_tiles/algorithm.h"
#include "cpu/direct/algorithm.h"
#include "cpu/patch_gemm/algorithm.h"
#include "cpu/pixel_stencil/algorithm.h"
#include "cpu/stencil/algorithm.h"
#include "cpu/stencil/volume_algorithm.h"
#include "cpu/tiles/algorithm.h"
#include "cpu/upsampling/algorithm.h"
#include "plan/registry.h"

namespace convkit::cpu {

using Algorithms = Registry<Direct,              //
                            ChannelDirect,       //
                            Stencil,             //
                            VolumeStencil,       //
                            PixelStencil,        //
                            VolumePixelStencil,  //
                            Upsampling,          //
                            PatchGemm,           //
                            ChannelTiles,        //
                            FusedTiles,          //
                            StagedTiles,         //
                            StackedTiles>;

}  // namespace convkit::cpu
