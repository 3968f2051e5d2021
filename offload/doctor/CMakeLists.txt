find_package(Threads REQUIRED)

add_library(ferry_doctor STATIC
  child.cpp condition.cpp facts.cpp gather.cpp json.cpp masks.cpp node.cpp report.cpp system.cpp targets.cpp text.cpp
  findings/advice.cpp findings/driver.cpp findings/environment.cpp findings/hardware.cpp findings/images.cpp
  findings/kernels.cpp findings/launch.cpp findings/limits.cpp findings/linking.cpp findings/probes.cpp
  findings/rules.cpp findings/runtimes.cpp findings/state.cpp findings/visibility.cpp findings/vulkan.cpp
  probes/binary.cpp probes/cgroups.cpp probes/elf.cpp probes/files.cpp probes/images.cpp probes/nvml.cpp
  probes/paths.cpp probes/runtimes.cpp probes/vulkan.cpp)
target_compile_features(ferry_doctor PUBLIC cxx_std_20)
target_include_directories(ferry_doctor PUBLIC ${PROJECT_SOURCE_DIR})
# The doctor spends its time waiting for other processes. Optimising it would only multiply the time it takes to build.
target_compile_options(ferry_doctor PUBLIC -O0 -U_FORTIFY_SOURCE)
target_link_libraries(ferry_doctor PUBLIC ferry_files PRIVATE nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
if(FERRY_VULKAN)
  target_link_libraries(ferry_doctor PRIVATE ferry_vulkan_survey)
endif()

add_executable(ferry-doctor ${PROJECT_SOURCE_DIR}/tools/ferry_doctor.cpp)
target_compile_definitions(ferry-doctor PRIVATE FERRY_DOCTOR_VERSION="${PROJECT_VERSION}")
target_link_libraries(ferry-doctor PRIVATE ferry_doctor CLI11::CLI11)
set_target_properties(ferry-doctor PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
ferry_install_program(ferry-doctor)

# The doctor looks for this program in ../libexec from its own path.
if(FERRY_GPU_ARCHS OR FERRY_STANDIN)
  add_executable(ferry-doctor-kernels probes/kernels.cpp)
  target_compile_features(ferry-doctor-kernels PRIVATE cxx_std_20)
  target_include_directories(ferry-doctor-kernels PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(ferry-doctor-kernels PRIVATE ${CMAKE_DL_LIBS})
  ferry_enable_offload(ferry-doctor-kernels)
  set_target_properties(ferry-doctor-kernels PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec
    BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH "$ORIGIN/../lib;${ferry_runtime_paths}")
  add_dependencies(ferry-doctor ferry-doctor-kernels)
  install(TARGETS ferry-doctor-kernels RUNTIME DESTINATION libexec COMPONENT ferry)
endif()
