cmake_minimum_required(VERSION 3.18)
project(run_model CXX)

# CMAKE_PREFIX_PATH names the folder of the torch package that torch_convkit was built against.
# find_package(Torch) would serve too, but for a GPU build it demands the GPU's toolkit.
find_path(TORCH_HEADERS torch/script.h REQUIRED)
find_library(TORCH torch REQUIRED)
find_library(TORCH_CPU torch_cpu REQUIRED)
find_library(C10 c10 REQUIRED)

add_executable(run_model run_model.cpp)
target_compile_features(run_model PRIVATE cxx_std_20)
target_include_directories(run_model SYSTEM PRIVATE ${TORCH_HEADERS})
# No symbol of libtorch itself is used, but it brings in the GPU back end.
target_link_options(run_model PRIVATE LINKER:--no-as-needed)
target_link_libraries(run_model PRIVATE ${TORCH} ${TORCH_CPU} ${C10} ${CMAKE_DL_LIBS})
