cmake_minimum_required(VERSION 3.25)
project(simsearch LANGUAGES CXX)

set(least_GNU 11)
set(least_Clang 14)
set(least_AppleClang 14)
if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS "${least_${CMAKE_CXX_COMPILER_ID}}")
  message(FATAL_ERROR " simsearch needs GCC ${least_GNU} or Clang ${least_Clang} or later, but ${CMAKE_CXX_COMPILER} is "
                      "version ${CMAKE_CXX_COMPILER_VERSION}; set CXX to a newer compiler")
endif()

# From -D, or else from the environment, which is how to reach a build that pip runs. The build folder is kept, so a
# value from the environment, or a default, must not stay in its cache.
macro(setting name default)
  if(NOT DEFINED ${name} AND DEFINED ENV{${name}})
    set(${name} "$ENV{${name}}")
  elseif(NOT DEFINED ${name})
    set(${name} "${default}")
  endif()
endmacro()
setting(SIMSEARCH_CUDA AUTO)  # ON, OFF, or AUTO for wherever nvcc is found
setting(SIMSEARCH_CUDA_ARCHS "")  # the defaults are in cmake/cuda_archs.cmake
setting(SIMSEARCH_HIP OFF)  # OFF, amd, nvidia or emulator
setting(SIMSEARCH_HIP_ARCHS "")  # the defaults are in cmake/hip.cmake
setting(SIMSEARCH_EMULATED_WAVE 64)
setting(SIMSEARCH_SANITIZE "")  # for the host code, such as address,undefined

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

# Each of pip's isolated builds empties the top folder's CMakeFiles. Objects in a subfolder survive, and are reused.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_subdirectory(csrc)
