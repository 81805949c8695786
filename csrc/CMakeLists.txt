include(../cmake/cpu.cmake)

if(SIMSEARCH_CORE_TEST)
  foreach(name core_test threads_test)
    add_executable(${name} ../tests/native/${name}.cpp)
    target_include_directories(${name} PRIVATE .)
    target_link_libraries(${name} PRIVATE core)
  endforeach()
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
# pip unpacks pybind11 anew for each build, which would make every file that includes it out of date.
file(GLOB_RECURSE headers RELATIVE ${pybind11_INCLUDE_DIR} ${pybind11_INCLUDE_DIR}/pybind11/*.h)
foreach(header ${headers})
  configure_file(${pybind11_INCLUDE_DIR}/${header} ${PROJECT_BINARY_DIR}/include/${header} COPYONLY)
endforeach()
set_target_properties(pybind11::pybind11_headers PROPERTIES INTERFACE_INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/include)

add_library(shared_bindings STATIC bindings/shared.cpp)
target_link_libraries(shared_bindings PUBLIC core pybind11::module)

function(add_extension name)
  pybind11_add_module(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE shared_bindings)
  install(TARGETS ${name} DESTINATION simsearch)
endfunction()

add_extension(_cpu bindings/cpu_module.cpp bindings/columns.cpp bindings/slots.cpp bindings/transaction.cpp
              bindings/allocate.cpp bindings/batches.cpp bindings/capsules.cpp)

file(GLOB GPU_HOST_SOURCES CONFIGURE_DEPENDS gpu/*.cpp)
file(GLOB GPU_DEVICE_SOURCES CONFIGURE_DEPENDS gpu/*.cu)
list(APPEND GPU_HOST_SOURCES ${PROJECT_SOURCE_DIR}/csrc/bindings/gpu_module.cpp)
include(../cmake/cuda.cmake)
include(../cmake/hip.cmake)
