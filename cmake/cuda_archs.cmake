# Sets cuda_archs, and cuda_gencodes to nvcc's options for them. `asked` may be empty.
function(choose_cuda_archs asked nvcc_version processor)
  string(REGEX REPLACE "[ ,]+" ";" archs "${asked}")
  if(NOT archs)
    set(archs 75 80 86 89 90 100 120)
    if(processor STREQUAL "aarch64" AND nvcc_version VERSION_GREATER_EQUAL 13)
      list(INSERT archs -1 110)  # Jetson Thor
    endif()
  endif()
  if(nvcc_version VERSION_LESS 12.8)
    list(REMOVE_ITEM archs 100 120)
  endif()
  list(SORT archs COMPARE NATURAL)

  set(gencodes "")
  set(ptx 0)
  foreach(arch ${archs})
    # PTX runs only on its own architecture and later ones. 80 is the oldest that has every portable kernel.
    if(ptx LESS 80)
      string(REGEX REPLACE "[af]$" "" ptx ${arch})
    endif()
    string(REGEX REPLACE "^90$" "90a" arch ${arch})  # for wgmma
    list(APPEND gencodes -gencode=arch=compute_${arch},code=sm_${arch})
  endforeach()
  list(LENGTH archs count)
  if(count GREATER 1)
    list(APPEND gencodes -gencode=arch=compute_${ptx},code=compute_${ptx})
  else()  # a quick build for one card does without, and can be profiled
    list(APPEND gencodes -lineinfo)
  endif()
  set(cuda_archs ${archs} PARENT_SCOPE)
  set(cuda_gencodes ${gencodes} PARENT_SCOPE)
endfunction()
