cmake_minimum_required(VERSION 3.25)
project(simsearch LANGUAGES CXX)

# Each of these may also be set in the environment, which is how to reach a build that pip runs.
macro(setting name default help)
  if(DEFINED ENV{${name}} AND NOT DEFINED CACHE{${name}})
    set(${name} "$ENV{${name}}")
  else()
    set(${name} "${default}" CACHE STRING "${help}")
  endif()
endmacro()
setting(SIMSEARCH_CUDA AUTO "Build the CUDA back end: ON, OFF, or AUTO for wherever nvcc is found")
setting(SIMSEARCH_CUDA_ARCHS "75;80;86;89;90;100;120" "CUDA architectures; the last also gets PTX")
setting(SIMSEARCH_HIP OFF "Build the HIP back end: OFF, amd, nvidia or emulator")
setting(SIMSEARCH_HIP_ARCHS "gfx90a;gfx1030" "AMD architectures")
setting(SIMSEARCH_EMULATED_WAVE 64 "The emulator's wave width")
setting(SIMSEARCH_SANITIZE "" "Sanitizers for the host code, such as address,undefined")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)  # it would mix the instruction sets of different files
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Never fast-math. Contraction changes no canonical bit and no bound; see csrc/canonical.h.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-fno-math-errno;-ffp-contract=fast>")
if(SIMSEARCH_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${SIMSEARCH_SANITIZE};-fno-sanitize-recover=all;-O1;-g1>")
  add_link_options(-fsanitize=${SIMSEARCH_SANITIZE})
endif()

include(cmake/cpu.cmake)

if(SIMSEARCH_CORE_TEST)
  foreach(name core_test threads_test)
    add_executable(${name} tests/native/${name}.cpp)
    target_include_directories(${name} PRIVATE csrc)
    target_link_libraries(${name} PRIVATE core)
  endforeach()
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
# pip unpacks pybind11 somewhere new for each build, which would make every file new to a compiler cache.
file(COPY ${pybind11_INCLUDE_DIR}/pybind11 DESTINATION ${PROJECT_BINARY_DIR}/include)
set_target_properties(pybind11::pybind11_headers PROPERTIES INTERFACE_INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/include)

add_library(shared_bindings STATIC csrc/bindings/shared.cpp)
target_link_libraries(shared_bindings PUBLIC core pybind11::module)

function(add_extension name)
  pybind11_add_module(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE shared_bindings)
  install(TARGETS ${name} DESTINATION simsearch)
endfunction()

add_extension(_cpu csrc/bindings/cpu_module.cpp csrc/bindings/columns.cpp csrc/bindings/slots.cpp csrc/bindings/transaction.cpp
              csrc/bindings/allocate.cpp csrc/bindings/batches.cpp)

file(GLOB GPU_HOST_SOURCES CONFIGURE_DEPENDS csrc/gpu/*.cpp)
file(GLOB GPU_DEVICE_SOURCES CONFIGURE_DEPENDS csrc/gpu/*.cu)
list(APPEND GPU_HOST_SOURCES ${PROJECT_SOURCE_DIR}/csrc/bindings/gpu_module.cpp)
include(cmake/cuda.cmake)
include(cmake/hip.cmake)
