# conda-forge's GCC, with the headers and libraries of glibc 2.28. That system's own C++ library is too old to use.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(CMAKE_C_COMPILER "$ENV{NNFERRY_PLATFORMS}/manylinux/compiler/bin/x86_64-conda-linux-gnu-gcc")
set(CMAKE_CXX_COMPILER "$ENV{NNFERRY_PLATFORMS}/manylinux/compiler/bin/x86_64-conda-linux-gnu-g++")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static-libstdc++ -static-libgcc")
set(CMAKE_MODULE_LINKER_FLAGS_INIT "${CMAKE_EXE_LINKER_FLAGS_INIT} -Wl,--exclude-libs,ALL")
set(platform manylinux)
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")
