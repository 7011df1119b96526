# Builds the libraries that nnferry needs, static, into CMAKE_INSTALL_PREFIX. That is for wheels and for other platforms;
# an ordinary build takes the system's.
cmake_minimum_required(VERSION 3.25)
project(nnferry_dependencies LANGUAGES CXX)
include(ExternalProject)

set(SOURCES "" CACHE PATH "A folder with each library's sources under its name here. Without it, they are cloned.")

# A cross build runs the system's protoc and flatc, which must be of the same versions.
if(CMAKE_CROSSCOMPILING)
  set(builds_tools OFF)
  set(only_lite_protobuf BUILD_COMMAND "${CMAKE_COMMAND}" --build . --target libprotobuf-lite
                         INSTALL_COMMAND "${CMAKE_COMMAND}" --install . --component libprotobuf-lite
                         COMMAND "${CMAKE_COMMAND}" --install . --component protobuf-headers)
else()
  set(builds_tools ON)
endif()

function(dependency name repository tag)
  set(origin GIT_REPOSITORY "https://github.com/${repository}" GIT_TAG ${tag} GIT_SHALLOW ON GIT_SUBMODULES_RECURSE OFF)
  if(SOURCES)
    set(origin SOURCE_DIR "${SOURCES}/${name}")
  endif()
  ExternalProject_Add(${name} ${origin}
    CMAKE_ARGS "-DCMAKE_INSTALL_PREFIX=${CMAKE_INSTALL_PREFIX}" "-DCMAKE_TOOLCHAIN_FILE=${CMAKE_TOOLCHAIN_FILE}"
               -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE=-O1\ -DNDEBUG\ -w -DCMAKE_INSTALL_LIBDIR=lib
               -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_CXX_VISIBILITY_PRESET=hidden -DBUILD_SHARED_LIBS=OFF
               -DCMAKE_POLICY_VERSION_MINIMUM=3.5 --no-warn-unused-cli ${ARGN})
endfunction()

dependency(protobuf protocolbuffers/protobuf v21.12 -Dprotobuf_BUILD_TESTS=OFF -Dprotobuf_WITH_ZLIB=OFF
           -Dprotobuf_BUILD_PROTOC_BINARIES=${builds_tools} ${only_lite_protobuf})
dependency(flatbuffers google/flatbuffers v2.0.8 -DFLATBUFFERS_BUILD_TESTS=OFF -DFLATBUFFERS_BUILD_FLATHASH=OFF
           -DFLATBUFFERS_BUILD_FLATC=${builds_tools})
dependency(fmtlib fmtlib/fmt 9.1.0 -DFMT_DOC=OFF -DFMT_TEST=OFF)
dependency(nlohmann-json3 nlohmann/json v3.11.2 -DJSON_BuildTests=OFF)
dependency(cli11 CLIUtils/CLI11 v2.1.2 -DCLI11_BUILD_TESTS=OFF -DCLI11_BUILD_EXAMPLES=OFF -DCLI11_BUILD_DOCS=OFF)
if(NOT EXISTS "${CMAKE_INSTALL_PREFIX}/include/utf8cpp")
  dependency(utfcpp nemtrif/utfcpp v3.2.3 -DUTF8_TESTS=OFF -DUTF8_SAMPLES=OFF)
endif()
dependency(googletest google/googletest release-1.12.1 -DBUILD_GMOCK=OFF)
