# libferry_mpi takes Ferry's symbols from whichever of the two libraries the program links.
add_library(ferry_mpi SHARED c_interface.cpp group.cpp)
add_library(ferry::mpi ALIAS ferry_mpi)
target_include_directories(ferry_mpi PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(ferry_mpi PUBLIC ferry_headers PRIVATE ferry_internal MPI::MPI_CXX ${CMAKE_DL_LIBS})
target_link_options(ferry_mpi PRIVATE LINKER:--as-needed)  # wrappers name the C++ bindings too
ferry_set_interface(ferry_mpi mpi)
if(FERRY_NCCL)
  target_link_libraries(ferry_mpi PRIVATE -Wl,--push-state,--no-as-needed ${FERRY_NCCL} -Wl,--pop-state)
endif()
message(STATUS "Ferry: ferry::mpi, on MPI ${MPI_CXX_VERSION}")
