cmake_minimum_required(VERSION 3.25)
project(nnferry VERSION 0.1.0 LANGUAGES CXX)

option(NNFERRY_PYTHON "Build the Python module" OFF)
option(NNFERRY_TESTS "Build the C++ tests" OFF)
option(NNFERRY_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Hidden symbols let this copy of ONNX share a process with any other.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With a base directory, all checkouts share their results.
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_NOHASHDIR=1 "${CCACHE}")
endif()

if(NNFERRY_PYTHON)
  set(python_components Development.Module)
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter ${python_components})
find_package(Protobuf REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
find_package(CLI11 2 REQUIRED)
include(cmake/Onnx.cmake)
include(cmake/Generated.cmake)

function(nnferry_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
                                           $<$<BOOL:${NNFERRY_WERROR}>:-Werror>)
  # GCC 12 sees overlaps and uninitialised values in std::string and std::optional that are not there.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized>)
endfunction()

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/nnferry/*.cpp)
nnferry_embed_helpers(embedded_helpers)
nnferry_list_operator_families(torch pytorch torch_families)
add_library(nnferry STATIC ${library_sources} ${embedded_helpers} ${torch_families})
add_library(nnferry::nnferry ALIAS nnferry)
target_compile_features(nnferry PUBLIC cxx_std_20)
target_include_directories(nnferry PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>" $<INSTALL_INTERFACE:include>)
target_link_libraries(nnferry PUBLIC fmt::fmt PRIVATE nnferry_onnx Threads::Threads
                                                      $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
nnferry_warnings(nnferry)
set_source_files_properties(src/nnferry/nnferry.cpp PROPERTIES COMPILE_DEFINITIONS NNFERRY_VERSION="${PROJECT_VERSION}")
# The operator converters run once for each node, and there are many: they compile in half the time at -O1.
file(GLOB_RECURSE cold_sources CONFIGURE_DEPENDS src/nnferry/*/ops/*.cpp src/nnferry/passes/opset/*.cpp)
set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(nnferry_cli ${cli_sources})
set_target_properties(nnferry_cli PROPERTIES OUTPUT_NAME nnferry)
target_link_libraries(nnferry_cli PRIVATE nnferry CLI11::CLI11)
target_compile_options(nnferry_cli PRIVATE $<$<CONFIG:Release>:-O1>)
nnferry_warnings(nnferry_cli)

if(NNFERRY_PYTHON)
  execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  find_package(nanobind CONFIG REQUIRED)
  nanobind_add_module(_native NB_SUPPRESS_WARNINGS src/bindings/module.cpp)
  target_link_libraries(_native PRIVATE nnferry)
  nnferry_warnings(_native)
endif()

if(NNFERRY_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(nnferry_tests ${test_sources})
  target_link_libraries(nnferry_tests PRIVATE nnferry GTest::gtest_main)
  target_compile_options(nnferry_tests PRIVATE -O0)
  nnferry_warnings(nnferry_tests)
  gtest_discover_tests(nnferry_tests DISCOVERY_MODE PRE_TEST)
endif()

include(cmake/Install.cmake)
