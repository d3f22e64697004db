# Checks the kernels. Installing kcvqg needs none of this: NVRTC compiles them on the device.
cmake_minimum_required(VERSION 3.22)
project(kcvqg_kernels LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
set(CMAKE_CUDA_ARCHITECTURES 75-real 87-real 90-real)  # Turing, Jetson Orin, Hopper

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  file(GLOB SOURCES CONFIGURE_DEPENDS kernels/kcvqg_kernels/*.cu)
  add_library(device_kernels OBJECT ${SOURCES})
  target_compile_options(device_kernels PRIVATE --Werror=all-warnings --ptxas-options=--warn-on-spills)
else()
  message(WARNING "nvcc was not found: only the tests compile the kernels for a GPU, with NVRTC")
endif()

add_library(host_kernels SHARED kernels/host/launch.cpp)
target_include_directories(host_kernels PRIVATE kernels/kcvqg_kernels)
target_compile_options(host_kernels PRIVATE -Wall -Wextra -Werror -Wno-unknown-pragmas -fno-strict-aliasing)

if(EXISTS ${PROJECT_SOURCE_DIR}/.venv)
  set(Python3_ROOT_DIR ${PROJECT_SOURCE_DIR}/.venv)
endif()
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

enable_testing()
add_test(NAME kernels_match_their_references
         COMMAND Python3::Interpreter -m pytest tests/test_kernels.py tests/test_fused.py
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(kernels_match_their_references
                     PROPERTIES ENVIRONMENT KCVQG_HOST_KERNELS=$<TARGET_FILE:host_kernels>)
