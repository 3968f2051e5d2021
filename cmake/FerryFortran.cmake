# ferry::fortran, for a project that has enabled Fortran: the module, compiled by that project's own compiler. Link it
# beside ferry::omp or ferry::hip.
function(ferry_add_fortran_module source)
  if(NOT CMAKE_Fortran_COMPILER_LOADED OR TARGET ferry_fortran)
    return()
  endif()
  add_library(ferry_fortran STATIC EXCLUDE_FROM_ALL ${source})
  add_library(ferry::fortran ALIAS ferry_fortran)
  set(modules ${CMAKE_CURRENT_BINARY_DIR}/ferry_fortran)
  set_target_properties(ferry_fortran PROPERTIES Fortran_MODULE_DIRECTORY ${modules} POSITION_INDEPENDENT_CODE ON)
  target_include_directories(ferry_fortran INTERFACE ${modules})
endfunction()
