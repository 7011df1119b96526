# Finds libraries only among those that tools/prepare-platform built for the platform `platform`.
set(platform_prefix "$ENV{NNFERRY_PLATFORMS}/${platform}/prefix")
set(CMAKE_FIND_ROOT_PATH "${platform_prefix}")
set(CMAKE_PREFIX_PATH "${platform_prefix}")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
# CMake's FindProtobuf asks for the full library, of which nnferry links only the lite part.
set(Protobuf_LIBRARY "${platform_prefix}/lib/libprotobuf-lite.a")
set(Protobuf_USE_STATIC_LIBS ON)
