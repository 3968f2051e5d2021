# What is installed, and how it is found. Every path within the prefix is relative, so the prefix can be moved.
#
#   ferry_set_interface(library name)   its exports, soname and name under ferry::
#   ferry_install_program(target)       or a plug-in of one
#   ferry_install(libraries...)         the libraries, headers, Fortran module and package files

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
include(FerryFortran)

# The OpenMP runtime stays where the compiler has it. A copy in the library folder comes first.
set(ferry_runtime_paths ${ferry_runtime_dir} ${llvm_libraries})
foreach(library IN LISTS OpenMP_CXX_LIBRARIES)
  cmake_path(GET library PARENT_PATH folder)
  if(library MATCHES "libomp\\.so")
    list(APPEND ferry_runtime_paths ${folder})
  endif()
endforeach()
list(REMOVE_DUPLICATES ferry_runtime_paths)
file(RELATIVE_PATH ferry_bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_INSTALL_RPATH $ORIGIN $ORIGIN/${ferry_bin_to_lib} ${ferry_runtime_paths} ${CMAKE_INSTALL_RPATH})
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

function(ferry_set_interface library name)
  target_link_options(${library} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
  set_target_properties(${library} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1
                                              EXPORT_NAME ${name} LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)
endfunction()

function(ferry_install_program target)
  install(TARGETS ${target} RUNTIME COMPONENT ferry LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT ferry)
endfunction()

function(ferry_install_pkg_config name library)
  file(RELATIVE_PATH up ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  file(RELATIVE_PATH includes ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  file(RELATIVE_PATH libraries ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
  string(REGEX REPLACE "/$" "" up ${up})
  configure_file(${PROJECT_SOURCE_DIR}/cmake/ferry.pc.in ${PROJECT_BINARY_DIR}/package/${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/package/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT ferry)
endfunction()

function(ferry_install)
  set(config ${CMAKE_INSTALL_LIBDIR}/cmake/ferry)
  set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME ferry)
  install(TARGETS ferry_headers ${ARGN} EXPORT ferry INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ferry NAMESPACE ferry:: FILE ferry-targets.cmake DESTINATION ${config})
  install(DIRECTORY offload/include/ ops/include/ lib/include/ TYPE INCLUDE)
  install(FILES lib/fortran/ferry.f90 DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/ferry)
  install(FILES LICENSE TYPE DOC)
  configure_package_config_file(cmake/ferry-config.cmake.in package/ferry-config.cmake INSTALL_DESTINATION ${config}
                                PATH_VARS CMAKE_INSTALL_INCLUDEDIR)
  write_basic_package_version_file(package/ferry-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${PROJECT_BINARY_DIR}/package/ferry-config.cmake ${PROJECT_BINARY_DIR}/package/ferry-config-version.cmake
                cmake/FerryFortran.cmake DESTINATION ${config})
  ferry_install_pkg_config(ferry ferry_omp)
  foreach(name hip vulkan mpi)
    if(TARGET ferry_${name})
      ferry_install_pkg_config(ferry-${name} ferry_${name})
    endif()
  endforeach()
  if(TARGET ferry_mpi)
    install(DIRECTORY lib/parallel/include/ TYPE INCLUDE)
  endif()

  # A wheel has the one library that Python loads, and no links.
  install(FILES $<TARGET_FILE:ferry_${ferry_best_flavour}> DESTINATION ferry RENAME libferry.so COMPONENT python
          EXCLUDE_FROM_ALL)
endfunction()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME ferry-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
  set(CPACK_SOURCE_IGNORE_FILES "/\\\\.git/" "/\\\\.deps/" "^${PROJECT_SOURCE_DIR}/(build[^/]*|dist)/")
  include(CPack)
endif()
