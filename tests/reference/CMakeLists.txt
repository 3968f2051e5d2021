# The fp64 oracle. It includes Ferry's public types and none of its code.
add_library(ferry_reference STATIC EXCLUDE_FROM_ALL
  arithmetic.cpp array.cpp attention.cpp caches.cpp dense.cpp formats.cpp grids.cpp selection.cpp simulation.cpp)
target_include_directories(ferry_reference PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(ferry_reference PUBLIC ferry_headers PRIVATE OpenMP::OpenMP_CXX)
