if(SKBUILD)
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
