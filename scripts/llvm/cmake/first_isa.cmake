# From 6.4, ROCm lists a generic ISA after a GPU's own. LLVM 19 keeps the last, which no image matches, and so shows no
# MI300 or Radeon. The plugin is built from a copy that keeps the first, so that the source stays as it came.
function(keep_first_isa)
  if(NOT TARGET omptarget.rtl.amdgpu)
    return()
  endif()
  set(original ${CMAKE_SOURCE_DIR}/plugins-nextgen/amdgpu/src/rtl.cpp)
  set(copy ${CMAKE_BINARY_DIR}/amdgpu_rtl.cpp)
  set(condition [[TripleTarget.consume_front("amdgcn-amd-amdhsa")]])
  file(READ ${original} text)
  string(REPLACE "if (${condition})" "if (Target.empty() && ${condition})" mended "${text}")
  if(mended STREQUAL text)
    message(FATAL_ERROR "${original} does not read the GPU's ISA as LLVM 19.1 does")
  endif()
  set(mark [[__attribute__((used, retain)) static const char Mark[] = "ferry_keeps_first_isa";]])
  file(WRITE ${copy}.new "${mended}\n${mark}\n")  # ferry-doctor looks for the mark
  configure_file(${copy}.new ${copy} COPYONLY)  # which keeps the date of one that is the same
  get_target_property(sources omptarget.rtl.amdgpu SOURCES)
  list(TRANSFORM sources REPLACE ".*src/rtl\\.cpp$" ${copy})
  set_property(TARGET omptarget.rtl.amdgpu PROPERTY SOURCES ${sources})
endfunction()
cmake_language(DEFER CALL keep_first_isa)
