if(SKBUILD)
  # The program cannot find libraries that a wheel bundles, so auditwheel would hide it behind a Python script. It
  # carries its own copies instead. Debian has no static fmt: this makes one object of its header-only form.
  file(CONFIGURE OUTPUT fmt.cpp CONTENT "#define FMT_HEADER_ONLY\n#include <fmt/format.h>
auto keep_grouping() { return fmt::format(\"{:L}{}{}\", 1, 1.0, 1.0F); }\n")
  set_source_files_properties("${PROJECT_BINARY_DIR}/fmt.cpp" PROPERTIES COMPILE_OPTIONS "-O1;-fno-inline;-fkeep-inline-functions")
  target_sources(nnferry_cli PRIVATE "${PROJECT_BINARY_DIR}/fmt.cpp")
  find_library(static_protobuf libprotobuf-lite.a)
  if(static_protobuf)
    target_link_options(nnferry_cli PRIVATE "LINKER:--whole-archive,${static_protobuf},--no-whole-archive")
  endif()
  target_link_options(nnferry_cli PRIVATE LINKER:--as-needed)

  install(TARGETS _native LIBRARY DESTINATION nnferry)
  install(TARGETS nnferry_cli RUNTIME DESTINATION "${SKBUILD_SCRIPTS_DIR}")
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/nnferry")

install(TARGETS nnferry nnferry_onnx EXPORT nnferry-targets)
install(TARGETS nnferry_cli)
# The public interface is nnferry.h, cases.h and what they include.
install(FILES src/nnferry/api/nnferry.h DESTINATION include/nnferry)
install(FILES src/nnferry/graph/error.h DESTINATION include/nnferry/graph)
install(FILES src/nnferry/convert/options.h DESTINATION include/nnferry/convert)
install(FILES src/nnferry/cases/cases.h DESTINATION include/nnferry/cases)
install(EXPORT nnferry-targets NAMESPACE nnferry:: DESTINATION "${config_dir}")
write_basic_package_version_file(nnferry-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/nnferry-config.cmake "${PROJECT_BINARY_DIR}/nnferry-config-version.cmake"
        DESTINATION "${config_dir}")
