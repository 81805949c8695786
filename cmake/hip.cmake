# simsearch._hip: for AMD cards, for NVIDIA cards through HIP's NVIDIA platform, or for the tests' CPU emulator.
if(NOT SIMSEARCH_HIP)
  return()
endif()

set(generated ${PROJECT_BINARY_DIR}/hip)
file(MAKE_DIRECTORY ${generated})
foreach(name naive tiled)
  set(source ${PROJECT_SOURCE_DIR}/csrc/cuda/cuda-${name}.cu)
  add_custom_command(
    OUTPUT ${generated}/hipify-${name}.hip
    COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/cmake/hipify.py ${source} ${generated}/hipify-${name}.hip
    DEPENDS ${source} ${PROJECT_SOURCE_DIR}/cmake/hipify.py)
  list(APPEND device_sources ${generated}/hipify-${name}.hip)
endforeach()
# A source file has one language, and the CUDA module has claimed these.
foreach(source ${GPU_DEVICE_SOURCES})
  get_filename_component(name ${source} NAME_WE)
  file(CONFIGURE OUTPUT ${generated}/${name}.hip CONTENT "#include \"${source}\"\n")
  list(APPEND device_sources ${generated}/${name}.hip)
endforeach()
list(APPEND device_sources hip/hip.hip hip/hip-int8.hip)

if(SIMSEARCH_HIP STREQUAL "amd")
  string(REGEX REPLACE "[ ,]+" ";" CMAKE_HIP_ARCHITECTURES "${SIMSEARCH_HIP_ARCHS}")
  if(NOT SIMSEARCH_HIP_ARCHS)
    set(CMAKE_HIP_ARCHITECTURES gfx90a gfx1030)
    set(newer_archs gfx942 gfx1100 gfx1201)
  endif()
  # CMake's trial project has no C++ compiler from which to learn the multiarch folder, where Debian keeps HIP.
  set(ENV{CMAKE_PREFIX_PATH} "$ENV{CMAKE_PREFIX_PATH}:/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/cmake")
  set(CMAKE_HIP_PLATFORM amd)  # even where nvcc is installed too
  enable_language(HIP)
  include(CheckCompilerFlag)
  foreach(arch ${newer_archs})
    check_compiler_flag(HIP --offload-arch=${arch} knows_${arch})
    if(knows_${arch})
      list(APPEND CMAKE_HIP_ARCHITECTURES ${arch})
    endif()
  endforeach()
  set(CMAKE_HIP_STANDARD 17)
  set(CMAKE_HIP_VISIBILITY_PRESET hidden)
elseif(SIMSEARCH_HIP STREQUAL "nvidia")
  enable_cuda()
endif()

add_extension(_hip ${GPU_HOST_SOURCES} ${device_sources} hip/kernels.cpp)
target_include_directories(_hip PRIVATE cuda)  # what the converted sources' includes are relative to
target_compile_definitions(_hip PRIVATE SIMSEARCH_HIP)

if(SIMSEARCH_HIP STREQUAL "amd")
  find_path(HIP_INCLUDE_DIR hip/hip_runtime.h HINTS ${CMAKE_HIP_COMPILER_ROCM_ROOT}/include REQUIRED)
  list(JOIN CMAKE_HIP_ARCHITECTURES " " text)
  set_source_files_properties(${device_sources} PROPERTIES LANGUAGE HIP)
  target_include_directories(_hip SYSTEM PRIVATE ${HIP_INCLUDE_DIR})
  target_compile_definitions(_hip PRIVATE __HIP_PLATFORM_AMD__ SIMSEARCH_MODULE=_hip SIMSEARCH_ARCHITECTURES="${text}")
  # The canonical score and the bounds need both.
  target_compile_options(
    _hip PRIVATE "$<$<COMPILE_LANGUAGE:HIP>:-fno-gpu-flush-denormals-to-zero;-fhip-fp32-correctly-rounded-divide-sqrt>")
elseif(SIMSEARCH_HIP STREQUAL "nvidia")
  find_path(HIP_INCLUDE_DIR hip/hip_runtime.h HINTS ENV HIP_PATH PATH_SUFFIXES include REQUIRED)
  set_source_files_properties(${device_sources} PROPERTIES LANGUAGE CUDA)
  target_include_directories(_hip SYSTEM PRIVATE ${HIP_INCLUDE_DIR})
  target_compile_definitions(_hip PRIVATE __HIP_PLATFORM_NVIDIA__)
  use_cuda(_hip)
elseif(SIMSEARCH_HIP STREQUAL "emulator")
  set_source_files_properties(${device_sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -O1)
  target_include_directories(_hip PRIVATE ../tests/emulator)
  target_compile_options(_hip PRIVATE -fno-strict-aliasing)
  target_compile_definitions(_hip PRIVATE SIMSEARCH_EMULATED_WAVE=${SIMSEARCH_EMULATED_WAVE} SIMSEARCH_MODULE=_hip
                                          SIMSEARCH_ARCHITECTURES="emulator")
else()
  message(FATAL_ERROR "simsearch: SIMSEARCH_HIP is ${SIMSEARCH_HIP}; it must be OFF, amd, nvidia or emulator")
endif()
